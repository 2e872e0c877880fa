"""The drone's store: its records, full-resolution frames and terrain, within a size limit."""

import hashlib
import itertools
import logging
import os
import secrets
import shutil
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path

from wingline.errors import InputError, WinglineError
from wingline.files import lock_directory, read_bytes, write_atomically
from wingline.fleet.crops import encode_jpeg
from wingline.fleet.incident.database import MEMORY_PATH
from wingline.fleet.incident.record_log import INITIAL_CURSORS, Cursors, RecordLog
from wingline.fleet.terrain_grid import parse_terrain_grid
from wingline.geo.terrain import Terrain
from wingline.streaming.background_worker import BackgroundWorker
from wingline.vision.detections import Image

log = logging.getLogger(__name__)

MIN_LIMIT_MB = 32

_RECORDS_FRACTION = 0.25  # Of the limit. Frames have the rest.
_MEMORY_LIMIT_BYTES = 2**25
_MIN_FREE_BYTES = 2**26  # Frames leave this much of the disk for records.
_PRUNE_ROW_COUNT = 100
_FRAME_JPEG_QUALITY = 92
_MAX_QUEUED_FRAMES = 4


class SightingStore:
    """With `limit_mb=0`, or if `directory` is unusable, it keeps only records, in memory."""

    def __init__(self, directory: Path, limit_mb: int, drone_number: int) -> None:
        self.limit_bytes = limit_mb * 2**20
        self.directory: Path | None = None
        self.error_message = ""
        self.terrains: tuple[Terrain, ...] = ()
        self.terrain_grid = b""
        self.forwarded_cursors: Cursors = INITIAL_CURSORS
        self._stack = ExitStack()
        self._frames: deque[tuple[Path, int]] = deque()
        self._frames_bytes = 0
        self._frames_lock = threading.Lock()
        try:
            self.log = self._open_directory(directory) if limit_mb else RecordLog(MEMORY_PATH)
        except (WinglineError, OSError) as error:
            self.error_message = f"sightings are in memory only: {error}"
            log.error("%s", self.error_message)
            self.directory, self.log = None, RecordLog(MEMORY_PATH)
        self._stack.callback(self.log.close)
        database = self.log.database
        with suppress(WinglineError):
            database.run_transaction(lambda: database.set_meta("drone_number", drone_number), True)
        self._frame_writer = BackgroundWorker("frame store", self._write_frame, _MAX_QUEUED_FRAMES)
        self._stack.callback(self._frame_writer.close)

    @property
    def terrain_sha256(self) -> str:
        return hashlib.sha256(self.terrain_grid).hexdigest() if self.terrain_grid else ""

    def get_used_bytes(self) -> int:
        return self.log.database.get_used_bytes() + self._frames_bytes

    def set_terrain(self, grid: bytes) -> None:
        self.terrains, self.terrain_grid = (parse_terrain_grid(grid),), grid
        if self.directory:
            try:
                with write_atomically(self.directory / "terrain") as temp_path:
                    temp_path.write_bytes(grid)
            except WinglineError as error:
                log.warning("the terrain will not survive a restart: %s", error)

    def save_frame(self, bgr: Image) -> str:
        """Queue a frame for the disk. Return its name, or "" if it will not be stored."""
        name = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}_{secrets.token_hex(3)}.jpg"
        if not self.directory or not self._frame_writer.submit((self.directory / name, bgr)):
            return ""
        return name

    def enforce_record_limit(self) -> None:
        """Delete the oldest records above the limit, forwarded ones first."""
        limit_bytes = (
            _RECORDS_FRACTION * self.limit_bytes if self.directory else _MEMORY_LIMIT_BYTES
        )
        while self.log.database.get_used_bytes() > limit_bytes:
            if not self._delete_records(self.forwarded_cursors):
                if not self._delete_records((2**62,) * len(INITIAL_CURSORS)):
                    return
                log.warning("deleted the oldest records, which may not have been forwarded")

    def free_space(self) -> None:
        """Make room on a full disk, without deleting a record that has not been forwarded."""
        if not self._delete_oldest_frame():
            self._delete_records(self.forwarded_cursors)

    def close(self) -> None:
        self._stack.close()

    def _open_directory(self, directory: Path) -> RecordLog:
        """Use `directory` or, if another streamer on this machine does, a numbered subdirectory."""
        for number in itertools.count(1):
            self.directory = directory / str(number) if number > 1 else directory
            self.directory.mkdir(parents=True, exist_ok=True)
            with suppress(InputError):
                self._stack.enter_context(lock_directory(self.directory, "in use"))
                break
        assert self.directory
        for temp_path in self.directory.glob(".????????????.jpg"):
            temp_path.unlink()
        files = [(path, path.stat()) for path in self.directory.glob("[0-9]*Z_??????.jpg")]
        files.sort(key=lambda file: file[1].st_mtime_ns)
        self._last_mtime_ns = files[-1][1].st_mtime_ns if files else 0
        self._frames += [(path, stat.st_size) for path, stat in files]
        self._frames_bytes = sum(size_bytes for _, size_bytes in self._frames)
        with suppress(InputError):
            grid = read_bytes(self.directory / "terrain", limit_mb=4)
            self.terrains, self.terrain_grid = (parse_terrain_grid(grid),), grid
        path = self.directory / "records.sqlite"
        try:
            return RecordLog(path, create=True)
        except InputError as error:
            backup_path = path.rename(path.with_name(f"records-{secrets.token_hex(3)}.unreadable"))
            log.error("%s; it is now %s, and a new store replaces it", error, backup_path.name)
            return RecordLog(path, create=True)

    def _delete_records(self, cursors: Cursors) -> bool:
        """Delete the oldest of the records up to `cursors`, and return whether there were any."""
        database = self.log.database
        condition = " OR ".join(f"priority = {p} AND sequence <= ?" for p in range(len(cursors)))
        selection = f"SELECT sequence FROM records WHERE {condition} ORDER BY sequence LIMIT ?"
        sql = f"DELETE FROM records WHERE sequence IN ({selection}) RETURNING 1"
        parameters = *cursors, _PRUNE_ROW_COUNT
        return bool(database.run_transaction(lambda: database.execute(sql, *parameters), True))

    def _write_frame(self, item: tuple[Path, Image]) -> None:
        path, jpeg = item[0], encode_jpeg(item[1], _FRAME_JPEG_QUALITY)
        max_bytes = (1 - _RECORDS_FRACTION) * self.limit_bytes - len(jpeg)
        while (
            self._frames_bytes > max_bytes or shutil.disk_usage(path.parent).free < _MIN_FREE_BYTES
        ):
            if not self._delete_oldest_frame():
                raise WinglineError(f"no space for full-resolution frames in {path.parent}")
        with write_atomically(path) as temp_path:
            temp_path.write_bytes(jpeg)
            # A restart orders the frames by this time, so it must rise if the clock steps back.
            self._last_mtime_ns = max(time.time_ns(), self._last_mtime_ns + 1000)
            os.utime(temp_path, ns=(self._last_mtime_ns, self._last_mtime_ns))
        with self._frames_lock:
            self._frames.append((path, len(jpeg)))
            self._frames_bytes += len(jpeg)

    def _delete_oldest_frame(self) -> bool:
        with self._frames_lock:
            if not self._frames:
                return False
            path, size_bytes = self._frames.popleft()
            self._frames_bytes -= size_bytes
        with suppress(OSError):
            path.unlink()
        return True
