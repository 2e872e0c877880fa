"""A durable set of records, with a feed of its changes that other stores follow."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from wingline.files import StrPath
from wingline.fleet.incident.database import Database
from wingline.fleet.incident.records import BODY_TYPES, Priority, Record, RecordBody, create_uid

type Cursors = tuple[int, ...]
"""For each `Priority`, the sequence number of the last change that was read."""

INITIAL_CURSORS: Cursors = (0,) * len(Priority)

_SCHEMA = """
CREATE TABLE records (
    sequence INTEGER PRIMARY KEY, priority INTEGER NOT NULL, type TEXT NOT NULL, key TEXT NOT NULL,
    time_s REAL NOT NULL, revision INTEGER NOT NULL, body TEXT NOT NULL, blob BLOB NOT NULL,
    UNIQUE (type, key)
);
CREATE INDEX records_by_priority ON records (priority, sequence, time_s);
"""
_COLUMNS = "key, time_s, body, revision, blob"
_RECORD_OVERHEAD_BYTES = 40
_PAGE_ROW_COUNT = 64
_COPY_BATCH_BYTES = 2**22
_POLL_INTERVAL_S = 0.25  # For the changes of other processes.


@dataclass(frozen=True)
class ChangeBatch:
    records: list[Record]
    cursors: Cursors
    has_more: bool = False


class RecordLog:
    """`on_write` is called, inside the transaction, with the records that were new."""

    def __init__(
        self,
        path: StrPath,
        create: bool = False,
        extra_schema: str = "",
        on_write: Callable[[list[Record]], None] = lambda records: None,
    ) -> None:
        self.database = Database(path, _SCHEMA + extra_schema, create)
        self.uid: str = self.database.get_meta("uid")
        inode = 0 if self.database.is_in_memory else self.database.path.stat().st_ino
        self.feed_id = f"{self.uid}-{inode:x}"
        """Identifies the sequence numbers. A copy of the file has a feed of its own."""
        self._on_write = on_write
        self._counters: dict[str, int] = {}
        self._local_source_uids: dict[str, str] = {}
        self._changed = threading.Condition()

    def write_records(self, records: Sequence[Record[Any]], use_reserve: bool = False) -> int:
        """Store the records that are newer than the stored ones, and return their count."""

        def write() -> int:
            new_records = self.insert_records(records)
            self._on_write(new_records)
            return len(new_records)

        count = self.database.run_transaction(write, use_reserve)
        with self._changed:
            self._changed.notify_all()
        return count

    def insert_records(self, records: Iterable[Record[Any]]) -> list[Record]:
        """Store and return the new records, without `on_write`. It needs an open transaction."""
        database, new_records = self.database, []
        # Sequence numbers follow the clock, so a file restored from a backup does not reuse them.
        sequence = max(self.get_last_sequence(), time.time_ns() // 1000)
        for record in records:
            body = record.body
            sql = "SELECT revision, -time_s, body FROM records WHERE type = ? AND key = ?"
            stored = database.fetch_rows(sql, body.type_name, record.key)
            if stored and stored[0] >= record.version:
                continue
            sequence += 1
            database.execute(
                f"REPLACE INTO records (sequence, priority, type, {_COLUMNS}) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                *(sequence, int(body.priority), body.type_name, record.key, record.time_s),
                *(record.json, record.revision, record.blob),
            )
            new_records.append(record)
        if new_records:
            database.set_meta("last_sequence", sequence)
            for source_uid, counter in self._counters.items():
                database.set_meta(f"counter:{source_uid}", counter)
        return new_records

    def get_local_source_uid(self, name: str) -> str:
        """Return the uid of a source whose records are made here. Each open has its own."""
        return self._local_source_uids.setdefault(name, create_uid())

    def allocate_counter(self, source_uid: str) -> int:
        """Return a source's next report counter. The next write stores it."""
        with self.database.read_snapshot():
            stored = self.database.get_meta(f"counter:{source_uid}", 0)
            self._counters[source_uid] = counter = self._counters.get(source_uid, stored) + 1
        return counter

    def get_last_sequence(self) -> int:
        return self.database.get_meta("last_sequence", 0)

    def list_records[B: RecordBody](
        self, body_type: type[B], condition: str = "1", *parameters: object
    ) -> list[Record[B]]:
        """Return the records that satisfy an SQL `condition`, by key."""
        sql = f"SELECT {_COLUMNS} FROM records WHERE type = ? AND {condition} ORDER BY key"
        rows = self.database.fetch_rows(sql, body_type.type_name, *parameters)
        return [_build_record(body_type, *row) for row in rows]

    def read_changes(self, cursors: Cursors, max_bytes: int, min_time_s: float = 0) -> ChangeBatch:
        """Return the changes after `cursors`, by priority: at least one, and about `max_bytes`.

        Records from before `min_time_s` are skipped, except those that name the drones.
        """
        sql = (
            f"SELECT sequence, type, {_COLUMNS} FROM records WHERE priority = ? AND sequence > ? "
            "AND (time_s >= ? OR priority = 0 AND type = 'source') ORDER BY sequence LIMIT ?"
        )
        records: list[Record] = []
        new_cursors, size_bytes = list(cursors), 0
        with self.database.read_snapshot():
            for priority in map(int, Priority):
                while rows := self.database.fetch_rows(
                    sql, priority, new_cursors[priority], min_time_s, _PAGE_ROW_COUNT
                ):
                    for sequence, type_name, key, time_s, json, revision, blob in rows:
                        size_bytes += _RECORD_OVERHEAD_BYTES + len(json) + len(blob)
                        if records and size_bytes > max_bytes:
                            return ChangeBatch(records, tuple(new_cursors), has_more=True)
                        body_type = BODY_TYPES[type_name]
                        records.append(_build_record(body_type, key, time_s, json, revision, blob))
                        new_cursors[priority] = sequence
                new_cursors[priority] = self.get_last_sequence()
        return ChangeBatch(records, tuple(new_cursors))

    def copy_records(self, source: RecordLog) -> int:
        """Store all the records of `source`, and return how many are new."""
        new_count, batch = 0, ChangeBatch([], INITIAL_CURSORS, has_more=True)
        while batch.has_more:
            batch = source.read_changes(batch.cursors, _COPY_BATCH_BYTES)
            new_count += self.write_records(batch.records)
        return new_count

    def wait_for_change(self, sequence: int, timeout_s: float) -> bool:
        """Return whether there is a change after `sequence` within `timeout_s`."""
        deadline_s = time.monotonic() + timeout_s
        while self.get_last_sequence() <= sequence:
            if (remaining_s := deadline_s - time.monotonic()) <= 0:
                return False
            with self._changed:
                self._changed.wait(min(remaining_s, _POLL_INTERVAL_S))
        return True

    def load_cursors(self, name: str) -> Cursors:
        text = self.database.get_meta(f"cursors:{name}")
        return tuple(map(int, text.split())) if text else INITIAL_CURSORS

    def write_batch(self, name: str, batch: ChangeBatch) -> int:
        """Store another store's changes and the cursors that follow them, both or neither."""

        def write() -> int:
            self.database.set_meta(f"cursors:{name}", " ".join(map(str, batch.cursors)))
            return self.write_records(batch.records)

        return self.database.run_transaction(write)

    def close(self) -> None:
        self.database.close()


def _build_record[B: RecordBody](
    body_type: type[B], key: str, time_s: float, json: str, revision: int, blob: bytes
) -> Record[B]:
    return Record(key, time_s, body_type.model_validate_json(json), revision, blob)


def build_cursors_name(feed_id: str, min_time_s: float) -> str:
    """Cursors are past the records that were skipped, so each `min_time_s` has its own."""
    return f"{feed_id}:{min_time_s:.0f}"
