"""What one run of a workflow holds, and how it ends without leaving a message behind."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from temporalio import worker, workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from .._errors import UsageError
from . import _wire as wire
from ._errors import StreamError
from ._parcel import identity

if TYPE_CHECKING:
    from ._publisher import Publisher

T = TypeVar("T")

HEARTBEAT_TIMEOUT = "__ackline_heartbeat_timeout"
"""A function that the plug-in lends to workflows. Activity timeouts do not bear on determinism."""

_STATE = "__ackline_run"
_LINEAGE = "ackline-lineage"

_FOR_EVER = RetryPolicy(
    initial_interval=timedelta(milliseconds=500), maximum_interval=timedelta(seconds=10)
)


class Run:
    def __init__(self) -> None:
        self.publishers: dict[tuple[str, str | None], Publisher] = {}
        self.bytes_read = 0
        self.subscriptions = itertools.count(1)
        self.reads = itertools.count(1)
        self.ending: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done once the workflow's code has returned, failed or continued as new."""
        self.ended = False
        """A local activity that starts now would put its marker after the run's last command."""

    @staticmethod
    def current() -> Run:
        if not workflow.in_workflow():
            raise UsageError(
                "this call is for workflow code. An activity has ackline.temporal.appender, and "
                "any other program opens Plugin.stream with a Reader or a Writer."
            )
        if HEARTBEAT_TIMEOUT not in workflow.extern_functions():
            raise UsageError(
                "this workflow uses ackline.temporal, but its worker has no plug-in. Give "
                "plugins=[ackline.temporal.Plugin(streams)] to Client.connect, or to the Replayer."
            )
        if (run := _started()) is None:
            # Each run is its own event loop, which unlike a context also reaches `@workflow.init`.
            setattr(asyncio.get_running_loop(), _STATE, run := Run())
        return run

    async def call(self, activity: str, request: dict[str, Any], id: str | None = None) -> RawValue:
        """Tries an activity until it succeeds, or fails for good."""
        try:
            result: RawValue = await workflow.execute_activity(
                activity,
                wire.pack(request),
                result_type=RawValue,
                task_queue=wire.queue_beside(workflow.info().task_queue),
                activity_id=id,
                summary=request["stream"],
                start_to_close_timeout=timedelta(days=1),
                heartbeat_timeout=workflow.extern_functions()[HEARTBEAT_TIMEOUT](),
                retry_policy=_FOR_EVER,
            )
        except ActivityError as error:
            if isinstance(error.cause, ApplicationError):
                raise StreamError(error.cause.message, error.cause.type) from None
            raise
        return result

    async def end(self) -> None:
        if not self.ending.done():
            self.ending.set_result(None)
        while self.publishers:
            busy = [one._draining for one in self.publishers.values() if one._draining]
            # The outcome is settled, so a cancellation comes too late.
            with contextlib.suppress(asyncio.CancelledError):
                if busy:
                    await workflow.wait(busy)
            with contextlib.suppress(asyncio.CancelledError):
                # Handlers that were woken with the run get to publish. In an eviction this raises.
                await workflow.wait_condition(lambda: True)
            for task in busy:
                if task.done():
                    task.result()
            if not any(one._draining for one in self.publishers.values()):
                break
        self.ended = True
        for publisher in self.publishers.values():
            publisher._report()


def _started() -> Run | None:
    return getattr(asyncio.get_running_loop(), _STATE, None)


def lineage() -> str:
    """Is the same for a run and for what a reset makes of it, and for like successors of the two."""
    info = workflow.info()
    if _LINEAGE in info.headers:
        carried = wire.unpack(info.headers[_LINEAGE])
        # A retry or a cron run has its predecessor's headers, and must publish anew.
        if carried["from"] == info.continued_run_id:
            return str(carried["lineage"])
    return identity(info.original_execution_run_id)


class Inbound(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        super().init(_Outbound(outbound))

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        result = await _ending_on_error(super().execute_workflow(input))
        await Run.current().end()
        return result

    async def handle_signal(self, input: worker.HandleSignalInput) -> None:
        await _ending_on_error(super().handle_signal(input))


async def _ending_on_error(code: Awaitable[T]) -> T:
    try:
        return await code
    except (workflow.ContinueAsNewError, asyncio.CancelledError, Exception) as error:
        fails_task = isinstance(error, Exception) and not workflow.is_failure_exception(error)
        if not fails_task:
            await Run.current().end()
        raise


class _Outbound(worker.WorkflowOutboundInterceptor):
    def continue_as_new(self, input: worker.ContinueAsNewInput) -> NoReturn:
        if (run := _started()) or _LINEAGE in workflow.info().headers:
            published = [one._content.hexdigest() for one in run.publishers.values()] if run else []
            carried = {"from": workflow.info().run_id, "lineage": identity(lineage(), published)}
            input.headers = {**input.headers, _LINEAGE: wire.pack(carried).payload}
        super().continue_as_new(input)
