"""Seeded generators of difficult but feasible scenes, as JSON documents."""

import math

import numpy as np

from tests.planning.scenes import (
    build_box_prism,
    build_formation_preset,
    build_moving_sphere,
    build_scene_document,
    build_sphere,
    build_wall_with_gap,
)


def _build_bounded_scene(size_m, start_m, goal_m, **changes):
    bounds = {"min_m": [0, 0, 0], "max_m": list(size_m)}
    return build_scene_document(
        bounds=bounds, start_m=list(start_m), goal_m=list(goal_m), **changes
    )


def _choose_formation(rng, followers, spacing_m):
    return build_formation_preset(
        str(rng.choice(["vee", "line", "column", "grid", "ring"])), followers, spacing_m
    )


def generate_maze(rng, cells_per_side=8, cell_m=50):
    """Generate a perfect maze of thin, full-height walls."""
    passages, visited, stack = set(), {(0, 0)}, [(0, 0)]
    while stack:
        x, y = stack[-1]
        steps = [(x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)]
        unvisited = [
            cell
            for cell in steps
            if cell not in visited and 0 <= min(cell) <= max(cell) < cells_per_side
        ]
        if not unvisited:
            stack.pop()
            continue
        cell = unvisited[rng.integers(len(unvisited))]
        passages.add((min(cell, (x, y)), max(cell, (x, y))))
        visited.add(cell)
        stack.append(cell)
    walls = []
    for x, y in np.ndindex(cells_per_side, cells_per_side):
        east_m, north_m = (x + 1) * cell_m, (y + 1) * cell_m
        if x + 1 < cells_per_side and ((x, y), (x + 1, y)) not in passages:
            walls.append(build_box_prism(east_m - 0.5, north_m - cell_m, east_m + 0.5, north_m))
        if y + 1 < cells_per_side and ((x, y), (x, y + 1)) not in passages:
            walls.append(build_box_prism(east_m - cell_m, north_m - 0.5, east_m, north_m + 0.5))
    side_m, center_m = cells_per_side * cell_m, cell_m / 2
    ends_m = (center_m, center_m, 20), (side_m - center_m, side_m - center_m, 25)
    return _build_bounded_scene(
        (side_m, side_m, 40),
        *ends_m,
        obstacles=walls,
        formation=build_formation_preset("vee", 4, 8),
    )


def generate_windows(rng):
    """Generate three walls, each with one window slightly wider than twice the clearance."""
    walls = []
    for x in (200, 300, 400):
        y, z, half = *rng.uniform((40, 15), (360, 85)).tolist(), rng.uniform(5.5, 9)
        walls += [build_box_prism(x, 0, x + 2, y - half), build_box_prism(x, y + half, x + 2, 400)]
        walls += [
            build_box_prism(x, y - half, x + 2, y + half, *span)
            for span in ((0, z - half), (z + half, 100))
        ]
    return build_scene_document(obstacles=walls, formation=_choose_formation(rng, 4, 10))


def generate_forest(rng, trunk_count=600):
    """Generate thin trunks, spaced more closely than the formation's width."""
    side_m = 25 * math.sqrt(trunk_count)
    obstacles = [
        {
            "type": "cylinder",
            "center_m": [x + 80, y, 0],
            "radius_m": rng.uniform(0.2, 2),
            "height_m": 30,
        }
        for x, y in rng.uniform(0, side_m, (trunk_count, 2)).tolist()
    ]
    ends_m = (50, side_m / 2, 10), (side_m + 130, side_m / 2, 10)
    limits = {"clearance_m": 3, "separation_m": 4}
    formation = _choose_formation(rng, 6, 7)
    return _build_bounded_scene(
        (side_m + 180, side_m, 20), *ends_m, obstacles=obstacles, formation=formation, limits=limits
    )


def generate_metropolis(rng, buildings_per_side=100):
    """Generate a square grid of buildings, to be crossed diagonally."""
    obstacles = []
    for x, y in np.ndindex(buildings_per_side, buildings_per_side):
        west, south, east, north = rng.uniform(6, 12, 4).tolist()
        x_m, y_m = 50 * (x + 1), 50 * (y + 1)
        obstacles.append(
            build_box_prism(x_m + west, y_m + south, x_m + 50 - east, y_m + 50 - north)
        )
    size_m = 50 * (buildings_per_side + 2)
    ends_m = (25, 25, 15), (size_m - 25, size_m * rng.uniform(0.5, 0.95), 15)
    limits = {"clearance_m": 3, "separation_m": 4}
    return _build_bounded_scene(
        (size_m, size_m, 30),
        *ends_m,
        obstacles=obstacles,
        formation=build_formation_preset("vee", 2, 10),
        limits=limits,
    )


def generate_funnel(rng, followers=24):
    """Generate many vehicles and, near the start, one gap that fits a single vehicle."""
    formation = build_formation_preset(str(rng.choice(["grid", "ring", "vee"])), followers, 7)
    obstacles = build_wall_with_gap(rng.uniform(10.5, 14), rng.uniform(120, 280))
    return build_scene_document(start_m=[120, 200, 50], obstacles=obstacles, formation=formation)


def generate_cave(rng):
    """Generate overlapping spheres from floor to ceiling, with one winding tunnel."""
    fractions = np.linspace(0, 1, 100)[:, None]
    deviation_m = (
        np.sin(np.pi * fractions * rng.integers(1, 4, 3)) * rng.uniform(-1, 1, 3) * (0, 120, 30)
    )
    tunnel_m = (80, 200, 50) + fractions * (440, 0, 0) + deviation_m
    centers_m = rng.uniform((170, 0, 0), (430, 400, 100), (500, 3))
    is_free = np.linalg.norm(centers_m[:, None] - tunnel_m, axis=2).min(axis=1) > 38
    return build_scene_document(
        obstacles=[build_sphere(c, 30) for c in centers_m[is_free].tolist()],
        formation=build_formation_preset("vee", 2, 10),
    )


def generate_doors(rng):
    """Generate a corridor that two moving spheres each block temporarily."""
    obstacles = [build_box_prism(150, 0, 450, 185), build_box_prism(150, 215, 450, 400)]
    for x, closed_s in ((220, rng.uniform(0, 10)), (380, rng.uniform(20, 60))):
        times_s = [closed_s, closed_s + 5, closed_s + 40, closed_s + 45]
        obstacles.append(
            build_moving_sphere(25, times_s, [[x, y, 10] for y in (100, 200, 200, 300)])
        )
    return _build_bounded_scene(
        (600, 400, 20),
        (80, 200, 10),
        (520, 200, 10),
        obstacles=obstacles,
        formation=build_formation_preset("vee", 2, 10),
    )


def generate_traffic(rng):
    """Generate twenty spheres that cross, overtake and meet the formation head on."""
    obstacles = []
    for _ in range(20):
        x = rng.uniform(180, 420)
        conflict_m, conflict_s = (
            np.array([x, rng.uniform(170, 230), rng.uniform(35, 65)]),
            (x - 80) / 15 + 2.5,
        )
        velocity_mps = rng.uniform(-1, 1, 3) * (4, 10, 1)
        ends_m = [(conflict_m + velocity_mps * after_s).tolist() for after_s in (-8, 8)]
        obstacles.append(
            build_moving_sphere(rng.uniform(3, 15), [conflict_s - 8, conflict_s + 8], ends_m)
        )
    return build_scene_document(obstacles=obstacles, formation=_choose_formation(rng, 3, 10))


def generate_congestion(rng, sphere_count=300):
    """Generate slow spheres on random tracks that fill the airspace, and also cross the start."""
    start_m, goal_m, obstacles = (100, 300, 60), (1100, 300, 60), []
    while len(obstacles) < sphere_count:
        ends_m = rng.uniform((0, 0, 20), (1200, 600, 100), (2, 3))
        if np.linalg.norm(ends_m - [start_m, goal_m], axis=1).min() > 60:
            times_s = [0, rng.uniform(100, 300)]
            obstacles.append(build_moving_sphere(rng.uniform(3, 12), times_s, ends_m.tolist()))
    formation = build_formation_preset("vee", 2)
    return _build_bounded_scene(
        (1200, 600, 120), start_m, goal_m, obstacles=obstacles, formation=formation
    )


def generate_tour(rng):
    """Generate scattered starts and waypoints with a formation change, among spheres."""
    points_m = rng.uniform((100, 100, 30), (500, 300, 70), (3, 3))
    starts_m = [[80, 200, 50]]
    while len(starts_m) < 6:
        position_m = rng.uniform((10, 100, 5), (140, 300, 95))
        if np.linalg.norm(starts_m - position_m, axis=1).min() > 8:
            starts_m.append(position_m.tolist())
    reserved_m = np.vstack([starts_m, points_m, [520, 200, 50]])
    centers_m = rng.uniform(0, (600, 400, 100), (40, 3))
    is_free = np.linalg.norm(centers_m[:, None] - reserved_m, axis=2).min(axis=1) > 70
    waypoints = [{"position_m": point_m} for point_m in points_m.tolist()]
    waypoints[1]["formation"] = _choose_formation(rng, 5, 9)
    obstacles = [build_sphere(center_m, 20) for center_m in centers_m[is_free].tolist()]
    formation = _choose_formation(rng, 5, 9)
    return build_scene_document(
        obstacles=obstacles, formation=formation, waypoints=waypoints, starts_m=starts_m
    )


def generate_alley(rng):
    """Generate a start in a dead end barely wider than the formation, facing the closed end."""
    half_m, depth_m = rng.uniform(15.7, 17), rng.uniform(60, 150)
    obstacles = [
        build_box_prism(300 - depth_m, 200 + side * half_m, 312, 200 + side * (half_m + 3))
        for side in (1, -1)
    ]
    obstacles.append(build_box_prism(300, 200 - half_m, 312, 200 + half_m))
    return build_scene_document(
        start_m=[rng.uniform(270, 294), 200, 50],
        obstacles=obstacles,
        formation=build_formation_preset("vee", 2),
    )


def generate_gentle(rng):
    """Generate a scene with every optional limit, and a goal too steep for a straight climb."""
    limits = {
        "turn_rate_dps": rng.uniform(8, 30),
        "climb_angle_deg": rng.uniform(8, 20),
        "jerk_mps3": rng.uniform(0.5, 3),
        "vertical_separation_m": 12,
    }
    ends = {"start_m": [200, 200, 10], "goal_m": [rng.uniform(250, 500), 200, 90]}
    obstacles = [build_sphere((rng.uniform(150, 450), 290, 50), 30)]
    return build_scene_document(
        **ends, limits=limits, obstacles=obstacles, formation=_choose_formation(rng, 3, 10)
    )


SCENE_FAMILIES = {
    family.__name__.removeprefix("generate_"): family
    for family in (
        generate_maze,
        generate_windows,
        generate_forest,
        generate_metropolis,
        generate_funnel,
        generate_cave,
        generate_doors,
        generate_traffic,
        generate_congestion,
        generate_tour,
        generate_alley,
        generate_gentle,
    )
}
