"""Administration."""

from __future__ import annotations

import json
from typing import Any, Literal

from . import _native, _reports
from ._address import Address, Place
from ._errors import ConflictError
from ._reports import Listing, StreamInfo, TrimReport, VerifyReport
from ._types import Duration, Offsets, Size, Time


def _answer(call: _native.Call[str]) -> Any:
    return json.loads(call.wait())


class Stream(Place):
    """An address with its options. It stands wherever an address does, and can be pickled."""

    def latest(self) -> str:
        """The cursor of the newest message. For a missing stream it is that of its beginning."""
        return str(_answer(self._open(None).latest()))

    def ls(self) -> list[Listing]:
        """The streams that live where this one does. The address need name no stream."""
        return [Listing(**found) for found in _answer(self._open(None).list())]

    def info(self) -> StreamInfo:
        """Its size, its shards, and its groups with their lag."""
        return _reports.stream_info(_answer(self._open(None).info()))

    def create(
        self,
        *,
        shards: int | None = None,
        max_age: Duration | None = None,
        max_bytes: Size | None = None,
        exist_ok: bool = False,
    ) -> None:
        """Makes the stream. One that exists is a `ConflictError`, unless `exist_ok`."""
        settings = {"shards": shards, "max_age": max_age, "max_bytes": max_bytes}
        try:
            self._open(None).create(settings).wait()
        except ConflictError:
            if not exist_ok:
                raise

    def delete(self) -> None:
        """Removes the stream and its messages."""
        self._open(None).delete().wait()

    def delete_group(self, group: str) -> None:
        """Removes a group that has no members."""
        self._open(None).delete_group(group).wait()

    def seek(
        self,
        group: str | None = None,
        *,
        start: Literal["beginning", "latest"] | None = None,
        since: Time | None = None,
        last: int | None = None,
        after: str | None = None,
        offsets: Offsets | None = None,
    ) -> None:
        """Moves a group that has no members, or with no group a queue, to a start point."""
        to = {"start": start, "since": since, "last": last, "after": after, "offsets": offsets}
        self._open(None).seek({"group": group, **to}).wait()

    def trim(
        self,
        *,
        max_age: Duration | None = None,
        max_bytes: Size | None = None,
        since: Time | None = None,
        last: int | None = None,
        after: str | None = None,
        force: bool = False,
    ) -> TrimReport:
        """Removes old messages. The arguments say what to keep, or else the stream's retention.

        Unless forced, it stops at what a group has not acked.
        """
        retention = {"max_age": max_age, "max_bytes": max_bytes}
        settings = {**retention, "since": since, "last": last, "after": after, "force": force}
        return TrimReport(**_answer(self._open(None).trim(settings)))

    def verify(self) -> VerifyReport:
        """Checks all stored data against its checksums."""
        return _reports.verify_report(_answer(self._open(None).verify()))

    def repair(self) -> VerifyReport:
        """Verifies, and sets damaged data aside so that readers can pass it."""
        return _reports.verify_report(_answer(self._open(None).repair()))


def latest(address: Address, **options: Any) -> str:
    """The cursor of a stream's newest message. It takes the arguments of `Stream`."""
    return Stream(address, **options).latest()


def ls(address: Address = "", **options: Any) -> list[Listing]:
    """The streams at `kafka://host`, `sqs://` or the like, or else the embedded ones."""
    return Stream(address, **options).ls()
