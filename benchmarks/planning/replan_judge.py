"""Check a replanned plan with the independent judge's geometry, sharing no code with the planner.

Every limit must hold, except during a recovery that the report lists and the state excuses.
"""

import importlib
import itertools

import numpy as np
from harness import TEST_DATA_DIRECTORY  # noqa: F401  (adds the judge to sys.path)

judge = importlib.import_module("judge_plan")

TOLERANCE = 1e-3
SAMPLE_S = 0.02
ESCAPE_FRACTION = 0.25
FLOOR_TOLERANCE_M = 0.02


def measure_obstacle(obstacle, points_m, times_s):
    if obstacle["type"] != "sphere":
        return judge.distance(obstacle, points_m)
    centers_m = obstacle.get("center_m")
    if obstacle.get("track"):
        centers_m = judge.position_at(judge.as_track(obstacle["track"]), times_s)
    return np.linalg.norm(points_m - centers_m, axis=1) - obstacle["radius_m"]


def select_near_obstacles(obstacles, points_m, range_m):
    for obstacle in obstacles:
        if obstacle.get("track"):
            yield obstacle
            continue
        low_m, high_m = judge.ground_box(obstacle)
        if (
            ((points_m[:, :2] > low_m - range_m) & (points_m[:, :2] < high_m + range_m))
            .all(1)
            .any()
        ):
            yield obstacle


def find_violated_rules(document, time_s, positions_m, velocities_mps, plan):
    """Return the rules that `plan`, made at `time_s` from this state, violates unexcused."""
    limits, violations = document["limits"], set()
    limit_mps2 = limits["acceleration_mps2"]
    tracks = [(vehicle.times_s, vehicle.positions_m) for vehicle in plan.vehicles]
    times_s = np.union1d(np.arange(0, tracks[0][0][-1], SAMPLE_S), tracks[0][0])
    fleet_m = np.array([judge.position_at(track, times_s) for track in tracks])
    escape_s = np.arange(0, 20, 0.005)
    coasting_m = positions_m[:, None] + velocities_mps[:, None] * escape_s[:, None]
    gain_m = ESCAPE_FRACTION * limit_mps2 * escape_s**2 / 2

    def check_distances(rules, vehicle, distances_m, limit_m, measure_escape):
        is_violated = distances_m < limit_m * (1 - TOLERANCE) - 1e-3
        if not is_violated.any():
            return
        until_s = max(
            (
                recovery["until_s"]
                for recovery in plan.report["recoveries"]
                if recovery["rule"] in rules and recovery["vehicle"] == plan.vehicles[vehicle].name
            ),
            default=-1,
        )
        if times_s[is_violated].max() > until_s + 1e-6:
            violations.add(f"{rules[0]}: not reported")
        if distances_m.min() < measure_escape().min() - FLOOR_TOLERANCE_M - TOLERANCE * limit_m:
            violations.add(f"{rules[0]}: made worse")

    low_m, high_m = (np.array(document["bounds"][side]) for side in ("min_m", "max_m"))
    for index, (knot_times_s, knots_m) in enumerate(tracks):
        for obstacle in select_near_obstacles(
            document.get("obstacles", []), fleet_m[index], limits["clearance_m"]
        ):
            check_distances(
                ("clearance", "moving clearance", "separation"),
                index,
                measure_obstacle(obstacle, fleet_m[index], time_s + times_s),
                limits["clearance_m"],
                lambda i=index, o=obstacle: (
                    measure_obstacle(o, coasting_m[i], time_s + escape_s) + gain_m
                ),
            )
        check_distances(
            ("bounds",),
            index,
            np.minimum(fleet_m[index] - low_m, high_m - fleet_m[index]).min(1),
            0,
            lambda i=index: (
                np.minimum(coasting_m[i] - low_m, high_m - coasting_m[i]).min(1) + gain_m
            ),
        )
        durations_s = np.diff(knot_times_s)
        legs_mps = np.vstack(
            [velocities_mps[index], np.diff(knots_m, axis=0) / durations_s[:, None]]
        )
        for rule, key, values in (
            ("speed", "speed_mps", np.linalg.norm(legs_mps, axis=1)),
            ("climb rate", "climb_rate_mps", abs(legs_mps[:, 2])),
        ):
            if (values[1:] > np.maximum(values[:-1], limits[key]) * (1 + TOLERANCE)).any():
                violations.add(f"{rule}: made worse")
        changes_mps = np.linalg.norm(np.diff(legs_mps, axis=0, append=np.zeros((1, 3))), axis=1)
        if (changes_mps / np.convolve(durations_s, [0.5, 0.5])).max() > limit_mps2 * (
            1 + TOLERANCE
        ):
            violations.add("acceleration")
        if changes_mps.max() ** 2 / (8 * limit_mps2) > judge.CORNER_CUT_M * (1 + TOLERANCE):
            violations.add("corner")
    for second, first in itertools.combinations(range(len(tracks)), 2):
        check_distances(
            ("separation",),
            first,
            np.linalg.norm(fleet_m[first] - fleet_m[second], axis=1),
            limits["separation_m"],
            lambda a=first, b=second: (
                np.linalg.norm(coasting_m[a] - coasting_m[b], axis=1) + 2 * gain_m
            ),
        )
    if abs(fleet_m[:, 0] - positions_m).max() > 1e-9:
        violations.add("start")
    if np.linalg.norm(fleet_m[0, -1] - document["goal_m"]) > judge.ARRIVAL_M:
        violations.add("goal")
    if document.get("formation"):
        misses_m = judge.slot_misses(document["formation"], tracks, times_s[-1:])
        if misses_m.max() > judge.ARRIVAL_M:
            violations.add("formation at the goal")
    return violations
