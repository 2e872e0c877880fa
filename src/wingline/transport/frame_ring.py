"""A shared-memory ring that passes frames from capture to the detector. Readers get the latest.

Frames are yuv420p: it is half the size of BGR, decoders and encoders use it, and its luma plane is
the greyscale image. Slots have fixed offsets in a sparse file, so the frame size can change. The
file is read and written, not mapped, so that a full tmpfs raises an error instead of SIGBUS.
"""

import fcntl
import os
import secrets
import struct
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from wingline.errors import InputError, WinglineError

MAX_FRAME_PIXELS = 8192 * 8192

_MAGIC = b"WLRING01"  # The digits are the format version.
_RING_HEADER = struct.Struct("<8sQQ")  # magic, writer id, sequence
_SLOT_HEADER = struct.Struct("<QQqII")  # writer id, sequence, capture time, width, height
_SLOT_COUNT = 3
_PAGE_BYTES = 4096
_SLOT_BYTES = _PAGE_BYTES + MAX_FRAME_PIXELS * 3 // 2
_POLL_INTERVAL_S = 0.003


@dataclass(frozen=True)
class RingFrame:
    yuv420p: NDArray[np.uint8]
    """Shape (height * 3 / 2, width), the layout of PyAV's `to_ndarray` and OpenCV's I420."""
    writer_id: int
    sequence: int
    capture_time_ns: int

    @property
    def width_px(self) -> int:
        return self.yuv420p.shape[1]

    @property
    def height_px(self) -> int:
        return self.yuv420p.shape[0] * 2 // 3

    @property
    def gray(self) -> NDArray[np.uint8]:
        return self.yuv420p[: self.height_px]

    def to_bgr(self) -> NDArray[np.uint8]:
        return np.asarray(cv2.cvtColor(self.yuv420p, cv2.COLOR_YUV2BGR_I420), np.uint8)


class FrameRingWriter(AbstractContextManager["FrameRingWriter"]):
    """The ring's exclusive writer. Closing it deletes the file."""

    def __init__(self, path: Path) -> None:
        self.writer_id = secrets.randbits(63) + 1
        self._path = path
        self._sequence = 0
        try:
            self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise WinglineError(f"cannot create the frame ring {path}: {error.strerror}") from error
        try:
            self._acquire_ring()
        except WinglineError:
            os.close(self._fd)
            raise

    def _acquire_ring(self) -> None:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise WinglineError(f"another streamer uses the frame ring {self._path}") from error
        # The magic number check keeps a mistyped path from overwriting an unrelated file.
        is_ring = os.pread(self._fd, len(_MAGIC), 0) in (b"", _MAGIC)
        if not is_ring or os.fstat(self._fd).st_uid != os.geteuid():
            raise InputError(f"{self._path} exists, and is not this user's frame ring")
        os.pwrite(self._fd, _RING_HEADER.pack(_MAGIC, self.writer_id, 0), 0)

    def write(self, yuv420p: NDArray[np.uint8], capture_time_ns: int) -> int:
        """Publish a frame with even width and height, and return its sequence number."""
        return self.write_planes(np.vsplit(yuv420p, [len(yuv420p) * 2 // 3]), capture_time_ns)

    def write_planes(self, planes: Sequence[NDArray[np.uint8]], capture_time_ns: int) -> int:
        """Publish a frame from separate luma and chroma planes, and return its sequence number."""
        height_px, width_px = planes[0].shape
        if width_px * height_px > MAX_FRAME_PIXELS:
            raise InputError(f"frame size {width_px}x{height_px} is over the limit of 8192x8192")
        self._sequence += 1
        offset = _get_slot_offset(self._sequence)
        header = _SLOT_HEADER.pack(
            self.writer_id, self._sequence, capture_time_ns, width_px, height_px
        )
        buffers = [np.ascontiguousarray(plane).data for plane in planes]
        try:
            os.pwrite(self._fd, bytes(_SLOT_HEADER.size), offset)
            written_bytes = os.pwritev(self._fd, buffers, offset + _PAGE_BYTES)
        except OSError:
            written_bytes = 0
        if written_bytes < width_px * height_px * 3 // 2:
            raise WinglineError(f"no space for frames in {self._path}: enlarge its file system")
        os.pwrite(self._fd, header, offset)
        os.pwrite(self._fd, _RING_HEADER.pack(_MAGIC, self.writer_id, self._sequence), 0)
        return self._sequence

    def close(self) -> None:
        with suppress(OSError):  # The ring inherited from `up` is an anonymous file.
            self._path.unlink()
        os.close(self._fd)

    def __exit__(self, *exception: object) -> None:
        self.close()


class FrameRingReader:
    """Opens the file on each read, so it can start before the writer and survives its restarts."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._last_read = (0, 0)

    def read(self, timeout_s: float) -> RingFrame | None:
        """Return a copy of the latest unread frame, or None if none arrives within `timeout_s`."""
        deadline_s = time.monotonic() + timeout_s
        while True:
            with suppress(FileNotFoundError), self._path.open("rb", buffering=0) as file:
                if frame := self._copy_latest_frame(file.fileno()):
                    self._last_read = (frame.writer_id, frame.sequence)
                    return frame
            if time.monotonic() >= deadline_s:
                return None
            time.sleep(_POLL_INTERVAL_S)

    def _copy_latest_frame(self, fd: int) -> RingFrame | None:
        ring_header = os.pread(fd, _RING_HEADER.size, 0).ljust(_RING_HEADER.size)
        magic, writer_id, sequence = _RING_HEADER.unpack(ring_header)
        if magic != _MAGIC or (writer_id, sequence) == self._last_read:
            return None
        offset = _get_slot_offset(sequence)
        header = os.pread(fd, _SLOT_HEADER.size, offset)
        *identity, capture_time_ns, width_px, height_px = _SLOT_HEADER.unpack(
            header.ljust(_SLOT_HEADER.size)
        )
        if identity != [writer_id, sequence] or not 0 < width_px * height_px <= MAX_FRAME_PIXELS:
            return None
        pixels = np.empty((height_px * 3 // 2, width_px), np.uint8)
        copied_bytes = os.preadv(fd, [pixels.data], offset + _PAGE_BYTES)
        if copied_bytes != pixels.size or os.pread(fd, _SLOT_HEADER.size, offset) != header:
            return None  # The writer overwrote this slot during the copy.
        return RingFrame(pixels, writer_id, sequence, capture_time_ns)


def _get_slot_offset(sequence: int) -> int:
    return _PAGE_BYTES + sequence % _SLOT_COUNT * _SLOT_BYTES
