"""Drawing detections on frames, and saving the frames as a video or as images."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from itertools import count
from pathlib import Path

import av
import cv2

from wingline.errors import InputError
from wingline.files import write_atomically
from wingline.vision.detections import Detections, Image, get_class_name
from wingline.vision.images import IMAGE_SUFFIXES
from wingline.vision.sources import Source

_VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov")
_TIME_BASE = Fraction(1, 90_000)
_CLASSIFIED_BGR, _MOTION_BGR, _STATIONARY_BGR = (80, 255, 80), (0, 200, 255), (255, 200, 80)


def draw_detections(bgr: Image, detections: Detections, class_names: Sequence[str]) -> Image:
    """Return a copy of `bgr` with labeled boxes: green, amber if unclassified, blue if still."""
    canvas = bgr.copy()
    thickness = max(1, round(max(bgr.shape) / 1200))
    for box, _, class_id, track_id, is_stationary, _ in detections.iter_rows():
        left, top, right, bottom = map(round, box)
        color = _MOTION_BGR if class_id < 0 else _CLASSIFIED_BGR
        color = _STATIONARY_BGR if is_stationary else color
        cv2.rectangle(canvas, (left, top), (right, bottom), color, thickness)
        label, y = f"{get_class_name(class_names, class_id)} {track_id}", max(top - 3, 10)
        cv2.putText(canvas, label, (left, y), cv2.FONT_HERSHEY_SIMPLEX, 0.35 * thickness, color, 1)
    return canvas


type AnnotationWriter = Callable[[Image, float, Path | None], None]
"""Takes a frame, its time in seconds, and the relative path of the photo that it is."""


@contextmanager
def open_annotation_writer(path: Path, source: Source) -> Iterator[AnnotationWriter]:
    """Yield a function that writes a frame to `path`: a video, a directory or a single image."""
    suffix = path.suffix.lower()
    if suffix in _VIDEO_SUFFIXES:
        with write_atomically(path) as temp_path, av.open(str(temp_path), "w") as container:
            rate = Fraction(source.rate_fps).limit_denominator(1001)
            stream = container.add_stream("libx264", rate, {"preset": "veryfast", "crf": "20"})
            context, last_pts = stream.codec_context, -1
            context.time_base, context.sample_aspect_ratio = _TIME_BASE, source.pixel_aspect_ratio

            def write_frame(bgr: Image, time_s: float, _: Path | None) -> None:
                nonlocal last_pts
                # The first frame sets the size, which must be even for H.264.
                if not context.is_open:
                    context.height, context.width = (side + side % 2 for side in bgr.shape[:2])
                frame = av.VideoFrame.from_ndarray(bgr, format="bgr24")
                frame.pts = last_pts = max(round(time_s / _TIME_BASE), last_pts + 1)
                frame.time_base = _TIME_BASE
                container.mux(stream.encode(frame))

            yield write_frame
            container.mux(stream.encode(None))
    elif suffix in IMAGE_SUFFIXES and source.frame_count == 1:
        yield lambda bgr, *_: save_image(path, bgr)
    elif suffix and not path.is_dir():
        raise InputError(f"cannot write {path}: expected a directory, {', '.join(_VIDEO_SUFFIXES)}")
    else:
        numbers = count(1)
        yield lambda bgr, _, name: save_image(path / (name or f"{next(numbers):06}.jpg"), bgr)


def save_image(path: Path, bgr: Image) -> None:
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(cv2.imencode(path.suffix, bgr)[1].tobytes())
