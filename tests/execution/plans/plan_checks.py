"""The check that every test applies to the flight plans that it builds."""

import itertools

import numpy as np

from tests.planning.plan_checks import load_judge
from wingline.execution.flight_plan import parse_flight_plan
from wingline.execution.prepared_plan import prepare_plan


def assert_flight_plan_valid(plan, obstacles=()):
    """Require that the plan reads back, can be gated, and passes the judge where it is installed.

    The judge's rules for the start and the goal do not apply to a flight between pads.
    """
    assert parse_flight_plan(plan.to_bytes()).hash == plan.hash
    prepare_plan(plan, plan.active_indices[0])
    if (judge := load_judge()) is None:
        return
    limits, paths_m = plan.limits, plan.positions_m[plan.active_indices]
    scene = {
        "bounds": {"min_m": [-1e5] * 3, "max_m": [1e5] * 3},
        "start_m": paths_m[0, 0],
        "goal_m": paths_m[0, -1],
        "formation": [{"angle_deg": 0, "distance_m": 1}] * (len(paths_m) - 1),
        "obstacles": list(obstacles),
        "limits": {
            "speed_mps": limits.speed_mps,
            "climb_rate_mps": limits.climb_rate_mps,
            "acceleration_mps2": limits.acceleration_mps2,
            "clearance_m": limits.track_clearance_m - 0.03,
            "separation_m": limits.track_separation_m,
        },
    }
    vehicles = [{"times_s": plan.knots_s, "positions_m": path_m} for path_m in paths_m]
    assert set(judge(scene, {"vehicles": vehicles})["faults"]) <= {"start", "formation at the goal"}


def measure_miss_m(path_m, point_m):
    """Return the distance from a polyline to a point."""
    legs_m = [np.linspace(*ends_m, 20) for ends_m in itertools.pairwise(path_m)]
    return np.linalg.norm(np.concatenate(legs_m) - point_m, axis=1).min()


def compute_speeds_mps(plan):
    return np.linalg.norm(np.diff(plan.positions_m, axis=1), axis=2) / plan.step_s
