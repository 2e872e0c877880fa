import numpy as np
import pytest
import shapely

from tests.planning.scenes import (
    build_box_prism,
    build_moving_sphere,
    build_scene,
    build_wall_with_gap,
)
from wingline import InputError, NoPlanError
from wingline.planning import find_path

START_M, GOAL_M = (80, 200, 50), (520, 200, 50)
BOUNDS_M = [[0, 0, 0], [600, 400, 100]]


def parse_obstacles(documents):
    return build_scene(obstacles=documents).obstacles


@pytest.mark.parametrize("max_cells", [None, 5000])
def test_path_keeps_the_clearance(max_cells):
    documents = build_wall_with_gap(14, y_m=320)
    path_m = find_path(
        START_M, GOAL_M, parse_obstacles(documents), BOUNDS_M, 5, max_cells=max_cells
    )
    assert path_m[[0, -1]] == pytest.approx(np.array([START_M, GOAL_M]))
    for document in documents:
        assert shapely.LineString(path_m).distance(shapely.Polygon(document["footprint_m"])) >= 5


def test_unobstructed_path_is_one_segment():
    assert find_path(START_M, GOAL_M, [], BOUNDS_M, 5).tolist() == [list(START_M), list(GOAL_M)]


def test_endpoint_may_be_inside_the_margin_but_not_the_clearance():
    obstacles = parse_obstacles([build_box_prism(85.1, 150, 100, 250) | {"name": "hangar"}])
    assert len(find_path(START_M, GOAL_M, obstacles, BOUNDS_M, 5)) > 2
    with pytest.raises(NoPlanError, match="the start is within 6 m of hangar"):
        find_path(START_M, GOAL_M, obstacles, BOUNDS_M, 6)


def test_refusal_names_the_blocking_obstacles():
    obstacles = parse_obstacles([build_box_prism(290, 0, 310, 400) | {"name": "wall"}])
    with pytest.raises(NoPlanError, match="every path is blocked by wall"):
        find_path(START_M, GOAL_M, obstacles, BOUNDS_M, 5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"goal_m": (700, 0, 0)}, "goal_m .* is outside bounds_m"),
        ({"bounds_m": BOUNDS_M[:1]}, "2 corners"),
        ({"clearance_m": 0}, "clearance_m=0"),
        ({"max_cells": 0}, "max_cells=0"),
        ({"obstacles": parse_obstacles([build_moving_sphere(1, [0], [[0, 0, 0]])])}, "track"),
    ],
)
def test_invalid_arguments_are_named(changes, message):
    arguments = {"goal_m": GOAL_M, "obstacles": [], "bounds_m": BOUNDS_M, "clearance_m": 5}
    with pytest.raises(InputError, match=message):
        find_path(START_M, **arguments | changes)
