"""What passes between a workflow and its worker.

Activity arguments and results are plain JSON, whatever the user's payload converter is. Messages
stay in this process's memory, and only a ticket for them is put into a payload.
"""

from __future__ import annotations

import asyncio
import itertools
import json
import weakref
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from .._batch import Batch
from ._parcel import Parcel

LOCATE = "ackline.locate"
READ = "ackline.read"
READY = "ackline.ready"
STORE = "ackline.store"

READ_ID = "ackline.read."
"""Begins the id of each read activity. No other payload is taken for a reference."""

REFERENCE = "ackline.reference"
"""The first key of a read's result, unless the stream has ended."""

_UNCLAIMED_SECONDS = 120
"""The longest that a server lets a workflow task take."""

_tickets = itertools.count()
_batches: dict[int, Batch] = {}
_parcels: weakref.WeakValueDictionary[int, Parcel] = weakref.WeakValueDictionary()


def queue_beside(task_queue: str) -> str:
    """Our activities have a queue of their own, so that no worker has to poll for the user's."""
    return f"{task_queue}@ackline"


def pack(fields: dict[str, Any]) -> RawValue:
    data = json.dumps(fields, separators=(",", ":")).encode()
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def unpack(payload: Payload) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(payload.data)
    return fields


def is_reference(payload: Payload) -> bool:
    return payload.data.startswith(b'{"%s":' % REFERENCE.encode())


def offer_batch(batch: Batch) -> int:
    """Keeps a batch for the workflow task that is being decoded, which may fail before its claim."""
    ticket = next(_tickets)
    _batches[ticket] = batch
    asyncio.get_running_loop().call_later(_UNCLAIMED_SECONDS, claim_batch, ticket)
    return ticket


def claim_batch(ticket: int) -> Batch | None:
    return _batches.pop(ticket, None)


def offer_parcel(parcel: Parcel) -> int:
    """A local activity runs in its workflow's process, and a replay ignores its arguments."""
    ticket = next(_tickets)
    _parcels[ticket] = parcel
    return ticket


def find_parcel(ticket: int) -> Parcel | None:
    """`None` once its run has been evicted."""
    return _parcels.get(ticket)
