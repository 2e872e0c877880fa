"""`ObstacleAvoider` through its public interface, and as the independent judge flies it."""

import subprocess
import sys

import numpy as np
import pytest

import wingline
from wingline.avoidance.policy import fly_straight
from wingline.avoidance.range_scan import scan_shapes
from wingline.avoidance.state import SECTOR_COUNT
from wingline.errors import InputError

NO_RETURNS = np.full(SECTOR_COUNT, np.inf)
MEASUREMENTS = {
    "time_s": 0,
    "position_m": [0, 0, 30],
    "velocity_mps": [0, 0, 0],
    "goal_m": [200, 0, 30],
    "ranges_m": NO_RETURNS,
    "traffic": [],
    "sensor_age_s": 0.1,
}
WALL = np.array([[60.0, -500, 60, 500]])


def fly_avoider(avoider, duration_s, segments=WALL[:0], transform_scan=None, **overrides):
    """Return the positions of a vehicle that follows `avoider`, with lag and inertia."""
    position_m, velocity_mps, positions_m = np.array([0.0, 0, 30]), np.zeros(3), []
    for time_s in np.arange(0, duration_s, 0.1):
        ranges_m = NO_RETURNS.copy()
        scan_shapes(ranges_m, *position_m[:2], np.zeros((0, 3)), segments, 30.0)
        state = {"time_s": time_s, "position_m": position_m, "velocity_mps": velocity_mps}
        state["ranges_m"] = transform_scan(ranges_m) if transform_scan else ranges_m
        error_mps = avoider.compute_velocity(**MEASUREMENTS | state | overrides) - velocity_mps
        velocity_mps += 0.1 * error_mps / max(0.3, np.linalg.norm(error_mps) / 3)
        position_m = position_m + 0.1 * velocity_mps
        positions_m.append(position_m)
    return np.array(positions_m)


@pytest.mark.parametrize("method", ["auto", "policy"])
def test_vehicle_reaches_and_holds_its_goal_in_open_air(method):
    positions_m = fly_avoider(wingline.ObstacleAvoider(method=method), 35)
    assert np.linalg.norm(positions_m[-50:] - MEASUREMENTS["goal_m"], axis=1).max() < 1.5


@pytest.mark.parametrize("seed", range(4))
def test_safety_filter_keeps_a_random_policy_off_a_wall_and_in_its_corridor(seed):
    rng = np.random.default_rng(seed)
    bias = rng.uniform([-0.3, 0, -1], [0.3, 1, 1])
    avoider = wingline.ObstacleAvoider(policy=lambda _: bias + rng.normal(0, 0.5, 3))
    positions_m = fly_avoider(avoider, 30, WALL)
    assert 50 < positions_m[:, 0].max() < 59
    assert abs(positions_m[:, 2] - 30).max() < 5


def test_speed_is_limited_to_what_can_stop_within_the_sensor_range():
    avoider = wingline.ObstacleAvoider(speed_mps=20, policy=fly_straight, method="policy")
    assert fly_avoider(avoider, 20, WALL + np.array([100, 0, 100, 0]))[:, 0].max() < 159


def test_vehicle_does_not_fly_into_sectors_that_no_sensor_covers():
    positions_m = fly_avoider(wingline.ObstacleAvoider(), 10, transform_scan=lambda r: r * np.nan)
    assert np.linalg.norm(positions_m[-1, :2]) < 1


def test_local_map_leads_out_of_a_dead_end():
    trap = np.array([[30.0, -25, 90, -25], [90, -25, 90, 25], [90, 25, 30, 25]])
    assert fly_avoider(wingline.ObstacleAvoider(), 70, trap)[-1, 0] > 195


@pytest.mark.parametrize("sensor_age_s", [1.1, np.inf, np.nan])
def test_stale_sensor_commands_a_stop(sensor_age_s):
    overrides = {"velocity_mps": [8, 0, 0], "sensor_age_s": sensor_age_s}
    assert not wingline.ObstacleAvoider().compute_velocity(**MEASUREMENTS | overrides).any()


def test_threat_is_found_in_a_long_traffic_list():
    rng = np.random.default_rng(0)
    distant = np.column_stack([rng.uniform(300, 900, (500, 3)), np.ones((500, 4))])
    parked = [100, 0, 30, 0, 0, 0, 6]
    avoider = wingline.ObstacleAvoider(policy=fly_straight)
    positions_m = fly_avoider(avoider, 20, traffic=np.vstack([distant, parked]))
    assert positions_m[-1, 0] > 85
    assert np.linalg.norm(positions_m - parked[:3], axis=1).min() > 7


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("position_m", [0, 0]),
        ("velocity_mps", [0, np.nan, 0]),
        ("goal_m", [np.inf, 0, 0]),
        ("ranges_m", np.ones(36)),
        ("ranges_m", -np.ones(72)),
        ("traffic", np.ones((2, 6))),
        ("traffic", np.full((1, 7), np.nan)),
        ("time_s", np.nan),
        ("sensor_age_s", -1),
    ],
)
def test_invalid_measurement_is_named(name, value):
    with pytest.raises(InputError, match=name):
        wingline.ObstacleAvoider().compute_velocity(**MEASUREMENTS | {name: value})


@pytest.mark.parametrize(
    ("name", "value"), [("speed_mps", 0), ("radius_m", np.nan), ("method", "x"), ("policy", "a:b")]
)
def test_invalid_setting_is_named(name, value):
    with pytest.raises(InputError, match=name):
        wingline.ObstacleAvoider(**{name: value})


def test_invalid_action_of_an_outside_policy_is_refused():
    avoider = wingline.ObstacleAvoider(policy=lambda observation: [0, np.nan, 0])
    with pytest.raises(InputError, match="policy returned"):
        avoider.compute_velocity(**MEASUREMENTS)


def test_planning_policy_is_refused(tmp_path):
    wingline.load_policy().save(tmp_path / "policy.safetensors")
    with pytest.raises(InputError, match="not a Wingline policy for avoidance"):
        wingline.ObstacleAvoider(policy=tmp_path)


@pytest.mark.slow
def test_avoider_loads_no_torch():
    script = "import sys, wingline; wingline.ObstacleAvoider(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["forest", "dead_ends", "traffic", "swap", "mixed"])
def test_judge_finds_no_failure(judges, family):
    judge = judges("judge_avoidance")
    scores = judge.score_family(judge.FAMILIES[family], wingline.ObstacleAvoider, 2, 77)
    assert scores["success"] == 1
