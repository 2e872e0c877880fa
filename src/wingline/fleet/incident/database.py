"""An SQLite file with a format version, and space reserved for when the disk is full."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from wingline.errors import InputError, WinglineError
from wingline.files import StrPath, write_atomically
from wingline.fleet.incident.records import FORMAT_VERSION, create_uid

MEMORY_PATH = ":memory:"

_APPLICATION_ID = 0x57494E47
_BUSY_TIMEOUT_S = 30.0
_RESERVE_ROW_COUNT, _RESERVE_ROW_BYTES = 8, 2**19
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE reserve (id INTEGER PRIMARY KEY, padding BLOB);
"""
# A persistent rollback journal keeps its disk space, and reading needs none. WAL has neither
# property. Secure deletion would write the reserve's pages to the journal.
_PRAGMAS = f"""
PRAGMA journal_mode = PERSIST;
PRAGMA journal_size_limit = {_RESERVE_ROW_COUNT * _RESERVE_ROW_BYTES};
PRAGMA synchronous = FULL;
PRAGMA secure_delete = OFF;
PRAGMA temp_store = MEMORY;
"""


class DiskFullError(WinglineError):
    """Nothing was written, and the same write can be repeated later."""


class Database:
    """One connection that any thread may use. Other processes may open the same file."""

    def __init__(self, path: StrPath, schema: str, create: bool) -> None:
        self.path = Path(path)
        self.is_in_memory = str(path) == MEMORY_PATH
        self._journal_path = Path(f"{self.path.resolve()}-journal")
        self.lock = threading.RLock()
        self._needs_reserve_check = not self.is_in_memory
        script = f"BEGIN; {_SCHEMA} {schema} INSERT INTO meta VALUES ('uid', '{create_uid()}'); END"
        if not (self.is_in_memory or self.path.is_file()):
            if not create or self.path.exists():
                raise InputError(f"cannot open {path}: no such file")
            self._create_file(script)
        uri = "file::memory:" if self.is_in_memory else f"{self.path.resolve().as_uri()}?mode=rw"
        with self._convert_errors():
            self._connection = sqlite3.connect(
                uri, timeout=_BUSY_TIMEOUT_S, uri=True, autocommit=True, check_same_thread=False
            )
        try:
            with self._convert_errors():
                if self.is_in_memory:
                    self._connection.executescript(script)
                self._check_format()
                self._connection.executescript(_PRAGMAS)
        except WinglineError:
            self._connection.close()
            raise

    def fetch_rows(self, sql: str, *parameters: object) -> list[Any]:
        """Run one statement. One that writes must be inside `run_transaction`."""
        with self.lock:
            try:
                return self._connection.execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                raise self._convert_error(error) from error

    execute = fetch_rows

    def get_meta(self, key: str, default: Any = None) -> Any:
        rows = self.fetch_rows("SELECT value FROM meta WHERE key = ?", key)
        return rows[0][0] if rows else default

    def set_meta(self, key: str, value: object) -> None:
        self.execute("REPLACE INTO meta VALUES (?, ?)", key, value)

    def get_used_bytes(self) -> int:
        return self.fetch_rows(
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )[0][0]

    @contextmanager
    def read_snapshot(self) -> Iterator[None]:
        """Keep every statement of the block consistent with the others."""
        with self._open_transaction("DEFERRED"):
            yield

    def run_transaction[T](self, write: Callable[[], T], use_reserve: bool = False) -> T:
        """Call `write`, and commit all of its changes to the disk or none.

        With `use_reserve`, a full disk releases the reserve, and `write` is called again. Without
        it, the transaction fails unless the reserve is complete.
        """
        with self.lock:
            if self._is_in_transaction:
                return write()
            self._allocate_journal()
            try:
                with self._open_transaction("IMMEDIATE"):
                    if not use_reserve:
                        self._fill_reserve()
                    return write()
            except DiskFullError:
                if not use_reserve:
                    raise
            with self._open_transaction("IMMEDIATE"):
                self.execute("DELETE FROM reserve")
            with self._open_transaction("IMMEDIATE"):
                return write()

    def close(self) -> None:
        with self.lock:
            self._connection.close()

    @property
    def _is_in_transaction(self) -> bool:
        with self._convert_errors():
            return self._connection.in_transaction

    @contextmanager
    def _open_transaction(self, mode: str) -> Iterator[None]:
        with self.lock:
            if self._is_in_transaction:
                yield
                return
            self.execute(f"BEGIN {mode}")
            try:
                yield
                self.execute("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self.execute("ROLLBACK")

    def _fill_reserve(self) -> None:
        if not self.is_in_memory and not self.fetch_rows("SELECT id FROM reserve LIMIT 1"):
            for _ in range(_RESERVE_ROW_COUNT):
                self.execute("INSERT INTO reserve VALUES (NULL, zeroblob(?))", _RESERVE_ROW_BYTES)

    def _allocate_journal(self) -> None:
        """Fill the reserve and rewrite one of its rows, which grows the journal to that size."""
        if not self._needs_reserve_check:
            return
        self._needs_reserve_check = False
        journal = self._journal_path
        with suppress(DiskFullError):
            with self._open_transaction("IMMEDIATE"):
                self._fill_reserve()
            if not journal.exists() or journal.stat().st_size < _RESERVE_ROW_BYTES:
                with self._open_transaction("IMMEDIATE"):
                    sql = "UPDATE reserve SET padding = randomblob(?) WHERE id = 1"
                    self.execute(sql, _RESERVE_ROW_BYTES)

    def _create_file(self, script: str) -> None:
        template = sqlite3.connect(MEMORY_PATH, autocommit=True)
        template.executescript(script)
        content = template.serialize()
        template.close()
        with write_atomically(self.path) as temp_path:
            temp_path.write_bytes(content)
            # A journal without its database must not be rolled back into the new one.
            self._journal_path.unlink(missing_ok=True)

    def _check_format(self) -> None:
        application_id, version = self._connection.execute(
            "SELECT * FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application_id != _APPLICATION_ID:
            raise InputError(f"{self.path} is not a Wingline incident")
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this Wingline reads "
                f"{FORMAT_VERSION}: upgrade Wingline"
            )

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._convert_error(error) from error

    def _convert_error(self, error: sqlite3.Error) -> WinglineError:
        code = getattr(error, "sqlite_errorcode", 0)
        # A quota or a file size limit is reported as a write error.
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
            return DiskFullError(f"cannot write {self.path}: {error}")
        if code & 0xFF in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            return InputError(f"{self.path} is damaged, or is not a Wingline incident: {error}")
        return WinglineError(f"cannot use {self.path}: {error}")
