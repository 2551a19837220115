"""What each process does once: pass on the engine's log, and finish its writes at exit."""

import atexit
import contextlib
import logging
import os
import sys
import threading

from . import _native

log = logging.getLogger("ackline")

_QUIET_SECONDS = 2.0
"""How long an exit may take before it says what it waits for."""

_started = False
_logging = threading.RLock()


def start() -> None:
    """Readies this process. Whatever first uses the engine calls it."""
    global _started
    with _logging:
        if _started:
            return
        _started = True
    # An interpreter that is exiting starts no thread. Each close still passes the log on.
    with contextlib.suppress(RuntimeError):
        threading.Thread(target=_follow_log, name="ackline-log", daemon=True).start()
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, _at_worker_exit, exitpriority=-1000)


def pass_on_log() -> None:
    """Returns once all that the engine has logged so far has reached `logging`."""
    with _logging:
        for level, name, text in _native.take_logs(False):
            logging.getLogger(name).log(level, "%s", text)


def is_interrupt(error: type[BaseException] | None) -> bool:
    """Whether a block is left by Ctrl-C or a cancellation, which must not wait out an outage."""
    return error is not None and not issubclass(error, Exception | SystemExit | GeneratorExit)


def _follow_log() -> None:
    while True:
        _native.take_logs(True)
        pass_on_log()


def _after_fork() -> None:
    global _started, _logging
    _started, _logging = False, threading.RLock()


def _at_exit() -> None:
    if not _started:
        return
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    try:
        if not _native.close_all(interrupted).wait(_QUIET_SECONDS):
            if not interrupted and (count := _native.unconfirmed()):
                log.warning("waiting for %d messages to be confirmed; Ctrl-C gives up", count)
            _native.close_all(interrupted).wait()
    except KeyboardInterrupt:
        if count := _native.unconfirmed():
            log.error("gave up waiting: %d messages are not confirmed", count)
    pass_on_log()
    if not interrupted:
        _native.fail_exit()


def _at_worker_exit() -> None:
    """A forked worker runs no `atexit`. Its threads may outlive this, so nothing is closed."""
    lost = _native.flush_all().wait()
    pass_on_log()
    if lost:
        sys.stdout.flush()
        os._exit(1)


os.register_at_fork(after_in_child=_after_fork)
atexit.register(_at_exit)
