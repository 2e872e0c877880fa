"""Further families of scenes in the judge's form, on which nothing was trained or tuned."""

import numpy as np

from benchmarks.avoidance.harness import judge


def create_rectangle(center_m, half_size_m, angle_rad=0.0):
    """Return the north, west, south and east walls of a rectangle."""
    corners = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1], [1, 1]]) * half_size_m @ [1, 1j]
    corners = corners * np.exp(1j * angle_rad) + complex(*center_m)
    corners_m = np.column_stack([corners.real, corners.imag])
    return np.hstack([corners_m[:-1], corners_m[1:]])


def sample_blocks(rng):
    centers_m = [
        (x_m, y_m + offset_m)
        for x_m, offset_m in zip(range(45, 230, 38), rng.uniform(0, 38, 5), strict=True)
        for y_m in range(-114, 114, 38)
    ]
    walls = [create_rectangle(center_m, rng.uniform(9, 14, 2)) for center_m in centers_m]
    return judge.make_transit(walls=np.vstack(walls))


def sample_doors(rng):
    walls = []
    for x_m in (70, 130, 190):
        door_m, half_width_m = rng.uniform(-25, 25), rng.uniform(3, 5)
        walls += [(x_m, side * 90, x_m, door_m + side * half_width_m) for side in (-1, 1)]
    return judge.make_transit(walls=np.array(walls))


def sample_long_walls(rng):
    centers_m = np.column_stack([(90, 180), rng.uniform(-15, 15, 2)])
    halves_m = judge.make_directions(rng.uniform(1.1, 2, 2)) * rng.uniform(25, 45, (2, 1))
    return judge.make_transit(walls=np.hstack([centers_m - halves_m, centers_m + halves_m]))


def sample_large_trap(rng):
    center_m, angle_rad = (130, rng.uniform(-10, 10)), rng.uniform(-0.3, 0.3)
    walls = create_rectangle(center_m, rng.uniform(18, 30, 2), angle_rad)
    return judge.make_transit(walls=walls[[0, 2, 3]])


def sample_fast_traffic(rng, count=14):
    intruders, times_s = judge.sample_intruders(rng, count), rng.uniform(8, 30, count)
    intruders[:, 3], intruders[:, 5] = rng.uniform(12, 22, count), 0
    crossings_m = np.column_stack([times_s * 0.85 * judge.SPEED_MPS, rng.uniform(-15, 15, count)])
    distances_m = (intruders[:, 3] * times_s)[:, None]
    intruders[:, :2] = crossings_m - judge.make_directions(intruders[:, 4]) * distances_m
    return judge.make_transit(intruders=intruders)


def sample_circling_traffic(rng, count=30):
    intruders = judge.sample_intruders(rng, count)
    intruders[:, :2] = rng.uniform([50, -50], [220, 50], (count, 2))
    intruders[:, 3], intruders[:, 5] = rng.uniform(3, 8, count), rng.uniform(-0.2, 0.2, count)
    return judge.make_transit(intruders=intruders)


def sample_large_swap(rng, count=20):
    angles_rad = (np.arange(count) + rng.uniform(-0.15, 0.15, count)) * 2 * np.pi / count
    starts_m = np.column_stack([70 * judge.make_directions(angles_rad), np.zeros(count)])
    return judge.Scene(starts_m, -starts_m)


def sample_corridor(rng):
    """Two pairs meet head-on between walls, among three poles."""
    half_width_m = rng.uniform(6, 9)
    starts_m = np.array([[0.0, -3, 0], [-8, 3, 0], [160, 3, 0], [168, -3, 0]])
    goals_m = starts_m + np.outer([1, 1, -1, -1], [180, 0, 0])
    walls = np.array([(20, y_m, 140, y_m) for y_m in (-half_width_m, half_width_m)])
    poles = rng.uniform([40, -half_width_m, 0.5], [120, half_width_m, 1], (3, 3))
    return judge.Scene(starts_m, goals_m, poles, walls)


FURTHER_FAMILIES = {
    "dense_forest": lambda rng: judge.make_transit(poles=judge.sample_poles(rng, 400)),
    "thin_poles": lambda rng: judge.make_transit(poles=judge.sample_poles(rng, 400) * [1, 1, 0.2]),
    "forest_traffic": lambda rng: judge.make_transit(
        poles=judge.sample_poles(rng, 180), intruders=judge.sample_intruders(rng, 16)
    ),
    "blocks": sample_blocks,
    "doors": sample_doors,
    "long_walls": sample_long_walls,
    "large_trap": sample_large_trap,
    "corridor": sample_corridor,
    "fast_traffic": sample_fast_traffic,
    "circling_traffic": sample_circling_traffic,
    "large_swap": sample_large_swap,
}
