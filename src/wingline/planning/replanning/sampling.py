"""The state that a plan prescribes for all its vehicles at one time."""

import numpy as np

from wingline.planning.jit import FloatArray, kernel
from wingline.planning.plans import Trajectory
from wingline.planning.trajectory_metrics import interpolate_position
from wingline.planning.vector3 import get_row, scale, set_row, sub


def sample_fleet_state(vehicles: list[Trajectory], time_s: float) -> tuple[FloatArray, FloatArray]:
    """Return the positions and velocities at `time_s` of trajectories with equal knot times."""
    times_s = vehicles[0].times_s
    knot = int(times_s.searchsorted(time_s))
    window = slice(max(min(knot, len(times_s) - 1) - 2, 0), knot + 2)
    knots_m = np.array([vehicle.positions_m[window] for vehicle in vehicles])
    return _sample_knots(times_s[window], knots_m, float(time_s))


@kernel
def _sample_knots(
    times_s: FloatArray, knots_m: FloatArray, time_s: float
) -> tuple[FloatArray, FloatArray]:
    positions_m, velocities_mps = np.empty((len(knots_m), 3)), np.empty((len(knots_m), 3))
    midpoints_s, legs_mps = times_s.copy(), np.zeros((len(times_s), 3))
    for vehicle, points_m in enumerate(knots_m):
        for leg in range(len(times_s) - 1):
            midpoints_s[leg] = (times_s[leg] + times_s[leg + 1]) / 2
            step_m = sub(get_row(points_m, leg + 1), get_row(points_m, leg))
            set_row(legs_mps, leg, scale(step_m, 1 / (times_s[leg + 1] - times_s[leg])))
        set_row(positions_m, vehicle, interpolate_position(times_s, points_m, time_s))
        set_row(velocities_mps, vehicle, interpolate_position(midpoints_s, legs_mps, time_s))
    return positions_m, velocities_mps
