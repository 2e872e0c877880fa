import json
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from tests.fleet import scenes
from tests.fleet.locate import footage
from tests.support import run_wingline
from tests.vision.models import write_model
from wingline.errors import InputError
from wingline.fleet.incident import Incident
from wingline.fleet.locate import CameraSettings, LocateOptions, locate_sightings
from wingline.fleet.terrain_grid import encode_terrain_grid
from wingline.geo.points import GeoPoint

pytestmark = pytest.mark.slow

FLIGHT = footage.Flight()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(write_model(tmp_path_factory.mktemp("model") / "m.onnx", size=footage.SIZE_PX[::-1]))


@pytest.fixture
def locate(model):
    def locate_with_settings(source, incident=None, options=None, **camera):
        settings = CameraSettings(timezone="UTC", **camera)
        options = LocateOptions(model=model, threads=1, camera=settings, **options or {})
        return locate_sightings(source, options, incident)

    return locate_with_settings


def assert_targets_found(results, max_error_m, max_radius_m, flight=FLIGHT):
    assert sorted(each.class_name for each in results.sightings) == ["car", "person"]
    for sighting in results.sightings:
        error_m = scenes.measure_error_m(sighting, flight.targets_m[sighting.class_name])
        assert error_m <= max_error_m and error_m <= sighting.position.radius_m <= max_radius_m
        assert sighting.thumbnail_jpeg.startswith(b"\xff\xd8")


@pytest.mark.parametrize(
    ("write_source", "elevation_m"),
    [
        (footage.write_dji_video, math.nan),
        (footage.write_klv_video, scenes.GROUND_M),
        (footage.write_recording, scenes.GROUND_M),
        (footage.write_photos, math.nan),
    ],
)
def test_each_source_gives_the_true_positions(tmp_path, locate, write_source, elevation_m):
    results = locate(write_source(tmp_path, FLIGHT))
    assert_targets_found(results, max_error_m=1, max_radius_m=15)
    for sighting in results.sightings:
        assert sighting.position.altitude_m == pytest.approx(elevation_m, abs=0.3, nan_ok=True)
        assert 0 <= sighting.first_seen_s - scenes.START_S < 1
    assert len(results.coverage.tracks) == 1


def test_missing_angles_give_a_wide_radius_and_a_request(tmp_path, locate, caplog):
    flight = replace(FLIGHT, speed_mps=6)
    video = footage.write_dji_video(tmp_path, flight, has_angles=False)
    results = locate(video)
    assert_targets_found(results, max_error_m=50, max_radius_m=160, flight=flight)
    assert "set `pitch_deg`, `yaw_deg`" in caplog.text
    assert results.coverage.searched_area.is_empty
    assert_targets_found(locate(video, pitch_deg=-60), 50, 55, flight)
    assert_targets_found(locate(video, pitch_deg=-60, yaw_deg="course"), 1, 20, flight)
    with Incident(":memory:") as incident, pytest.raises(InputError, match="`pitch_deg`"):
        locate(video, incident)


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_a_recording_carries_its_terrain(tmp_path, locate, codec):
    terrain = scenes.build_terrain(lambda north_m: 8 + 0.4 * north_m)
    grid = encode_terrain_grid([terrain], GeoPoint(*scenes.ORIGIN[::-1]))
    flight = replace(FLIGHT, yaw_deg=0, speed_mps=0)
    recording = footage.write_recording(tmp_path, flight, terrain_grid=grid, codec=codec)
    sightings = locate(recording).sightings
    assert len(sightings) == 2
    for position in (sighting.position for sighting in sightings):
        point_deg = np.array([position.longitude_deg, position.latitude_deg])
        assert position.altitude_m == pytest.approx(terrain.sample_elevations_m(point_deg), abs=0.3)
        assert position.altitude_m > scenes.GROUND_M + 8


def test_a_released_recording_requests_what_it_lacks(tmp_path, locate):
    for name in ("live.mkv", "fusion.mkv", "full.mp4"):
        recording = Path(__file__).parents[2] / "release" / "v1" / name
        with pytest.raises(InputError, match="set `fov_deg`, `ground_elevation_m`"):
            locate(recording)
    recording = footage.write_recording(tmp_path, FLIGHT, has_geometry=False)
    geometry = {"fov_deg": footage.FOV_DEG, "ground_elevation_m": scenes.GROUND_M}
    assert_targets_found(locate(recording, **geometry), 1, 15)
    results = locate(recording, options={"detect_again": True}, **geometry)
    assert_targets_found(results, 1, 15)
    assert results.coverage.searched_area.area


def test_heights_above_the_take_off_point_are_applied_to_the_terrain(tmp_path, locate):
    flight = replace(FLIGHT, yaw_deg=0, target_pixels=((200, 120), (280, 170)))
    card = footage.write_photos(tmp_path, flight)
    for time_s, path in enumerate(sorted(card.rglob("*.JPG"))):
        pose = flight.measure_pose(time_s)
        pose = replace(pose, altitude_m=pose.altitude_m - 20)  # The pad is on a hill of 20 m.
        path.write_bytes(footage.encode_photo(flight.render(time_s), pose, time_s))
    options = {"terrains": [scenes.build_terrain(lambda north_m: 20.0 * (north_m < -100))]}
    with pytest.raises(InputError, match="set `takeoff_point` or `ground_elevation_m`"):
        locate(card, options=options)
    options["takeoff_point"] = GeoPoint(*scenes.to_lon_lat(0, -150)[::-1])
    with Incident(":memory:") as incident:
        assert_targets_found(locate(card, incident, options), 1, 15, flight)
        assert incident.count_sightings() == 2 and incident.compute_searched_area().area


def test_the_command_names_bad_photos_and_searches_the_others(tmp_path, model):
    card = footage.write_photos(tmp_path, FLIGHT)
    (card / "empty.JPG").touch()
    (card / "._fork.JPG").write_bytes(b"\0\5\26\7")
    (card / "cut.jpg").write_bytes(next(card.rglob("DJI*")).read_bytes()[:1500])
    PIL.Image.fromarray(FLIGHT.render(0)[..., ::-1]).save(card / "plain.png")
    outputs = "-o", tmp_path / "a.geojson", "-o", tmp_path / "a.gpx"
    result = run_wingline("locate", card, "--model", model, "--threads", 1, *outputs)
    assert result.returncode == 0, result.stderr
    for text in ("empty.JPG", "cut.jpg", "plain.png has no geotag", "set --ground-elevation"):
        assert text in result.stderr
    assert "fork" not in result.stderr and "(2 with no position are omitted)" in result.stderr
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    notes = [each["properties"]["note"] for each in features if each["geometry"]]
    assert notes == 2 * ["Photos: DCIM/100MEDIA/DJI_0001.JPG, DCIM/100MEDIA/DJI_0002.JPG"]
    names = [each["properties"]["name"] for each in features if not each["geometry"]]
    assert len(names) == 2 and all(name.endswith(" in plain.png") for name in names)


def test_a_source_without_usable_telemetry_is_refused(tmp_path, locate):
    video = footage.write_video(tmp_path / "clip.mp4", replace(FLIGHT, duration_s=0.2))
    expect_error = partial(pytest.raises, InputError)
    with expect_error(match=r"no clip\.SRT beside it"):
        locate(video)
    with expect_error(match="contains no photos"):
        locate(tmp_path)
    cue = "1\n00:00:00,000 --> 00:00:01,000\n"
    (tmp_path / "clip.srt").write_text(f"{cue}GPS(N/A,N/A,3) BAROMETER:9.0\n")
    with expect_error(match=r"clip\.srt contains no position"):
        locate(video)
    (tmp_path / "clip.srt").write_text(f"{cue}GPS(36.6146,-6.1120,0.0M) BAROMETER:9.0M\n")
    with expect_error(match="set `fov_deg`, `pitch_deg`, `yaw_deg`"):
        locate(video)
