"""A history with its messages: Temporal's JSON, and a `streamSlices` list beside `events`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import json_format
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import ActivityTaskScheduledEventAttributes, HistoryEvent
from temporalio.client import Client, WorkflowHistory
from temporalio.converter import ActivitySerializationContext

from .._errors import DataError, StorageError, UnsupportedError, wrong_type
from .._native import history as ranges
from . import _wire as wire
from ._codec import RECORDS, decoded, in_context, with_records
from ._reading import Reading

_VERSION = 1


def _reads(
    history: WorkflowHistory,
) -> Iterator[tuple[ActivityTaskScheduledEventAttributes, HistoryEvent]]:
    """How each completed read was scheduled, and the event that holds its result."""
    scheduled = {}
    for event in history.events:
        if event.activity_task_scheduled_event_attributes.activity_id.startswith(wire.READ_ID):
            scheduled[event.event_id] = event.activity_task_scheduled_event_attributes
        completed = event.activity_task_completed_event_attributes
        if completed.scheduled_event_id in scheduled and completed.result.payloads:
            yield scheduled[completed.scheduled_event_id], event


def _result(event: HistoryEvent) -> Payload:
    return event.activity_task_completed_event_attributes.result.payloads[0]


async def export(client: Client, history: WorkflowHistory, reading: Reading) -> str:
    started = history.events[0].workflow_execution_started_event_attributes
    slices = []
    for scheduled, event in _reads(history):
        context = ActivitySerializationContext(
            namespace=client.namespace,
            workflow_id=history.workflow_id,
            workflow_type=started.workflow_type.name,
            activity_id=scheduled.activity_id,
            activity_type=scheduled.activity_type.name,
            activity_task_queue=scheduled.task_queue.name,
            is_local=False,
        )
        codec = in_context(client.data_converter.payload_codec, context)
        [result] = await decoded(codec, [_result(event)])
        if not wire.is_reference(result):
            if result.data == b"{}":
                continue
            raise DataError(
                f"event {event.event_id} of this history cannot be read. Export it with a client "
                "that has the worker's payload codec."
            )
        reference = wire.unpack(result)
        records = Payload(metadata={"encoding": RECORDS}, data=await reading.fetch(reference, None))
        if codec:
            [records] = await codec.encode([records])
        slices.append(
            {
                "streamId": reference["stream"],
                "activityTaskCompletedEventId": str(event.event_id),
                "ranges": ranges.places(reference["step"]),
                "records": json_format.MessageToDict(records),
            }
        )
    extras = {"workflowId": history.workflow_id, "streamSlicesVersion": _VERSION}
    return json.dumps({**history.to_json_dict(), **extras, "streamSlices": slices}, indent=1)


def load_history(export: str | bytes | os.PathLike[str]) -> WorkflowHistory:
    """Opens what `Plugin.export_history` gave, for a `Replayer` that has the plug-in.

    Args:
        export: The JSON itself, or the `Path` of a file that holds it. A history that has no
            `streamSlices` opens too, and then needs its streams.
    """
    if isinstance(export, os.PathLike):
        try:
            export = Path(export).read_bytes()
        except OSError as error:
            raise StorageError(f"cannot read the history: {error}") from None
    if not isinstance(export, str | bytes):
        raise wrong_type("the export", "JSON text or a Path", export)
    try:
        return _load(json.loads(export))
    except json.JSONDecodeError as error:
        raise DataError(f"the history is not JSON: {error}. Give a file as a Path.") from None
    except DataError:
        raise
    except (
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        json_format.ParseError,
    ) as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise DataError(f"this is not an exported history, or it is damaged ({cause})") from None


def _load(export: dict[str, Any]) -> WorkflowHistory:
    if export.get("streamSlicesVersion", _VERSION) != _VERSION:
        raise UnsupportedError("this history was exported by a newer ackline. Upgrade this one.")
    history = WorkflowHistory.from_json("", {"events": export["events"]})
    started = history.events[0].workflow_execution_started_event_attributes
    results = {event.event_id: _result(event) for _, event in _reads(history)}
    for piece in export.get("streamSlices", []):
        event_id = int(piece["activityTaskCompletedEventId"])
        if (result := results.pop(event_id, None)) is None:
            raise DataError(
                f"the slice with {piece['ranges']} of stream `{piece['streamId']}` is repeated or "
                f"out of place: event {event_id} is no read that lacks its records"
            )
        result.CopyFrom(with_records(result, json_format.ParseDict(piece["records"], Payload())))
    return WorkflowHistory(export.get("workflowId") or started.workflow_id, history.events)
