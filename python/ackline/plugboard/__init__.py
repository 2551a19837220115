"""Plugboard components that read and write any stream, one record a message.

    reader = MessageDataReader("orders", ["id", "amount"], group="billing", name="orders")
    writer = MessageDataWriter("invoices", ["id", "total"], name="invoices")

By default a message is acked only once its result is safe. They need `ackline[plugboard]`.
"""

try:
    import plugboard  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("ackline.plugboard needs Python 3.12 and `pip install 'ackline[plugboard]'`.")
    raise

from ._brokers import (
    AWSSNSDataWriter,
    AWSSQSDataReader,
    GCPPubSubDataReader,
    GCPPubSubDataWriter,
    KafkaDataReader,
    KafkaDataWriter,
)
from ._reader import MessageDataReader
from ._writer import MessageDataWriter

__all__ = [
    "AWSSNSDataWriter",
    "AWSSQSDataReader",
    "GCPPubSubDataReader",
    "GCPPubSubDataWriter",
    "KafkaDataReader",
    "KafkaDataWriter",
    "MessageDataReader",
    "MessageDataWriter",
]
