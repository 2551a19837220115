"""The plug-in, and what it adds to each worker and replayer."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import timedelta

from temporalio import worker
from temporalio.client import Client, WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.plugin import SimplePlugin
from temporalio.worker import Replayer, ReplayerConfig, Worker, WorkerConfig, WorkflowReplayResult
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from .. import _native
from .._errors import UsageError, wrong_type
from .._stream import Stream
from .._types import Duration
from . import _appender, _export, _run, _wire
from ._activities import Activities
from ._codec import Expander
from ._reading import Reading
from ._storing import Storing
from ._streams import Source, Streams, require_name

_WORKING_SLOTS = 100
"""For reads that have messages at hand, beside those that wait."""


class _Station(worker.Interceptor):
    """One worker's or replayer's connections, which belong to its event loop."""

    activities: Activities

    def __init__(self, streams: Streams, heartbeat_timeout: timedelta) -> None:
        self.streams, self._heartbeat_timeout = streams, heartbeat_timeout
        self.reading, self.storing = Reading(streams), Storing()

    @staticmethod
    def among(interceptors: Sequence[worker.Interceptor]) -> _Station | None:
        return next((one for one in interceptors if isinstance(one, _Station)), None)

    def converter(self, converter: DataConverter) -> DataConverter:
        codec = Expander(converter.payload_codec, self.reading)
        return dataclasses.replace(converter, payload_codec=codec)

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _appender.Inbound(next, self.streams, self.storing)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        input.unsafe_extern_functions[_run.HEARTBEAT_TIMEOUT] = lambda: self._heartbeat_timeout
        return _run.Inbound

    async def close(self) -> None:
        await self.storing.close()
        await self.reading.close()


class Plugin(SimplePlugin):
    """Gives workflows and activities their streams.

    Give it to `Client.connect`, whose workers then have it, or to a `Worker` or a `Replayer`. It
    keeps the data converter that it finds there, with its payload codec.
    """

    def __init__(
        self,
        streams: Mapping[str, Source] | None = None,
        *,
        heartbeat_timeout: Duration = 20,
        max_waiting: int = 100,
    ) -> None:
        """Checks the addresses, and connects to nothing.

        Args:
            streams: An address or a `Stream` for each name that workflows use. No other stream can
                be reached, and only the names go into histories. For a stream of each workflow's
                own, give an address that holds `{workflow_id}`, or a function of that id. Either
                gets the id escaped for use in a stream's name. Replaying an export needs none.
            heartbeat_timeout: How long a read stays with a worker that has died.
            max_waiting: How many reads may wait for messages in one worker, each with a connection.
                The others look again about once a second.
        """
        super().__init__("ackline")
        self._streams = Streams({} if streams is None else streams)
        seconds = _native.seconds("heartbeat_timeout", heartbeat_timeout)
        if seconds < 1:
            raise UsageError("heartbeat_timeout must be at least a second")
        if not isinstance(max_waiting, int):
            raise wrong_type("max_waiting", "an integer", max_waiting)
        if max_waiting < 0:
            raise UsageError("max_waiting cannot be negative")
        self._heartbeat_timeout, self._max_waiting = timedelta(seconds=seconds), max_waiting

    def stream(self, name: str, workflow_id: str | None = None) -> Stream:
        """The stream of that name, for a `Reader` or a `Writer` outside any workflow."""
        require_name(name, workflow_id)
        return Stream(self._streams.find(name, workflow_id).stream)

    async def export_history(
        self, client: Client, workflow_id: str, run_id: str | None = None
    ) -> str:
        """A run's history as JSON, with all the messages that it read, for `load_history`.

        The client's payload codec encodes the messages, and an encrypted stream's stay encrypted.
        Without `run_id` it is the workflow's latest run.
        """
        history = await client.get_workflow_handle(workflow_id, run_id=run_id).fetch_history()
        reading = Reading(self._streams)
        try:
            return await _export.export(client, history, reading)
        finally:
            await reading.close()

    def _equip(self, config: WorkerConfig | ReplayerConfig) -> _Station:
        interceptors = config.get("interceptors", [])
        if _Station.among(interceptors):
            raise UsageError(
                "there are two ackline.temporal plug-ins. Give one with all the streams, either to "
                "the client or to the worker."
            )
        station = _Station(self._streams, self._heartbeat_timeout)
        # It goes first, so that the worker's other interceptors may publish too.
        config["interceptors"] = [station, *interceptors]
        if isinstance(runner := config.get("workflow_runner"), SandboxedWorkflowRunner):
            restrictions = runner.restrictions.with_passthrough_modules("ackline")
            config["workflow_runner"] = dataclasses.replace(runner, restrictions=restrictions)
        return station

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        """Temporal calls it, to add the activities, the interceptor and the codec."""
        station = self._equip(config)
        # Only this copy of the client has the codec, so no other payload can open a stream.
        settings = config["client"].config(active_config=True)
        settings["data_converter"] = station.converter(settings["data_converter"])
        settings["plugins"] = []
        config["client"] = Client(**settings)
        station.activities = Activities(
            self._streams, station.reading, station.storing, self._max_waiting
        )
        # With only our local activity, it would take the user's activities and fail them.
        if not config.get("activities"):
            config["no_remote_activities"] = True
        config["activities"] = [*config.get("activities", []), station.activities.store]
        return config

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        """Temporal calls it, to add the interceptor and the codec."""
        converter = config.get("data_converter") or DataConverter.default
        config["data_converter"] = self._equip(config).converter(converter)
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        """Temporal calls it. A second worker runs the reads, until this one stops."""
        config = worker.config(active_config=True)
        station = _Station.among(config["interceptors"])
        if station is None:
            raise UsageError("another plug-in has removed the interceptor of ackline.temporal")
        reads = Worker(
            config["client"],
            task_queue=_wire.queue_beside(config["task_queue"]),
            activities=station.activities.remote(),
            identity=config.get("identity"),
            max_concurrent_activities=self._max_waiting + _WORKING_SLOTS,
        )
        try:
            async with reads:
                await next(worker)
        finally:
            await station.close()

    @contextlib.asynccontextmanager
    async def run_replayer(
        self,
        replayer: Replayer,
        histories: AsyncIterator[WorkflowHistory],
        next: Callable[
            [Replayer, AsyncIterator[WorkflowHistory]],
            AbstractAsyncContextManager[AsyncIterator[WorkflowReplayResult]],
        ],
    ) -> AsyncIterator[AsyncIterator[WorkflowReplayResult]]:
        """Temporal calls it. The replayer's connections are closed after each use."""
        try:
            async with next(replayer, histories) as results:
                yield results
        finally:
            if station := _Station.among(replayer.config(active_config=True)["interceptors"]):
                await station.close()
