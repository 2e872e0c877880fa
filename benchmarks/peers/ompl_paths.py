"""Read [scene, budget_s] pairs, and print the path lengths of InformedRRT* and BIT* for each.

The collision check is compiled, and covers spheres, cylinders and cones.
"""

import json
import math
import sys

import numba
import numpy as np
from ompl import base, geometric, util

SPHERE, CYLINDER, CONE = range(3)
OBSTACLE_TYPES = {"sphere": SPHERE, "cylinder": CYLINDER, "cone": CONE}
TOLERANCE_M = 0.01


@numba.njit
def compute_distance_m(obstacle, x, y, z):
    """Return the distance from a point relative to the obstacle's centre; at most 0 inside."""
    obstacle_type, radius, height = obstacle[0], obstacle[4], obstacle[5]
    radial = math.sqrt(x * x + y * y)
    if obstacle_type == SPHERE:
        return math.sqrt(radial**2 + z**2) - radius
    if obstacle_type == CYLINDER:
        return math.sqrt(max(radial - radius, 0) ** 2 + max(-z, z - height, 0) ** 2)
    if radial <= radius and z * radius <= height * (radius - radial):
        return max(-z, 0)
    fraction = ((radius - radial) * radius + z * height) / (radius**2 + height**2)
    fraction = min(max(fraction, 0), 1)
    return math.sqrt((radial - radius * (1 - fraction)) ** 2 + (z - height * fraction) ** 2)


@numba.njit
def is_segment_free(obstacles, ax, ay, az, bx, by, bz, clearance_m):
    """Cull by horizontal distance, then advance by the free distance at each sample."""
    dx, dy, dz = bx - ax, by - ay, bz - az
    length_m = max(math.sqrt(dx * dx + dy * dy + dz * dz), 1e-9)
    for obstacle in obstacles:
        x, y, z = ax - obstacle[1], ay - obstacle[2], az - obstacle[3]
        nearest = min(max(-(x * dx + y * dy) / (dx * dx + dy * dy + 1e-18), 0), 1)
        if (x + nearest * dx) ** 2 + (y + nearest * dy) ** 2 > (obstacle[4] + clearance_m) ** 2:
            continue
        t = 0.0
        while t <= 1:
            free_m = compute_distance_m(obstacle, x + t * dx, y + t * dy, z + t * dz) - clearance_m
            if free_m < 0:
                return False
            t += max(free_m, TOLERANCE_M) / length_m
    return True


def solve_length_m(scene, planner, budget_s):
    clearance_m = float(scene["limits"]["clearance_m"])
    obstacles = np.array(
        [
            [OBSTACLE_TYPES[o["type"]], *o["center_m"], o["radius_m"], o.get("height_m", 0)]
            for o in scene["obstacles"]
        ],
        float,
    )

    def is_motion_valid(a, b):
        return is_segment_free(obstacles, a[0], a[1], a[2], b[0], b[1], b[2], clearance_m)

    class Validator(base.MotionValidator):
        checkMotion = staticmethod(is_motion_valid)

    space, bounds = base.RealVectorStateSpace(3), base.RealVectorBounds(3)
    start, goal = space.allocState(), space.allocState()
    for axis in range(3):
        bounds.setLow(axis, scene["bounds"]["min_m"][axis])
        bounds.setHigh(axis, scene["bounds"]["max_m"][axis])
        start[axis], goal[axis] = scene["start_m"][axis], scene["goal_m"][axis]
    space.setBounds(bounds)
    is_motion_valid(start, goal)  # Compiles outside the budget.
    setup = geometric.SimpleSetup(space)
    information = setup.getSpaceInformation()
    setup.setStateValidityChecker(lambda state: is_motion_valid(state, state))
    validator = Validator(information)
    information.setMotionValidator(validator)
    setup.setStartAndGoalStates(start, goal)
    setup.setOptimizationObjective(base.PathLengthOptimizationObjective(information))
    setup.setPlanner(planner(information))
    setup.setup()
    setup.solve(budget_s)
    return setup.getSolutionPath().length() if setup.haveExactSolutionPath() else math.inf


util.setLogLevel(util.LOG_NONE)
planners = geometric.InformedRRTstar, geometric.BITstar
lengths_m = [
    [solve_length_m(scene, planner, budget_s) for planner in planners]
    for scene, budget_s in json.load(sys.stdin)
]
json.dump(lengths_m, sys.stdout)
