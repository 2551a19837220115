"""OpenMSIStream's own classes with their default settings, timed without their start-up.

Usage: openmsistream_files.py upload|upload-tree|download CONFIG TOPIC PATH MESSAGES
The last line printed is the seconds and the CPU-seconds of the work itself.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition
from openmsistream import DataFileDownloadDirectory, DataFileUploadDirectory, UploadDataFile


def clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


def since(start: tuple[float, float]) -> tuple[float, float]:
    wall, cpu = clocks()
    return wall - start[0], cpu - start[1]


def wait_until(condition: Callable[[], object], pause: float = 0.01) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("OpenMSIStream did not finish")
        time.sleep(pause)


def upload(config: Path, topic: str, path: Path, _: int) -> tuple[float, float]:
    """What it takes to upload one byte, which is all connecting and closing, is taken off."""

    def timed(file: Path) -> tuple[float, float]:
        start = clocks()
        UploadDataFile(file).upload_whole_file(config, topic)
        return since(start)

    byte = Path("byte.bin").resolve()
    byte.write_bytes(b"x")
    fixed, whole = timed(byte), timed(path)
    return whole[0] - fixed[0], whole[1] - fixed[1]


def upload_tree(config: Path, topic: str, path: Path, messages: int) -> tuple[float, float]:
    """From the first file on the topic to the last. It has one more than `messages`."""
    watcher = Consumer({"bootstrap.servers": os.environ["ACKLINE_TEST_KAFKA"], "group.id": topic})
    partitions = watcher.list_topics(topic).topics[topic].partitions

    def stored() -> int:
        return sum(watcher.get_watermark_offsets(TopicPartition(topic, n))[1] for n in partitions)

    uploader = DataFileUploadDirectory(path, config, watchdog_lag_time=0)
    options = {"upload_existing": True}
    run = uploader.upload_files_as_added
    threading.Thread(target=run, args=[topic], kwargs=options, daemon=True).start()
    wait_until(stored, 0.02)
    start = clocks()
    wait_until(lambda: stored() > messages, 0.1)
    return since(start)


def download(config: Path, topic: str, path: Path, messages: int) -> tuple[float, float]:
    """From the first chunk read, when it has joined its group and has its key, to the last."""
    # Its threads race to make a missing folder, and the loser crashes.
    path.mkdir()
    downloader = DataFileDownloadDirectory(path, config, topic)
    threading.Thread(target=downloader.reconstruct, daemon=True).start()
    wait_until(lambda: downloader.n_msgs_read, 0.002)
    start = clocks()
    # A rebalance between its threads repeats messages, so the count alone can come early.
    wait_until(
        lambda: downloader.n_msgs_processed >= messages and not downloader.files_in_progress_by_path
    )
    return since(start)


if __name__ == "__main__":
    task, config, topic, path, messages = sys.argv[1:]
    os.chdir(Path(config).parent)
    work = {"upload": upload, "upload-tree": upload_tree, "download": download}[task]
    print(*work(Path(config), topic, Path(path), int(messages)), flush=True)
    # Leaving its group would take longer than the work.
    os._exit(0)
