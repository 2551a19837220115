"""The rarer types in a JSON message. The native module writes the common ones itself."""

import dataclasses
import enum
import sys
from collections import deque
from collections.abc import Mapping
from datetime import date, time, timedelta
from typing import Any

from ._errors import WrongTypeError


def simplify(value: Any) -> Any:
    """The same value as a type that the native module knows."""
    # If a library is not loaded, the value cannot be one of its own.
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if pandas and (value is pandas.NaT or value is pandas.NA):
        return None
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        micros = value // timedelta(microseconds=1)
        return _duration(micros * 1000 + getattr(value, "nanoseconds", 0))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | deque):
        return list(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _from_numpy(value, numpy)
    raise _refusal(value)


def _from_numpy(value: Any, numpy: Any) -> Any:
    kind = value.dtype.kind
    # A float64 would add digits to a narrower float, and `tolist` turns fine times into integers.
    by_item = kind in "Mm" or (kind == "f" and value.dtype.itemsize != 8)
    if kind in "cSV":
        raise _refusal(value.dtype.type(0) if kind == "c" else value)
    if not by_item or value is numpy.ma.masked:
        return value.tolist()
    if isinstance(value, numpy.ndarray):
        return list(value) if value.ndim else _from_numpy(value[()], numpy)
    if kind == "f":
        return float(str(value))
    if numpy.isnat(value):
        return None
    if kind == "M":
        return str(value)
    item = value.item()
    return simplify(item) if isinstance(item, timedelta) else _duration(int(value.astype("m8[ns]")))


def _duration(nanos: int) -> str:
    """ISO 8601, as a table's durations are written."""
    seconds, fraction = divmod(abs(nanos), 10**9)
    digits = f"{seconds}.{fraction:09}".rstrip("0").rstrip(".")
    return f"{'-' if nanos < 0 else ''}PT{digits}S"


def _refusal(value: object) -> WrongTypeError:
    if isinstance(value, bytes | bytearray | memoryview):
        remedy = "Decode it, or encode it as Base64"
    elif isinstance(value, set | frozenset):
        remedy = "Give it as a list"
    else:
        remedy = "Convert it to a str, a number, a list or a dict"
    return WrongTypeError(f"JSON cannot hold a value of type {type(value).__qualname__}. {remedy}.")
