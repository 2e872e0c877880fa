"""What a source records of its camera, and its interpolation to a frame's time."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from math import nan
from typing import NamedTuple

import numpy as np

from wingline.geo import pinhole
from wingline.geo.arrays import Floats
from wingline.geo.geodesy import compute_geodesic_distance_m, wrap_longitude
from wingline.geo.points import GeoPoint

_MAX_GAP_S = 3.0
_MAX_HOLD_S = 1.1
_SPEED_WINDOW_S = 1.0
# A sample's instant within its interval is unknown.
_TIMING_SIGMA_FRACTION = 0.4


class CameraSample(NamedTuple):
    """A camera at one instant. NaN is unknown. Angles are those of `CameraPose`."""

    time_s: float
    """On the clock of the video's timestamps."""
    latitude_deg: float
    longitude_deg: float
    unix_time_s: float = nan
    takeoff_height_m: float = nan
    """Above the take-off point."""
    altitude_m: float = nan
    """Above sea level."""
    unreferenced_altitude_m: float = nan
    """In a frame that the source does not state."""
    ground_elevation_m: float = nan
    yaw_deg: float = nan
    pitch_deg: float = nan
    roll_deg: float = 0.0
    course_deg: float = nan
    fov_deg: float = nan
    """Across the frame's longer side."""
    # Standard deviations, in addition to those of `PoseErrors`.
    position_sigma_m: float = 0.0
    altitude_sigma_m: float = 0.0
    yaw_sigma_deg: float = 0.0
    tilt_sigma_deg: float = 0.0
    focal_sigma_fraction: float = 0.0

    @property
    def point(self) -> GeoPoint:
        return GeoPoint(self.latitude_deg, self.longitude_deg)

    @property
    def has_position(self) -> bool:
        """A receiver without a fix reports latitude and longitude 0."""
        is_in_range = abs(self.latitude_deg) <= 90 and abs(self.longitude_deg) <= 180
        return is_in_range and bool(self.latitude_deg or self.longitude_deg)


class Telemetry:
    """The samples of one video that have a position, in order of time."""

    def __init__(self, samples: Iterable[CameraSample], home: GeoPoint | None = None) -> None:
        by_time = {sample.time_s: sample for sample in samples if sample.has_position}
        self._times_s = sorted(by_time)
        self.samples = [by_time[time_s] for time_s in self._times_s]
        self.home = home

    def interpolate_sample(self, time_s: float) -> CameraSample | None:
        """Return None if no sample is near `time_s`. The errors include those of the timing."""
        index = bisect_right(self._times_s, time_s)
        before, after = self._get_sample(index - 1), self._get_sample(index)
        interval_s = after.time_s - before.time_s
        if 0 < interval_s <= _MAX_GAP_S:
            sample = _interpolate(before, after, (time_s - before.time_s) / interval_s)
            sigma_s = _TIMING_SIGMA_FRACTION * interval_s
        else:
            sample = min(before, after, key=lambda each: abs(each.time_s - time_s))
            if (sigma_s := abs(time_s - sample.time_s)) > _MAX_HOLD_S:
                return None
            unix_time_s = sample.unix_time_s + time_s - sample.time_s
            # Estimate the rates from the samples on the side that has data.
            index += -1 if sample.time_s <= time_s else 1
            before, after = self._get_sample(index - 1), self._get_sample(index)
            sample = sample._replace(time_s=time_s, unix_time_s=unix_time_s)
        turn_deg = _compute_rotation_angle_deg(before, after)
        turn_sigma_deg = sigma_s * turn_deg / (after.time_s - before.time_s) if turn_deg else 0.0
        speed_mps, course_deg = self.estimate_velocity(time_s)
        return sample._replace(
            course_deg=course_deg,
            position_sigma_m=math.hypot(sample.position_sigma_m, sigma_s * speed_mps),
            tilt_sigma_deg=math.hypot(sample.tilt_sigma_deg, turn_sigma_deg),
        )

    def _get_sample(self, index: int) -> CameraSample:
        return self.samples[min(max(index, 0), len(self.samples) - 1)]

    def estimate_velocity(self, time_s: float) -> tuple[float, float]:
        """Return the speed, and the course if the displacement is large enough to give one."""
        first = self._get_sample(bisect_right(self._times_s, time_s - _SPEED_WINDOW_S) - 1)
        last = self._get_sample(bisect_right(self._times_s, time_s + _SPEED_WINDOW_S))
        distance_m = compute_geodesic_distance_m(first.point, last.point)
        speed_mps = distance_m and distance_m / (last.time_s - first.time_s)
        if distance_m < 3 + 8 * first.position_sigma_m:
            return speed_mps, nan
        east_deg = wrap_longitude(last.longitude_deg - first.longitude_deg)
        east_deg *= math.cos(math.radians(first.latitude_deg))
        return speed_mps, math.degrees(math.atan2(east_deg, last.latitude_deg - first.latitude_deg))


def convert_focal_length_to_fov_deg(focal_length: float, sensor_width: float) -> float:
    """Both lengths are in one unit. Return NaN unless the focal length is positive."""
    return math.degrees(2 * math.atan(sensor_width / 2 / focal_length)) if focal_length > 0 else nan


def scale_fov_deg(fov_deg: float, width_ratio: float) -> float:
    return convert_focal_length_to_fov_deg(1, 2 * width_ratio * math.tan(math.radians(fov_deg / 2)))


def _compute_quaternion(sample: CameraSample) -> Floats:
    return np.array(pinhole.compute_quaternion(sample.yaw_deg, sample.pitch_deg, sample.roll_deg))


def _compute_rotation_angle_deg(first: CameraSample, second: CameraSample) -> float:
    cosine = abs(_compute_quaternion(first) @ _compute_quaternion(second))
    return math.degrees(2 * math.acos(cosine)) if cosine < 1 - 1e-12 else 0.0


def _interpolate(before: CameraSample, after: CameraSample, weight: float) -> CameraSample:
    sample = CameraSample(*(a + weight * (b - a) for a, b in zip(before, after, strict=True)))
    step_deg = wrap_longitude(after.longitude_deg - before.longitude_deg)
    sample = sample._replace(longitude_deg=wrap_longitude(before.longitude_deg + weight * step_deg))
    if math.isnan(sample.yaw_deg + sample.pitch_deg):
        step_deg = pinhole.wrap_angle_deg(after.yaw_deg - before.yaw_deg)
        return sample._replace(yaw_deg=before.yaw_deg + weight * step_deg)
    # Euler angles jump where the camera passes through the nadir, but quaternions do not.
    first, second = _compute_quaternion(before), _compute_quaternion(after)
    quaternion = (1 - weight) * first + math.copysign(weight, first @ second) * second
    rotation = pinhole.convert_quaternion_to_matrix(quaternion.tolist())
    yaw_deg, pitch_deg, roll_deg = pinhole.compute_euler_angles_deg(rotation)
    return sample._replace(yaw_deg=yaw_deg, pitch_deg=pitch_deg, roll_deg=roll_deg)
