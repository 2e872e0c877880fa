from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import shapely

from tests.fleet.scenes import (
    FOV_DEG,
    FRAME,
    GEOD,
    GROUND_M,
    build_frame_info,
    build_terrain,
    to_lon_lat,
)
from wingline.fleet.incident import Incident
from wingline.fleet.search_recorder import SearchRecorder
from wingline.vision.tiles import SearchedRegion

WIDTH_M = 2 * 50 * np.tan(np.radians(FOV_DEG / 2))
AREA_M2 = WIDTH_M**2 * 9 / 16
build_nadir_info = partial(
    build_frame_info, camera_m=(40, 0, 50), angles_deg=(0, -90, 0), targets_m=[(40, 0, 0)]
)


def compute_area(info, max_gsd_m=0.15, terrains=(), **options):
    with Incident(":memory:") as incident:
        recorder = SearchRecorder(incident.log, "a", terrains)
        recorder.observe(
            replace(info, fov_deg=FOV_DEG, ground_elevation_m=GROUND_M), FRAME, **options
        )
        recorder.close()
        return incident.compute_searched_area(max_gsd_m)


def measure_area_m2(area):
    return abs(GEOD.geometry_area_perimeter(area)[0])


def test_a_nadir_frame_searches_its_footprint_across_the_antimeridian():
    assert measure_area_m2(compute_area(build_nadir_info(0))) == pytest.approx(AREA_M2, rel=0.002)


def test_only_the_regions_that_the_detector_searched_count():
    info, tile = build_nadir_info(0), SearchedRegion((0, 0, 320, 180), 2.0)
    area = compute_area(info, searched_regions=[tile])
    assert measure_area_m2(area) == pytest.approx(AREA_M2 / 4, rel=0.002)
    assert area.contains(shapely.Point(to_lon_lat(30, 10)))
    assert compute_area(info, searched_regions=[]).is_empty
    assert compute_area(replace(info, stale=True)).is_empty
    assert compute_area(replace(info, pose=None)).is_empty


def test_the_resolution_is_that_of_the_detectors_input():
    info, halved = build_nadir_info(0), [SearchedRegion((0, 0, 640, 360), 0.5)]
    assert compute_area(info, 0.1).is_empty  # The frame has 0.109 m per pixel.
    assert compute_area(info, 0.2, searched_regions=halved).is_empty
    assert not compute_area(info, 0.3, searched_regions=halved).is_empty


def test_an_oblique_frame_counts_only_its_near_part():
    area = compute_area(build_frame_info(0, (0, 0, 20), (0, -15, 0), [(0, 60, 0)]))
    is_searched = [area.contains(shapely.Point(to_lon_lat(0, y))) for y in (20, 30, 60, 500)]
    assert is_searched == [False, True, False, False]


def test_ground_behind_a_ridge_is_not_searched():
    terrain = build_terrain(lambda north_m: np.interp(north_m, (25, 40, 46), (0, 15, 0)))
    info = build_frame_info(0, (0, 0, 50), (0, -45, 0), [(0, 50, 0)])
    area = compute_area(info, 0.5, [terrain])
    is_searched = [area.contains(shapely.Point(to_lon_lat(0, y))) for y in (30, 48, 65)]
    assert is_searched == [True, False, True]
