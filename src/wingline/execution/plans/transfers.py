"""Flights between two arrangements of vehicles in the air, from the planner."""

import math
from dataclasses import dataclass

import numpy as np

from wingline.errors import NoPlanError
from wingline.execution.plan_limits import FlightLimits
from wingline.execution.plan_verification import find_unsafe_legs
from wingline.execution.plans.keyframes import Keyframes
from wingline.execution.plans.planner_calls import ReplannerFactory, request_keyframes
from wingline.execution.plans.scene_maps import convert_to_obstacles
from wingline.geo.airspace import AirspaceMap
from wingline.geo.arrays import Floats
from wingline.planning.formation import Slot, fit_headings_rad, rotate_offsets
from wingline.planning.obstacles import Sphere

_MIN_SEARCH_MARGIN_M = 300.0
_MAX_CLIMB_M = 500.0  # Bounds the search under an unlimited ceiling.
_BOUNDS_SLACK_M = 0.03
_ROTATION_STEP_RAD = 0.1


@dataclass(frozen=True, eq=False)
class TransferPlanner:
    limits: FlightLimits
    airspace: AirspaceMap
    avoided_m: list[list[float]]  # The positions of other vehicles.
    create_replanner: ReplannerFactory | None

    def plan_to_goal(self, starts_m: Floats, goal_m: Floats, slots_m: Floats) -> Keyframes:
        """Fly until the first vehicle is at `goal_m`, with the others in their slots."""
        for subject, point_m in [("the goal", goal_m), *(("a vehicle", m) for m in starts_m)]:
            if cause := self.airspace.describe_blocked_leg(point_m, point_m):
                position = ", ".join(f"{value:.0f}" for value in point_m)
                raise NoPlanError(f"{subject}, at ({position}), {cause}", impossible=True)
        points_m = np.vstack([starts_m, goal_m])
        margin_m = max(_MIN_SEARCH_MARGIN_M, math.dist(starts_m[0], goal_m))
        region_m = np.reshape(self.airspace.region_m.bounds, (2, 2))
        box_m = np.array([points_m.min(axis=0)[:2] - margin_m, points_m.max(axis=0)[:2] + margin_m])
        obstacles, bounds_m = convert_to_obstacles(
            self.airspace, box_m.clip(*region_m), self.limits.track_clearance_m
        )
        bounds_m[1, 2] = min(bounds_m[1, 2], points_m[:, 2].max() + _MAX_CLIMB_M)
        bounds_m[:, 2] += [-_BOUNDS_SLACK_M, _BOUNDS_SLACK_M]
        radius_m = max(self.limits.gating_separation_m - self.limits.track_clearance_m, 0.1)
        obstacles += [
            Sphere.model_validate(
                {"name": "a dropped vehicle", "center_m": m, "radius_m": radius_m}
            )
            for m in self.avoided_m
        ]
        fields = {
            "bounds": {"min_m": bounds_m[0].tolist(), "max_m": bounds_m[1].tolist()},
            "start_m": starts_m[0].tolist(),
            "starts_m": starts_m.tolist(),
            "goal_m": goal_m.tolist(),
            "formation": [
                Slot(angle_deg=math.degrees(math.atan2(y, x)), distance_m=math.hypot(x, y), up_m=z)
                for x, y, z in slots_m[1:].tolist()
            ],
            "obstacles": obstacles,
        }
        return request_keyframes(fields, self.limits, self.create_replanner)

    def plan_to_positions(self, starts_m: Floats, goals_m: Floats) -> Keyframes:
        """Fly until each vehicle is at its own goal."""
        heading_rad = math.atan2(*(goals_m[0] - starts_m[0])[1::-1])
        slots_m = rotate_offsets(goals_m - goals_m[0], -heading_rad)
        keyframes = self.plan_to_goal(starts_m, goals_m[0], slots_m)
        # The planner's formation may arrive facing any way, so it then turns about its leader.
        arrival_m = keyframes.positions_m[:, -1:]
        turn_rad = math.remainder(heading_rad - fit_headings_rad(arrival_m, slots_m)[0], math.tau)
        for angle_rad in (turn_rad, turn_rad - math.copysign(math.tau, turn_rad)):
            angles_rad = np.linspace(-angle_rad, 0, int(abs(angle_rad) / _ROTATION_STEP_RAD) + 2)
            turn_m = [goals_m[0] + rotate_offsets(slots_m, heading_rad + rad) for rad in angles_rad]
            positions_m = np.concatenate([arrival_m, np.stack(turn_m, axis=1)], axis=1)
            if not find_unsafe_legs(
                positions_m, self.airspace, self.limits.gating_separation_m
            ).any():
                turn = Keyframes.from_positions(positions_m, self.limits.speed_mps)
                return keyframes.concatenate(turn)
        position = ", ".join(f"{value:.0f}" for value in goals_m[0])
        raise NoPlanError(f"the formation has no space to turn at ({position})")
