"""Administration on an event loop."""

from __future__ import annotations

import json
from typing import Any, Literal

from .. import _native, _reports
from .._address import Address, Place
from .._errors import ConflictError
from .._reports import Listing, StreamInfo, TrimReport, VerifyReport
from .._types import Duration, Offsets, Size, Time
from .._waiting import finish


async def _answer(call: _native.Call[str]) -> Any:
    return json.loads(await finish(call))


class Stream(Place):
    """`ackline.Stream` for asyncio. A cancelled call leaves its change made or not made."""

    async def latest(self) -> str:
        """See `ackline.Stream.latest`."""
        return str(await _answer(self._open(None).latest()))

    async def ls(self) -> list[Listing]:
        """See `ackline.Stream.ls`."""
        return [Listing(**found) for found in await _answer(self._open(None).list())]

    async def info(self) -> StreamInfo:
        """See `ackline.Stream.info`."""
        return _reports.stream_info(await _answer(self._open(None).info()))

    async def create(
        self,
        *,
        shards: int | None = None,
        max_age: Duration | None = None,
        max_bytes: Size | None = None,
        exist_ok: bool = False,
    ) -> None:
        """See `ackline.Stream.create`."""
        settings = {"shards": shards, "max_age": max_age, "max_bytes": max_bytes}
        try:
            await finish(self._open(None).create(settings))
        except ConflictError:
            if not exist_ok:
                raise

    async def delete(self) -> None:
        """See `ackline.Stream.delete`."""
        await finish(self._open(None).delete())

    async def delete_group(self, group: str) -> None:
        """See `ackline.Stream.delete_group`."""
        await finish(self._open(None).delete_group(group))

    async def seek(
        self,
        group: str | None = None,
        *,
        start: Literal["beginning", "latest"] | None = None,
        since: Time | None = None,
        last: int | None = None,
        after: str | None = None,
        offsets: Offsets | None = None,
    ) -> None:
        """See `ackline.Stream.seek`."""
        to = {"start": start, "since": since, "last": last, "after": after, "offsets": offsets}
        await finish(self._open(None).seek({"group": group, **to}))

    async def trim(
        self,
        *,
        max_age: Duration | None = None,
        max_bytes: Size | None = None,
        since: Time | None = None,
        last: int | None = None,
        after: str | None = None,
        force: bool = False,
    ) -> TrimReport:
        """See `ackline.Stream.trim`."""
        retention = {"max_age": max_age, "max_bytes": max_bytes}
        settings = {**retention, "since": since, "last": last, "after": after, "force": force}
        return TrimReport(**await _answer(self._open(None).trim(settings)))

    async def verify(self) -> VerifyReport:
        """See `ackline.Stream.verify`."""
        return _reports.verify_report(await _answer(self._open(None).verify()))

    async def repair(self) -> VerifyReport:
        """See `ackline.Stream.repair`."""
        return _reports.verify_report(await _answer(self._open(None).repair()))


async def latest(address: Address, **options: Any) -> str:
    """See `ackline.latest`."""
    return await Stream(address, **options).latest()


async def ls(address: Address = "", **options: Any) -> list[Listing]:
    """See `ackline.ls`."""
    return await Stream(address, **options).ls()
