"""Sightings after the flight, from a video with telemetry or from photos. See docs/locate.md."""

from pathlib import Path

from wingline.errors import InputError
from wingline.files import StrPath
from wingline.fleet.exports import SearchResults
from wingline.fleet.incident import Incident
from wingline.fleet.locate.camera import CameraSettings
from wingline.fleet.locate.collector import SightingCollector
from wingline.fleet.locate.options import LocateOptions
from wingline.fleet.locate.photos import search_photos
from wingline.fleet.locate.video import search_video
from wingline.vision.images import IMAGE_SUFFIXES

__all__ = ["CameraSettings", "LocateOptions", "locate_sightings"]


def locate_sightings(
    source: StrPath, options: LocateOptions | None = None, incident: Incident | None = None
) -> SearchResults:
    """Search a video file, a photo or a directory of photos.

    The results are also added to `incident`, which requires that no camera value is unknown.
    """
    path, options = Path(source), options or LocateOptions()
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"no such file or directory: {path}")
    if path.suffix.lower() in (".srt", ".klv"):
        raise InputError(f"{path} is telemetry: give the video that it belongs to")
    collector = SightingCollector(path.resolve().name, options.terrains, incident is not None)
    with collector.incident:
        if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
            search_photos(path, options, collector)
        else:
            search_video(path, options, collector)
        results = collector.build_results()
        if incident:
            incident.log.copy_records(collector.incident.log)
    return results
