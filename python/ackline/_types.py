"""Names for the kinds of argument that recur."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Any, TypeAlias

Duration: TypeAlias = float | timedelta | str
"""Seconds, a `timedelta`, or text such as `500ms`."""

Size: TypeAlias = int | str
"""Bytes, or text such as `64MiB`."""

Time: TypeAlias = date | float | str
"""A `datetime` or `date`, a Unix time, or text such as `2018-02-03` or `-2h`. UTC by default."""

Headers: TypeAlias = Mapping[str, Any] | Sequence[tuple[str, Any]]
"""Names and values. Pairs allow a name to repeat."""

Offsets: TypeAlias = Mapping[int, int] | Mapping[tuple[str, int], int]
"""An offset for each shard, or for each topic and shard where an address names several topics."""
