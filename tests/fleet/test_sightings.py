import base64
import json
from dataclasses import replace
from functools import partial
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from tests.fleet.scenes import (
    BLUE_BGR,
    FOV_DEG,
    FRAME,
    GROUND_M,
    ORIGIN,
    RED_BGR,
    START_S,
    build_frame_info,
    build_overhead_info,
    build_terrain,
    draw_frame,
    measure_error_m,
    to_lon_lat,
)
from wingline.errors import InputError
from wingline.fleet.exports import to_cot, to_geojson
from wingline.fleet.geolocation import compute_camera_footprint
from wingline.fleet.sightings import Sightings
from wingline.geo.pose import CameraPose
from wingline.simulation.sensors import SensorErrorModel


def observe_frames(
    sightings, build_info, drone="a", start_s=0.0, duration_s=1.3, fov_deg=FOV_DEG, home_m=GROUND_M
):
    for time_s in np.arange(start_s, start_s + duration_s, 0.2):
        sightings.observe(drone, build_info(time_s), FRAME, fov_deg, home_m, START_S + time_s)
    return sightings.all()


def test_an_exact_pose_gives_an_exact_position_and_a_thumbnail():
    (sighting,) = observe_frames(Sightings(), build_overhead_info)
    assert measure_error_m(sighting, (5, 8)) < 0.01
    assert (sighting.name, sighting.track_ids_by_drone) == ("person 1", {"a": 0})
    assert sighting.position.altitude_m == pytest.approx(GROUND_M)
    thumbnail = cv2.imdecode(np.frombuffer(sighting.thumbnail_jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert thumbnail[48, 48] == pytest.approx((0, 0, 255), abs=5)


@pytest.mark.slow
def test_noisy_views_of_three_drones_merge_within_the_error_radius():
    is_within_radius, is_merged, radii_m = [], [], []
    for seed in range(40):
        rng, sightings = np.random.default_rng(seed), Sightings()
        starts_m = np.array([[-14, 0, 0], [14, 0, 0], [0, 14, 0]]) + rng.uniform(-2, 2, 3) * (
            1,
            1,
            0,
        )
        velocities_mps = np.array([[0, 0, 0], [1.2, -0.8, 0], [-5, -5, 0]])
        drones = []
        for number in range(3):
            yaw, dip = rng.uniform(0, 360), rng.uniform(45, 90)
            backward = -np.array([np.sin(np.radians(yaw)), np.cos(np.radians(yaw))])
            camera_m = np.append(backward / np.tan(np.radians(dip)), 1) * rng.uniform(60, 100)
            drones.append((camera_m, (yaw, -dip, 0), SensorErrorModel(3 * seed + number)))
        for time_s in np.arange(0, 1.7, 0.2):
            for number, (camera_m, angles_deg, errors) in enumerate(drones):
                targets_m = starts_m + time_s * velocities_mps
                info = build_frame_info(
                    time_s, camera_m, angles_deg, targets_m, errors.sample_errors(time_s)
                )
                # Each drone's clock has a different offset.
                info = replace(info, captured_s=info.captured_s + 4000 * number)
                sightings.observe(str(number), info, FRAME, FOV_DEG, GROUND_M, START_S + time_s)
        for index, target_m in enumerate(targets_m):
            matches = [
                result for result in sightings.all() if index in result.track_ids_by_drone.values()
            ]
            is_merged.append(
                [result.track_ids_by_drone for result in matches] == [dict.fromkeys("012", index)]
            )
            is_within_radius += [
                measure_error_m(result, target_m) <= result.position.radius_m for result in matches
            ]
            radii_m += [result.position.radius_m for result in matches]
    assert np.mean(is_within_radius) >= 0.95
    assert np.mean(is_merged) >= 0.95
    assert np.median(radii_m) < 10


def locate_on_terrain(compute_height_m, up_m):
    pitch_deg = np.degrees(np.arctan2(up_m - 60, 150))
    build_info = partial(
        build_frame_info,
        camera_m=(0, 0, 60),
        angles_deg=(0, pitch_deg, 0),
        targets_m=[(0, 150, up_m)],
    )
    return observe_frames(Sightings([build_terrain(compute_height_m)]), build_info)[0]


@pytest.fixture(scope="module")
def slope_sighting():
    return locate_on_terrain(lambda north_m: 0.2 * north_m, 30)


def test_a_target_on_a_slope_is_located_on_the_terrain(slope_sighting):
    assert measure_error_m(slope_sighting, (0, 150)) < 0.5


def test_a_ray_that_grazes_a_ridge_has_a_larger_radius(slope_sighting):
    on_ridge = locate_on_terrain(lambda north_m: np.interp(north_m, (0, 160, 170), (0, 32, 0)), 30)
    assert on_ridge.position.radius_m > 150 > 3 * slope_sighting.position.radius_m


def test_a_ray_that_crosses_a_terrain_void_has_no_position():
    assert locate_on_terrain(lambda north_m: np.where(north_m > 100, np.nan, 0), 0).position is None


@pytest.mark.parametrize(
    ("build_info", "options", "reason"),
    [
        (lambda t: build_poseless_info(t), {}, "no pose"),
        (build_overhead_info, {"fov_deg": None}, "field of view"),
        (build_overhead_info, {"home_m": None}, "elevation"),
        (build_overhead_info, {"home_m": GROUND_M + 60}, "miss"),
        (lambda t: build_frame_info(t, (0, 0, 50), (0, 0, 0), [(0, 1500, 0)]), {}, "miss"),
    ],
)
def test_an_unlocated_sighting_has_no_position_in_any_export(build_info, options, reason):
    (sighting,) = results = observe_frames(Sightings(), build_info, **options)
    assert sighting.position is None
    assert reason in sighting.missing_position_reason
    assert json.loads(to_geojson(results))["features"][0]["geometry"] is None
    assert len(ElementTree.fromstring(to_cot(results))) == 0


def build_poseless_info(time_s):
    return replace(build_overhead_info(time_s), pose=None)


def test_a_sighting_gets_a_position_when_the_pose_becomes_known():
    sightings = Sightings()
    observe_frames(sightings, build_poseless_info)
    sightings.rename(1, "hiker")
    (located,) = observe_frames(sightings, build_overhead_info, start_s=1.4)
    assert (located.name, bool(located.position)) == ("hiker", True)


def test_a_sighting_retains_its_position_when_the_pose_is_lost():
    sightings = Sightings()
    (located,) = observe_frames(sightings, build_overhead_info)
    later = observe_frames(sightings, build_poseless_info, start_s=1.4)
    assert [result.position for result in later] == [located.position, None]


@pytest.fixture
def adjacent_pair():
    """Two sightings 1 m apart, and the function that builds their frames."""
    sightings, build_info = (
        Sightings(),
        partial(build_overhead_info, targets_m=[(5, 8, 0), (6, 8, 0)]),
    )
    observe_frames(sightings, build_info)
    return sightings, build_info


def test_adjacent_boxes_of_one_camera_are_not_merged(adjacent_pair):
    assert len(adjacent_pair[0].all()) == 2


def test_stationary_targets_are_reidentified_after_an_hour(adjacent_pair):
    results = observe_frames(*adjacent_pair, "b", 3600, duration_s=3)
    assert [result.drones for result in results] == [("a", "b")] * 2


def test_targets_of_different_classes_are_not_merged(adjacent_pair):
    assert (
        len(observe_frames(adjacent_pair[0], partial(build_overhead_info, class_ids=1), "c", 3610))
        == 3
    )


@pytest.mark.parametrize(("second_m", "count"), [((6, 0, 0), 1), ((0, 3.5, 0), 2), ((14, 0, 0), 2)])
def test_the_ends_of_a_truck_merge_but_separate_vehicles_do_not(second_m, count):
    def build_driving_info(time_s):
        return build_overhead_info(
            time_s, np.add((10 * time_s - 15, 8, 0), [(0, 0, 0), second_m]), class_ids=-1
        )

    assert len(observe_frames(Sightings(), build_driving_info)) == count


def test_diverging_tracklets_split_into_two_sightings():
    sightings = Sightings()
    for time_s in np.arange(0, 8, 0.2):
        for drone, east_m in (("a", -10), ("b", -10 + 6 * max(time_s - 3, 0))):
            info = build_overhead_info(time_s, [(east_m, 8, 0)])
            sightings.observe(drone, info, FRAME, FOV_DEG, GROUND_M, START_S + time_s)
        assert time_s > 3 or len(sightings.all()) <= 1
    assert [list(result.track_ids_by_drone) for result in sightings.all()] in (
        [["a"], ["b"]],
        [["b"], ["a"]],
    )


def observe_colored_frames(sightings, build_info, color_bgr, start_s, drone="b"):
    for time_s in np.arange(start_s, start_s + 1.3, 0.2):
        info = build_info(time_s)
        sightings.observe(
            drone, info, draw_frame(info, color_bgr), FOV_DEG, GROUND_M, START_S + time_s
        )
    return sightings.all()


def build_distant_info(time_s, size_ratio, north_m=49):
    """Return a view from 240 m of unclassified motion, with a box of `size_ratio` persons."""
    info = build_frame_info(time_s, (5, -180, 60), (0, -15, 0), [(5, north_m, 0)], class_ids=-1)
    info.detections.boxes[:] += np.array([1, 1, -1, -1]) * (5 - 1.1 * size_ratio)
    return info


@pytest.mark.parametrize(
    ("color_bgr", "size_ratio", "count"), [(RED_BGR, 1, 1), (BLUE_BGR, 1, 2), (RED_BGR, 4, 2)]
)
def test_a_distant_view_never_replaces_a_close_position(color_bgr, size_ratio, count):
    sightings = Sightings()
    observe_colored_frames(sightings, build_overhead_info, RED_BGR, 0, "a")
    sightings.rename(1, "hiker")
    (hiker,) = sightings.all()
    build_info = partial(build_distant_info, size_ratio=size_ratio)
    results = observe_colored_frames(sightings, build_info, color_bgr, 100)
    assert len(results) == count
    assert (results[0].name, results[0].position) == ("hiker", hiker.position)
    assert hiker.position.radius_m < 8
    assert count == 1 or results[1].position.radius_m > 40


def test_a_closer_view_splits_a_similar_target_from_an_earlier_sighting():
    sightings = Sightings()
    (first,) = observe_colored_frames(sightings, build_overhead_info, RED_BGR, 0, "a")
    build_info = partial(build_distant_info, size_ratio=1)
    assert len(observe_colored_frames(sightings, build_info, RED_BGR, 100)) == 1
    build_info = partial(
        build_frame_info, camera_m=(5, 45, 50), angles_deg=(0, -85, 0), targets_m=[(5, 49, 0)]
    )
    results = observe_colored_frames(sightings, build_info, RED_BGR, 101.4)
    assert results[0].position == first.position
    assert measure_error_m(results[1], (5, 49)) < 0.1


def test_an_unconfirmed_track_is_not_a_sighting():
    assert observe_frames(Sightings(), build_overhead_info, duration_s=0.5) == []


def test_the_oldest_unnamed_sighting_is_evicted_at_max_count():
    sightings = Sightings(max_count=2)
    observe_frames(sightings, build_overhead_info)
    sightings.rename(1, "first")
    for number, east_m in enumerate((-20, 25), 1):
        build_info = partial(build_overhead_info, targets_m=[(east_m, 8, 0)], first_id=number)
        results = observe_frames(sightings, build_info, start_s=10 * number)
    assert [result.name for result in results] == ["first", "person 3"]
    with pytest.raises(InputError, match="was removed"):
        sightings.rename(2, "second")


def test_names_are_escaped_in_both_exports():
    sightings, name = Sightings(), '"/><event uid="x">&amp; Zoë\n\x00\ud800'
    observe_frames(sightings, build_overhead_info)
    sightings.rename(1, name)
    (sighting,) = results = sightings.all()
    (feature,) = json.loads(to_geojson(results))["features"]
    assert feature["properties"]["name"] == name
    assert feature["geometry"]["coordinates"] == pytest.approx(to_lon_lat(5, 8), abs=1e-6)
    thumbnail = feature["properties"]["thumbnail"].split(",")[1]
    assert base64.b64decode(thumbnail) == sighting.thumbnail_jpeg
    (event,) = ElementTree.fromstring(to_cot(results))
    assert event.find("detail/contact").get("callsign") == name[:-2] + 2 * "\ufffd"
    point = [float(event.find("point").get(key)) for key in ("lon", "lat", "ce")]
    assert point[:2] == feature["geometry"]["coordinates"]
    assert point[2] == feature["properties"]["radius_m"]


def test_the_footprint_is_the_ground_in_view():
    pose = CameraPose(*ORIGIN[::-1], 50, 0, -90)
    assert compute_camera_footprint(pose, 90, 2, 0)[0] == pytest.approx(
        to_lon_lat(-50, 25), abs=1e-7
    )
    assert compute_camera_footprint(replace(pose, pitch_deg=-10), 90, 2, 0) == []
