"""The payload codec that gives a workflow the messages for which its history has a reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from temporalio.api.common.v1 import Payload, Payloads
from temporalio.converter import (
    ActivitySerializationContext,
    PayloadCodec,
    SerializationContext,
    WithSerializationContext,
)

from .._errors import CorruptError, DataError
from . import _wire as wire
from ._reading import Reading, describe

RECORDS = b"binary/ackline-records"
"""The encoding of an export's messages, under the user's codec."""

_WITH_RECORDS = b"binary/ackline-slice"


class Expander(PayloadCodec, WithSerializationContext):
    """Wraps the user's codec, which therefore sees and protects references, and not messages.

    Only the result of a read activity is expanded. A signal, an argument or another activity's
    result stays as it is, however much it looks like a reference.
    """

    def __init__(
        self,
        inner: PayloadCodec | None,
        reading: Reading,
        read: ActivitySerializationContext | None = None,
    ) -> None:
        self._inner, self._reading, self._read = inner, reading, read

    def with_context(self, context: SerializationContext) -> Self:
        read = context if isinstance(context, ActivitySerializationContext) else None
        if read and not (read.activity_id or "").startswith(wire.READ_ID):
            read = None
        return type(self)(in_context(self._inner, context), self._reading, read)

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self._inner.encode(payloads) if self._inner else list(payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        if (read := self._read) is None:
            return await decoded(self._inner, payloads)
        stored = None
        if len(payloads) == 1 and payloads[0].metadata.get("encoding") == _WITH_RECORDS:
            result, records = Payloads.FromString(payloads[0].data).payloads
            payloads, [records] = [result], await decoded(self._inner, [records])
            if records.metadata.get("encoding") != RECORDS:
                raise DataError(
                    "the records of this export cannot be read. Give the Replayer the payload "
                    "codec of the client that exported it."
                )
            stored = records.data
        results = await decoded(self._inner, payloads)
        return [await self._expand(read, result, stored) for result in results]

    async def _expand(
        self, read: ActivitySerializationContext, payload: Payload, stored: bytes | None
    ) -> Payload:
        if not wire.is_reference(payload):
            return payload
        reference = wire.unpack(payload)
        if reference["read"] != read.activity_id:
            raise CorruptError(
                f"{describe(reference)} does not follow the read before it: the history has the "
                f"result of {reference['read']} in the place of {read.activity_id}"
            )
        if stored is None:
            stored = await self._reading.fetch(reference, read.workflow_id)
        batch = await self._reading.load(reference, stored)
        return wire.pack({"ticket": wire.offer_batch(batch), "bytes": reference["bytes"]}).payload


def with_records(result: Payload, records: Payload) -> Payload:
    """A read's result that brings its messages along. Both stay under the user's codec."""
    both = Payloads(payloads=[result, records]).SerializeToString()
    return Payload(metadata={"encoding": _WITH_RECORDS}, data=both)


def in_context(codec: PayloadCodec | None, context: SerializationContext) -> PayloadCodec | None:
    return codec.with_context(context) if isinstance(codec, WithSerializationContext) else codec


async def decoded(codec: PayloadCodec | None, payloads: Sequence[Payload]) -> list[Payload]:
    return await codec.decode(payloads) if codec else list(payloads)
