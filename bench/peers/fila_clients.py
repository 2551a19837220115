"""The senders of the Fila suite: fila_clients.py CLIENT HOST QUEUE FILE SENDERS.

Each sender is a thread that waits for one message's confirmation before it sends the next. It prints
the messages confirmed, and the wall and CPU seconds that took, without its imports.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def measure(send: Callable[[bytes], object], values: list[bytes], senders: int) -> None:
    """Shares the values out between the senders."""

    def work(first: int) -> int:
        return len([send(value) for value in values[first::senders]])

    wall, cpu = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(senders) as pool:
        sent = sum(pool.map(work, range(senders)))
    print(sent, time.perf_counter() - wall, time.process_time() - cpu)


def main() -> None:
    """CLIENT is `fila-python`, or else ackline's batching mode."""
    client, host, queue, path, senders = sys.argv[1:]
    values = Path(path).read_bytes().splitlines()
    if client == "fila-python":
        import fila

        with fila.Client(host) as peer:
            measure(lambda value: peer.enqueue(queue, None, value), values, int(senders))
    else:
        import ackline

        address = f"fila://{host}/{queue}"
        with ackline.Writer(address, batch="off" if client == "off" else "auto") as writer:
            measure(writer.send, values, int(senders))


if __name__ == "__main__":
    main()
