"""Encoding a clip to a file with the live streamer's encoder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from wingline.errors import InputError, require_extra
from wingline.files import write_atomically
from wingline.video.encoder import RoiEncoder
from wingline.video.recording import Recorder
from wingline.vision.detections import UNCLASSIFIED_NAMES_BY_ID, Detections
from wingline.vision.mot import read_mot_file
from wingline.vision.sources import Source, SourceFrame, check_output_path
from wingline.vision.stationary import StationaryClassifier


@dataclass
class EncodingSummary:
    last_mot_frame_number: int
    frame_count: int = 0
    encoded_count: int = 0
    box_count: int = 0
    size_bytes: int = 0
    duration_s: float = 0.0


def encode_clip(
    clip: str,
    output_path: Path,
    mot_path: Path | None,
    model: str | None,
    classes: tuple[str, ...],
    create_encoder: Callable[[float], RoiEncoder],
    track_progress: Callable[..., Iterable[SourceFrame]],
) -> EncodingSummary:
    """Encode the targets in `mot_path`, or else those that `model` detects, at high quality.

    `create_encoder` takes the frame rate, and `track_progress(frames, total=...)` wraps the frames.
    """
    check_output_path(output_path, clip, mot_path, model)
    with (
        Source(clip) as source,
        write_atomically(output_path) as temp_path,
        Recorder(output_path, temp_path) as recorder,
    ):
        if source.is_live:
            raise InputError("a camera or stream has no end: record it with `wingline up`")
        mot_frames, names = read_mot_file(mot_path) if mot_path else {}, {}
        if not mot_path:
            with require_extra("detector"):
                from wingline.vision.pipeline import DetectionFilter, Pipeline

                pipeline = Pipeline(model, DetectionFilter(classes=classes))
            names = UNCLASSIFIED_NAMES_BY_ID | dict(enumerate(pipeline.names))
        encoder, classifier = create_encoder(source.rate_fps), StationaryClassifier()
        encoder.pixel_aspect_ratio = source.pixel_aspect_ratio
        summary, empty = EncodingSummary(max(mot_frames, default=-1) + 1), Detections.create_empty()
        for index, frame in enumerate(track_progress(source, total=source.frame_count)):
            time_s = frame.time_s
            if mot_path:
                targets = classifier.update(mot_frames.get(index, empty), time_s)
            else:
                targets = pipeline.process(frame.to_bgr(), time_s)
            summary.frame_count, summary.duration_s = index + 1, time_s + 1 / source.rate_fps
            if encoded := encoder.encode(
                frame.picture, time_s, targets, captured_s=time_s, class_names=names
            ):
                recorder.write(encoded)
                summary.encoded_count += 1
                summary.size_bytes += len(encoded.data)
                summary.box_count += len(encoded.info.detections)
    return summary
