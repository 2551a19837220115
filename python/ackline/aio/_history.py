"""History files for asyncio."""

from __future__ import annotations

import asyncio
import os
from typing import Any

from .._address import Address
from .._history import HistoryFile
from .._waiting import finish
from ._reader import Reader


class History(HistoryFile):
    """`ackline.History` for asyncio. Making one reads the list of steps, and no message."""

    def replay(
        self, stream: Address | None = None, *, from_step: int = 1, **options: Any
    ) -> Reader:
        """See `ackline.replay`."""
        return self._reader(Reader, stream, from_step, options)

    async def export(
        self, to: str | os.PathLike[str], stream: Address | None = None, **options: Any
    ) -> History:
        """See `ackline.History.export`. Cancelling it leaves a whole file or none."""
        await finish(self._exporting(to, stream, options))
        return await asyncio.to_thread(History, to)

    async def verify(self, stream: Address | None = None, **options: Any) -> None:
        """See `ackline.History.verify`."""
        await finish(self._verifying(stream, options))


def replay(
    history: str | os.PathLike[str],
    stream: Address | None = None,
    *,
    from_step: int = 1,
    **options: Any,
) -> Reader:
    """See `ackline.replay`. The reader opens as any other of this module does."""
    return History(history).replay(stream, from_step=from_step, **options)
