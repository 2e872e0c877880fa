"""Collects one source's detections in a temporary incident, and builds the results from it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import av
import numpy as np

from wingline.errors import InputError
from wingline.fleet.crops import create_crop
from wingline.fleet.estimates import Appearance, TargetEstimate
from wingline.fleet.exports import SearchResults, read_results
from wingline.fleet.exports.text import replace_invalid_characters
from wingline.fleet.geolocation import DEFAULT_POSE_ERRORS, GroundFix, locate_boxes
from wingline.fleet.incident import Incident
from wingline.fleet.incident.matching import build_fix
from wingline.fleet.incident.records import MAX_NOTE_CHARACTERS, CropBody, Record, ReportBody
from wingline.fleet.locate.camera import ResolvedCamera
from wingline.fleet.search_recorder import SearchRecorder
from wingline.fleet.sighting_types import MAX_NAME_CHARACTERS, Sighting, SightingPosition
from wingline.geo.terrain import Terrain
from wingline.video.frame_metadata import FrameInfo
from wingline.vision.classes import MOTION_NAME
from wingline.vision.detections import Detections, Image
from wingline.vision.tiles import SearchedRegion

_BOUND_INTERVAL_S = 0.2
_BOUNDED_NOTE = "The position is the drone's: the direction to the target is not known."
_MISSING_VALUE_NAMES = {
    "fov_deg": "the field of view",
    "pitch_deg": "the camera's pitch",
    "yaw_deg": "the camera's yaw",
    "height_m": "the camera's height",
    "altitude_frame": "the reference of the altitude",
    "ground_elevation_m": "the ground's elevation",
}

_log = logging.getLogger(__name__)


class SightingCollector:
    """With `requires_geolocation`, a camera with any missing value is an `InputError`."""

    def __init__(self, name: str, terrains: Sequence[Terrain], requires_geolocation: bool) -> None:
        self._name = replace_invalid_characters(name)[:MAX_NAME_CHARACTERS]
        self._requires_geolocation = requires_geolocation
        self.incident = Incident(":memory:")
        self.incident.add_source(self.incident.log.uid, self._name, 0)
        self._recorder = SearchRecorder(self.incident.log, None, terrains)
        self._reported_gaps: set[frozenset[str]] = set()
        self._bounded_positions: dict[int, SightingPosition] = {}  # By track id.
        self._has_elevations, self._photo_report_count = True, 0
        self._time_s = self._bound_time_s = 0.0

    def set_terrains(self, terrains: Sequence[Terrain]) -> None:
        self._recorder.terrains = terrains

    def add_frame(
        self,
        info: FrameInfo,
        frame: av.VideoFrame,
        camera: ResolvedCamera | None,
        searched_regions: Sequence[SearchedRegion] | None,
    ) -> None:
        """Add a frame of video, whose detections are tracked."""
        self._time_s, errors = info.captured_s, DEFAULT_POSE_ERRORS
        info = replace(info, pose=camera.pose if camera else None, fov_deg=None)
        if camera:
            self._check_camera(camera)
            if camera.can_geolocate and camera.view and camera.ground:
                errors, level_m = camera.view.errors, camera.ground.flat_elevation_m
                info = replace(info, fov_deg=camera.view.fov_deg, ground_elevation_m=level_m)
            if abs(self._time_s - self._bound_time_s) >= _BOUND_INTERVAL_S:
                self._bound_time_s = self._time_s
                self._update_bounded_positions(info, camera)
        self._recorder.observe(info, frame, errors, searched_regions)

    def add_photo(
        self,
        name: str,
        info: FrameInfo,
        bgr: Image,
        camera: ResolvedCamera | None,
        searched_regions: Sequence[SearchedRegion],
    ) -> None:
        """Store each detection as a report. The incident merges those that are one target."""
        frame = av.VideoFrame(*bgr.shape[1::-1])  # Only its size is read.
        empty_info = replace(info, detections=Detections.create_empty())
        self.add_frame(empty_info, frame, camera, searched_regions)
        counters = self._photo_report_count + 1 + np.arange(len(info.detections), dtype=np.int32)
        self._photo_report_count += len(counters)
        info = replace(info, detections=replace(info.detections, track_ids=counters))
        fixes: Sequence[GroundFix | None] = [None] * len(counters)
        if camera and len(counters):
            self._update_bounded_positions(info, camera)
            if camera.can_geolocate and camera.view and camera.ground:
                fixes = locate_boxes(camera.view, info.detections.boxes, camera.ground)
        name = replace_invalid_characters(name)[-MAX_NAME_CHARACTERS:]
        source, records = self.incident.log.uid, list[Record]()
        for row, fix in zip(info.detections.iter_rows(), fixes, strict=True):
            box, confidence, class_id, counter, *_ = row
            crop, key = create_crop(bgr, box, self._time_s), f"{source}-{counter}"
            report = ReportBody(
                source=source,
                counter=counter,
                class_name=info.class_names[class_id][:MAX_NAME_CHARACTERS],
                confidence=min(confidence, 1),
                duration_s=0,
                track_id=counter,
                appearance=Appearance(*crop.color_lab, max(fix.size_m, 0.01) if fix else 1),
                fix=fix and build_fix(_build_estimate(fix), fix.lon_lat_deg.tolist(), 0),
                missing_position_reason="" if fix else _explain_missing_position(camera),
            )
            crop_body = CropBody(box_px=tuple(box), frame_name=name)
            records.append(Record(key, self._time_s, report))
            records.append(Record(key, self._time_s, crop_body, blob=crop.jpeg))
        self.incident.log.write_records(records)

    def add_warning(self, message: str, hint: str = "") -> None:
        """Log `message` with `hint`, and add it to the timeline."""
        _log.warning("%s", f"{message}: {hint}" if hint else message)
        if self._time_s:
            text = replace_invalid_characters(message)[:MAX_NOTE_CHARACTERS]
            self._recorder.add_event(self._time_s, "warning", text)

    def build_results(self) -> SearchResults:
        self._recorder.close()
        results = read_results(self.incident)
        sightings = [self._complete_position(self._add_photo_names(s)) for s in results.sightings]
        if not self._has_elevations:
            for track in results.coverage.tracks:
                track.positions[:, 2] = math.nan
        return replace(results, name=self._name, sightings=sightings)

    def _check_camera(self, camera: ResolvedCamera) -> None:
        """Report each combination of missing values once."""
        if not (missing := camera.missing_settings) or missing in self._reported_gaps:
            return
        self._reported_gaps.add(missing)
        if missing & {"ground_elevation_m", "height_m", "altitude_frame"}:
            self._has_elevations = False
        if self._requires_geolocation:
            raise build_missing_values_error(self._name, missing)
        if camera.can_geolocate:
            consequence = "the ground is taken as level with the take-off point"
        elif camera.view:
            consequence = "sightings are at the drone's position, with a wide radius"
        else:
            consequence = "sightings have no position"
        cause, hint = _describe_missing_values(self._name, missing)
        self.add_warning(f"{cause}, so {consequence}", hint)

    def _update_bounded_positions(self, info: FrameInfo, camera: ResolvedCamera) -> None:
        """Keep each track's smallest circle around the drone, for targets that get no fix."""
        if not len(detections := info.detections):
            return
        names = [info.class_names.get(each, MOTION_NAME) for each in detections.class_ids.tolist()]
        radii_m = camera.compute_max_distances_m(detections.boxes, names).tolist()
        point = camera.pose.latitude_deg, camera.pose.longitude_deg
        for track_id, radius_m in zip(detections.track_ids.tolist(), radii_m, strict=True):
            known = self._bounded_positions.get(track_id)
            if radius_m < (known.radius_m if known else math.inf):
                position = SightingPosition(*point, math.nan, radius_m, info.captured_s)
                self._bounded_positions[track_id] = position

    def _add_photo_names(self, sighting: Sighting) -> Sighting:
        if not self._photo_report_count:
            return sighting
        crops = sorted(self.incident.list_crops(sighting.number), key=lambda crop: crop.time_s)
        clearest = min(crops, key=lambda crop: crop.jpeg != sighting.thumbnail_jpeg)
        note = f"Photos: {', '.join(crop.frame_name for crop in crops)}"
        return replace(sighting, name=f"{sighting.name} in {clearest.frame_name}", note=note)

    def _complete_position(self, sighting: Sighting) -> Sighting:
        """Add what an incident cannot store: an unknown elevation, or a circle around the drone."""
        if position := sighting.position:
            altitude_m = position.altitude_m if self._has_elevations else math.nan
            return replace(sighting, position=replace(position, altitude_m=altitude_m))
        track_id = next(iter(sighting.track_ids_by_drone.values()), -1)
        if not (position := self._bounded_positions.get(track_id)):
            return sighting
        note = f"{_BOUNDED_NOTE}\n{sighting.note}".strip()
        return replace(sighting, position=position, missing_position_reason="", note=note)


def build_missing_values_error(name: str, missing_settings: frozenset[str]) -> InputError:
    message = ": ".join(_describe_missing_values(name, missing_settings))
    return InputError(message, settings=missing_settings)


def _describe_missing_values(name: str, missing_settings: frozenset[str]) -> tuple[str, str]:
    settings = [setting for setting in _MISSING_VALUE_NAMES if setting in missing_settings]
    values = " or ".join(_MISSING_VALUE_NAMES[setting] for setting in settings)
    return f"{name} does not give {values}", "set " + ", ".join(f"`{each}`" for each in settings)


def _explain_missing_position(camera: ResolvedCamera | None) -> str:
    if not camera:
        return "the photo has no geotag"
    if camera.can_geolocate:
        return "the line of sight may miss the known ground"
    return "the photo lacks the camera's angles, height or field of view"


def _build_estimate(fix: GroundFix) -> TargetEstimate:
    return TargetEstimate(0, np.zeros(2), np.zeros(2), fix.covariance_m2, fix.altitude_m)
