"""Running a user's codec or back end for the engine, whose own threads never call Python."""

from __future__ import annotations

import builtins
import contextlib
import functools
import inspect
import os
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

from . import _errors, _native
from ._extending import Backend
from ._process import log
from ._record import Delivery, Record

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future

_BACKEND_METHODS = ("connect", "disconnect", "receive", "ack", "release", "extend", "send")
_NOT_APPLIED = (
    _errors.TransientError,
    _errors.RejectedError,
    _errors.TooLargeError,
    _errors.DataError,
    _errors.DeniedError,
    _errors.NotFoundError,
)


@contextlib.contextmanager
def backend_settings(backend: Backend, loop: AbstractEventLoop | None) -> Iterator[dict[str, Any]]:
    """What the native module needs to make a driver, which it must do inside the block."""
    settings = {
        name: getattr(getattr(backend, name), "__func__", None) is not getattr(Backend, name)
        for name in ("receive", "send", "extend")
    }
    with _host(_BackendServer(backend, loop).serve) as host:
        limits = {"max_batch": backend.max_batch, "lease": backend.lease}
        yield {"host": host, "name": backend.name, **limits, **settings}


@contextlib.contextmanager
def with_codec(
    settings: dict[str, Any], method: str, loop: AbstractEventLoop | None
) -> Iterator[dict[str, Any]]:
    """The settings with a host for their codec and filter function, to use inside the block."""
    codec, keep = settings.get("codec"), settings.get("filter")
    convert = getattr(codec, method, None)
    if codec is not None and (not callable(convert) or isinstance(codec, str | bytes | type)):
        raise _errors.wrong_type("codec", f"an object with a method `{method}`", codec)
    if keep is not None and not callable(keep):
        raise _errors.wrong_type("filter", "a function", keep)
    if codec is None and keep is None:
        yield settings
        return
    with _host(_CodecServer(convert, keep, loop).serve) as host:
        yield {**settings, "codec": host}


@contextlib.contextmanager
def _host(serve: Callable[[_native.Host], None]) -> Iterator[_native.Host]:
    host = _native.Host()
    threading.Thread(target=serve, args=(host,), name="ackline-host", daemon=True).start()
    try:
        yield host
    finally:
        host.release()


@functools.cache
def _own_loop(pid: int) -> AbstractEventLoop:
    """Where coroutines run for a caller that has no loop. A forked child gets its own."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="ackline-loop", daemon=True).start()
    return loop


class _Server:
    def __init__(self, functions: list[Any], loop: AbstractEventLoop | None) -> None:
        # No thread can be started at exit, which may be when the first coroutine has to run.
        if loop is None and any(map(inspect.iscoroutinefunction, functions)):
            loop = _own_loop(os.getpid())
        self._loop = loop

    def _start(self, awaitable: Awaitable[Any]) -> Future[Any]:
        import asyncio

        async def wait() -> Any:
            return await awaitable

        loop = self._loop or _own_loop(os.getpid())
        if loop.is_closed():
            if inspect.iscoroutine(awaitable):
                awaitable.close()
            raise _errors.ClosedError("its event loop has closed")
        return asyncio.run_coroutine_threadsafe(wait(), loop)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(*arguments)
        plain = isinstance(result, Record | bool) or not inspect.isawaitable(result)
        return result if plain else self._start(result).result()


def _failure(method: str, error: BaseException, otherwise: str) -> tuple[str, str, bool]:
    """An exception as the engine takes it: a class, a text, and whether the call may have acted."""
    log.debug("`%s` failed", method, exc_info=error)
    ours = [base for base in type(error).__mro__ if vars(_errors).get(base.__name__) is base]
    if ours:
        kind = "DataError" if ours[0] is _errors.WrongTypeError else ours[0].__name__
    elif isinstance(error, builtins.ConnectionError | builtins.TimeoutError):
        kind = "ConnectionError"
    else:
        kind = otherwise
    text = f"`{method}` failed: {_errors.describe(error)}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
    if frames and not ours:
        text += f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})"
    may_have_acted = getattr(error, "in_doubt", False) or not isinstance(error, _NOT_APPLIED)
    return kind, text, method == "send" and bool(may_have_acted)


class _CodecServer(_Server):
    def __init__(
        self,
        convert: Callable[[Record], Any] | None,
        keep: Callable[[Record], Any] | None,
        loop: AbstractEventLoop | None,
    ) -> None:
        super().__init__([convert, keep], loop)
        self._convert, self._keep = convert, keep

    def serve(self, host: _native.Host) -> None:
        while (request := host.next()) is not None:
            with contextlib.closing(request):
                for record in request.arguments()[0]:
                    if not request.wanted:
                        break
                    self._answer(request, record)

    def _answer(self, request: _native.Request, record: Record) -> None:
        step = request.method
        try:
            if self._convert is not None:
                record = self._call(self._convert, record)
                if not isinstance(record, Record):
                    raise _errors.wrong_type("its result", "an ackline.Record", record)
            if self._keep is not None:
                step = "filter"
                passes = bool(self._call(self._keep, record))
                if not passes or self._convert is None:
                    request.reply(passes)
                    return
            request.reply(record)
        except BaseException as error:
            request.fail(_failure(step, error, "DataError"))


class _BackendServer(_Server):
    def __init__(self, backend: Backend, loop: AbstractEventLoop | None) -> None:
        super().__init__([getattr(backend, name) for name in _BACKEND_METHODS], loop)
        self._backend = backend
        self._connected = False
        self._receiving: Future[Any] | None = None

    def serve(self, host: _native.Host) -> None:
        while (request := host.next()) is not None:
            if request.wanted or request.method == "close":
                self._begin(request)
            del request
        # An open that was cancelled after it had connected ends with no close.
        if self._connected:
            with contextlib.suppress(Exception):
                self._call(self._backend.disconnect)

    def _begin(self, request: _native.Request) -> None:
        method, arguments = request.method, request.arguments()
        if method == "close":
            method = "disconnect"
            if self._receiving is not None:
                self._receiving.cancel()
        if method == "disconnect":
            self._connected = False
        count = len(arguments[0]) if method == "send" else 0
        conclude = functools.partial(self._conclude, request, method, count)
        try:
            result = getattr(self._backend, method)(*arguments)
            future = self._start(result) if inspect.isawaitable(result) else None
        except BaseException as error:
            conclude(None, error)
            return
        if future is None:
            conclude(result, None)
            return
        if method == "receive":
            self._receiving = future

        def when_done(future: Future[Any]) -> None:
            if future.cancelled():
                request.close()
            else:
                error = future.exception()
                conclude(None if error else future.result(), error)

        future.add_done_callback(when_done)

    def _conclude(
        self,
        request: _native.Request,
        method: str,
        count: int,
        result: Any,
        error: BaseException | None,
    ) -> None:
        with contextlib.closing(request):
            try:
                if isinstance(error, _errors.EndOfStream) and method == "receive":
                    request.reply(None)
                elif error is not None:
                    request.fail(_failure(method, error, "Error"))
                elif method == "receive":
                    request.reply(_deliveries(result))
                elif method == "send":
                    request.reply(_outcomes(result, count))
                else:
                    _require_finished(result)
                    self._connected |= method == "connect"
                    request.reply(None)
            except Exception as wrong:
                kind, text, _ = _failure(method, wrong, "Error")
                request.fail((kind, text, method == "send"))


def _require_finished(result: object) -> None:
    if inspect.isawaitable(result) or inspect.isgenerator(result):
        raise _errors.UsageError("it returned a coroutine or generator that has not run")


def _deliveries(result: object) -> list[tuple[Any, Any, int | None]]:
    if not isinstance(result, list | tuple):
        raise _errors.wrong_type("its result", "a list, which may be empty", result)
    return [
        (item, item.receipt, item.attempt) if isinstance(item, Delivery) else (item, item, None)
        for item in result
    ]


def _outcomes(result: object, count: int) -> list[tuple[str, str, bool] | None] | None:
    if result is None:
        return None
    if (
        not isinstance(result, list | tuple)
        or len(result) != count
        or not all(item is None or isinstance(item, Exception) for item in result)
    ):
        raise _errors.UsageError("it must return None, or None or an exception for each record")
    return [None if item is None else _failure("send", item, "Error") for item in result]
