"""Searches geotagged photos, each on its own."""

import math
from pathlib import Path

import numpy as np

from wingline.errors import InputError
from wingline.fleet.locate.camera import CameraResolver
from wingline.fleet.locate.collector import SightingCollector, build_missing_values_error
from wingline.fleet.locate.geotags import read_geotags
from wingline.fleet.locate.options import LocateOptions
from wingline.fleet.locate.telemetry import CameraSample, Telemetry
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.vision.classes import (
    ALL_CLASSES_NAME,
    apply_implied_classes,
    get_default_classes,
    resolve_class_ids,
)
from wingline.vision.detections import UNCLASSIFIED_NAMES_BY_ID
from wingline.vision.detector import Detector
from wingline.vision.images import list_images, load_image


def search_photos(source: Path, options: LocateOptions, collector: SightingCollector) -> None:
    """Search one photo, or those in a directory and its subdirectories. A bad one is skipped."""
    root = source if source.is_dir() else source.parent
    samples, errors = dict[Path, CameraSample](), list[str]()
    for path in _list_photos(source):
        try:
            samples[path] = read_geotags(path, options.camera.timezone)
        except InputError as error:
            errors.append(str(error))
    resolver = CameraResolver(options.camera, options.terrains, options.takeoff_point)
    _check_geotags(source, list(samples.values()), errors, resolver)
    limits = options.detection_filter
    classes = apply_implied_classes(limits.classes, options.model)
    detector = Detector(
        options.model,
        confidence=limits.confidence,
        classes=classes or ALL_CLASSES_NAME,
        backend=options.backend,
        threads=options.threads,
    )
    names = UNCLASSIFIED_NAMES_BY_ID | dict(enumerate(detector.names))
    class_ids = resolve_class_ids(detector.names, classes or get_default_classes(detector.names))
    track, searched_count = Telemetry(samples.values()), 0
    paths = sorted(samples, key=lambda each: samples[each].time_s)
    for path in options.track_progress(paths, total=len(paths)):
        try:
            bgr = load_image(path, apply_orientation=False)  # The angles refer to the sensor.
        except InputError as error:
            errors.append(str(error))
            continue
        sample, camera = samples[path], None
        if sample.has_position:
            sample = sample._replace(course_deg=track.estimate_velocity(sample.time_s)[1])
            camera = resolver.resolve_camera(sample, (bgr.shape[1], bgr.shape[0]))
        else:
            errors.append(f"{path} has no geotag, so its sightings have no position")
        detections = detector.detect(bgr, gsd_m := camera.gsd_m if camera else None)
        detections = detections[np.isin(detections.class_ids, class_ids)]
        info = FrameInfo(sample.unix_time_s, EncodingMode.FULL, detections, names)
        regions = detector.list_searched_regions(bgr.shape, gsd_m)
        collector.add_photo(path.relative_to(root).as_posix(), info, bgr, camera, regions)
        searched_count += 1
    if not searched_count:
        raise InputError(errors[0])
    for message in errors:
        collector.add_warning(message)


def _list_photos(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    if not (paths := list_images(source)):
        raise InputError(f"{source} contains no photos; give a video by its file name")
    return paths


def _check_geotags(
    source: Path, samples: list[CameraSample], errors: list[str], resolver: CameraResolver
) -> None:
    """Raise `InputError` unless at least one photo's targets can get a position."""
    if not samples:
        raise InputError(errors[0])
    if not (located := [sample for sample in samples if sample.has_position]):
        raise InputError(f"no photo in {source} has a geotag; `wingline detect` needs none")
    sample = max(located, key=lambda each: math.isfinite(each.fov_deg))
    if not (camera := resolver.resolve_camera(sample, (1, 1))).view:
        raise build_missing_values_error(str(source), camera.missing_settings)
