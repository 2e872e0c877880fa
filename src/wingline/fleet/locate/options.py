"""The options of one run of `locate_sightings`."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wingline.fleet.locate.camera import CameraSettings
from wingline.geo.points import GeoPoint
from wingline.geo.terrain import Terrain
from wingline.vision.pipeline import DetectionFilter


@dataclass(frozen=True, kw_only=True)
class LocateOptions:
    camera: CameraSettings = field(default_factory=CameraSettings)
    terrains: Sequence[Terrain] = ()
    takeoff_point: GeoPoint | None = None
    """By default, the telemetry's home, or its first position if that is on the ground."""
    telemetry_path: Path | None = None
    """By default, the `.srt` or `.klv` file with the video's name, or a stream inside the video."""
    model: str | None = None
    detection_filter: DetectionFilter = field(default_factory=DetectionFilter)
    detect_again: bool = False
    """Run `model` on a Wingline recording, in place of the boxes that it carries."""
    budget: float = 1.0
    """Seconds of inference per second of video."""
    backend: str = "auto"
    threads: int = field(default_factory=lambda: os.process_cpu_count() or 1)
    track_progress: Callable[..., Iterable[Any]] = lambda items, total: items
