"""Running the detector over a source, and writing its detections to files."""

import csv
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import numpy as np

from wingline.errors import InputError
from wingline.files import write_atomically
from wingline.vision.annotation import draw_detections, open_annotation_writer
from wingline.vision.capture import list_image_paths
from wingline.vision.classes import (
    ALL_CLASSES_NAME,
    MOTION_NAME,
    apply_implied_classes,
    get_default_classes,
    resolve_class_ids,
)
from wingline.vision.detections import Detections, Image, compute_box_sizes, convert_to_bgr
from wingline.vision.detector import Detector
from wingline.vision.images import iter_decoded_images
from wingline.vision.mot import format_mot_lines
from wingline.vision.pipeline import DEFAULT_INFERENCE_BUDGET, DetectionFilter, Pipeline
from wingline.vision.sources import LiveSource, Source, SourceFrame, check_output_path


@dataclass(frozen=True)
class DetectionSummary:
    track_count: int
    frame_count: int
    duration_s: float
    backend_label: str


class _FrameResult(NamedTuple):
    bgr: Image
    time_s: float
    targets: Detections
    photo_path: Path | None = None
    """Relative to the source."""


def detect_to_files(
    source: str,
    output_path: Path,
    annotation_path: Path | None,
    detection_filter: DetectionFilter,
    track_progress: Callable[..., Iterable[_FrameResult]],
    create_stop_event: Callable[[], threading.Event],
    *,
    model: str | None,
    backend: str,
    budget: float | None,
    threads: int,
    sequence: bool,
) -> DetectionSummary:
    """Write MOT text to `output_path`, and annotated frames to `annotation_path`.

    Each image is searched alone, unless `sequence` is set or `model` needs a sequence.
    `track_progress(frames, total=...)` wraps the frames. For a live source, which has no last
    frame, `create_stop_event` is called once the model is loaded, and its event ends the run.
    """
    check_output_path(output_path, source, model, annotation_path)
    check_output_path(annotation_path, source, model)
    cv2.setNumThreads(threads)
    with Source(source) as video, ExitStack() as stack:
        image_paths, index_writer = list_image_paths(source), None
        _check_annotation_path(annotation_path, Path(source))
        detector: Detector | Pipeline
        if image_paths and not sequence and model != MOTION_NAME:
            classes = apply_implied_classes(detection_filter.classes, model)
            detection_filter = detection_filter.model_copy(update={"classes": classes})
            detector = Detector(
                model,
                confidence=detection_filter.confidence,
                classes=classes or ALL_CLASSES_NAME,
                backend=backend,
                threads=threads,
            )
            results = _search_photos(Path(source), detector, detection_filter, video.rate_fps)
            if Path(source).is_dir() and (output_path.is_file() or not output_path.exists()):
                index_path = output_path.with_name(f"{output_path.stem}.photos.csv")
                index_writer = csv.writer(_open_output(index_path, stack), lineterminator="\n")
                index_writer.writerow(["frame", "file"])
        else:
            budget = budget or (inf if image_paths else DEFAULT_INFERENCE_BUDGET)
            detector = Pipeline(
                model,
                detection_filter,
                budget=budget,
                backend=backend,
                threads=threads,
                live=video.is_live,
            )
            results = _track_frames(_iter_frames(source, video, create_stop_event), detector)
        stack.callback(results.close)
        mot_file = _open_output(output_path, stack)
        if annotation_path:
            write_frame = stack.enter_context(open_annotation_writer(annotation_path, video))
        track_ids, frame_count, start_s = set[int](), 0, time.monotonic()
        for frame_count, result in enumerate(track_progress(results, total=video.frame_count), 1):
            bgr, time_s, targets, photo_path = result
            mot_file.write(format_mot_lines(frame_count - 1, targets))
            if index_writer:
                # With the prefix, a spreadsheet does not take a name such as =A1 for a formula.
                index_writer.writerow([frame_count, f"./{photo_path}"])
            if annotation_path:
                write_frame(draw_detections(bgr, targets, detector.names), time_s, photo_path)
            track_ids.update(targets.track_ids.tolist())
    return DetectionSummary(
        len(track_ids), frame_count, time.monotonic() - start_s, detector.backend
    )


def _check_annotation_path(path: Path | None, source_path: Path) -> None:
    """Annotated photos keep their names, so they must not go among the originals."""
    if not path or (path.suffix and not path.is_dir()):
        return
    directory, source_path = path.resolve(), source_path.resolve()
    if source_path.is_dir():
        names = (each.relative_to(source_path) for each in list_image_paths(str(source_path)))
        is_unsafe = any((directory / name).is_relative_to(source_path) for name in names)
    else:
        is_unsafe = bool(list_image_paths(str(source_path))) and directory == source_path.parent
    if is_unsafe:
        raise InputError(f"the output {path} could overwrite photos: choose another directory")


def _open_output(path: Path, stack: ExitStack) -> IO[str]:
    temp_path = stack.enter_context(write_atomically(path))
    return stack.enter_context(temp_path.open("w", encoding="utf-8", errors="surrogateescape"))


def _iter_frames(
    source: str, video: Source, create_stop_event: Callable[[], threading.Event]
) -> Iterator[SourceFrame]:
    if not video.is_live:
        yield from video
        return
    video.close()
    stop_event = create_stop_event()
    with LiveSource(source) as live_source:
        while not stop_event.is_set():
            if frame := live_source.read(0.2):
                yield frame


def _track_frames(frames: Iterator[SourceFrame], pipeline: Pipeline) -> Generator[_FrameResult]:
    for frame in frames:
        bgr = frame.to_bgr()
        yield _FrameResult(bgr, frame.time_s, pipeline.process(bgr, frame.time_s))


def _search_photos(
    source_path: Path, detector: Detector, limits: DetectionFilter, rate_fps: float
) -> Generator[_FrameResult]:
    """Each box gets an id of its own."""
    names, next_id = detector.names, 1
    class_ids = resolve_class_ids(names, limits.classes or get_default_classes(names))
    root = source_path if source_path.is_dir() else source_path.parent
    for index, (path, image) in enumerate(iter_decoded_images(list_image_paths(str(source_path)))):
        targets = detector.detect(bgr := convert_to_bgr(image))
        sizes_px = compute_box_sizes(targets.boxes).max(axis=1)
        is_in_range = (limits.min_size_px <= sizes_px) & (sizes_px <= (limits.max_size_px or inf))
        targets = targets[is_in_range & np.isin(targets.class_ids, class_ids)]
        track_ids = np.arange(next_id, next_id := next_id + len(targets), dtype=np.int32)
        targets = replace(targets, track_ids=track_ids)
        yield _FrameResult(bgr, index / rate_fps, targets, path.relative_to(root))
