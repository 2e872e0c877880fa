"""Every file that the release stored loads without loss."""

import json
from collections import deque
from dataclasses import astuple

import av
import numpy as np
import pytest

import wingline
from tests.e2e.harness import WinglineProcess
from tests.support import allocate_tcp_port, invoke_wingline, wait_until
from wingline.client.planner import PlannerClient
from wingline.learning.runs import Run
from wingline.missions.formats.summary import serialize_geojson_summary
from wingline.planning.policy import compute_actions
from wingline.station.preferences import PreferencesStore
from wingline.v1 import streamer_pb2
from wingline.video.fusion import Fuser
from wingline.video.sei import InfoReader

ALGORITHMS = ["sper-td3", "maddpg", "sac-decentralised", "ppo-centralised"]


def read_json(path):
    return json.loads(path.read_text())


def assert_contains(actual, stored):
    """Assert that every stored value is present. A later version may add keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_contains(actual[key], value)
    elif isinstance(stored, list):
        for actual_item, stored_item in zip(actual, stored, strict=True):
            assert_contains(actual_item, stored_item)
    else:
        assert actual == stored


def test_scene_keeps_every_value(stored):
    scene = wingline.load_scene(stored / "scene.json")
    assert_contains(scene.model_dump(mode="json"), read_json(stored / "scene.json"))


def test_plan_verifies_and_saves_unchanged(stored):
    plan = wingline.load_plan(stored / "plan.json")
    assert not wingline.verify(wingline.load_scene(stored / "scene.json"), plan).faults
    plan.save(stored / "copy.json")
    assert_contains(read_json(stored / "copy.json"), read_json(stored / "plan.json"))


def test_mission_scene_plans_from_its_pads(stored):
    report = wingline.plan_flight(wingline.read_files([stored / "mission.json"])).report
    released = read_json(stored / "flight" / "report.json")
    assert report.keys() >= released.keys()
    for vehicle, released_vehicle in zip(report["vehicles"], released["vehicles"], strict=True):
        assert vehicle.keys() >= released_vehicle.keys()
        assert_contains(vehicle, {key: released_vehicle[key] for key in ("name", "pad")})


@pytest.mark.parametrize("suffix", ["plan", "waypoints", "kmz", "csv"])
def test_exported_mission_keeps_its_waypoints(stored, suffix):
    (contents,) = wingline.read_files([stored / "flight" / f"drone-1.{suffix}"])
    actual_deg = np.array(
        [
            feature["geometry"]["coordinates"][:2]
            for feature in json.loads(serialize_geojson_summary(contents))["features"]
            if feature["properties"]["kind"] == "waypoint"
        ]
    )
    line = read_json(stored / "flight" / "flight.geojson")["features"][0]["geometry"]
    for position in line["coordinates"]:
        assert np.abs(actual_deg - position[:2]).max(axis=1).min() < 2e-7


def test_mission_report_names_the_files_that_a_new_flight_replaces(stored):
    files = wingline.read_files([stored / "mission.json"])
    wingline.plan_flight(files, formats=["plan"]).save(stored / "flight")
    assert not list((stored / "flight").glob("*.kmz"))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_policy_gives_the_released_actions(stored, expected, algorithm):
    policy = wingline.load_policy(stored / "runs" / algorithm)
    released = expected["policies"][algorithm]
    shape = released["observation_shape"]
    observation = np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)
    actions = np.zeros_like(released["actions"], np.float32)
    compute_actions(policy.kernel_parameters, observation, actions)
    assert policy.id == released["id"]
    np.testing.assert_allclose(actions, released["actions"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_run_resumes_from_its_checkpoint(stored, algorithm):
    from wingline.learning.training import train

    directory = stored / "runs" / algorithm
    released = read_json(directory / "run.json")
    deque(train(Run(directory)), maxlen=0)
    resumed = read_json(directory / "run.json")
    assert resumed["share"] == 1
    assert_contains(resumed["settings"], released["settings"])
    # A policy's id is a hash of its weights, and resuming evaluates the checkpoint again.
    history = [
        (checkpoint["steps"], checkpoint["policy_id"]) for checkpoint in released["checkpoints"]
    ]
    resumed_history = [
        (checkpoint["steps"], checkpoint["policy_id"]) for checkpoint in resumed["checkpoints"]
    ]
    assert resumed_history[: len(history)] == history and len(resumed_history) > len(history)


@pytest.mark.slow
def test_comparison_keeps_its_finished_runs(stored):
    options = ["--steps", 200, "--seeds", 1, "--scenes", 5, "--algorithm", "td3-decentralised"]
    result = invoke_wingline("compare", "-o", stored / "comparison", *options)
    assert result.returncode == 0, result.stderr
    assert (stored / "comparison" / "table.md").exists()
    assert not list((stored / "comparison").rglob("*.safetensors"))


def test_station_settings_keep_every_value(stored):
    released = read_json(stored / "station.json")
    preferences = PreferencesStore(stored / "station.json")
    assert not preferences.load_error and preferences.current.chosen_drone == "south"
    preferences.update(tab=3)
    preferences.save()
    assert_contains(read_json(stored / "station.json"), released | {"tab": 3})


@pytest.mark.slow
def test_credentials_and_pairings_give_the_same_secrets(stored, expected, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(stored / "data"))
    output = invoke_wingline("credentials", "--show").stdout
    assert all(value in output.lower() for value in expected["credentials"].values())
    assert invoke_wingline("pair", "--list").stdout.startswith("north ")


@pytest.mark.slow
def test_services_restore_live_settings_and_deployed_policies(stored, expected, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(stored / "data"))
    directory = stored / "data" / "wingline" / "settings"
    ports = {"streamer_port": allocate_tcp_port(), "detector_port": allocate_tcp_port()}
    for name, port in zip(["roi-streamer", "detector"], ports.values(), strict=True):
        next(directory.glob(f"{name}-*.json")).rename(directory / f"{name}-{port}.json")
    with WinglineProcess("up", **ports) as system:
        system.wait_for_output("Wingline is ready")
        streamer, detector = wait_until(system.fetch_live_settings)
        assert streamer.mode == streamer_pb2.VIDEO_MODE_FUSION
        assert (streamer.max_bitrate_bps, streamer.max_height_px, streamer.max_fps) == (4e5, 240, 5)
        assert (detector.confidence, detector.min_size_px, detector.max_size_px) == (0.6, 12, 200)
        with PlannerClient(system.get_address("planner")) as planner:
            assert planner.policy().policy_id == expected["policies"]["sper-td3"]["id"]
            assert planner.roll_back().policy_id == expected["policies"]["maddpg"]["id"]


@pytest.mark.parametrize("name", ["live.mkv", "fusion.mkv", "full.mp4"])
def test_recording_keeps_each_frames_metadata(stored, expected, name):
    reader, fuser = InfoReader(), Fuser()
    with av.open(stored / name) as container:
        frames = list(container.decode(video=0))
    for frame, released in zip(frames, expected["recordings"][name], strict=True):
        info = reader.read(frame)
        columns = ("boxes", "confidences", "class_ids", "track_ids", "still")
        assert released == {
            "captured_s": info.captured_s,
            "mode": info.mode.value,
            "stale": info.stale,
            "class_names": {str(key): value for key, value in info.class_names.items()},
            "pose": list(astuple(info.pose))[:6],
            "background_age_s": info.background_age_s,
            "motion": None if info.motion is None else info.motion.tolist(),
            **{column: getattr(info.detections, column).tolist() for column in columns},
        }
        assert fuser.fuse(frame, info).width == 320
