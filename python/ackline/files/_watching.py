"""Waiting for a transfer: calling its handler, showing its progress, and ending it."""

from __future__ import annotations

import contextvars
import inspect
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import _process
from .._errors import Reject, UsageError, describe
from .._native.files import Job, Transfer
from .._running import _is_unfinished
from ._reports import File, Progress

_TICK = 0.1
"""The seconds between two looks at `stop` and at the progress."""

_GRACE = 3.0
"""How long an interrupted transfer may take to store its progress."""


@dataclass
class Watch:
    """What Python does while one transfer runs."""

    progress: Callable[[Progress], object] | None
    stop: threading.Event | None
    handler: Callable[[File], object] | None = None
    concurrency: int = 1
    wants_results: bool = False
    last_failure: BaseException | None = None
    _fault: BaseException | None = None

    @property
    def stopped(self) -> bool:
        return self.stop is not None and self.stop.is_set()

    def finish(self, transfer: Transfer) -> dict[str, Any]:
        """The report's fields. With a concurrency of 1 the handler runs on this thread."""
        try:
            self._follow(transfer)
        except BaseException:
            transfer.stop()
            self._give_grace(transfer)
            raise
        finally:
            transfer.abort()
            _process.pass_on_log()
        if self._fault is not None:
            raise self._fault
        fields: dict[str, Any] = json.loads(transfer.report())
        return fields

    def _follow(self, transfer: Transfer) -> None:
        inline = self.concurrency == 1
        workers = [] if inline else [self._start_worker(transfer) for _ in range(self.concurrency)]
        shown = None
        while True:
            if self.stopped:
                transfer.stop()
            event = transfer.next(inline).wait(_TICK)
            if isinstance(event, Job):
                self._handle(event, transfer)
            if self.progress is not None and (now := transfer.progress()) != shown:
                shown = now
                self.progress(Progress(*now))
            if event is True:
                break
        for worker in workers:
            # A signal that another thread receives does not end a plain join.
            while worker.is_alive():
                worker.join(0.025)

    def _give_grace(self, transfer: Transfer) -> None:
        deadline = time.monotonic() + _GRACE
        while isinstance(job := transfer.next(True).wait(deadline - time.monotonic()), Job):
            job.broke()

    def _start_worker(self, transfer: Transfer) -> threading.Thread:
        def work() -> None:
            try:
                while isinstance(job := transfer.next(True).wait(), Job):
                    self._handle(job, transfer)
            except BaseException as fault:
                self._fault = self._fault or fault
                transfer.stop()
                self._give_grace(transfer)

        run = contextvars.copy_context().run
        worker = threading.Thread(target=run, args=[work], name="ackline-handler", daemon=True)
        worker.start()
        return worker

    def _handle(self, job: Job, transfer: Transfer) -> None:
        assert self.handler is not None
        try:
            try:
                result = self.handler(File(*job.file()))
            except Exception as error:
                result = error
            # Before the answer, so that no further file is begun.
            if self.stopped:
                transfer.stop()
            self._answer(job, result)
        except BaseException:
            transfer.stop()
            job.broke()
            raise

    def _answer(self, job: Job, result: object) -> None:
        # OpenMSIStream's processors return their exception, which must not pass for success.
        if isinstance(result, BaseException):
            _process.log.debug("the handler failed at %r", job.file()[0], exc_info=result)
            self.last_failure = result
            job.failed(describe(result), isinstance(result, Reject))
        elif _is_unfinished(result):
            if inspect.iscoroutine(result):
                result.close()
            raise UsageError(
                f"the handler returned a {type(result).__name__} that was not waited for, so the "
                "file is not done. Wait for it before returning."
            )
        else:
            job.succeeded(result if self.wants_results else None)
