"""An engine that runs in a worker process, which is restarted after a crash or a hang."""

import logging
import time
from dataclasses import dataclass, field

import numpy as np

from wingline.errors import WinglineError
from wingline.stalls import allow_stall
from wingline.vision.backends import BackendFailedError
from wingline.vision.backends.tensorrt_process import START_TIMEOUT_S, TensorRtProcess
from wingline.vision.backends.tensorrt_worker import map_tensors
from wingline.vision.detections import Image
from wingline.vision.postprocessing import ModelOutputs

MAX_RESTARTS = 3

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class TensorRtSession:
    """Runs a Wingline engine, whose input is NHWC uint8, or an ultralytics one (NCHW float)."""

    engine: bytes = field(repr=False)
    inference_timeout_s: float = 3.0
    max_restarts: int = MAX_RESTARTS
    restart_window_s: float = 600.0

    def __post_init__(self) -> None:
        self._failure_times_s: list[float] = []
        self._last_error = ""
        self._start_worker()
        shape = self._input.shape
        self.input_size: tuple[int, int] = (
            shape[1:3] if self._input.dtype == np.uint8 else shape[2:]
        )

    @allow_stall()
    def infer(self, rgb: Image) -> ModelOutputs:
        """Retry a failure in a new worker, at most `max_restarts` times in `restart_window_s`."""
        while len(self._failure_times_s) <= self.max_restarts:
            try:
                if self._worker.is_closed:
                    self._start_worker()
                if self._input.dtype == np.uint8:
                    self._input[:] = rgb
                else:
                    np.multiply(rgb.transpose(0, 3, 1, 2), np.float32(1 / 255), out=self._input)
                self._worker.call("infer", self.inference_timeout_s)
                return [output.astype(np.float32, copy=False) for output in self._outputs]
            except WinglineError as error:
                _log.warning("TensorRT inference failed: %s", error)
                now_s, self._last_error = time.monotonic(), str(error)
                recent_s = (t for t in self._failure_times_s if now_s - t < self.restart_window_s)
                self._failure_times_s = [*recent_s, now_s]
        raise BackendFailedError(
            f"TensorRT failed {len(self._failure_times_s)} times in {self.restart_window_s:.0f} s "
            f"(last error: {self._last_error})"
        )

    def close(self) -> None:
        self._worker.close()

    def _start_worker(self) -> None:
        self._worker = TensorRtProcess(self.engine)
        response = self._worker.call("load_engine", START_TIMEOUT_S)
        self._input, *self._outputs = map_tensors(self._worker.memory_fd, response["layout"])
        if status := response["capture_status"]:
            _log.warning("running without a CUDA graph: its capture failed with error %s", status)
