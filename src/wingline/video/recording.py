"""Recording of encoded frames to a file that stays playable after a crash."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import av

from wingline.errors import InputError, WinglineError
from wingline.files import StrPath
from wingline.video.access_units import write_access_unit
from wingline.video.encoder import EncodedFrame

# Both are written in self-contained fragments of half a second, each flushed as it ends.
_FORMATS = {
    ".mkv": ("matroska", {"cluster_time_limit": "500"}),
    ".mp4": ("mp4", {"movflags": "empty_moov", "frag_duration": "500000"}),
}
_CLOCK_HZ = 1000


class Recorder(AbstractContextManager["Recorder"]):
    """Writes encoded frames unchanged, starting at the first keyframe."""

    def __init__(self, path: StrPath, temp_path: Path | None = None) -> None:
        """Create `path`, which must not exist, or write to `temp_path` if that is given."""
        self._path = Path(path)
        if self._path.suffix.lower() not in _FORMATS:
            raise InputError(f"cannot write {path}: its name must end in {' or '.join(_FORMATS)}")
        name, options = _FORMATS[self._path.suffix.lower()]
        self._stack = ExitStack()
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._stack.enter_context(
                temp_path.open("wb", 0) if temp_path else self._path.open("xb", 0)
            )
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from error
        self._container = self._stack.enter_context(
            av.open(self._file, "w", name, container_options={**options, "flush_packets": "1"})
        )
        self._container.metadata["comment"] = "Wingline recording, format 1"
        self._start_s: float | None = None
        self._pts = -1

    def write(self, frame: EncodedFrame) -> None:
        if self._start_s is None:
            if not frame.is_keyframe:
                return
            self._start_s = frame.time_s
        self._pts = max(self._pts + 1, round((frame.time_s - self._start_s) * _CLOCK_HZ))
        with self._convert_write_errors():
            write_access_unit(
                self._container, frame.data, frame.codec, frame.is_keyframe, self._pts, _CLOCK_HZ
            )

    def sync(self) -> None:
        """Flush the file to the disk, so that it survives a power loss."""
        with self._convert_write_errors():
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._convert_write_errors():
            self._stack.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _convert_write_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, av.FFmpegError) as error:
            raise WinglineError(f"cannot write {self._path}: {error.strerror}") from error
