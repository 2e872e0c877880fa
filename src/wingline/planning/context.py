"""The parameters that all stages of one planning call share."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wingline.planning.cancellation import CancellationToken
from wingline.planning.collision_world import CollisionWorld
from wingline.planning.jit import FloatArray
from wingline.planning.scene import ObjectiveWeights, SceneLimits
from wingline.planning.trajectory_metrics import MAX_CORNER_CUT_M
from wingline.planning.vector3 import Vector

PLANNER_TOLERANCE = 1e-4  # relative; a tenth of VERIFIER_TOLERANCE


@dataclass(frozen=True)
class PlanningContext:
    world: CollisionWorld
    limits: SceneLimits
    weights: ObjectiveWeights
    cancellation: CancellationToken = field(default_factory=CancellationToken)

    @property
    def clearance_m(self) -> float:
        """The limit, kept positive and slightly reduced so that a start may lie exactly on it."""
        return max(self.limits.clearance_m * (1 - 1e-6), 1e-3)

    @property
    def margin_m(self) -> float:
        """Extra clearance, where available, that absorbs spline and knot approximation errors."""
        return 0.1 + 0.01 * self.limits.clearance_m

    @property
    def max_chord_error_m(self) -> float:
        """The error allowed for a chord: once between ticks, and again between selected knots."""
        return 0.36 * min(self.margin_m, 0.5)

    @property
    def turn_radius_m(self) -> float:
        """The minimum turn radius at full speed."""
        return self.limits.speed_mps**2 / self.limits.acceleration_mps2

    @property
    def max_velocity_change_mps(self) -> float:
        """The maximum change of velocity at one knot."""
        return math.sqrt(8 * self.limits.acceleration_mps2 * MAX_CORNER_CUT_M)

    @property
    def tick_s(self) -> float:
        """The longest time step that satisfies the corner rule and `max_chord_error_m`."""
        acceleration = self.limits.acceleration_mps2
        corner_limit_s = 0.85 * self.max_velocity_change_mps / acceleration
        return min(corner_limit_s, math.sqrt(8 * self.max_chord_error_m / acceleration))

    def compute_tick_times_s(self, motion_m: FloatArray) -> FloatArray:
        return np.arange(motion_m.shape[1], dtype=float) * self.tick_s


class RouteRequest(NamedTuple):
    """A motion from rest to rest. The leader passes each of `route_points_m`, its start first."""

    starts_m: FloatArray
    heading_rad: float
    route_points_m: list[Vector]
    slot_offsets_m: list[FloatArray]  # the formation from each route point on
    # If set, a formation flight starts at up to this velocity's component along its route.
    entry_velocity_mps: Vector | None = None

    @property
    def unique_slot_offsets_m(self) -> list[FloatArray]:
        """`slot_offsets_m` without duplicates."""
        return list({id(offsets_m): offsets_m for offsets_m in self.slot_offsets_m}.values())
