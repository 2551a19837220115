"""google-cloud-pubsub's side of the Pub/Sub suite: pubsub_client.py CASE NAME FILE.

It prints the messages that it moved, and the wall and CPU seconds that took, without its imports.
"""

import sys
import threading
import time
from pathlib import Path
from typing import Any

from google.cloud import pubsub_v1  # type: ignore[import-untyped]


def publish(name: str, values: list[bytes]) -> int:
    """Publishes in the largest batches that the service takes, and waits for every confirmation."""
    batching = pubsub_v1.types.BatchSettings(max_messages=1000, max_latency=0.05)
    client, topic = pubsub_v1.PublisherClient(batching), f"projects/bench/topics/{name}"
    futures = [client.publish(topic, value) for value in values]
    return len({future.result() for future in futures})


def subscribe(name: str, values: list[bytes]) -> int:
    """The subscriber that Google recommends, which extends leases as ackline does."""
    seen: set[bytes] = set()
    done = threading.Event()

    def handle(message: Any) -> None:
        seen.add(message.data)
        message.ack()
        if len(seen) == len(values):
            done.set()

    path, client = f"projects/bench/subscriptions/{name}", pubsub_v1.SubscriberClient()
    stream = client.subscribe(path, handle, await_callbacks_on_shutdown=True)
    done.wait(300)
    stream.cancel()
    stream.result()
    return len(seen)


def pull(name: str, values: list[bytes]) -> int:
    """A bare loop of the largest pulls and acks, which extends no lease."""
    path, client = f"projects/bench/subscriptions/{name}", pubsub_v1.SubscriberClient()
    seen: set[bytes] = set()
    while len(seen) < len(values):
        received = client.pull(subscription=path, max_messages=1000).received_messages
        seen.update(delivery.message.data for delivery in received)
        if received:
            client.acknowledge(subscription=path, ack_ids=[each.ack_id for each in received])
    return len(seen)


def main() -> None:
    """Runs the case that the arguments name."""
    case, name, path = sys.argv[1:]
    values = Path(path).read_bytes().splitlines()
    wall, cpu = time.perf_counter(), time.process_time()
    moved = {"publish": publish, "subscribe": subscribe, "pull": pull}[case](name, values)
    print(moved, time.perf_counter() - wall, time.process_time() - cpu)


if __name__ == "__main__":
    main()
