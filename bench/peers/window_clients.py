"""One case of the windows suite. It prints its messages, wall time and CPU time, without imports."""

import json
import sys
import threading
import time
from collections.abc import Callable

import pyarrow  # noqa: F401 - imported before the clock starts, as every client's modules are
from confluent_kafka import Consumer, KafkaError, TopicPartition

import ackline


def ackline_table(address: str, since: str, until: str) -> int:
    return int(ackline.window(address, since, until, lateness=0).to_arrow().num_rows)


def confluent_rows(hosts: str, topic: str, partitions: str, since: str, until: str) -> int:
    """Seeks by time, and reads each partition until it passes the window. It does not even sort."""
    settings = {"group.id": "none", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer({"bootstrap.servers": hosts, "fetch.queue.backoff.ms": 10, **settings})
    start, end, reading = int(since), int(until), set(range(int(partitions)))
    consumer.assign(consumer.offsets_for_times([TopicPartition(topic, n, start) for n in reading]))
    rows = []
    while reading:
        for message in consumer.consume(1000, 0.01):
            error = message.error()
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                raise RuntimeError(error)
            if error is not None or message.timestamp()[1] >= end:
                reading.discard(message.partition() or 0)
            else:
                rows.append(json.loads(message.value() or b""))
    consumer.close()
    return len(rows)


def live_delays(name: str, count: str) -> list[float]:
    """The milliseconds from the call that sends a window's last slot to that window's return."""
    rate, start, sent = 16, int(time.time()) + 1, list[float]()
    slots = int(count) * 4

    def produce() -> None:
        for slot in range(slots):
            time.sleep(max(0.0, start + (slot + 1) / rate - time.time()))
            sent.append(time.perf_counter())
            writer.send(b"{}", time=start + slot / rate)

    with ackline.Writer(name) as writer:
        threading.Thread(target=produce).start()
        series = ackline.windows(name, start, start + slots / rate, every="250ms", sample_rate=rate)
        return [
            (time.perf_counter() - sent[4 * number + 3]) * 1000
            for number, window in enumerate(series)
            if window.verdict == "complete"
        ]


if __name__ == "__main__":
    case: Callable[..., object] = globals()[sys.argv[1]]
    wall, cpu = time.perf_counter(), time.process_time()
    result = case(*sys.argv[2:])
    print(json.dumps([result, time.perf_counter() - wall, time.process_time() - cpu]))
