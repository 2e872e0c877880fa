"""Searches a video: a Wingline recording, or any other with DJI or MISB telemetry."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import astuple, replace
from itertools import chain
from pathlib import Path

import av
import numpy as np

from wingline.errors import InputError
from wingline.fleet.locate.camera import CameraResolver, ResolvedCamera
from wingline.fleet.locate.collector import SightingCollector, build_missing_values_error
from wingline.fleet.locate.options import LocateOptions
from wingline.fleet.locate.telemetry import CameraSample, Telemetry, scale_fov_deg
from wingline.fleet.locate.video_telemetry import find_video_telemetry, read_creation_time_s
from wingline.fleet.recorded_terrain import read_embedded_terrain
from wingline.geo.points import GeoPoint
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.video.fusion import Fuser
from wingline.video.sei import InfoReader
from wingline.vision.capture import open_capture
from wingline.vision.classes import ALL_CLASSES_NAME, MOTION_NAME
from wingline.vision.detections import UNCLASSIFIED_NAMES_BY_ID
from wingline.vision.pipeline import Pipeline

_MIN_FRAME_INTERVAL_S = 0.06  # The tracker gains little from over 15 frames a second.
_MAX_GROUND_HEIGHT_M = 2.0

type _TimedFrames = Iterable[tuple[av.VideoFrame, float]]


def search_video(path: Path, options: LocateOptions, collector: SightingCollector) -> None:
    with ExitStack() as stack:
        stream = open_capture(str(path.resolve()), stack)
        timed_frames = (
            (frame, index / stream.rate_fps if time_s is None else time_s)
            for index, (frame, time_s) in enumerate(stream.frames)
        )
        first_frame, start_s = next(timed_frames)
        frames = chain([(first_frame, start_s)], timed_frames)
        if not options.telemetry_path and InfoReader().read(first_frame):
            _search_recording(path, frames, stream.frame_count, options, collector)
            return
        timezone = options.camera.timezone
        if not (telemetry := find_video_telemetry(path, options.telemetry_path, timezone, start_s)):
            raise InputError(
                f"{path} has no telemetry: no {path.stem}.SRT beside it, and no KLV stream, DJI "
                "subtitles or Wingline metadata inside it. Set `telemetry_path`",
                settings=["telemetry_path"],
            )
        takeoff_point = options.takeoff_point or _find_takeoff_point(telemetry)
        resolver = CameraResolver(options.camera, options.terrains, takeoff_point)
        size_px = first_frame.width, first_frame.height
        sample = max(telemetry.samples, key=lambda each: math.isfinite(each.fov_deg))
        _require_fov(path, resolver.resolve_camera(sample, size_px))
        offsets_s = [each.unix_time_s - each.time_s for each in telemetry.samples]
        if not (offsets_s := [offset_s for offset_s in offsets_s if offset_s + start_s > 0]):
            offsets_s = [read_creation_time_s(path) - start_s]
        progress = options.track_progress(frames, total=stream.frame_count)
        clock_offset_s = float(np.median(offsets_s))
        _search_frames(progress, telemetry, clock_offset_s, resolver, options, collector)


def _search_frames(
    frames: _TimedFrames,
    telemetry: Telemetry,
    clock_offset_s: float,
    resolver: CameraResolver,
    options: LocateOptions,
    collector: SightingCollector,
) -> None:
    pipeline, frame_count, unlocated_count = _create_pipeline(options), 0, 0
    for frame, time_s in _limit_frame_rate(frames):
        sample = telemetry.interpolate_sample(time_s)
        camera = sample and resolver.resolve_camera(sample, (frame.width, frame.height))
        pipeline.gsd_m = camera.gsd_m if camera else None
        detections = pipeline.process(frame.to_ndarray(format="bgr24"), time_s)
        names = UNCLASSIFIED_NAMES_BY_ID | dict(enumerate(pipeline.names))
        info = FrameInfo(time_s + clock_offset_s, EncodingMode.FULL, detections, names)
        collector.add_frame(info, frame, camera, pipeline.searched_regions)
        frame_count, unlocated_count = frame_count + 1, unlocated_count + (not camera)
    _warn_of_unlocated_frames(collector, unlocated_count, frame_count)


def _search_recording(
    path: Path,
    frames: _TimedFrames,
    total_count: int | None,
    options: LocateOptions,
    collector: SightingCollector,
) -> None:
    resolver = CameraResolver(options.camera, options.terrains, options.takeoff_point)
    pipeline = _create_pipeline(options) if options.detect_again else None
    reader, fuser, frame_count, unlocated_count = InfoReader(), Fuser(), 0, 0
    best_camera: ResolvedCamera | None = None
    clock_offset_s = 0.0
    if options.model and not pipeline:
        collector.add_warning(
            f"{path.name} carries its own boxes", "set `detect_again` to run the model"
        )
    for frame, time_s in options.track_progress(frames, total=total_count):
        try:
            if terrain := read_embedded_terrain(frame):
                terrains = [*options.terrains, terrain]
                collector.set_terrains(terrains)
                resolver = CameraResolver(options.camera, terrains, options.takeoff_point)
        except InputError as error:
            collector.add_warning(f"{path.name}: {error}")
        if not (info := reader.read(frame)):
            continue
        # The drone's clock may step during a recording, but the frames' timestamps do not.
        clock_offset_s = clock_offset_s if frame_count else info.captured_s - time_s
        info = replace(info, captured_s=time_s + clock_offset_s)
        camera = None
        if (sample := _build_sample(info, frame)) and sample.has_position:
            camera = resolver.resolve_camera(sample, (frame.width, frame.height))
            best_camera = best_camera if best_camera and best_camera.view else camera
        if pipeline:
            frame, pipeline.gsd_m = fuser.fuse(frame, info), camera.gsd_m if camera else None
            detections = pipeline.process(frame.to_ndarray(format="bgr24"), time_s)
            names = UNCLASSIFIED_NAMES_BY_ID | dict(enumerate(pipeline.names))
            info = replace(info, detections=detections, class_names=names, stale=False)
        else:
            info = _filter_recorded_boxes(info, options)
        # The recording does not say which regions the detector saw, or at what scale.
        collector.add_frame(info, frame, camera, pipeline.searched_regions if pipeline else [])
        frame_count, unlocated_count = frame_count + 1, unlocated_count + (not camera)
    if best_camera:
        _require_fov(path, best_camera)
    _warn_of_unlocated_frames(collector, unlocated_count, frame_count)


def _build_sample(info: FrameInfo, frame: av.VideoFrame) -> CameraSample | None:
    if not info.pose:
        return None
    latitude_deg, longitude_deg, altitude_m, yaw_deg, pitch_deg, roll_deg = astuple(info.pose)
    elevation_m = info.ground_elevation_m
    return CameraSample(
        *(info.captured_s, latitude_deg, longitude_deg),
        altitude_m=altitude_m,
        ground_elevation_m=math.nan if elevation_m is None else elevation_m,
        yaw_deg=yaw_deg,
        pitch_deg=pitch_deg,
        roll_deg=roll_deg,
        fov_deg=scale_fov_deg(info.fov_deg or math.nan, max(1, frame.height / frame.width)),
    )


def _filter_recorded_boxes(info: FrameInfo, options: LocateOptions) -> FrameInfo:
    classes = {name.casefold() for name in options.detection_filter.classes}
    if not classes or ALL_CLASSES_NAME in classes:
        return info
    names = [info.class_names.get(each, MOTION_NAME) for each in info.detections.class_ids.tolist()]
    is_selected = np.array([name.casefold() in classes for name in names], bool)
    return replace(info, detections=info.detections[is_selected])


def _create_pipeline(options: LocateOptions) -> Pipeline:
    return Pipeline(
        options.model,
        options.detection_filter,
        budget=options.budget,
        backend=options.backend,
        threads=options.threads,
    )


def _limit_frame_rate(frames: _TimedFrames) -> Iterator[tuple[av.VideoFrame, float]]:
    last_time_s = -math.inf
    for frame, time_s in frames:
        if abs(time_s - last_time_s) >= _MIN_FRAME_INTERVAL_S:
            last_time_s = time_s
            yield frame, time_s


def _find_takeoff_point(telemetry: Telemetry) -> GeoPoint | None:
    first = telemetry.samples[0]
    is_on_ground = abs(first.takeoff_height_m) < _MAX_GROUND_HEIGHT_M
    return telemetry.home or (first.point if is_on_ground else None)


def _require_fov(path: Path, camera: ResolvedCamera) -> None:
    if not camera.view:
        raise build_missing_values_error(path.name, camera.missing_settings)


def _warn_of_unlocated_frames(collector: SightingCollector, count: int, frame_count: int) -> None:
    if count:
        collector.add_warning(f"the telemetry has no position for {count} of {frame_count} frames")
