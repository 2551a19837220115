"""When a reader's messages are acked: one class for each choice of `ack`."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import weakref
from collections import deque
from collections.abc import Sequence
from typing import TypeAlias

from plugboard.schemas import Status
from plugboard.state import StateBackend

from .._batch import Batch
from .._errors import UsageError
from .._native import Message
from ._path import PROGRESS, Path

Sent: TypeAlias = Message | Batch
"""What a reader sends in one step."""

_ENDED = {Status.COMPLETED, Status.STOPPED, Status.FAILED}


class Acks:
    """Holds what a reader has sent. By itself it never acks."""

    def __init__(self) -> None:
        self.held: deque[Sent] = deque()
        self.abandoned = False
        """Whether nothing more that is sent could ever be acked."""

    def begin_step(self) -> None:
        """All that is held has left the reader."""

    async def has_room(self, patience: float) -> bool:
        """Whether another step may be sent, having waited a little if not."""
        return True

    async def look(self) -> None:
        """Catches up with the other components."""

    def awaits_writers(self) -> bool:
        """Whether a reader that has sent its last record must go on looking."""
        return False

    async def conclude(self) -> None:
        """The process is being torn down."""

    def _ack(self, steps: int) -> None:
        for _ in range(steps):
            self.held.popleft().ack()


class OnceSent(Acks):
    """Acks what has gone into the channels."""

    def begin_step(self) -> None:
        self._ack(len(self.held))


class OnSuccess(Acks):
    """Acks everything once the whole run has succeeded.

    A component's own status comes too early: a `DataWriter` is completed before it saves its last
    chunk. The process's status comes after that, but is also `completed` after a `StopEvent`.
    """

    def __init__(self, state: StateBackend, reader: str, path: Path) -> None:
        super().__init__()
        self._state, self._reader, self._path = state, reader, path
        self._job = state.job_id

    async def conclude(self) -> None:
        # A local process destroys its state first, which then forgets its job and its connection.
        state = copy.copy(self._state)
        state._local_state = {**state._local_state, "job_id": self._job}
        try:
            process = await state.get_process_for_component(self._reader)
        finally:
            await state.destroy()
        statuses = {part["status"] for part in [process, *process["components"].values()]}
        if statuses == {Status.COMPLETED} and self._path.unread() is None:
            self._ack(len(self.held))


class OnceWritten(Acks):
    """Acks the nth step once every writer has confirmed its own nth.

    A lone writer in this interpreter takes each step's messages, and gives them to `then_ack`.
    Writers elsewhere, or several, say through the state how many steps they have confirmed.
    """

    def __init__(
        self, state: StateBackend, reader: str, writers: Sequence[str], max_ahead: int
    ) -> None:
        super().__init__()
        self._state, self._reader, self._writers = state, reader, writers
        self._max_ahead, self._done = max_ahead, 0
        self._taken = asyncio.Event()
        self._writers_ended = False
        if len(writers) == 1:
            offers_to(state, writers[0])[reader] = self
        self.claimed = False
        """Whether the writer takes the messages."""

    def take(self) -> Sent:
        """The messages whose result the writer has now."""
        self._require_sent(self._done + 1)
        self._done += 1
        self._taken.set()
        return self.held.popleft()

    def _require_sent(self, steps: int) -> None:
        if steps > self._done + len(self.held):
            raise UsageError(
                f"`{self._writers[0]}` got more results than `{self._reader}` has sent records, so "
                "the path between them is not one-to-one. Choose another `ack`."
            )

    async def has_room(self, patience: float) -> bool:
        if len(self.held) >= self._max_ahead:
            self._taken.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self._taken.wait()
        return len(self.held) < self._max_ahead

    async def look(self) -> None:
        if not self.held:
            return
        writers = [await self._state.get_component(name) for name in self._writers]
        ended = [writer["status"] in _ENDED for writer in writers]
        self._writers_ended = all(ended)
        confirmed = min(writer["exports"][PROGRESS] for writer in writers)
        if not self.claimed and confirmed > self._done:
            self._require_sent(confirmed)
            self._ack(confirmed - self._done)
            self._done = confirmed
        self.abandoned = any(ended)

    def awaits_writers(self) -> bool:
        return bool(self.held) and not self._writers_ended


_offers: weakref.WeakKeyDictionary[StateBackend, dict[str, dict[str, OnceWritten]]]
_offers = weakref.WeakKeyDictionary()


def offers_to(state: StateBackend, writer: str) -> dict[str, OnceWritten]:
    """The readers whose messages a writer may take. Only neighbours share a state object."""
    return _offers.setdefault(state, {}).setdefault(writer, {})


def withdraw_offers(state: StateBackend) -> None:
    """Ends a run's ties, which would otherwise keep its state alive."""
    _offers.pop(state, None)
