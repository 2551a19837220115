"""The reader and the writer under a broker's name, with that broker's words for an address."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from .._errors import wrong_type
from .._types import Duration
from ._component import Fields
from ._reader import MessageDataReader
from ._writer import MessageDataWriter


class AWSSQSDataReader(MessageDataReader):
    """Reads an SQS queue, and takes messages out of SNS envelopes."""

    __module__ = "ackline.plugboard"

    def __init__(
        self,
        field_names: Fields,
        queue_url: str,
        *,
        region: str | None = None,
        wait_time_seconds: int = 20,
        topic: str = "",
        **keywords: Any,
    ) -> None:
        """See `MessageDataReader`. `wait_time_seconds` and `topic` have no effect."""
        super().__init__(queue_url, field_names, region=region, **keywords)


class AWSSNSDataWriter(MessageDataWriter):
    """Writes to an SNS topic."""

    __module__ = "ackline.plugboard"

    def __init__(
        self,
        field_names: Fields,
        topic_arn: str,
        *,
        region: str | None = None,
        topic: str = "",
        **keywords: Any,
    ) -> None:
        """See `MessageDataWriter`. `topic` has no effect."""
        super().__init__(topic_arn, field_names, region=region, **keywords)


class GCPPubSubDataReader(MessageDataReader):
    """Reads a Pub/Sub subscription."""

    __module__ = "ackline.plugboard"

    def __init__(
        self,
        field_names: Fields,
        subscription_id: str,
        *,
        project_id: str | None = None,
        pull_timeout: Duration = 30.0,
        topic: str = "",
        **keywords: Any,
    ) -> None:
        """See `MessageDataReader`. `pull_timeout` and `topic` have no effect."""
        address = f"pubsub://{_part('project_id', project_id or '')}"
        super().__init__(address, field_names, subscription=subscription_id, **keywords)


class GCPPubSubDataWriter(MessageDataWriter):
    """Writes to a Pub/Sub topic."""

    __module__ = "ackline.plugboard"

    def __init__(
        self,
        field_names: Fields,
        topic_id: str,
        *,
        project_id: str | None = None,
        publish_timeout: Duration = 60.0,
        topic: str = "",
        **keywords: Any,
    ) -> None:
        """See `MessageDataWriter`. `publish_timeout` is its `timeout`. `topic` has no effect."""
        address = f"pubsub://{_part('project_id', project_id or '')}/{_part('topic_id', topic_id)}"
        super().__init__(address, field_names, **{"timeout": publish_timeout, **keywords})


class KafkaDataReader(MessageDataReader):
    """Reads a Kafka topic in a group, and waits for new messages unless `follow` is false."""

    __module__ = "ackline.plugboard"

    def __init__(
        self,
        field_names: Fields,
        topic: str,
        *,
        group_id: str,
        bootstrap_servers: str | Sequence[str] | None = None,
        follow: bool = True,
        **keywords: Any,
    ) -> None:
        """See `MessageDataReader`. The servers are `KAFKA_BOOTSTRAP_SERVERS` by default."""
        address = _kafka(bootstrap_servers, topic)
        super().__init__(address, field_names, group=group_id, follow=follow, **keywords)


class KafkaDataWriter(MessageDataWriter):
    """Writes to a Kafka topic."""

    __module__ = "ackline.plugboard"

    def __init__(
        self,
        field_names: Fields,
        topic: str,
        *,
        bootstrap_servers: str | Sequence[str] | None = None,
        **keywords: Any,
    ) -> None:
        """See `MessageDataWriter`. The servers are `KAFKA_BOOTSTRAP_SERVERS` by default."""
        super().__init__(_kafka(bootstrap_servers, topic), field_names, **keywords)


def _kafka(servers: str | Sequence[str] | None, topic: str) -> str:
    hosts = servers.split(",") if isinstance(servers, str) else servers or ()
    listed = ",".join(_part("a server", host, ":[] ").strip() for host in hosts)
    return f"kafka://{listed}/{_part('topic', topic)}"


def _part(name: str, text: str, safe: str = ":") -> str:
    """A name as part of an address, in which it cannot be taken for an option."""
    if not isinstance(text, str):
        raise wrong_type(name, "a str", text)
    return quote(text, safe=safe)
