from dataclasses import replace

import numpy as np
import pytest
import shapely

from wingline.execution.plan_limits import FlightLimits
from wingline.execution.plans.scene_maps import add_obstacles
from wingline.geo.airspace import create_open_airspace
from wingline.geo.airspace.ground import Ground, GroundGrid
from wingline.geo.airspace.obstacles import MapFrustum, MapPrism
from wingline.planning.obstacles import Cone, Cylinder, Prism, Sphere

TOWER = MapPrism("the tower", shapely.box(90, -10, 110, 10), 7, top_m=50)
TOWN = replace(create_open_airspace(), prisms=(TOWER,), ceiling_m=120)


def create_ridge(height_m):
    """Return a map of 10 m cells with a ridge along east = 105, and a void from north = 150."""
    elevations_m = np.zeros((20, 20), np.float32)
    elevations_m[:, 10], elevations_m[15:] = height_m, np.nan
    coefficients = np.zeros((10, 2))
    coefficients[2, 0] = coefficients[1, 1] = 100
    ground = Ground(grids=(GroundGrid(elevations_m, coefficients, 10),))
    return replace(create_open_airspace(), ground=ground)


@pytest.mark.parametrize(
    "obstacle",
    [
        Sphere(center_m=(0, 0, 40), radius_m=12),
        Cylinder(center_m=(0, 0, 30), radius_m=10, height_m=20),
        Cone(center_m=(0, 0, 25), radius_m=20, height_m=30),
        Prism(footprint_m=[(-20, -20), (20, -20), (0, 0), (20, 20)], base_m=30, height_m=20),
    ],
    ids=lambda obstacle: obstacle.type,
)
def test_blocked_legs_agree_with_the_judge(judges, obstacle):
    airspace = add_obstacles(create_open_airspace(), [obstacle], FlightLimits())
    starts_m, ends_m = np.random.default_rng(0).uniform([-40, -40, 8], [40, 40, 80], (2, 60, 3))
    distance = judges("judge_plan").distance
    distances_m = np.array(
        [
            distance(obstacle.model_dump(), np.linspace(start_m, end_m, 300)).min()
            for start_m, end_m in zip(starts_m, ends_m, strict=True)
        ]
    )
    is_blocked = airspace.find_blocked_legs(starts_m, ends_m)
    is_decided = np.abs(distances_m - 7) > 0.1
    assert 10 < is_blocked.sum() < 50
    assert (is_blocked == (distances_m < 7))[is_decided].all()


@pytest.mark.parametrize(
    ("start_m", "end_m", "expected"),
    [
        ((0, 0, 57), (200, 0, 57), None),
        ((0, 0, 56.9), (200, 0, 56.9), "is within 7 m of the tower"),
        ((0, 17, 20), (200, 17, 20), None),
        ((0, 16.9, 20), (200, 16.9, 20), "is within 7 m of the tower"),
        ((0, 0, 20), (10, 0, 6.9), "is less than 7 m above the ground"),
        ((0, 0, 20), (10, 0, 121), "is over the ceiling of 120 m"),
        ((0, 0, 20), (2e6, 0, 20), "is outside the stored map"),
        ((0, 0, 20), (np.nan, 0, 20), "is outside the stored map"),
    ],
)
def test_blocked_leg_is_described_by_its_cause(start_m, end_m, expected):
    assert TOWN.describe_blocked_leg(start_m, end_m) == expected


def test_only_a_vertical_landing_may_reach_the_ground():
    assert TOWN.is_path_clear([(0, 0, 20), (9, 0, 20), (9, 0, 0)], is_landing=True)
    assert not TOWN.is_path_clear([(0, 0, 20), (9, 0, 20), (9, 0, 0)])
    assert not TOWN.is_path_clear([(0, 0, 20), (9, 0, 0)], is_landing=True)


def test_landing_position_avoids_roofs_and_other_vehicles():
    assert not TOWN.can_land_at((100, 0, 80))
    first_m = TOWN.find_landing_position((100, 0, 80))
    second_m = TOWN.find_landing_position((100, 0, 80), [first_m], 15)
    assert np.linalg.norm(first_m - second_m) >= 15
    for point_m in (first_m, second_m):
        assert point_m[2] == 0
        assert 7 <= TOWER.shape.distance(shapely.Point(point_m[:2])) < 12
    assert replace(TOWN, region_m=TOWER.shape).find_landing_position((100, 0, 80)) is None


def test_ridge_between_the_ends_of_a_leg_is_found():
    airspace = create_ridge(30)
    assert not airspace.is_path_clear([(10.3, 50, 36.9), (190, 50, 36.9)])
    (floor_m,) = airspace.compute_floors_m((10, 50, 0), (190, 50, 0))
    assert 37 <= floor_m < 42
    assert airspace.is_path_clear([(10, 50, floor_m), (190, 50, floor_m)])


def test_position_error_counts_towards_a_slope():
    # The ground is level under the point, and 6 m higher within the position error.
    assert not create_ridge(30).is_path_clear([(95, 50, 8)])
    assert create_ridge(30).is_path_clear([(92, 50, 8)])


def test_unknown_terrain_is_never_clear():
    airspace = create_ridge(0)
    assert airspace.describe_blocked_leg((50, 50, 90), (50, 170, 90)) == "is over unknown terrain"
    assert np.isnan(airspace.sample_ground_m((50, 170)))
    assert np.isnan(airspace.compute_floors_m((50, 50, 0), (50, 170, 0))).all()
    assert not airspace.can_land_at((50, 170, 90))


def test_zone_limit_above_the_ground_follows_the_terrain():
    zone = MapPrism("the zone", shapely.box(0, 0, 200, 140), 2, top_m=20, is_top_relative=True)
    airspace = replace(create_ridge(30), prisms=(zone,))
    assert airspace.is_path_clear([(10, 50, 45), (80, 50, 45)])
    assert not airspace.is_path_clear([(10, 50, 45), (190, 50, 45)])


def test_nearby_obstacles_are_a_section_at_the_altitude():
    cone = MapFrustum("the hill", 7, 50, 40, 0, height_m=40, base_radius_m=20)
    airspace = replace(TOWN, frustums=(cone,))
    circles_m, segments_m = airspace.get_obstacles_near((70, 0, 27), 60)
    assert circles_m.tolist() == [[50, 40, 10, 7]]
    assert shapely.multilinestrings(segments_m[:, :4].reshape(-1, 2, 2)).equals(
        TOWER.shape.boundary
    )
    assert list(map(len, airspace.get_obstacles_near((70, 0, 60), 60))) == [0, 0]
    terrain_m = create_ridge(30).get_obstacles_near((80, 50, 20), 40).circles_m
    assert len(terrain_m) and (np.abs(terrain_m[:, 0] - 105) < 10).all()
