"""Calling a handler for the engine's runner, and telling it how each attempt went."""

from __future__ import annotations

import contextvars
import inspect
import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _native, _process
from ._address import Address, Place, RetryPolicy, policy_settings, require_positive
from ._errors import HandlerError, Reject, UsageError, describe, wrong_type
from ._native import Message
from ._reports import RunReport

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class Attempts:
    """One run, and what its handler has raised."""

    def __init__(
        self,
        reader: _native.Reader,
        handler: Callable[[Message], Any],
        loop: AbstractEventLoop | None,
        concurrency: int,
        max_attempts: int,
        dead_letter: Address | None,
        backoff: RetryPolicy | None,
    ) -> None:
        if not callable(handler):
            raise wrong_type("the handler", "a function", handler)
        self.handler = handler
        self.concurrency = require_positive("concurrency", concurrency)
        settings = {
            "concurrency": concurrency,
            "max_attempts": require_positive("max_attempts", max_attempts),
            "backoff": policy_settings("backoff", backoff),
            "dead_letter": None if dead_letter is None else Place(dead_letter)._open(loop),
        }
        self.run = reader.run(settings)
        self._fault: BaseException | None = None
        self._recent: deque[BaseException] = deque(maxlen=2 * self.concurrency)

    def returned(self, message: Message, result: object) -> None:
        """For a result other than `None`. Work that it has left undone must not count as done."""
        if self.run.follow(message, result) or not _is_unfinished(result):
            self.run.succeeded(message)
            return
        if inspect.iscoroutine(result):
            result.close()
        text = (
            f"the handler returned a {type(result).__name__} that was not waited for, so the "
            "message is not acked. Await it in an `async def` handler of ackline.aio.Reader.run, "
            "or wait for it before returning."
        )
        self.broke(message, UsageError(text))

    def raised(self, message: Message, error: BaseException) -> None:
        _process.log.debug("the handler failed at %r", message, exc_info=error)
        self._recent.appendleft(error)
        self.run.failed(message, describe(error), isinstance(error, Reject))

    def broke(self, message: Message, fault: BaseException) -> None:
        """Ends the run with `fault` once the other handlers have finished."""
        self._fault = self._fault or fault
        self.run.broke(message)

    def report(self) -> RunReport:
        _process.pass_on_log()
        if self._fault is not None:
            raise self._fault
        try:
            return RunReport(*self.run.result())
        except HandlerError as error:
            causes = (cause for cause in self._recent if describe(cause) in str(error))
            raise error from next(causes, None)


def _is_unfinished(result: object) -> bool:
    return (
        inspect.isawaitable(result)
        or inspect.isgenerator(result)
        or inspect.isasyncgen(result)
        or hasattr(type(result), "add_done_callback")
    )


def run_in_threads(attempts: Attempts) -> RunReport:
    """With a concurrency of 1 the handler runs on the caller's thread."""
    try:
        if attempts.concurrency == 1:
            _work(attempts, ())
        else:
            workers = [_start_worker(attempts) for _ in range(attempts.concurrency)]
            for worker in workers:
                # A signal that another thread receives does not end a plain join.
                while worker.is_alive():
                    worker.join(0.025)
    finally:
        attempts.run.abort()
    return attempts.report()


def _start_worker(attempts: Attempts) -> threading.Thread:
    arguments = (_work, attempts, (BaseException,))
    run = contextvars.copy_context().run
    worker = threading.Thread(target=run, args=arguments, name="ackline-handler", daemon=True)
    worker.start()
    return worker


def _work(attempts: Attempts, exits: tuple[type[BaseException], ...]) -> None:
    """`exits` are the exceptions to hand to the caller's thread, such as `SystemExit`."""
    run, handler = attempts.run, attempts.handler
    take, succeeded = run.take, run.succeeded
    while (message := take()) is not False:
        if message is None:
            run.ready().wait()
            continue
        try:
            result = handler(message)
        except Exception as error:
            attempts.raised(message, error)
        except exits as fault:
            attempts.broke(message, fault)
        else:
            if result is None:
                succeeded(message)
            else:
                attempts.returned(message, result)
