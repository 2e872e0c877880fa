"""One drone's geolocated track of a target."""

import math
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from wingline.fleet.crops import TargetCrop
from wingline.fleet.estimates import (
    HANDOVER_S,
    MIN_VEHICLE_SPEED_MPS,
    Appearance,
    TargetEstimate,
    select_better_estimate,
)
from wingline.fleet.geolocation import GroundFix
from wingline.geo.arrays import Floats
from wingline.vision.classes import MOTION_NAME

_VELOCITY_WINDOW_S = 2.5
_MIN_HEADWAY_S = 1.1
_TRUCK_LENGTH_M, _TRUCK_WIDTH_M = 12.0, 2.2
_MIN_SIZE_M = 0.01


@dataclass(eq=False)
class Tracklet:
    """One tracked box of one drone. The estimates are None if it cannot be geolocated."""

    drone: str
    track_id: int
    first_seen_s: float
    last_seen_s: float
    class_name: str = ""
    confidence: float = 0.0
    estimate: TargetEstimate | None = None
    """The latest."""
    best_estimate: TargetEstimate | None = None
    """This and `crop` are None until the tracklet is confirmed."""
    crop: TargetCrop | None = None
    size_m: float = _MIN_SIZE_M
    _fixes: deque[tuple[float, ...]] = field(default_factory=deque)

    @property
    def appearance(self) -> Appearance:
        assert self.crop
        return Appearance(*self.crop.color_lab, self.size_m)

    def add_fix(self, point_m: Floats, fix: GroundFix, is_confirmed: bool) -> None:
        time_s = self.last_seen_s
        self._fixes.append((time_s, *point_m, fix.size_m))
        while time_s - self._fixes[0][0] > _VELOCITY_WINDOW_S:
            self._fixes.popleft()
        mean = np.mean(self._fixes, axis=0)
        centered = np.array(self._fixes) - mean
        times_s = centered[:, 0]
        velocity_mps = times_s @ centered[:, 1:3] / (times_s @ times_s + 1e-9)
        moved_s = self.estimate.last_moved_s if self.estimate else -math.inf
        estimate = TargetEstimate(
            time_s, point_m, velocity_mps, fix.covariance_m2, fix.altitude_m, moved_s
        )
        if is_confirmed:
            estimate = replace(estimate, last_moved_s=time_s) if estimate.is_moving else estimate
            self.best_estimate = select_better_estimate(self.best_estimate or estimate, estimate)
            if self.best_estimate is estimate:
                self.size_m = max(float(mean[3]), _MIN_SIZE_M)
        self.estimate = estimate

    def is_distinct_from(self, other: Tracklet) -> bool:
        """Return whether one camera tracked both at the same time, as two separate objects."""
        end_s = min(self.last_seen_s, other.last_seen_s)
        overlap_s = end_s - max(self.first_seen_s, other.first_seen_s)
        # Two boxes of one photo have no duration.
        is_same_photo = overlap_s == 0 and self.first_seen_s == other.first_seen_s
        is_concurrent = self.drone == other.drone and (overlap_s > HANDOVER_S or is_same_photo)
        return is_concurrent and not self._is_same_vehicle(other, end_s)

    def _is_same_vehicle(self, other: Tracklet, time_s: float) -> bool:
        """Return whether these are the ends of one truck, which motion detection reports as two."""
        has_motion_class = MOTION_NAME in (self.class_name, other.class_name)
        if not (self.estimate and other.estimate and has_motion_class):
            return False
        first, second = self.estimate.predict_at(time_s), other.estimate.predict_at(time_s)
        if min(first.speed_mps, second.speed_mps) < MIN_VEHICLE_SPEED_MPS:
            return False
        east, north = first.velocity_mps / first.speed_mps
        offset_m = second.position_m - first.position_m
        along_m, across_m = abs(np.array([[east, north], [-north, east]]) @ offset_m)
        is_comoving = math.dist(first.velocity_mps, second.velocity_mps) < first.velocity_sigma_mps
        max_length_m = min(_MIN_HEADWAY_S * first.speed_mps, _TRUCK_LENGTH_M)
        return bool(is_comoving and along_m < max_length_m and across_m < _TRUCK_WIDTH_M)
