"""A pipeline whose model and filter other threads can change while it processes frames."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wingline.errors import InputError, WinglineError
from wingline.settings import convert_validation_errors
from wingline.vision.backends import BackendFailedError
from wingline.vision.classes import (
    ALL_CLASSES_NAME,
    MOTION_NAME,
    UNCLASSIFIED_NAMES,
    apply_implied_classes,
)
from wingline.vision.detections import Detections, Image
from wingline.vision.inference import DetectionNetwork
from wingline.vision.models import find_cached_default_model, resolve_model_path
from wingline.vision.pipeline import DetectionFilter, Pipeline

LiveSettings = dict[str, Any]
"""`model`, which is a name from `list_models`, and the fields of DetectionFilter."""

_log = logging.getLogger(__name__)


class PipelineController:
    """Falls back to motion while the default model is missing, or after its back end has failed.

    `on_change` is called after each update, before the next one can start.
    """

    def __init__(
        self,
        model: str | None,
        classes: tuple[str, ...],
        models_directory: Path | None,
        budget: float,
        backend: str,
        threads: int,
        on_change: Callable[[], None],
    ) -> None:
        self._model, self._classes, self._models_directory = model, classes, models_directory
        self._backend, self._threads, self._on_change = backend, threads, on_change
        self._model_name = self._initial_model_name = Path(model).name if model else "yolov10n"
        self._download_error = self._backend_error = ""
        if not model and not find_cached_default_model():  # A drone must start without internet.
            self._model_name = model = MOTION_NAME
            classes, self._download_error = (), "the default model is being downloaded"
        self.pipeline = Pipeline(
            model,
            DetectionFilter(classes=classes),
            budget=budget,
            backend=backend,
            threads=threads,
            live=True,
        )
        self.initial_settings = self.get_settings()
        self._update_lock, self._pipeline_lock = threading.Lock(), threading.Lock()
        # Locks are not fair, so an update holds this one to run before the next frame.
        self._turnstile = threading.Lock()

    @property
    def error_message(self) -> str:
        return self._download_error or self._backend_error

    def get_settings(self) -> LiveSettings:
        return {"model": self._model_name, **self.pipeline.detection_filter.model_dump()}

    def list_models(self) -> dict[str, Path | str | None]:
        """Return the `model` argument for each name that clients may select."""
        directory = self._models_directory
        paths = [*directory.glob("*.onnx"), *directory.glob("*.engine")] if directory else []
        models = {path.name: path for path in paths}
        return {**models, MOTION_NAME: MOTION_NAME, self._initial_model_name: self._model}

    def process_frame(
        self, luma: Image, get_bgr: Callable[[], Image], time_s: float, skipped: int
    ) -> tuple[Detections, tuple[str, ...]] | None:
        """Return the targets and the model's class names, or None if the back end has failed."""
        with self._turnstile:
            pass
        with self._pipeline_lock:
            pipeline = self.pipeline
            try:
                return pipeline.process_luma(luma, get_bgr, time_s, skipped), pipeline.names
            except BackendFailedError as error:
                # `on_change` is not called, so that a restart tries the model again.
                _log.error("only motion is detected: %s", error)
                motion_filter = pipeline.detection_filter.model_copy(update={"classes": ()})
                pipeline.configure(None, motion_filter)
                self._model_name, self._backend_error = MOTION_NAME, str(error)
                return None

    def update_settings(self, changes: LiveSettings, is_initial: bool = False) -> None:
        """Apply all of `changes` or none. With `is_initial`, also replace `initial_settings`."""
        with self._update_lock:
            values = self.get_settings() | changes
            name = values.pop("model")
            network = self.pipeline.network if name == self._model_name else self._load_model(name)
            if "classes" not in changes and name != self._model_name:
                # Keep the selected classes that the new network has.
                names = (
                    (*network.info.class_names, ALL_CLASSES_NAME, *UNCLASSIFIED_NAMES)
                    if network and self.pipeline.network
                    else ()
                )
                valid_names = set(map(str.casefold, names))
                values["classes"] = [c for c in values["classes"] if c.casefold() in valid_names]
            values["classes"] = apply_implied_classes(values["classes"], name)
            with convert_validation_errors("settings"):
                detection_filter = DetectionFilter(**values)
            with self._turnstile, self._pipeline_lock:
                self.pipeline.configure(network, detection_filter)
                self._model_name = name
            if network:
                self._download_error = self._backend_error = ""
            if is_initial:
                self.initial_settings = self.get_settings()
            self._on_change()

    def download_default_model(self, stop: threading.Event, retry_interval_s: float) -> None:
        """Retry until a model is loaded or `stop` is set. Return at once if none is missing."""
        changes = {"model": self._initial_model_name, "classes": self._classes}
        while self._download_error:
            try:
                resolve_model_path(None)
                # A client may have selected a model during the download.
                if self._download_error and not stop.is_set():
                    self.update_settings(changes, is_initial=True)
            except WinglineError as error:
                if str(error) != self._download_error:
                    _log.warning("only motion is detected: %s", error)
                self._download_error = str(error)
            if stop.wait(retry_interval_s):
                return

    def _load_model(self, name: str) -> DetectionNetwork | None:
        if name not in (models := self.list_models()):
            raise InputError(f"no model {name[:80]!r}: choose from {', '.join(sorted(models))}")
        if name in UNCLASSIFIED_NAMES:
            return None
        return DetectionNetwork(models[name], self._backend, self._threads, widescreen=True)
