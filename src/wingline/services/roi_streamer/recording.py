"""Recording of the live stream on a worker thread, so a slow or full disk cannot block it."""

import logging
import time
from pathlib import Path

from wingline.errors import WinglineError
from wingline.fleet.recorded_terrain import TerrainEmbedder
from wingline.streaming.background_worker import BackgroundWorker
from wingline.video.encoder import EncodedFrame
from wingline.video.recording import Recorder

log = logging.getLogger(__name__)

_MAX_QUEUED_FRAMES = 900
_SYNC_PERIOD_S = 2.0  # Otherwise a power loss discards up to 30 s of the page cache.


class BackgroundRecorder:
    """Writes one new file, named by its start time in UTC. A failure sets `error_message`."""

    def __init__(self, directory: Path) -> None:
        self.error_message = ""
        self._last_sync_s = time.monotonic()
        timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self.path = directory / f"{timestamp}.mkv"
        number = 1
        while self.path.exists():
            number += 1
            self.path = directory / f"{timestamp}_{number}.mkv"
        self._recorder = Recorder(self.path)
        self._embedder = TerrainEmbedder()
        self._worker = BackgroundWorker("recorder", self._write_frame, _MAX_QUEUED_FRAMES)
        log.info("recording to %s", self.path)

    def submit_frame(self, frame: EncodedFrame, terrain_grid: bytes = b"") -> None:
        if not self.error_message and not self._worker.submit((frame, terrain_grid)):
            self._record_error(f"the disk is too slow: {_MAX_QUEUED_FRAMES} frames are queued")

    def close(self) -> None:
        self._worker.close()
        try:
            self._recorder.close()
        except WinglineError as error:
            self._record_error(str(error))

    def _write_frame(self, item: tuple[EncodedFrame, bytes]) -> None:
        try:
            self._recorder.write(self._embedder.embed_grid(*item))
            if time.monotonic() - self._last_sync_s > _SYNC_PERIOD_S:
                self._recorder.sync()
                self._last_sync_s = time.monotonic()
        except WinglineError as error:
            self._record_error(str(error))

    def _record_error(self, error_message: str) -> None:
        if not self.error_message:
            self.error_message = error_message
            log.warning("recording has stopped: %s", error_message)
