"""A fine-tuning run, from data sets to a checked ONNX model. See docs/training.md."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import onnx
import torch

from wingline.errors import InputError, WinglineError
from wingline.files import remove_file, write_atomically
from wingline.vision.backends import parity
from wingline.vision.backends.torch_network import TorchNetwork
from wingline.vision.classes import UNCLASSIFIED_NAMES
from wingline.vision.detector import Detector
from wingline.vision.export import OFFICIAL_MODEL_NAMES, convert_network, export_model
from wingline.vision.finetuning.checkpoint import (
    RunRecord,
    get_checkpoint_path,
    load_checkpoint,
    save_checkpoint,
)
from wingline.vision.finetuning.dataset import load_dataset
from wingline.vision.finetuning.evaluation import MatchTable, Scores, evaluate_detector
from wingline.vision.finetuning.network import compute_head_outputs, load_network
from wingline.vision.finetuning.sampling import select_scale, select_validation_images
from wingline.vision.finetuning.trainer import Trainer
from wingline.vision.models import WEIGHTS_SUFFIXES, resolve_model_path
from wingline.vision.onnx_graph import load_onnx_graph
from wingline.vision.sources import check_output_path

INPUT_SIZE = (384, 640)

_CHECKPOINT_INTERVAL_S = 60.0
_EXPORT_DURATION_S = 10.0
_MIN_TRAINING_FRACTION = 0.5
# Scoring takes about a tenth of a run on a CPU.
_VALIDATION_PASSES_PER_MINUTE, _VALIDATION_PASSES_PER_STEP = 8, 0.1
_MAX_VALIDATION_PASS_COUNT = 1000
_MAX_DEVIATION = 0.01
_MIN_CALIBRATION_CONFIDENCE = 0.04

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinetuningSettings:
    dataset_paths: Sequence[Path]
    output_path: Path
    base: str | None = None
    minutes: float | None = None
    steps: int | None = None
    """The run ends at whichever of the two limits comes first. At least one must be set."""
    scale: float | None = None
    threads: int | None = None


class FinetuningRun:
    """Call `train`, then `write_model`. A checkpoint beside the output is resumed."""

    def __init__(self, settings: FinetuningSettings, start_s: float) -> None:
        """Check the inputs and score the base. `start_s` is on `time.monotonic`'s clock."""
        self._settings, self.checkpoint_path = settings, get_checkpoint_path(settings.output_path)
        if settings.output_path.suffix != ".onnx" or settings.output_path.is_dir():
            raise InputError(f"the output {settings.output_path} must be an .onnx file")
        check_output_path(settings.output_path, settings.base)
        if settings.threads:
            torch.set_num_threads(settings.threads)
            cv2.setNumThreads(settings.threads)
        self._dataset = dataset = load_dataset(settings.dataset_paths)
        scale, size_px = select_scale(dataset.training_sets[0])
        self._scale = settings.scale or scale
        self._target_size_px = size_px * self._scale / scale
        with TemporaryDirectory() as directory:
            base_path = _resolve_base(settings.base, Path(directory, "base.onnx"))
            self._network = load_network(base_path, dataset.class_names)
            digest = self._compute_input_digest()
            if self.checkpoint_path.exists():
                self.record, state = load_checkpoint(self.checkpoint_path, digest)
                self._select_validation_images()
                _log.info("resuming %s at step %d", self.checkpoint_path, self.record.step_count)
            else:
                self.record, state = self._create_record(base_path, digest), {}
        self._start_s, self._earlier_cpu_s = start_s - self.record.elapsed_s, self.record.cpu_time_s
        self._trainer = Trainer(
            self._network, dataset.training_sets, self._scale, INPUT_SIZE, self.record.step_count
        )
        if state:
            self._trainer.set_state(state)
        self._save_checkpoint()  # An unwritable output fails now, not after the training.

    @property
    def device_name(self) -> str:
        return self._trainer.device.type

    def train(self, report_step: Callable[[float], None], stop_event: threading.Event) -> None:
        """Train until `record.progress` is 1 or `stop_event` is set. Report each step's loss."""
        minutes, steps = self._settings.minutes, self._settings.steps
        start_s = saved_s = time.monotonic()
        start_progress = progress = self.record.progress
        duration_s = self._compute_training_duration_s(minutes) if minutes else 0
        while progress < 1 and not stop_event.is_set():
            loss, now_s = self._trainer.run_step(progress), time.monotonic()
            if steps:
                progress = max(progress, self._trainer.step_count / steps)
            if duration_s:
                fraction = (now_s - start_s) / duration_s
                progress = max(progress, start_progress + fraction * (1 - start_progress))
            self._update_record(progress=min(progress, 1))
            report_step(loss)
            if now_s - saved_s > _CHECKPOINT_INTERVAL_S:
                self._save_checkpoint()
                saved_s = now_s
        self._save_checkpoint()

    def write_model(self) -> Scores:
        """Export, check and calibrate the model, and return its scores at the default settings."""
        network = self._network.cpu().eval().to(memory_format=torch.contiguous_format)
        model = convert_network(network, INPUT_SIZE)
        with write_atomically(self._settings.output_path) as path:
            _save_model(model, path, scale=self._scale, target_size_px=self._target_size_px)
            _check_parity(network, path)
            matches = self._evaluate_model(path, confidence=_MIN_CALIBRATION_CONFIDENCE)
            _save_model(model, path, confidence=matches.find_best_threshold())
            scores = self._evaluate_model(path).compute_scores()
        remove_file(self.checkpoint_path)
        self._update_record()
        return scores

    def _compute_input_digest(self) -> str:
        # An export has a timestamp, so the base is identified by its weights.
        digest = hashlib.sha256(f"{self._dataset.compute_digest()} {self._scale}".encode())
        for parameter in self._network.parameters():
            digest.update(parameter.detach().numpy().tobytes())
        return digest.hexdigest()

    def _select_validation_images(self, pass_count: float | None = None) -> None:
        self._validation = select_validation_images(
            self._dataset.validation, self._scale, INPUT_SIZE, pass_count or self.record.pass_count
        )

    def _create_record(self, base_path: Path, input_digest: str) -> RunRecord:
        pass_count = min(
            (self._settings.minutes or torch.inf) * _VALIDATION_PASSES_PER_MINUTE,
            (self._settings.steps or torch.inf) * _VALIDATION_PASSES_PER_STEP,
            _MAX_VALIDATION_PASS_COUNT,
        )
        self._select_validation_images(pass_count)
        training_count = sum(map(len, self._dataset.training_sets))
        _log.info("%d training images, at a scale of %.2f", training_count, self._scale)
        _log.info("scoring the base on %d validation images", len(self._validation))
        start_s = time.monotonic()
        scores = self._evaluate_model(base_path).compute_scores()
        return RunRecord(
            input_digest=input_digest,
            pass_count=pass_count,
            validation_image_count=len(self._validation),
            scores_before=scores,
            scoring_duration_s=time.monotonic() - start_s,
        )

    def _evaluate_model(self, path: Path, **options: Any) -> MatchTable:
        detector = Detector(path, threads=self._settings.threads, **options)
        return evaluate_detector(detector, self._validation, self._dataset.class_names)

    def _compute_training_duration_s(self, minutes: float) -> float:
        """Return what remains of `minutes` after the start-up, the export and the scoring."""
        remaining_s = 60 * minutes - (time.monotonic() - self._start_s)
        min_duration_s = 60 * minutes * _MIN_TRAINING_FRACTION * (1 - self.record.progress)
        reserve_s = _EXPORT_DURATION_S + self.record.scoring_duration_s
        return max(remaining_s - reserve_s, min_duration_s)

    def _update_record(self, **changes: float) -> None:
        changes |= {
            "step_count": self._trainer.step_count,
            "elapsed_s": time.monotonic() - self._start_s,
            "cpu_time_s": self._earlier_cpu_s + time.process_time(),
        }
        self.record = self.record.model_copy(update=changes)

    def _save_checkpoint(self) -> None:
        self._update_record()
        save_checkpoint(self.checkpoint_path, self.record, self._trainer.get_state())


def _resolve_base(base: str | None, export_path: Path) -> Path:
    """Return the base as an ONNX file. PyTorch weights are exported to `export_path`."""
    if base in UNCLASSIFIED_NAMES:
        raise InputError(f"base={base!r} has no weights to fine-tune")
    if base and (base in OFFICIAL_MODEL_NAMES or base.lower().endswith(WEIGHTS_SUFFIXES)):
        export_model(base, export_path, INPUT_SIZE, None)
        return export_path
    load_onnx_graph(path := resolve_model_path(base))  # Reject a file that is not a detector.
    return path


def _save_model(model: onnx.ModelProto, path: Path, **metadata: float) -> None:
    for name, value in metadata.items():
        model.metadata_props.add(key=f"wingline_{name}", value=f"{value:.4f}")
    onnx.save(model, path)


def _check_parity(network: Any, path: Path) -> None:
    """Raise WinglineError unless the graph that the back ends load reproduces `network`."""
    rgb = parity.generate_test_image(*INPUT_SIZE)
    with torch.no_grad():
        outputs = TorchNetwork(load_onnx_graph(path), "cpu")(torch.from_numpy(rgb))
    actual, expected = [output.numpy() for output in outputs], compute_head_outputs(network, rgb)
    if not (deviation := parity.compute_output_deviation(actual, expected)) <= _MAX_DEVIATION:
        raise WinglineError(f"the export deviates {deviation:.0%} from the trained network")
