import numpy as np
import pytest
import shapely

from tests.planning.scenes import build_box_prism, build_scene, build_sphere, build_wall_with_gap
from wingline.planning.cancellation import CancellationToken
from wingline.planning.collision_world import build_collision_world
from wingline.planning.geometry import compute_path_clearance
from wingline.planning.routes.search import search_route


def run_search(obstacles, max_cells=200_000, cancellation=None):
    world = build_collision_world(scene := build_scene(obstacles=obstacles))
    result = search_route(
        world,
        scene.start_m,
        scene.goal_m,
        5.0,
        max_cells,
        (cancellation or CancellationToken()).flag,
    )
    if result.route_m is not None:
        assert result.route_m[[0, -1]].tolist() == [list(scene.start_m), list(scene.goal_m)]
        assert compute_path_clearance(world, result.route_m, 5.0)[1] < 0
    return result


def test_gap_width_is_resolved_to_two_centimetres():
    assert run_search(build_wall_with_gap(10.02, 137.3)).route_m is not None
    assert sorted(run_search(build_wall_with_gap(9.98, 137.3)).blocking_primitives) == [0, 1]


def test_sphere_is_reported_as_blocking():
    assert run_search([build_sphere((300, 200, 50), 210)]).blocking_primitives == [0]


def test_reaching_the_cell_limit_is_inconclusive():
    assert run_search(build_wall_with_gap(9), max_cells=50) == (None, None)


def test_cancelled_search_is_inconclusive():
    cancellation = CancellationToken()
    cancellation.cancel()
    assert run_search(build_wall_with_gap(9), cancellation=cancellation) == (None, None)


@pytest.mark.parametrize("seed", range(40))
def test_route_is_found_exactly_when_free_space_is_connected(seed):
    rng = np.random.default_rng(seed)
    lows = rng.uniform((150, -40), (400, 400), (45, 2))
    boxes = np.hstack([lows, lows + rng.uniform(1, 70, (45, 2))]).tolist()
    occupied = shapely.union_all([shapely.box(*box) for box in boxes]).buffer(5, quad_segs=64)
    regions = shapely.get_parts(shapely.box(0, 0, 600, 400).difference(occupied))
    is_connected = any(shapely.contains_xy(region, [80, 520], 200).all() for region in regions)
    result = run_search([build_box_prism(*box) for box in boxes])
    assert (result.route_m is not None) == is_connected
    assert (result.blocking_primitives is None) == is_connected
