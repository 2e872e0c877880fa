"""Turns one camera's frames into records: sightings, crops, the track and the searched ground."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import av

from wingline.fleet.crops import TargetCrop
from wingline.fleet.estimates import TargetEstimate
from wingline.fleet.geolocation import DEFAULT_POSE_ERRORS, PoseErrors
from wingline.fleet.incident.matching import REPORT_PERIOD_S, build_fix
from wingline.fleet.incident.record_log import RecordLog
from wingline.fleet.incident.records import (
    CoverageBody,
    CropBody,
    EventBody,
    Record,
    ReportBody,
    SourceBody,
    TrackBody,
    create_link_record,
    create_uid,
)
from wingline.fleet.searched_ground import SearchedGround
from wingline.fleet.sighting_types import MAX_NAME_CHARACTERS
from wingline.fleet.targets import (
    CONFIRMATION_S,
    ObservedFrame,
    Target,
    TargetAssociator,
    build_observed_frame,
)
from wingline.geo.terrain import Terrain
from wingline.video.frame_metadata import FrameInfo
from wingline.vision.detections import Image
from wingline.vision.tiles import Region, SearchedRegion

_MAP_PERIOD_S = 5.0
_TRACK_INTERVAL_S = 1.0
_REGION_INTERVAL_S = 0.5
_PATH_INTERVAL_S = 5.0
_MAX_PATH_LENGTH = 4
_MAX_PENDING_RECORDS = 20_000


@dataclass
class _ReportState:
    key: str
    counter: int
    revision: int = 0
    crop: TargetCrop | None = None
    crop_record: Record[CropBody] | None = None
    path: list[TargetEstimate] = field(default_factory=list)


class SearchRecorder:
    """Writes a new sighting at once, and other changes within 5 s. It is not thread-safe.

    If a write fails, its records stay in memory, and a later call writes them.
    """

    def __init__(
        self,
        log: RecordLog,
        name: str | None,
        terrains: Sequence[Terrain] = (),
        confirmation_s: float = CONFIRMATION_S,
        save_frame: Callable[[float, Image], str] = lambda time_s, bgr: "",
    ) -> None:
        """`name` adds a new source to an incident. None continues a drone's own store.

        `save_frame` receives each frame that gives a crop, and returns the frame's file name.
        """
        self.terrains = terrains
        self.time_offset_s = 0.0
        """Added to each `captured_s` as its records are written."""
        self.min_crop_time_s = 0.0
        """A crop from before this time is written again with its report's next update."""
        self._log, self._save_frame = log, save_frame
        self._source = log.uid if name is None else log.get_local_source_uid(name)
        self._source_name = name
        self._associator = TargetAssociator(confirmation_s=confirmation_s)
        self._states: WeakKeyDictionary[Target, _ReportState] = WeakKeyDictionary()
        self._frame_names: WeakKeyDictionary[TargetCrop, str] = WeakKeyDictionary()
        self._changed_targets: dict[Target, None] = {}
        self._pending: dict[tuple[str, str], Record[Any]] = {}
        self._searched_ground = SearchedGround()
        self._region_times_s: dict[Region, float] = {}
        self._track: list[tuple[float, float, float, float]] = []
        self._time_s = 0.0
        self._track_time_s = self._reports_time_s = self._map_time_s = -math.inf

    def observe(
        self,
        info: FrameInfo,
        frame: av.VideoFrame,
        pose_errors: PoseErrors = DEFAULT_POSE_ERRORS,
        searched_regions: Sequence[SearchedRegion] | None = None,
    ) -> None:
        """Process a frame. By default, all of it counts as searched unless `info.stale` is set."""
        time_s = self._time_s = info.captured_s
        if self._source_name is not None:
            source = SourceBody(name=self._source_name[:MAX_NAME_CHARACTERS], number=0)
            self._add_record(Record(self._source, time_s, source))
            self._source_name = None
        if searched_regions is None:
            searched_regions = [SearchedRegion((0, 0, frame.width, frame.height), 1.0)]
        regions = [] if info.stale else self._select_due_regions(searched_regions)
        are_targets_due = not info.stale and self._associator.is_frame_due("", time_s)
        if regions or are_targets_due:
            observed = build_observed_frame(info, frame, self.terrains, pose_errors)
            if observed.view and observed.ground:
                for region in regions:
                    self._searched_ground.add_region(observed.view, observed.ground, region)
            if are_targets_due:
                self._observe_targets(observed)
        pose = info.pose
        is_valid = pose and abs(pose.latitude_deg) <= 90 and abs(pose.longitude_deg) <= 180
        if pose and is_valid and abs(time_s - self._track_time_s) >= _TRACK_INTERVAL_S:
            self._track.append((time_s, pose.longitude_deg, pose.latitude_deg, pose.altitude_m))
            self._track_time_s = time_s
        if abs(time_s - self._reports_time_s) >= REPORT_PERIOD_S:
            self._queue_reports()
        if abs(time_s - self._map_time_s) >= _MAP_PERIOD_S:
            self._queue_map()
        self.write_pending_records()

    def add_event(self, time_s: float, event_type: str, text: str) -> None:
        body = EventBody(source=self._source, type=event_type, text=text)
        self._add_record(Record(create_uid(), time_s, body))

    def close(self) -> None:
        """Write everything that is still in memory."""
        self._queue_reports()
        self._queue_map()
        self.write_pending_records()

    def write_pending_records(self) -> None:
        def write() -> None:
            self._log.write_records(
                [
                    replace(record, time_s=max(round(record.time_s + self.time_offset_s, 3), 0))
                    for record in self._pending.values()
                ]
            )

        if self._pending:
            self._log.database.run_transaction(write, use_reserve=True)
            self._pending.clear()

    def _select_due_regions(self, regions: Sequence[SearchedRegion]) -> list[SearchedRegion]:
        recent = self._region_times_s.items()
        times_s = {key: s for key, s in recent if abs(self._time_s - s) < _REGION_INTERVAL_S}
        due = [searched for searched in regions if searched.region not in times_s]
        self._region_times_s = times_s | {searched.region: self._time_s for searched in due}
        return due

    def _observe_targets(self, frame: ObservedFrame) -> None:
        frame_name = None
        for target in self._associator.observe_frame("", frame):
            state = self._states.get(target)
            if survivor := target.merged_into:
                self._changed_targets.pop(target, None)
                while survivor.merged_into:
                    survivor = survivor.merged_into
                if state:
                    keys = self._get_state(survivor).key, state.key
                    self._add_record(create_link_record("tracked", *keys, self._time_s))
                continue
            state, crop = self._get_state(target), target.crop
            self._changed_targets[target] = None
            if crop is not state.crop:
                if crop.time_s == self._time_s:
                    if frame_name is None:
                        frame_name = self._save_frame(self._time_s, frame.get_bgr())
                    self._frame_names[crop] = frame_name
                left, top, right, bottom = (round(value, 1) for value in crop.box_px)
                name = self._frame_names.get(crop, "")
                body = CropBody(box_px=(left, top, right, bottom), frame_name=name)
                state.crop, state.crop_record = crop, Record(state.key, 0, body, 0, crop.jpeg)
                self._queue_report(target)

    def _get_state(self, target: Target) -> _ReportState:
        if target not in self._states:
            counter = self._log.allocate_counter(self._source)
            self._states[target] = _ReportState(f"{self._source}-{counter}", counter)
        return self._states[target]

    def _queue_reports(self) -> None:
        self._reports_time_s = self._time_s
        for target in list(self._changed_targets):
            self._queue_report(target)

    def _queue_report(self, target: Target) -> None:
        del self._changed_targets[target]
        state, time_s = self._states[target], target.last_seen_s
        state.revision += 1
        self._add_record(
            Record(state.key, time_s, self._build_report(target, state), state.revision)
        )
        crop = state.crop_record
        if crop and (not crop.revision or crop.time_s + self.time_offset_s < self.min_crop_time_s):
            state.crop_record = replace(crop, time_s=time_s, revision=state.revision)
            self._add_record(state.crop_record)

    def _build_report(self, target: Target, state: _ReportState) -> ReportBody:
        time_s, best_tracklet, estimate = (
            target.last_seen_s,
            target.most_confident_tracklet,
            target.estimate,
        )
        fixes, moved_age_s = [], None
        if estimate and (local_frame := self._associator.local_frame):
            if not state.path or estimate.time_s - state.path[-1].time_s >= _PATH_INTERVAL_S:
                state.path.append(estimate)
                if len(state.path) > _MAX_PATH_LENGTH:  # Keep the first, and thin the others.
                    del state.path[1 + state.revision % 2]
            moved_s = max(each.last_moved_s for each in (*state.path, estimate))
            has_moved = moved_s > -math.inf
            moved_age_s = round(time_s - moved_s, 2) if has_moved else None
            earlier = [each for each in state.path if has_moved and each is not estimate]
            fixes = [
                build_fix(each, local_frame.to_degrees(each.position_m).tolist(), time_s)
                for each in (*earlier, estimate)
            ]
        appearance = target.appearance
        return ReportBody(
            source=self._source,
            counter=state.counter,
            class_name=best_tracklet.class_name[:MAX_NAME_CHARACTERS],
            confidence=round(min(max(0.0, best_tracklet.confidence), 1), 2),
            duration_s=round(time_s - target.first_seen_s, 2),
            track_id=target.tracklets[-1].track_id,
            appearance=appearance._replace(size_m=round(appearance.size_m, 2)),
            fix=fixes[-1] if fixes else None,
            path=tuple(fixes[:-1]),
            moved_age_s=moved_age_s,
            missing_position_reason="" if fixes else target.missing_position_reason,
        )

    def _queue_map(self) -> None:
        time_s = self._map_time_s = self._time_s
        points = [
            (round(time_s - point_s, 2), round(lon, 7), round(lat, 7), round(altitude_m, 1))
            for point_s, lon, lat, altitude_m in self._track
        ]
        self._track = []
        if points:
            track = TrackBody(source=self._source, points=tuple(points))
            self._add_record(Record(create_uid(), time_s, track))
        for gsd_m, area in self._searched_ground.pop_areas().items():
            if area.area:
                coverage = CoverageBody(source=self._source, gsd_m=gsd_m)
                self._add_record(Record(create_uid(), time_s, coverage, blob=area.wkb))

    def _add_record(self, record: Record[Any]) -> None:
        self._pending[record.body.type_name, record.key] = record
        if len(self._pending) > _MAX_PENDING_RECORDS:
            del self._pending[max(self._pending, key=lambda key: self._pending[key].body.priority)]
