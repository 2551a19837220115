"""Sending, receiving and processing whole files."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias, TypeVar

from .. import _process
from .._address import Address, Place, RetryPolicy, policy_settings, require_positive
from .._errors import UsageError, wrong_type
from .._native import files as _native
from .._types import Duration, Size, Time
from ._reports import (
    File,
    IncompleteError,
    Progress,
    ReceiveReport,
    SendReport,
    received,
    sent,
    shortfall,
)
from ._watching import Watch

AnyPath: TypeAlias = str | os.PathLike[str]
Report = TypeVar("Report", SendReport, ReceiveReport)


def send(
    source: AnyPath,
    address: Address,
    *,
    watch: bool = False,
    poll: Duration | None = None,
    skip_existing: bool = False,
    settle: Duration | None = None,
    chunk_size: Size | None = None,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    path_regex: str | re.Pattern[str] | None = None,
    all: bool = False,
    prefix: str = "",
    again: bool = False,
    state_dir: AnyPath | None = None,
    timeout: Duration | None = None,
    require_complete: bool = True,
    progress: Callable[[Progress], object] | None = None,
    stop: threading.Event | None = None,
    heartbeat: Address | None = None,
    heartbeat_id: str | None = None,
    heartbeat_interval: Duration | None = None,
    **keywords: Any,
) -> SendReport:
    """Sends a file, or what is new or changed in a tree, and returns once that is confirmed.

    Args:
        source: A file or a folder. Nothing is written there.
        address: As for `Stream`, and so are `config`, `key_file`, `node` and any further keywords.
        watch: Go on sending new and changed files until `stop` or Ctrl-C.
        poll: Watch by looking at every file this often, which a network share needs.
        skip_existing: Leave out the files that are there at the first run, until they change.
        settle: How long a file must stay unchanged first: 1 s, or 3 s when watching.
        chunk_size: The data in a chunk: 512 KiB, halved until it fits the back end.
        include: Send only files that match one of these globs.
        exclude: Leave out files and folders that match one of these globs.
        path_regex: Send only files whose path in the tree matches, from its start.
        all: Send hidden files, `*.log` and the folder `LOGS` too.
        prefix: A folder to put before every path.
        again: Forget what was sent before.
        state_dir: Where progress is kept: by default `@files` in the embedded log's folder.
        timeout: How long to go on with a chunk that is not confirmed: 60 s, or a day when watching.
        require_complete: Raise `IncompleteError` if a file could not be sent. Otherwise, and after
            a `stop`, that is logged as a warning.
        progress: Called on this thread as the totals change.
        stop: Setting it, from any thread, makes the call store its progress and return.
        heartbeat: A stream for OpenMSIStream's heartbeats. An address is encrypted as the files
            are, and shares their options if it is on the same broker.
        heartbeat_id: Names this program in them. The default is the path as it is given.
        heartbeat_interval: The time between two: 15 minutes by default.
    """
    place, watcher = _place(address, "producer", keywords), _watch(progress, stop)
    settings = {
        "watch": watch,
        "poll": poll,
        "skip_existing": skip_existing,
        "settle": settle,
        "chunk_size": chunk_size,
        "include": include,
        "exclude": exclude,
        "path_regex": _pattern(path_regex),
        "all": all,
        "prefix": prefix,
        "again": again,
        "state_dir": state_dir,
        "timeout": timeout,
        **_heartbeat(place, source, heartbeat, heartbeat_id, heartbeat_interval),
    }
    report = sent(watcher.finish(_native.send(source, place._open(None), settings)))
    return _judged(place, report, watcher, require_complete)


def receive(
    address: Address,
    folder: AnyPath,
    *,
    group: str | None = None,
    follow: bool = False,
    idle: Duration | None = None,
    start: Literal["beginning", "latest"] | None = None,
    since: Time | None = None,
    path_regex: str | re.Pattern[str] | None = None,
    unmatched: Literal["ack", "release"] | None = None,
    prefix: str = "",
    overwrite: bool = False,
    discard_unfinished: bool = False,
    require_complete: bool = False,
    progress: Callable[[Progress], object] | None = None,
    stop: threading.Event | None = None,
    heartbeat: Address | None = None,
    heartbeat_id: str | None = None,
    heartbeat_interval: Duration | None = None,
    **keywords: Any,
) -> ReceiveReport:
    """Puts a stream's files into a folder, from where the last run there stopped to the end.

    A file appears only whole and verified. One that lacks chunks is kept for the next run.

    Args:
        address: As for `Stream`, and so are `config`, `key_file`, `node` and any further keywords.
        folder: Where the files go. The receiver keeps its own state in `.ackline` there.
        group: The group whose acks are stored. Only one of its receivers works at a time.
        follow: Wait for new chunks until `stop` or Ctrl-C. A queue has no end in any case.
        idle: End once nothing has come for this long.
        start: Start at the oldest message, or after the newest.
        since: Start at this time.
        path_regex: Take only files whose path, as it was sent, matches from its start.
        unmatched: What becomes of other files' chunks on a queue.
        prefix: A folder below that one to receive into, with state of its own.
        overwrite: Replace files that no receiver of this folder wrote, or that were edited since.
        discard_unfinished: Delete what earlier runs left unfinished.
        require_complete: Raise `IncompleteError` if something is left undone. Otherwise, and after
            a `stop`, that is logged as a warning.
        progress: As for `send`, and so are `stop` and the three heartbeat arguments.
    """
    # `process` adds its own settings this way.
    watcher, processing = keywords.pop("_processing", (_watch(progress, stop), {}))
    place = _place(address, "consumer", keywords)
    settings = {
        "group": group,
        "follow": follow,
        "idle": idle,
        "start": start,
        "since": since,
        "path_regex": _pattern(path_regex),
        "unmatched": unmatched,
        "prefix": prefix,
        "overwrite": overwrite,
        "discard_unfinished": discard_unfinished,
        **_heartbeat(place, folder, heartbeat, heartbeat_id, heartbeat_interval),
        **processing,
    }
    report = received(watcher.finish(_native.receive(place._open(None), folder, settings)))
    return _judged(
        place, report, watcher, require_complete or bool(processing and report.unhandled)
    )


def process(
    address: Address,
    folder: AnyPath,
    handler: Callable[[File], object],
    *,
    results: Address | None = None,
    concurrency: int = 1,
    max_attempts: int = 5,
    backoff: RetryPolicy | None = None,
    **options: Any,
) -> ReceiveReport:
    """Receives files, and calls `handler` for each whole one.

    A file is done when the handler has returned and its result, if any, is confirmed. Until then
    every run tries it again. If a file has used up its attempts, the others are handled all the
    same, and the call ends with `IncompleteError`.

    Args:
        address: As for `receive`, and so are `folder` and any further arguments.
        handler: A function of one `File`. It fails by raising or returning an exception.
        results: A stream for what the handler returns, other than `None`: bytes, text, a dict or a
            `Record`. An address is encrypted as the files are, and shares their options if it is on
            the same broker.
        concurrency: The most handlers at a time, each on a thread. With 1 it is this thread.
        max_attempts: How often one run tries a file. After `ackline.Reject` it tries no more.
        backoff: Gives the waits between attempts.
    """
    if not callable(handler):
        raise wrong_type("the handler", "a function", handler)
    watcher = _watch(options.get("progress"), options.get("stop"))
    watcher.handler, watcher.wants_results = handler, results is not None
    watcher.concurrency = require_positive("concurrency", concurrency)
    settings = {
        "results": _second(results),
        "concurrency": concurrency,
        "max_attempts": require_positive("max_attempts", max_attempts),
        "backoff": policy_settings("backoff", backoff),
    }
    return receive(address, folder, **options, _processing=(watcher, settings))


def _place(address: Address, section: str, keywords: dict[str, Any]) -> Place:
    keywords.setdefault("config_section", section)
    return Place(address, **keywords)


def _watch(progress: Callable[[Progress], object] | None, stop: threading.Event | None) -> Watch:
    if progress is not None and not callable(progress):
        raise wrong_type("progress", "a function", progress)
    if stop is not None and not hasattr(stop, "is_set"):
        raise wrong_type("stop", "a threading.Event", stop)
    return Watch(progress, stop)


def _pattern(pattern: str | re.Pattern[str] | None) -> str | None:
    """A compiled pattern's flags go into its text."""
    if not isinstance(pattern, re.Pattern):
        return pattern
    if pattern.flags & re.ASCII:
        raise UsageError(
            "path_regex cannot have the flag re.ASCII. Write [0-9] for \\d, and so on."
        )
    letters = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
    flags = "".join(letter for flag, letter in letters.items() if pattern.flags & flag)
    return f"(?{flags}){pattern.pattern}" if flags else pattern.pattern


def _second(address: Address | None) -> object:
    """Text is left to the native part, which gives it what it shares with the first stream."""
    if isinstance(address, os.PathLike):
        return Place(address)._settings["address"]
    return address if isinstance(address, str | None) else Place(address)._open(None)


def _heartbeat(
    place: Place, path: AnyPath, to: Address | None, name: str | None, interval: Duration | None
) -> dict[str, Any]:
    if to is None and (name is not None or interval is not None):
        raise UsageError("heartbeat_id and heartbeat_interval need a stream: give heartbeat")
    if to is not None and name is None:
        name = os.fsencode(path).decode(errors="replace")
    return {
        "config": place._settings.get("config"),
        "heartbeat": _second(to),
        "heartbeat_id": name,
        "heartbeat_interval": interval,
    }


def _judged(place: Place, report: Report, watcher: Watch, required: bool) -> Report:
    if report.complete:
        return report
    text = f"{place.name}: not all is done: {shortfall(report)}"
    if required and not watcher.stopped:
        error = IncompleteError(text)
        error.report, error.stream = report, place.name
        raise error from watcher.last_failure
    _process.log.warning("%s", text)
    return report
