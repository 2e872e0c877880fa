import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from tests.planning.scenes import build_box_prism, build_scene, build_sphere
from wingline.planning.collision_world import build_collision_world
from wingline.planning.distance_primitives import compute_primitive_distance
from wingline.planning.geometry import (
    compute_point_clearance,
    compute_segment_clearance,
    is_segment_clear,
)
from wingline.planning.vector3 import as_vector

OBSTACLES = [
    build_sphere((50, 50, 50), 20),
    {"type": "cylinder", "center_m": [50, 50, 30], "radius_m": 20, "height_m": 30},
    {"type": "cone", "center_m": [50, 50, 20], "radius_m": 30, "height_m": 50},
    {
        "type": "prism",
        "footprint_m": [[10, 10], [90, 10], [90, 90], [60, 90], [55, 60], [10, 80]],
        "holes_m": [[[30, 20], [70, 20], [70, 50], [30, 50]]],
        "base_m": 40,
        "height_m": 10,
    },
]
# Round coordinates cover the degenerate cases: axes, rims, level and zero-length segments.
coordinates = st.one_of(st.integers(0, 10).map(lambda n: 10.0 * n), st.floats(0, 100))
points = st.tuples(coordinates, coordinates, coordinates)


def build_world(*obstacles):
    return build_collision_world(build_scene(obstacles=list(obstacles)))


@pytest.mark.parametrize(
    ("index", "point", "distance_m"),
    [
        (0, (50, 50, 80), 10),
        (1, (73, 50, 64), 5),
        (1, (50, 50, 45), -15),
        (2, (50, 50, 75), 5),
        (2, (83, 50, 16), 5),
        (2, (50, 50, 22), -2),
        (3, (50, 35, 45), 15),
        (3, (80, 30, 57), 7),
    ],
)
def test_known_distances(index, point, distance_m):
    actual_m, _ = compute_primitive_distance(build_world(OBSTACLES[index]), 0, as_vector(point))
    assert actual_m == pytest.approx(distance_m)


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_distances_agree_with_the_judge(judges, obstacle):
    samples = np.random.default_rng(0).uniform(0, 100, (2000, 3))
    world = build_world(obstacle)
    actual_m = [
        max(0, compute_primitive_distance(world, 0, as_vector(point))[0]) for point in samples
    ]
    assert actual_m == pytest.approx(judges("judge_plan").distance(obstacle, samples), abs=1e-9)


@pytest.mark.parametrize("obstacle", OBSTACLES)
@given(point=points)
def test_normal_and_distance_locate_the_nearest_surface_point(obstacle, point):
    world = build_world(obstacle)
    distance_m, normal = compute_primitive_distance(world, 0, point)
    surface_point = as_vector(np.array(point) - distance_m * np.array(normal))
    assert compute_primitive_distance(world, 0, surface_point)[0] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("obstacle", OBSTACLES)
@given(a=points, b=points)
def test_segment_clearance_matches_dense_sampling(obstacle, a, b):
    world = build_world(obstacle)
    samples = np.linspace(a, b, 400)
    sampled_m = max(0, min(compute_primitive_distance(world, 0, as_vector(p))[0] for p in samples))
    exact_m = max(0, compute_segment_clearance(world, a, b, 1000.0)[0])
    assert sampled_m - np.linalg.norm(samples[1] - samples[0]) - 1e-6 <= exact_m <= sampled_m + 1e-9
    assert is_segment_clear(world, a, b, exact_m + 1e-3) is False


def test_distances_to_a_long_outline_match_shapely():
    rng = np.random.default_rng(2)
    corners = np.exp(1j * np.linspace(0, 6.2, 203)) * rng.uniform(20, 100, 203)
    outline = shapely.Polygon(np.column_stack([corners.real, corners.imag]))
    star = {"type": "prism", "footprint_m": outline.exterior.coords[:], "height_m": 1000}
    world = build_world(build_box_prism(500, 500, 501, 501), star)
    for a in rng.uniform((-120, -120, 400), (120, 120, 600), (300, 3)):
        b, inward = a + rng.normal(0, 9, 3), -1 if shapely.contains_xy(outline, *a[:2]) else 1
        horizontal_m = inward * outline.exterior.distance(shapely.Point(a[:2]))
        assert compute_primitive_distance(world, 1, as_vector(a))[0] == pytest.approx(horizontal_m)
        swept_m = max(0, compute_segment_clearance(world, as_vector(a), as_vector(b), 300.0)[0])
        assert swept_m == pytest.approx(
            outline.distance(shapely.LineString([a[:2], b[:2]])), abs=1e-6
        )


def test_bvh_queries_match_a_linear_scan():
    rng = np.random.default_rng(1)
    corners = rng.uniform(0, 400, (150, 2)).tolist()
    obstacles = [build_box_prism(x, y, x + 9, y + 14, top_m=x / 5 + 1) for x, y in corners]
    obstacles += [build_sphere(rng.uniform(0, 400, 3).tolist(), 8) for _ in range(150)]
    world, single_worlds = (
        build_world(*obstacles),
        [build_world(obstacle) for obstacle in obstacles],
    )
    for a, b in rng.uniform(0, 400, (30, 2, 3)):
        a, b = as_vector(a), as_vector(b)
        assert compute_point_clearance(world, a, 1e9)[0] == min(
            compute_primitive_distance(w, 0, a)[0] for w in single_worlds
        )
        scanned_m = min(compute_segment_clearance(w, a, b, 1e9)[0] for w in single_worlds)
        assert max(0, compute_segment_clearance(world, a, b, 1e9)[0]) == pytest.approx(
            max(0, scanned_m)
        )
