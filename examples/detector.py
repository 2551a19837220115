"""Follows a 16 Hz detector feed second by second, through an outage.

Run it with no argument for a temporary embedded stream, or give the address of an empty topic.
"""

import math
import sys
import tempfile
import threading
import time
from pathlib import Path

import ackline

RATE = 16
SECONDS = 5
OUTAGE = range(int(2.25 * RATE), int(3.5 * RATE))
CHANNEL = "H1:AUX-EXAMPLE"


def produce(writer: ackline.Writer, start: int) -> None:
    """Sends each slot as it ends. A quiet slot is sent too, with a null row."""
    for slot in range(SECONDS * RATE):
        timestamp = start + slot / RATE
        time.sleep(max(0.0, timestamp + 1 / RATE - time.time()))
        row = {"time": timestamp + 0.01, "snr": 6 + math.sin(slot)} if slot % 4 == 0 else None
        if slot not in OUTAGE:
            writer.send({"timestamp": timestamp, "features": {CHANNEL: [row]}})


def follow(address: str | Path) -> None:
    """Prints each second's coverage and its loudest trigger."""
    start = math.ceil(time.time())
    with ackline.Writer(address) as writer:
        producer = threading.Thread(target=produce, args=(writer, start))
        producer.start()
        for window in ackline.windows(
            address,
            since=start,
            until=start + SECONDS,
            every="1s",
            time_field="timestamp",
            seek_clock="message",
            sample_rate=RATE,
            latency_timeout="2s",
        ):
            triggers = [row.json()["snr"] for row in window.channels().get(CHANNEL, [])]
            loudest = f"loudest SNR {max(triggers):.1f}" if triggers else "no trigger"
            print(f"{window.since:%X} |{window.timeline(RATE)}| {window.verdict:8} {loudest}")
        producer.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        follow(sys.argv[1] if len(sys.argv) > 1 else Path(folder, "feed"))
