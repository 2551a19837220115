"""The writers and readers of a campaign, each written as the manual says. Any may be killed."""

import argparse
import os
import time
from pathlib import Path

import ackline
from checker import Journal, key, value


def appender(path: Path) -> int:
    """Each write to the result is one append, which outlives the process."""
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def write(arguments: argparse.Namespace) -> None:
    """Sends numbers at a steady rate, from the first that was not confirmed."""
    index, path = arguments.index, arguments.folder / f"writer{arguments.index}.journal"
    at, journal = Journal(path).confirmed, appender(path)
    producer, first = (f"w{index}", at) if arguments.dedupe else (None, 0)
    block = max(25, int(arguments.rate / 20))
    with ackline.Writer(arguments.address, producer=producer, first_sequence=first) as writer:
        while True:
            while (arguments.folder / "pause").exists():
                time.sleep(0.05)
            due = time.monotonic() + block / arguments.rate
            numbers = range(at, at + block)
            os.write(journal, b"sent %d\n" % numbers.stop)
            writer.send_many(ackline.Record(value(index, n), key=key(index, n)) for n in numbers)
            at = numbers.stop
            os.write(journal, b"confirmed %d\n" % at)
            time.sleep(max(0, due - time.monotonic()))


def read(arguments: argparse.Namespace) -> None:
    """Notes each batch, and then acks it."""
    handled, cursor = appender(arguments.folder / "handled"), arguments.folder / "reader.cursor"
    with ackline.Reader(
        arguments.address,
        group=arguments.group,
        shared=arguments.shared,
        follow=True,
        after=cursor.read_text() if arguments.cursor and cursor.exists() else None,
    ) as reader:
        for batch in reader.batches():
            if arguments.early_ack:
                batch.ack()
                reader.flush()
            # The work, which gives a fault time to fall between the delivery and the ack.
            time.sleep(0.02)
            items = b"".join(b"%s=%s," % (m.key or b"", m.value or b"") for m in batch)
            os.write(handled, b"\n%s;\n" % items)
            batch.ack()
            if arguments.cursor:
                cursor.with_suffix(".new").write_text(batch.cursor or "")
                cursor.with_suffix(".new").replace(cursor)


def main() -> None:
    """Runs one client."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["write", "read"])
    parser.add_argument("address")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--index", type=int)
    parser.add_argument("--rate", type=float)
    parser.add_argument("--group")
    for flag in ("--dedupe", "--shared", "--cursor", "--early-ack"):
        parser.add_argument(flag, action="store_true")
    arguments = parser.parse_args()
    (write if arguments.role == "write" else read)(arguments)


if __name__ == "__main__":
    main()
