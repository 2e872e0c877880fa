"""Estimates of a target's position, the choice among them, and the test that associates two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from wingline.fleet.geolocation import compute_error_radius_m
from wingline.geo.arrays import Floats
from wingline.vision.classes import UNCLASSIFIED_NAMES

CHI_SQUARED_GATE = 13.3
"""The 99th percentile of the position and velocity chi-squared, for two views of one target."""
MAX_OBSERVATION_AGE_S = 1.0
MAX_PREDICTION_S = 10.0
MIN_VEHICLE_SPEED_MPS = 5.0
HANDOVER_S = 0.5
"""A tracker may extrapolate a lost box for this long while its replacement is already tracked."""

_STATIONARY_SPEED_MPS = 0.9
# From a moving camera, a range error looks like motion. This is that speed per metre of radius.
_APPARENT_SPEED_PER_S = 0.08
_VELOCITY_SIGMA_MPS = 0.55
_VELOCITY_SIGMA_FRACTION = 0.15
_MAX_FUSED_RADIUS_RATIO = 1.5

MAX_COLOR_DISTANCE = 30.0
_LIGHTNESS_WEIGHT = 0.6  # Exposure and shadows change lightness more than they change hue.
_MAX_SIZE_RATIO = 3.0
# A larger radius contains many targets, so the appearance must agree more closely.
_MAX_PRECISE_RADIUS_M = 20.0
_IMPRECISE_TOLERANCE = 0.5
_APPEARANCE_COST = 4.0
# Detectors confuse these classes, so each group counts as one class when merging.
_CLASS_GROUPS = dict.fromkeys(["truck", "bus", "van"], "car")
_CLASS_GROUPS |= dict.fromkeys(["pedestrian", "people"], "person")


class Appearance(NamedTuple):
    """The target's mean colour in CIELAB, and its box's diagonal."""

    lightness: float
    green_red: float
    blue_yellow: float
    size_m: float


@dataclass(frozen=True)
class TargetEstimate:
    time_s: float
    position_m: Floats
    velocity_mps: Floats
    covariance_m2: Floats
    altitude_m: float
    last_moved_s: float = -math.inf

    @cached_property
    def speed_mps(self) -> float:
        return math.hypot(*self.velocity_mps)

    @cached_property
    def radius_m(self) -> float:
        return compute_error_radius_m(self.covariance_m2)

    @cached_property
    def is_moving(self) -> bool:
        return self.speed_mps >= max(_STATIONARY_SPEED_MPS, _APPARENT_SPEED_PER_S * self.radius_m)

    @property
    def velocity_sigma_mps(self) -> float:
        return _VELOCITY_SIGMA_MPS + _VELOCITY_SIGMA_FRACTION * self.speed_mps

    def is_valid_at(self, time_s: float) -> bool:
        """Return whether prediction is valid at `time_s`. It always is for a stationary target."""
        return not self.is_moving or time_s - self.time_s < MAX_PREDICTION_S

    def predict_at(self, time_s: float) -> TargetEstimate:
        if not self.is_moving or not (elapsed_s := time_s - self.time_s):
            return self
        covariance = self.covariance_m2 + (elapsed_s * self.velocity_sigma_mps / 3) ** 2 * np.eye(2)
        position_m = self.position_m + elapsed_s * self.velocity_mps
        return replace(self, time_s=time_s, position_m=position_m, covariance_m2=covariance)

    def overlaps(self, other: TargetEstimate) -> bool:
        return math.dist(self.position_m, other.position_m) <= self.radius_m + other.radius_m


def select_better_estimate(old: TargetEstimate, new: TargetEstimate) -> TargetEstimate:
    """Return `new` only if it is at least as precise as `old`, given how far the target moved."""
    movement_m = old.speed_mps * (new.time_s - old.time_s) if old.is_moving else 0
    if new.last_moved_s > old.time_s:
        movement_m = max(movement_m, math.dist(old.position_m, new.position_m))
    return new if new.radius_m <= old.radius_m + movement_m or not old.overlaps(new) else old


def combine_estimates(estimates: Sequence[TargetEstimate]) -> TargetEstimate:
    """Return the best estimate, averaged with simultaneous ones of similar precision.

    The radius does not shrink, because map and GNSS errors are correlated.
    """
    best = reduce(select_better_estimate, sorted(estimates, key=lambda each: each.time_s))
    similar = [
        estimate.predict_at(best.time_s)
        for estimate in estimates
        if abs(estimate.time_s - best.time_s) < MAX_OBSERVATION_AGE_S
        and estimate.radius_m <= _MAX_FUSED_RADIUS_RATIO * best.radius_m
    ]
    if len(similar) == 1:
        return best
    weights = np.array([estimate.radius_m**-4 for estimate in similar])
    states = [(*each.position_m, *each.velocity_mps, each.altitude_m) for each in similar]
    mean = weights @ np.array(states) / weights.sum()
    return replace(best, position_m=mean[:2], velocity_mps=mean[2:4], altitude_m=float(mean[4]))


def compute_chi_squared(first: TargetEstimate, second: TargetEstimate) -> float:
    """Return the chi-squared statistic for the hypothesis that both estimate the same target."""
    time_s = max(first.time_s, second.time_s)
    if not (first.is_valid_at(time_s) and second.is_valid_at(time_s)):
        return math.inf
    first, second = first.predict_at(time_s), second.predict_at(time_s)
    east_m, north_m = (first.position_m - second.position_m).tolist()
    (a, b), (_, c) = (first.covariance_m2 + second.covariance_m2).tolist()
    position_term = (c * east_m**2 - 2 * b * east_m * north_m + a * north_m**2) / (a * c - b * b)
    sigma_mps = math.hypot(first.velocity_sigma_mps, second.velocity_sigma_mps)
    return position_term + (math.dist(first.velocity_mps, second.velocity_mps) / sigma_mps) ** 2


def compute_color_distance(first: Appearance, second: Appearance) -> float:
    lightness = _LIGHTNESS_WEIGHT * (first.lightness - second.lightness)
    return math.hypot(lightness, math.dist(first[1:3], second[1:3]))


def compute_merge_cost(
    first: TargetEstimate,
    second: TargetEstimate,
    first_appearance: Appearance,
    second_appearance: Appearance,
) -> float:
    """Return a cost that ranks candidate pairs, or infinity if they are different targets."""
    difference = compute_color_distance(first_appearance, second_appearance) / MAX_COLOR_DISTANCE
    if first.speed_mps < MIN_VEHICLE_SPEED_MPS:  # Motion detection may box only a vehicle's end.
        size_ratio = first_appearance.size_m / second_appearance.size_m
        difference = max(difference, abs(math.log(size_ratio, _MAX_SIZE_RATIO)))
    is_precise = max(first.radius_m, second.radius_m) <= _MAX_PRECISE_RADIUS_M
    if difference > (1 if is_precise else _IMPRECISE_TOLERANCE):
        return math.inf
    time_s = max(first.time_s, second.time_s)
    chi_squared = compute_chi_squared(first, second)
    if chi_squared >= CHI_SQUARED_GATE:
        return math.inf
    if not first.predict_at(time_s).overlaps(second.predict_at(time_s)):
        return math.inf
    return chi_squared + _APPEARANCE_COST * difference**2


def are_classes_compatible(*class_names: str) -> bool:
    return len({_CLASS_GROUPS.get(name, name) for name in class_names} - {*UNCLASSIFIED_NAMES}) <= 1
