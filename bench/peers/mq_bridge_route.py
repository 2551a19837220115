"""Runs an mq-bridge route, given as JSON, until standard input ends, and prints what that took."""

import json
import resource
import sys
import time

from mq_bridge import Route


def main(config: str) -> None:
    """Leaves out Python's start-up."""
    cpu = time.process_time()
    route = Route.from_config(json.loads(config))
    route.start()
    print("started", flush=True)
    sys.stdin.read()
    route.stop()
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps([time.process_time() - cpu, peak_mib]))


if __name__ == "__main__":
    main(sys.argv[1])
