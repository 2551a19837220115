"""Reads a topic in a group with mq-bridge, and prints what that took, without Python's start-up."""

import json
import sys
import time

from mq_bridge import Consumer


def main(hosts: str, topic: str, group: str, count: str) -> None:
    """Commits after each poll, as mq-bridge's own examples do."""
    wall, cpu, seen = time.perf_counter(), time.process_time(), 0
    config = {"kafka": {"url": hosts, "topic": topic, "group_id": group}}
    with Consumer.from_config(config) as consumer:
        while seen < int(count) and (batch := consumer.poll(max=1000, timeout_ms=60_000)):
            seen += len(batch)
            consumer.commit()
        print(json.dumps([seen, time.perf_counter() - wall, time.process_time() - cpu]))


if __name__ == "__main__":
    main(*sys.argv[1:])
