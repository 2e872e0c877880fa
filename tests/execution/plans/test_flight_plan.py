import math
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import shapely

from wingline.errors import InputError, RefusalError
from wingline.execution.flight_plan import (
    MAX_AGE_S,
    FlightLimits,
    FlightPlan,
    PayloadCommand,
    parse_flight_plan,
)
from wingline.execution.plan_verification import find_close_pairs, find_path_conflicts
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.geo.airspace.obstacles import MapPrism

CIRCUIT_M = np.array([(0, 0, 0), (0, 0, 20), (100, 0, 20), (100, 0, 0)], float)


@pytest.fixture(scope="module")
def plan():
    commands = (PayloadCommand(1, 12.0, 206, (25, math.nan, 0, 0, 0, 0, 0)),)
    return create_plan_from_waypoints([CIRCUIT_M, np.add(CIRCUIT_M, [0, 15, 0])], commands=commands)


def test_stored_plan_reads_back_exactly(plan):
    for copy in (parse_flight_plan(plan.to_bytes()), pickle.loads(pickle.dumps(plan))):
        assert (copy.hash, copy.limits, copy.origin) == (plan.hash, plan.limits, plan.origin)
        assert np.array_equal(copy.positions_m, plan.positions_m)
        (command,) = copy.list_commands(1, 11.9, 12)
        assert command.command == 206 and command.params[0] == 25 and math.isnan(command.params[1])
        assert copy.list_commands(1, 12, 99) == copy.list_commands(0, -1, 99) == []


def test_any_changed_byte_or_truncation_is_refused(plan):
    content = plan.to_bytes()
    for index in range(0, len(content), 7):
        changed = content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]
        for corrupt in (changed, content[:index]):
            with pytest.raises(InputError, match=r"corrupt|not a flight plan"):
                parse_flight_plan(corrupt)


def test_later_format_and_oversized_content_are_refused(plan):
    content = plan.to_bytes()
    with pytest.raises(InputError, match="format version 2"):
        parse_flight_plan(content[:9] + b"\x02" + content[10:])
    with pytest.raises(InputError, match="limit of 32 MB"):
        parse_flight_plan(content + bytes(2**25))


def test_unsafe_plan_with_a_correct_hash_is_refused(plan, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(FlightPlan, "_describe_violations", lambda _: ())
        content = replace(plan, limits=FlightLimits(separation_m=12)).to_bytes()
    with pytest.raises(RefusalError, match=r"drone-1 and drone-2 are 15\.00 m apart"):
        parse_flight_plan(content)


@pytest.mark.parametrize(
    "name",
    [
        "speed_mps",
        "climb_rate_mps",
        "descent_rate_mps",
        "acceleration_mps2",
        "vertical_acceleration_mps2",
    ],
)
def test_each_rate_is_verified(plan, name):
    with pytest.raises(RefusalError, match=f"exceeds {name}="):
        replace(plan, limits=FlightLimits(**{name: 0.7 * getattr(plan.limits, name)}))


def test_map_pads_and_margins_are_verified(plan):
    fence = MapPrism("the fence", shapely.box(40, 16.9, 41, 30), 2)
    with pytest.raises(RefusalError, match="drone-2 is within 2 m of the fence"):
        replace(plan, airspace=replace(plan.airspace, prisms=(fence,)))
    with pytest.raises(RefusalError, match="does not start on its pad"):
        replace(plan, pads_m=plan.pads_m + 1)
    with pytest.raises(RefusalError, match="margins are smaller"):
        replace(plan, limits=FlightLimits(clearance_m=6))
    with pytest.raises(RefusalError, match=r"ends 20\.0 m above the ground"):
        create_plan_from_waypoints([CIRCUIT_M[:3]])
    with pytest.raises(RefusalError, match="less than 7 m above the ground"):
        create_plan_from_waypoints([[(0, 0, 0), (0, 0, -5), (0, 0, 0)]])


def test_malformed_plan_is_refused(plan):
    with pytest.raises(InputError, match="not finite"):
        replace(plan, positions_m=plan.positions_m * math.nan)
    with pytest.raises(InputError, match="unique names"):
        replace(plan, vehicle_names=("a", "a"))
    with pytest.raises(InputError, match="not a camera or gimbal command"):
        replace(plan, commands=(PayloadCommand(0, 1, 400, (1, 0, 0, 0, 0, 0, 0)),))  # Arming.
    with pytest.raises(InputError, match="no valid position"):
        roi = PayloadCommand(0, 1, 195, (0, 0, 0, 0, 95, 10, 0), plan.altitude_frame)
        replace(plan, commands=(roi,))
    with pytest.raises(InputError, match="limit of 2,000,000 positions"):
        create_plan_from_waypoints([CIRCUIT_M * [1000, 1, 1]], FlightLimits(speed_mps=0.1))


def test_stale_or_mismatched_plan_is_refused(plan):
    plan.require_fresh(plan.created_at_s + MAX_AGE_S)
    with pytest.raises(RefusalError, match="stale"):
        plan.require_fresh(plan.created_at_s + MAX_AGE_S + 1)
    successor = create_plan_from_waypoints(
        [CIRCUIT_M[1:], np.add(CIRCUIT_M[1:], [0, 15, 0])], parent=plan
    )
    successor.require_successor_of(plan)
    for candidate, active in ((plan, successor), (successor, successor)):
        with pytest.raises(RefusalError, match="but the active plan is"):
            candidate.require_successor_of(active)
    with pytest.raises(RefusalError, match="active plan's pads_m"):
        replace(successor, pads_m=plan.pads_m + 1).require_successor_of(plan)


def test_setpoint_derivatives_integrate_to_the_path(plan):
    times_s = np.arange(0, plan.duration_s, 0.05)
    positions_m, velocities_mps, accelerations_mps2 = np.swapaxes(
        [plan.sample(0, time_s) for time_s in times_s], 0, 1
    )
    assert np.abs(velocities_mps.cumsum(axis=0) * 0.05 - positions_m).max() < 0.25
    assert np.abs(accelerations_mps2.cumsum(axis=0) * 0.05 - velocities_mps).max() < 0.1


def test_crossing_between_knots_is_found():
    paths_m = np.array([[(0, 0, 30), (1000, 0, 30)], [(900, -900, 33), (900, 100, 33)]], float)
    assert list(find_close_pairs(paths_m, 10)) == [(0, 0, 1, pytest.approx(3))]


def test_path_conflicts_agree_with_dense_sampling():
    random = np.random.default_rng(0)
    for index in range(100):
        legs_m = random.uniform(0, 30, (2, 2, 3))
        if index % 4 == 0:  # Parallel legs, and in half of those a point.
            legs_m[1, 1] = legs_m[1, 0] + (index % 8) / 8 * (legs_m[0, 1] - legs_m[0, 0])
        first_m, second_m = (np.linspace(*leg_m, 100) for leg_m in legs_m)
        distance_m = np.linalg.norm(first_m[:, None] - second_m, axis=2).min()
        assert np.all(find_path_conflicts(list(legs_m), distance_m + 0.01))
        assert not np.any(find_path_conflicts(list(legs_m), max(distance_m - 0.3, 0)))


@pytest.mark.slow
def test_plan_modules_load_no_compiler_or_gdal():
    code = (
        "import sys, wingline.execution.plans.sortie;"
        "print(*sorted({'numba', 'rasterio', 'pyogrio', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
