"""A worker for `Host`, a workflow that hosts a stock workflow stream and does as it is signalled.

    python scripts/server/temporal_host.py HOST:PORT [WORKFLOW_ID...]

It starts the workflows that are named, unless they are running, prints `ready`, and works until it
is killed. Another one on the same task queue takes its workflows over.
"""

import argparse
import asyncio
import os
import sys
import threading
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.contrib.workflow_streams import WorkflowStream, WorkflowStreamState
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@dataclass
class Settings:
    """A run's input."""

    roll_after: int = 0
    """Continue as new once the history has this many events. Zero is never."""
    keep: int | None = None
    """Truncate to this many items whenever there are more."""
    state: WorkflowStreamState | None = None


@workflow.defn
class Host:
    """Hosts a stream."""

    @workflow.init
    def __init__(self, settings: Settings) -> None:
        self.stream = WorkflowStream(settings.state)
        self.ending: str | None = None

    @workflow.run
    async def run(self, settings: Settings) -> None:
        """Waits for a reason to end this run."""

        def is_due() -> bool:
            if settings.keep is not None:
                self.stream.truncate(self.stream._on_offset() - settings.keep)
            events = workflow.info().get_current_history_length()
            return self.ending is not None or 0 < settings.roll_after <= events

        await workflow.wait_condition(is_due)
        self.stream.detach_pollers()
        await workflow.wait_condition(workflow.all_handlers_finished)
        if self.ending != "finish":
            ttl = timedelta(minutes=0 if self.ending == "forget" else 15)
            state = None if self.ending == "drop" else self.stream.get_state(publisher_ttl=ttl)
            workflow.continue_as_new(Settings(settings.roll_after, settings.keep, state))

    # The handlers yield first, so that a publish that came before them is applied before them.

    @workflow.signal
    async def publish(self, topic: str, value: Any) -> None:
        """Publishes from inside the workflow."""
        await asyncio.sleep(0)
        self.stream.topic(topic).publish(value)

    @workflow.signal
    async def truncate(self, offset: int) -> None:
        """Drops the items before `offset`."""
        await asyncio.sleep(0)
        self.stream.truncate(offset)

    @workflow.signal
    async def end(self, how: str) -> None:
        """Ends the run: `finish` completes it, and the others continue as new.

        `roll` passes the stream on, `forget` does so without its publishers, and `drop` does not.
        """
        await asyncio.sleep(0)
        self.ending = how


@workflow.defn
class Plain:
    """Hosts no stream."""

    @workflow.run
    async def run(self, _settings: Settings) -> None:
        """Waits for ever."""
        await workflow.wait_condition(lambda: False)


def exit_at_end_of_input() -> None:
    """Ends the process once standard input is closed."""
    sys.stdin.read()
    os._exit(0)


async def main() -> None:
    """Runs the worker."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server")
    parser.add_argument("workflows", nargs="*")
    parser.add_argument("--task-queue", default="hosts")
    parser.add_argument("--roll-after", type=int, default=0, metavar="EVENTS")
    parser.add_argument("--keep", type=int, metavar="ITEMS")
    parser.add_argument("--with-input", action="store_true", help="end with standard input")
    args = parser.parse_args()
    if args.with_input:
        threading.Thread(target=exit_at_end_of_input, daemon=True).start()

    client = await Client.connect(args.server)
    async with Worker(
        client,
        task_queue=args.task_queue,
        workflows=[Host, Plain],
        workflow_runner=UnsandboxedWorkflowRunner(),
        # A loaded machine must not be taken for a deadlock.
        debug_mode=True,
    ):
        for name in args.workflows:
            await client.start_workflow(
                Host.run,
                Settings(args.roll_after, args.keep),
                id=name,
                task_queue=args.task_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            )
        print("ready", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
