import math
from types import SimpleNamespace

import pytest

from wingline.mavlink.control.disturbance import DisturbanceObserver


def observe(get_north_m, attitude, sample_count=200, north_mps=0, clock_rate=1):
    """`north_mps` is the velocity estimate, and `clock_rate` that of the autopilot's clock."""
    observer = DisturbanceObserver()
    for index in range(sample_count):
        north_m = get_north_m(index * 0.05)
        local = SimpleNamespace(time_boot_ms=50 * index, x=north_m, y=0, vx=north_mps, vy=0, vz=0)
        observer.update(local, attitude, index * 0.05 / clock_rate)
    return observer


def test_a_hover_that_leans_to_the_east_shows_drag_to_the_west():
    attitude = SimpleNamespace(roll=0, pitch=math.radians(-20), yaw=math.pi / 2)
    expected_mps2 = -9.81j * math.tan(math.radians(20))
    assert observe(lambda time_s: 0, attitude).drag_mps2 == pytest.approx(expected_mps2)


def test_drift_is_estimated_and_a_position_reset_is_bounded():
    level = SimpleNamespace(roll=0, pitch=0, yaw=0)
    assert observe(lambda time_s: 0.4 * time_s, level).drift_mps == pytest.approx(0.4, abs=1e-3)
    assert abs(observe(lambda time_s: 50 * (time_s > 9.9), level).drift_mps) <= 1.5


def test_a_slow_autopilot_clock_counts_as_drift():
    level = SimpleNamespace(roll=0, pitch=0, yaw=0)
    observer = observe(lambda time_s: 8 * time_s, level, 1000, north_mps=8, clock_rate=0.95)
    assert observer.drift_mps == pytest.approx(8 - 8 / 0.95, abs=1e-3)
