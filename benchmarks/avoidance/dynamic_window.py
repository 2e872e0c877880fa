"""The classical baseline: a dynamic window controller with free parameters, compiled for tuning.

It has the structure of the independent judge's `sampling` controller, and also steers vertically.
"""

import math
from typing import NamedTuple

import numba
import numpy as np


class Parameters(NamedTuple):
    horizon_s: float = 3.0
    static_margin_m: float = 1.5
    traffic_margin_m: float = 2.5
    static_weight: float = 30.0
    traffic_weight: float = 30.0
    change_weight: float = 0.6
    time_exponent: float = 1.0
    climb_cost: float = 1.0


TUNED = Parameters(4.1, 1.1, 2.63, 14.73, 22.95, 0.53, 0.56, 1.28)
"""The result of `python -m benchmarks.avoidance --seed 500 tune`."""
_TIME_COUNT = 12


@numba.njit(cache=True, fastmath={"reassoc", "contract", "nnan", "nsz"})
def _find_min_distance(xs, ys, x, y):
    squared = np.float32(1e6)
    for index in range(len(xs)):
        candidate = (xs[index] - x) ** 2 + (ys[index] - y) ** 2
        squared = candidate if candidate < squared else squared
    return math.sqrt(squared)


@numba.njit(cache=True)
def compute_command(parameters, limits, position, velocity, goal, ranges, traffic, age_s):
    """Return the candidate velocity whose rollout has the least cost. NaN rows are ignored."""
    speed, climb_rate, acceleration, radius, corridor = limits
    horizon_s, static_margin, traffic_margin, static_weight = parameters[:4]
    traffic_weight, change_weight, time_exponent, climb_cost = parameters[4:]
    sectors = np.flatnonzero(np.isfinite(ranges))
    angles = sectors * (2 * math.pi / len(ranges))
    xs = (ranges[sectors] * np.cos(angles) - velocity[0] * age_s).astype(np.float32)
    ys = (ranges[sectors] * np.sin(angles) - velocity[1] * age_s).astype(np.float32)
    traffic = traffic[np.isfinite(traffic[:, 0])]
    distance = math.hypot(goal[0] - position[0], goal[1] - position[1])
    bearing = math.atan2(goal[1] - position[1], goal[0] - position[0])
    preferred = min(speed, math.sqrt(acceleration * distance))
    preferred_x, preferred_y = preferred * math.cos(bearing), preferred * math.sin(bearing)
    times_s = np.arange(1, _TIME_COUNT + 1) * horizon_s / _TIME_COUNT
    weights = times_s**-time_exponent
    best, min_cost = np.zeros(3), np.inf
    for level in (0.0, 0.75, -0.75):
        climb = goal[2] + level * corridor - position[2]
        for magnitude in (preferred, speed, 0.62 * speed, 0.31 * speed, 0.0):
            for index in range(36 if magnitude else 1):
                angle = bearing + (index + 1) // 2 * (-1) ** index * math.pi / 18
                vx, vy = magnitude * math.cos(angle), magnitude * math.sin(angle)
                change = math.hypot(vx - velocity[0], vy - velocity[1])
                cost = math.hypot(vx - preferred_x, vy - preferred_y) + change_weight * change
                cost += climb_cost * (abs(level) + abs(climb) / corridor)
                ramp_s = change / acceleration + 0.3
                for step, time_s in enumerate(times_s):
                    if cost >= min_cost:
                        break
                    gain_s = time_s**2 / (2 * ramp_s) if time_s < ramp_s else time_s - ramp_s / 2
                    x = velocity[0] * time_s + (vx - velocity[0]) * gain_s
                    y = velocity[1] * time_s + (vy - velocity[1]) * gain_s
                    z = math.copysign(min(abs(climb), 0.5 * climb_rate * time_s), climb)
                    gap = _find_min_distance(xs, ys, np.float32(x), np.float32(y)) - radius
                    cost += static_weight * weights[step] * max(static_margin - gap, 0) ** 2
                    gap = np.inf
                    for row in traffic:
                        dx = row[0] + row[3] * (time_s + age_s) - position[0] - x
                        dy = row[1] + row[4] * (time_s + age_s) - position[1] - y
                        dz = row[2] - position[2] - z
                        gap = min(gap, math.sqrt(dx * dx + dy * dy + dz * dz) - row[6] - radius)
                    cost += traffic_weight * weights[step] * max(traffic_margin - gap, 0) ** 2
                if cost < min_cost:
                    min_cost = cost
                    best[:] = vx, vy, min(max(0.8 * climb, -climb_rate), climb_rate)
    return best * min(1.0, speed / (math.sqrt((best**2).sum()) + 1e-9))


class DynamicWindowController:
    def __init__(self, parameters=TUNED, **limits):
        self._arguments = tuple(parameters), tuple(limits.values())

    def compute_velocity(self, time_s, *measurements):
        return compute_command(*self._arguments, *measurements)
