"""A benchmark case for each feature: a call for each interface, and a baseline."""

import json
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count

import shapely
from mavsdk import Configuration, Mavsdk, log_subscribe
from mavsdk.plugins.mission_raw import MissionRaw

import wingline
from benchmarks.suite.inputs import InputGenerator, write_x264
from benchmarks.video.harness import DATA_DIRECTORY, MODEL_PATH
from tests.missions.autopilots import find_free_udp_port, run_mavsdk_vehicle
from tests.support import allocate_tcp_port, wait_until
from wingline.client.missions import MissionsClient
from wingline.client.planner import PlannerClient
from wingline.client.probe import ProbeClient
from wingline.link.transfers import LinkTest
from wingline.missions.formats.summary import serialize_geojson_summary
from wingline.missions.uploading.upload import upload_missions
from wingline.planning.collision_world import build_collision_world
from wingline.video.encoder import RoiEncoder
from wingline.vision.mot import read_mot_file
from wingline.vision.sources import Source

sys.path.append(str(DATA_DIRECTORY.parent / "judge"))


@dataclass
class BenchmarkCase:
    """The same work in this process, as `wingline` arguments and over gRPC, and its baseline."""

    run_baseline: Callable[[], object]
    run_in_process: Callable[[], object] | None = None
    build_cli_arguments: Callable[[], list] | None = None
    run_over_grpc: Callable[[], object] | None = None


@dataclass
class BenchmarkContext(InputGenerator):
    planner: PlannerClient
    missions: MissionsClient
    probe_client: ProbeClient
    exit_stack: ExitStack
    """Owns a case's resources until it has been measured."""


def build_plan_case(context, trunk_count):
    file, output = context.write_forest_scene(trunk_count), context.directory / "plan.json"
    scene = wingline.load_scene(file)
    return BenchmarkCase(
        lambda: build_collision_world(wingline.load_scene(file)),
        lambda: wingline.plan(scene),
        lambda: ["plan", file, "-o", output],
        lambda: context.planner.plan(scene),
    )


def build_replan_case(context, trunk_count):
    file = context.write_forest_scene(trunk_count)
    scene = wingline.load_scene(file)
    local, remote = wingline.Replanner(scene), context.planner.replanner(scene)
    local_s, remote_s = count(2.0), count(2.0)
    return BenchmarkCase(
        lambda: wingline.plan(scene),
        lambda: local.replan(next(local_s)),
        run_over_grpc=lambda: remote.replan(next(remote_s)),
    )


def build_verify_case(context, trunk_count):
    from judge_plan import judge

    file, output = context.write_forest_scene(trunk_count), context.directory / "plan.json"
    scene = wingline.load_scene(file)
    verified_plan = wingline.plan(scene)
    verified_plan.save(output)
    # The judge accepts slots, not named formations.
    documents = scene.model_dump(mode="json", exclude_none=True), json.loads(output.read_text())
    return BenchmarkCase(
        lambda: judge(*documents),
        lambda: wingline.verify(scene, verified_plan),
        lambda: ["verify", file, output],
        lambda: context.planner.verify(scene, verified_plan),
    )


def build_inspect_case(context, building_count):
    file = context.write_building_map(building_count)
    return BenchmarkCase(
        lambda: (
            json.dumps(json.loads(file.read_bytes())),
            shapely.from_geojson(file.read_bytes()),
        ),
        lambda: serialize_geojson_summary(wingline.read_files([file])[0]),
        lambda: ["inspect", file],
        lambda: context.missions.inspect(file),
    )


def build_mission_case(context, waypoint_count):
    route = context.write_route(waypoint_count)
    files = context.write_missions(route)
    return BenchmarkCase(
        lambda: wingline.check_missions(wingline.read_files(files)),
        lambda: wingline.plan_flight(wingline.read_files([route]), drones=5),
        lambda: ["mission", route, "--drones", 5, "-o", context.create_temp_directory()],
        lambda: context.missions.plan_flight([route], drones=5),
    )


def build_check_case(context, waypoint_count):
    files = context.write_missions(context.write_route(waypoint_count))
    return BenchmarkCase(
        lambda: wingline.read_files(files),
        lambda: wingline.check_missions(wingline.read_files(files)),
        lambda: ["check", *files],
        lambda: context.missions.check_missions(files),
    )


def build_upload_case(context, waypoint_count):
    """Upload to MAVSDK's mission server. Both clients connect, upload and read the mission back."""
    log_subscribe(lambda *message: True)
    file, port = (
        context.write_missions(context.write_route(waypoint_count))[0],
        find_free_udp_port(),
    )
    [route] = wingline.read_files([file])[0].routes
    context.exit_stack.enter_context(run_mavsdk_vehicle(port, route.home))
    link = f"udpin:127.0.0.1:{port}"

    def upload_with_mavsdk():
        with Mavsdk(Configuration.create_manual(255, 190, True)) as sdk:
            sdk.add_any_connection(f"udpin://127.0.0.1:{port}")
            missions = MissionRaw(sdk.first_autopilot(10))
            missions.upload_mission(missions.import_qgroundcontrol_mission(str(file)).mission_items)
            missions.download_mission()

    return BenchmarkCase(
        upload_with_mavsdk,
        lambda: upload_missions([route], [link], set_parameters=True),
        lambda: ["upload", file, "--to", link, "--set-parameters"],
    )


def build_probe_case(context, bitrate_mbps):
    """Send downlink UDP for one second, so any further time is overhead."""
    port, test = (
        allocate_tcp_port(),
        LinkTest(udp=True, duration_s=1, bitrate_bps=bitrate_mbps * 1e6),
    )
    server = subprocess.Popen(
        f"iperf3 -s -B 127.0.0.1 -p {port}".split(), stdout=subprocess.DEVNULL
    )
    context.exit_stack.callback(context.exit_stack.enter_context(server).terminate)
    peer = f"iperf3 -c 127.0.0.1 -p {port} --udp --reverse -t 1 -l 1200 -b {bitrate_mbps}M".split()
    options = f"--udp --direction down --duration 1 --bitrate {bitrate_mbps}M".split()
    return BenchmarkCase(
        # Its server is busy for a moment after each test.
        lambda: wait_until(lambda: not subprocess.run(peer, capture_output=True).returncode),
        build_cli_arguments=lambda: ["probe", context.probe_client.address, *options],
        run_over_grpc=lambda: context.probe_client.test(test),
    )


def _iter_frames(clip):
    with Source(clip) as source:
        yield from source


def build_detect_case(context, frame_count):
    from benchmarks.detection.speed import WEIGHTS
    from wingline.vision.export import load_weights

    clip, peer = context.write_clip(frame_count)[0], load_weights(WEIGHTS)

    def detect_frames():
        pipeline = wingline.Pipeline(MODEL_PATH)
        for frame in _iter_frames(clip):
            pipeline.process(frame.to_bgr(), frame.time_s)

    return BenchmarkCase(
        lambda: deque(peer.track(clip, stream=True), 0),
        detect_frames,
        lambda: ["detect", clip, "--model", MODEL_PATH, "-o", context.directory / "detections.txt"],
    )


def build_encode_case(context, frame_count):
    (clip, boxes), output = context.write_clip(frame_count), context.directory / "out.mkv"

    def encode_frames():
        encoder, detections = RoiEncoder(30, "h264"), read_mot_file(boxes)
        for index, frame in enumerate(_iter_frames(clip)):
            encoder.encode(frame.picture, frame.time_s, detections[index], captured_s=frame.time_s)

    return BenchmarkCase(
        lambda: write_x264((frame.picture for frame in _iter_frames(clip)), output),
        encode_frames,
        lambda: ["encode", clip, "--boxes", boxes, "-o", output],
    )


def build_train_case(context, steps):
    import torch

    from benchmarks.training import Baselines
    from wingline.learning.runs import Run
    from wingline.learning.settings import TrainingSettings
    from wingline.learning.training import train

    torch.set_num_threads(1)
    return BenchmarkCase(
        lambda: Baselines(0, tuned=True).model.learn(steps),
        lambda: deque(
            train(Run.create(context.create_temp_directory(), TrainingSettings(steps=steps))), 0
        ),
        lambda: ["train", "--steps", steps, "-o", context.create_temp_directory()],
    )


# Name on the command line: (case builder, default size, unit, description of the baseline)
FEATURES = {
    "plan": (build_plan_case, 600, "trunks", "read and index the scene"),
    "replan": (build_replan_case, 600, "trunks", "a first plan"),
    "verify": (build_verify_case, 600, "trunks", "the independent judge"),
    "inspect": (build_inspect_case, 3000, "buildings", "json in and out, and GEOS's reader"),
    "mission": (build_mission_case, 6, "waypoints", "check the result"),
    "check": (build_check_case, 6, "waypoints", "read the files"),
    "upload": (build_upload_case, 10, "waypoints", "MAVSDK"),
    "probe": (build_probe_case, 10, "Mbit/s", "iperf3"),
    "detect": (build_detect_case, 60, "frames", "`ultralytics track`"),
    "encode": (build_encode_case, 60, "frames", "stock x264"),
    "train": (build_train_case, 5000, "steps", "Stable-Baselines3's TD3, tuned"),
}
