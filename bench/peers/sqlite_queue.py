"""A durable stream on Python's sqlite3: WAL, synchronous FULL, 1,000 rows a transaction.

    sqlite_queue.py write DATABASE INPUT
    sqlite_queue.py read DATABASE GROUP

It prints what it counted and what that took. Starting Python and loading the input are not timed.
"""

import json
import sqlite3
import sys
import time
from collections.abc import Callable
from pathlib import Path

ROWS = 1_000


def connect(path: str) -> sqlite3.Connection:
    database = sqlite3.connect(path)
    database.executescript(
        """
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = FULL;
        CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY, value BLOB);
        CREATE TABLE IF NOT EXISTS acks (name TEXT PRIMARY KEY, through INTEGER);
        """
    )
    return database


def write(database: sqlite3.Connection, rows: list[tuple[bytes]]) -> int:
    count = 0
    for start in range(0, len(rows), ROWS):
        with database:
            insert = "INSERT INTO messages (value) VALUES (?)"
            count += database.executemany(insert, rows[start : start + ROWS]).rowcount
    return count


def read(database: sqlite3.Connection, group: str) -> int:
    """Acks as the log does, by storing the group's position, which is SQLite's cheapest way."""
    count, through = 0, 0
    select = "SELECT id, value FROM messages WHERE id > ? ORDER BY id LIMIT ?"
    while rows := database.execute(select, (through, ROWS)).fetchall():
        count, through = count + len(rows), rows[-1][0]
        with database:
            database.execute("INSERT OR REPLACE INTO acks VALUES (?, ?)", (group, through))
    return count


def measure(path: str, case: Callable[[sqlite3.Connection], int]) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    database = connect(path)
    messages = case(database)
    database.close()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(json.dumps({"messages": messages, "wall": wall, "cpu": cpu}))


def main() -> None:
    match sys.argv[1:]:
        case ["write", path, source]:
            rows = [(line,) for line in Path(source).read_bytes().splitlines()]
            measure(path, lambda database: write(database, rows))
        case ["read", path, group]:
            measure(path, lambda database: read(database, group))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
