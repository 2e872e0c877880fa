"""Associates the tracked boxes of consecutive frames into targets. It is not thread-safe."""

import itertools
import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import av
import numpy as np

from wingline.fleet.crops import TargetCrop, create_crop
from wingline.fleet.estimates import (
    CHI_SQUARED_GATE,
    MAX_OBSERVATION_AGE_S,
    MAX_PREDICTION_S,
    Appearance,
    TargetEstimate,
    are_classes_compatible,
    combine_estimates,
    compute_chi_squared,
    compute_merge_cost,
)
from wingline.fleet.geolocation import (
    DEFAULT_POSE_ERRORS,
    CameraView,
    GroundFix,
    PoseErrors,
    build_ground_model,
    compute_pose_rotation,
    locate_boxes,
)
from wingline.fleet.tracklets import Tracklet
from wingline.geo.elevation import ElevationModel
from wingline.geo.geodesy import LocalFrame, compute_geodesic_distance_m
from wingline.geo.points import GeoPoint
from wingline.geo.pose import CameraPose
from wingline.geo.terrain import Terrain
from wingline.video.frame_metadata import FrameInfo
from wingline.vision.classes import MOTION_NAME, UNCLASSIFIED_NAMES
from wingline.vision.detections import Boxes, Detections, Image, compute_box_sizes

CONFIRMATION_S = 0.9
MAX_TARGETS = 2000

_FRAMES_PER_CONFIRMATION = 5
_TRACKLET_TIMEOUT_S = 2.0
_MAX_MERGE_AGE_S = 2.5
_MAX_TRACKLETS = 16
_CROP_GROWTH_RATIO = 1.3


@dataclass(eq=False)
class Target:
    """`tracklets` are confirmed, and sorted by the time at which each was last seen."""

    id: int
    first_seen_s: float
    tracklets: list[Tracklet]
    drones: set[str]
    uid: str = field(default_factory=lambda: str(uuid.uuid4()))
    name: str = ""
    missing_position_reason: str = ""
    estimate: TargetEstimate | None = None
    merged_into: Target | None = None

    def update_estimate(self) -> None:
        self.tracklets.sort(key=lambda tracklet: tracklet.last_seen_s)
        while len(self.tracklets) > _MAX_TRACKLETS:
            best = self._clearest_tracklet, min(self.tracklets, key=_get_radius_m)
            self.tracklets.remove(next(each for each in self.tracklets if each not in best))
        self.estimate = _combine_tracklets(self.tracklets)

    @property
    def last_seen_s(self) -> float:
        return self.tracklets[-1].last_seen_s

    @property
    def most_confident_tracklet(self) -> Tracklet:
        return max(
            self.tracklets, key=lambda t: (t.class_name not in UNCLASSIFIED_NAMES, t.confidence)
        )

    @property
    def crop(self) -> TargetCrop:
        crop = self._clearest_tracklet.crop
        assert crop
        return crop

    @property
    def appearance(self) -> Appearance:
        return self._clearest_tracklet.appearance._replace(
            size_m=min(self.tracklets, key=_get_radius_m).size_m
        )

    @property
    def _clearest_tracklet(self) -> Tracklet:
        return max(self.tracklets, key=lambda t: t.crop.size_px if t.crop else 0)

    def is_distinct_from(self, other: Target) -> bool:
        names = self.most_confident_tracklet.class_name, other.most_confident_tracklet.class_name
        if not are_classes_compatible(*names) or (self.name and other.name):
            return True
        return any(a.is_distinct_from(b) for a in self.tracklets for b in other.tracklets)

    def has_diverged(self, tracklet: Tracklet) -> bool:
        """Return whether `tracklet` now disagrees with the other tracklets of this target."""
        if not (estimate := tracklet.estimate):
            return False
        others = [other for other in self.tracklets if other is not tracklet]
        costs = [
            compute_chi_squared(estimate, other.estimate)
            for other in others
            if other.estimate and tracklet.last_seen_s - other.last_seen_s < MAX_OBSERVATION_AGE_S
        ]
        if costs:
            return min(costs) > 2 * CHI_SQUARED_GATE
        # A closer view of a target that has not moved can show that it is a different one.
        known = _combine_tracklets(others)
        if not known or known.is_moving or estimate.last_moved_s > known.time_s:
            return False
        return not known.overlaps(estimate)


@dataclass
class _DroneState:
    last_frame_time_s: float = -math.inf
    last_pose: CameraPose | None = None
    # Keyed by track id and by whether the tracklet is geolocated.
    tracklets: dict[tuple[int, bool], Tracklet] = field(default_factory=dict)


@dataclass(frozen=True)
class ObservedFrame:
    """`info.captured_s` is on one clock for all drones. `view` and `ground` may be unknown."""

    info: FrameInfo
    size_px: tuple[int, int]
    get_bgr: Callable[[], Image]
    view: CameraView | None
    ground: ElevationModel | None


def build_observed_frame(
    info: FrameInfo,
    frame: av.VideoFrame,
    terrains: Sequence[Terrain],
    pose_errors: PoseErrors = DEFAULT_POSE_ERRORS,
) -> ObservedFrame:
    size_px, view, ground = (frame.width, frame.height), None, None
    if info.pose and info.fov_deg and abs(info.pose.latitude_deg) <= 90:
        view = CameraView(info.pose, info.fov_deg, *size_px, errors=pose_errors)
        ground = build_ground_model(info.pose, terrains, info.ground_elevation_m)
    get_bgr = cache(lambda: frame.to_ndarray(format="bgr24"))
    return ObservedFrame(info, size_px, get_bgr, view, ground)


class TargetAssociator:
    """Keeps at most `max_count` targets. A track is a target after `confirmation_s`."""

    def __init__(
        self, max_count: int = MAX_TARGETS, confirmation_s: float = CONFIRMATION_S
    ) -> None:
        self.targets: dict[int, Target] = {}
        self.local_frame: LocalFrame | None = None
        self._max_count, self._confirmation_s = max_count, confirmation_s
        self._ids = itertools.count(1)
        self._drones: dict[str, _DroneState] = {}
        self._tracklet_targets: dict[Tracklet, Target] = {}
        self._changed: dict[Target, None] = {}

    def clear(self) -> None:
        self.local_frame = None
        self.targets, self._drones, self._tracklet_targets = {}, {}, {}

    def is_frame_due(self, drone: str, time_s: float) -> bool:
        """Return whether to observe this frame. Frames that are closer in time add little."""
        interval_s = time_s - self._drones.setdefault(drone, _DroneState()).last_frame_time_s
        return not 0 <= interval_s < self._confirmation_s / _FRAMES_PER_CONFIRMATION

    def observe_frame(self, drone: str, frame: ObservedFrame) -> list[Target]:
        """Return the targets that changed, including those that now have `merged_into`."""
        info, source = frame.info, self._drones.setdefault(drone, _DroneState())
        time_s, self._changed = info.captured_s, {}
        detections = _select_usable_detections(info.detections, frame.size_px)
        view = frame.view and _add_camera_speeds(frame.view, source, time_s)
        source.last_frame_time_s, source.last_pose = time_s, view.pose if view else None
        fixes, reason = _locate_boxes(view, detections.boxes, frame.ground)
        self._expire_tracklets(source, time_s)
        observed, rows = [], detections.iter_rows()
        for (box, confidence, class_id, track_id, *_), fix in zip(rows, fixes, strict=True):
            new_tracklet = Tracklet(drone, track_id, time_s, time_s)
            tracklet = source.tracklets.setdefault((track_id, fix is not None), new_tracklet)
            tracklet.last_seen_s = time_s
            is_confirmed = time_s - tracklet.first_seen_s >= self._confirmation_s
            if fix:
                self.local_frame = self.local_frame or LocalFrame(GeoPoint(*fix.lon_lat_deg[::-1]))
                tracklet.add_fix(self.local_frame.to_meters(fix.lon_lat_deg), fix, is_confirmed)
            if confidence >= tracklet.confidence or tracklet.class_name in UNCLASSIFIED_NAMES:
                tracklet.class_name = info.class_names.get(class_id, MOTION_NAME)
                tracklet.confidence = confidence
            if not is_confirmed:
                continue
            crop = tracklet.crop
            if not crop or math.dist(box[:2], box[2:]) > _CROP_GROWTH_RATIO * crop.size_px:
                tracklet.crop = create_crop(frame.get_bgr(), box, time_s)
            target = self._assign_target(tracklet)
            # A confirmed fix absorbs the part of its track that had no position.
            unlocated = source.tracklets.pop((track_id, False), None) if fix else None
            if unlocated and (other := self._tracklet_targets.get(unlocated)):
                target = self._merge_pair(target, other)
                del self._tracklet_targets[unlocated]
            target.missing_position_reason = "" if fix else reason if info.pose else "no pose"
            observed.append(target)
        if observed:
            self._merge_targets(observed, time_s)
        while len(self.targets) > self._max_count:
            self._evict_target()
        return list(self._changed)

    def _expire_tracklets(self, source: _DroneState, time_s: float) -> None:
        for key, tracklet in list(source.tracklets.items()):
            if not 0 <= time_s - tracklet.last_seen_s <= _TRACKLET_TIMEOUT_S:
                del source.tracklets[key]
                self._tracklet_targets.pop(tracklet, None)

    def _assign_target(self, tracklet: Tracklet) -> Target:
        """Return the tracklet's target. Create one if it has none, or has diverged from it."""
        target = self._tracklet_targets.get(tracklet)
        if target and target.has_diverged(tracklet):
            target.tracklets = [other for other in target.tracklets if other is not tracklet]
            self._update_target(target)
            target = None
        if target is None:
            target = Target(next(self._ids), tracklet.first_seen_s, [tracklet], {tracklet.drone})
            self.targets[target.id] = self._tracklet_targets[tracklet] = target
        self._update_target(target)
        return target

    def _update_target(self, target: Target) -> None:
        target.update_estimate()
        self._changed[target] = None

    def _merge_targets(self, observed: list[Target], time_s: float) -> None:
        """Merge `observed` targets with known ones, in order of increasing cost."""
        estimates = [(target, target.estimate) for target in self.targets.values()]
        known = [(target, e) for target, e in estimates if e and e.is_valid_at(time_s)]
        points_m = np.reshape([estimate.position_m for _, estimate in known], (-1, 2))
        search_radii_m = np.array(
            [
                2 * (e.radius_m + e.speed_mps * min(time_s - e.time_s, MAX_PREDICTION_S))
                for _, e in known
            ]
        )
        pairs = []
        for target in observed:
            if not (estimate := target.estimate):
                continue
            distances_m = np.linalg.norm(points_m - estimate.position_m, axis=1)
            for index in np.flatnonzero(distances_m - 2 * estimate.radius_m < search_radii_m):
                other, other_estimate = known[index]
                # A target that was lost earlier can only match a newly observed one.
                age_s = time_s - max(other.last_seen_s, target.first_seen_s)
                if age_s < _MAX_MERGE_AGE_S and other is not target:
                    appearances = target.appearance, other.appearance
                    cost = compute_merge_cost(estimate, other_estimate, *appearances)
                    pairs.append((cost, target, other))
        for cost, target, other in sorted(pairs, key=lambda pair: pair[0]):
            both_exist = target.id in self.targets and other.id in self.targets
            if cost < math.inf and both_exist and not target.is_distinct_from(other):
                self._merge_pair(target, other)

    def _merge_pair(self, *pair: Target) -> Target:
        survivor, absorbed = sorted(pair, key=lambda target: (not target.name, target.id))
        for tracklet in self._tracklet_targets.keys() & absorbed.tracklets:
            self._tracklet_targets[tracklet] = survivor
        survivor.tracklets += absorbed.tracklets
        survivor.drones |= absorbed.drones
        survivor.first_seen_s = min(survivor.first_seen_s, absorbed.first_seen_s)
        self._update_target(survivor)
        absorbed.merged_into, self._changed[absorbed] = survivor, None
        del self.targets[absorbed.id]
        return survivor

    def _evict_target(self) -> None:
        """Remove the least recently observed target, preferring unnamed ones."""
        target = min(self.targets.values(), key=lambda t: (bool(t.name), t.last_seen_s))
        del self.targets[target.id]
        for tracklet in target.tracklets:
            self._tracklet_targets.pop(tracklet, None)


def _get_radius_m(tracklet: Tracklet) -> float:
    return tracklet.best_estimate.radius_m if tracklet.best_estimate else math.inf


def _combine_tracklets(tracklets: Sequence[Tracklet]) -> TargetEstimate | None:
    estimates = [tracklet.best_estimate for tracklet in tracklets if tracklet.best_estimate]
    return combine_estimates(estimates) if estimates else None


def _locate_boxes(
    view: CameraView | None, boxes: Boxes, ground: ElevationModel | None
) -> tuple[Sequence[GroundFix | None], str]:
    """Return each box's ground fix, and the reason for any that is None."""
    if not view or not len(boxes):
        return [None] * len(boxes), "the camera's field of view is not set"
    if not ground:
        return [None] * len(boxes), "the ground's elevation is not known"
    return locate_boxes(view, boxes, ground), "the line of sight may miss the known ground"


def _add_camera_speeds(view: CameraView, source: _DroneState, time_s: float) -> CameraView:
    """Return `view` with the speeds since the drone's previous frame."""
    if not source.last_pose or (step_s := time_s - source.last_frame_time_s) <= 0:
        return view
    poses = source.last_pose, view.pose
    points = [GeoPoint(each.latitude_deg, each.longitude_deg) for each in poses]
    speed_mps = compute_geodesic_distance_m(*points) / step_s
    previous, current = map(compute_pose_rotation, poses)
    angle_rad = math.acos(min(max(((previous.T @ current).trace() - 1) / 2, -1), 1))
    return replace(view, speed_mps=speed_mps, angular_speed_rad_per_s=angle_rad / step_s)


def _select_usable_detections(detections: Detections, size_px: tuple[int, int]) -> Detections:
    """Select tracked boxes, except small ones cut by the frame's edge, whose centre is biased."""
    boxes = detections.boxes
    is_inside = (boxes[:, :2] > 0).all(axis=1) & (boxes[:, 2:] < size_px).all(axis=1)
    is_large = (compute_box_sizes(boxes) > np.divide(size_px, 4)).all(axis=1)
    return detections[(detections.track_ids >= 0) & (is_inside | is_large)]
