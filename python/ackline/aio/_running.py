"""Calling a handler in tasks."""

import asyncio
import contextvars
import inspect
from concurrent.futures import ThreadPoolExecutor
from types import CoroutineType

from .. import _native
from .._reports import RunReport
from .._running import Attempts
from .._waiting import finish


async def run_in_tasks(attempts: Attempts) -> RunReport:
    """With a concurrency of 1 the handler runs in the caller's task."""
    turn = _native.Turn()
    # The loop's own pool may have fewer threads, and others need it. This one starts none unasked.
    threads = ThreadPoolExecutor(attempts.concurrency, "ackline-handler")
    try:
        if attempts.concurrency == 1:
            await _work(attempts, turn, threads)
        else:
            async with asyncio.TaskGroup() as workers:
                for _ in range(attempts.concurrency):
                    worker = workers.create_task(_work(attempts, turn, threads))
                    # One that is cancelled from outside leaves an attempt that none would finish.
                    worker.add_done_callback(lambda _: attempts.run.abort())
    finally:
        attempts.run.abort()
        threads.shutdown(wait=False, cancel_futures=True)
    return attempts.report()


async def _work(attempts: Attempts, turn: _native.Turn, threads: ThreadPoolExecutor) -> None:
    run, handler = attempts.run, attempts.handler
    take, succeeded, turn_is_over = run.take, run.succeeded, turn.over
    # A plain function may block, so it gets a thread until it shows that it only makes a coroutine.
    on_loop = any(map(inspect.iscoroutinefunction, (handler, type(handler).__call__)))
    task = asyncio.current_task()
    assert task is not None
    cancellations = task.cancelling()
    while (message := take()) is not False:
        if message is None:
            await finish(run.ready())
            continue
        try:
            if on_loop:
                result = handler(message)
            else:
                call = threads.submit(contextvars.copy_context().run, handler, message)
                result = await asyncio.wrap_future(call)
                on_loop = inspect.iscoroutine(result)
            if type(result) is CoroutineType or asyncio.isfuture(result):
                result = await result
        except Exception as error:
            attempts.raised(message, error)
        except asyncio.CancelledError as error:
            # The handler may only have awaited something else that was cancelled.
            if task.cancelling() > cancellations:
                raise
            attempts.raised(message, error)
        else:
            if result is None:
                succeeded(message)
            else:
                attempts.returned(message, result)
        if turn_is_over():
            await asyncio.sleep(0)
