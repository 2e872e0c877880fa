import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from prometheus_client import REGISTRY

import wingline
from tests.missions.builders import EXAMPLES_DIRECTORY
from tests.planning.scenes import (
    DEFAULT_LIMITS,
    build_box_prism,
    build_formation_preset,
    build_moving_sphere,
    build_scene,
    build_sphere,
    build_wall_with_gap,
)
from tests.services.planner.helpers import list_workers, run_planner, scale_policy
from tests.support import wait_until
from wingline.cli.policy import command as policy_command
from wingline.client.missions import MissionsClient
from wingline.errors import RefusalError
from wingline.planning.policy import load_policy
from wingline.planning.scene import load_demo_scene
from wingline.transport.planner_messages import parse_plan_message
from wingline.v1 import planner_pb2 as pb


@pytest.fixture(scope="module")
def client():
    with run_planner({"evaluation_scenario_count": 200}) as client:
        yield client


def build_point(x, y, z):
    return pb.Point(x=x, y=y, z=z)


def test_remote_plan_equals_the_local_plan(client):
    for scene in (load_demo_scene(), build_scene()):
        assert client.plan(scene).to_dict() == wingline.plan(scene).to_dict()
    assert client.plan(load_demo_scene(), method="search").report["policy_id"] is None


@pytest.mark.slow
@pytest.mark.parametrize("family", ["large", "small", "city"])
def test_twenty_plans_pass_the_judge(client, judges, family):
    for seed in range(20):
        document = judges("make_scenes").FAMILIES[family](np.random.default_rng([11, seed]))
        plan = parse_plan_message(client.stub.Plan(pb.PlanRequest(scene_json=json.dumps(document))))
        assert judges("judge_plan").judge(document, plan.to_dict())["faults"] == []


def test_typed_scene_is_equivalent_to_its_json(client):
    typed = pb.Scene(
        bounds={"min_m": build_point(0, 0, 0), "max_m": build_point(600, 400, 100)},
        start_m=build_point(80, 200, 50),
        goal_m=build_point(520, 200, 50),
        limits=DEFAULT_LIMITS,
        formation={"slots": [{"angle_deg": 0, "distance_m": 9}]},
        waypoints=[
            {"position_m": build_point(400, 250, 50), "formation": build_formation_preset("vee", 1)}
        ],
        obstacles=[
            {"type": "sphere", "center_m": build_point(200, 200, 50), "radius_m": 30},
            {
                "type": "prism",
                "footprint_m": {"corners_m": [290, 0, 310, 0, 310, 230, 290, 230]},
                "height_m": 100,
            },
            {
                "type": "sphere",
                "radius_m": 9,
                "track": {
                    "times_s": [0, 9],
                    "positions_m": [build_point(0, 0, 0), build_point(9, 0, 0)],
                },
            },
        ],
    )
    json_scene = build_scene(
        formation=[{"angle_deg": 0, "distance_m": 9}],
        waypoints=[{"position_m": [400, 250, 50], "formation": build_formation_preset("vee", 1)}],
        obstacles=[
            build_sphere((200, 200, 50), 30),
            build_box_prism(290, 0, 310, 230),
            build_moving_sphere(9, [0, 9], [[0, 0, 0], [9, 0, 0]]),
        ],
    )
    plan = parse_plan_message(client.stub.Plan(pb.PlanRequest(scene=typed)))
    assert plan.to_dict() == wingline.plan(json_scene).to_dict()


def test_errors_preserve_their_type(client):
    with pytest.raises(wingline.NoPlanError, match=r"no plan can exist: .* closed by") as refusal:
        client.plan(build_scene(obstacles=build_wall_with_gap(3)))
    assert refusal.value.impossible
    with (
        pytest.raises(wingline.InputError, match="bounds: Field required"),
        client.convert_rpc_errors(),
    ):
        client.stub.Plan(pb.PlanRequest())


def test_verify_returns_the_violations(client):
    plan = client.plan(build_scene())
    assert client.verify(build_scene(), plan).passed
    blocked_scene = build_scene(obstacles=[build_sphere((300, 200, 50), 9)])
    assert client.verify(blocked_scene, plan) == wingline.verify(blocked_scene, plan)
    assert not client.verify(blocked_scene, plan).passed


@pytest.fixture
def replanners(client):
    """A remote and a local replanner for the same three vehicles."""
    scene = build_scene(formation=build_formation_preset("vee", 2))
    with closing(client.replanner(scene)) as remote:
        yield remote, wingline.Replanner(scene)


def test_replan_stream_stays_open_after_rejected_updates(replanners):
    remote, local = replanners
    with pytest.raises(wingline.NoPlanError):
        remote.replan(3, obstacles=build_wall_with_gap(1))
    with pytest.raises(wingline.InputError, match="positions_m needs 3"):
        remote.replan(4, positions_m=[[90, 200, 50]], velocities_mps=[[1, 0, 0]])
    changes = {"obstacles": [build_sphere((380, 200, 50), 30)], "goal_m": (500, 150, 60)}
    assert remote.replan(8, **changes).to_dict() == local.replan(8, **changes).to_dict()
    assert remote.replan(9, obstacles=[]).report["least_clearance_m"] is None


def test_remote_and_local_replanners_reject_malformed_points(replanners):
    for replanner in replanners:
        for positions_m in ([], [[90, 200]] * 3, [[90, 200, 50], [1]]):
            with pytest.raises(wingline.InputError, match="positions_m needs x, y and z"):
                replanner.replan(4, positions_m=positions_m, velocities_mps=[[1, 0, 0]] * 3)
        with pytest.raises(wingline.InputError, match="goal_m"):
            replanner.replan(4, goal_m=(500, 150, 60, 500, 150, 60))


def test_replan_stream_reports_recoveries_and_drops_vehicles(replanners):
    remote, local = replanners
    update = {
        "positions_m": [[200, 200, 50], [190, 210, 50]],
        "velocities_mps": [[17, 0, 0], [14, 0, 0]],
        "dropped_vehicles": {"follower-1": (400, 200, 50)},
    }
    plan = remote.replan(10, **update)
    assert plan.to_dict() == local.replan(10, **update).to_dict()
    assert [vehicle.name for vehicle in plan.vehicles] == ["leader", "follower-2"]
    assert [recovery["rule"] for recovery in plan.report["recoveries"]] == ["speed"]
    with pytest.raises(wingline.InputError, match="no vehicle is named"):
        remote.replan(11, dropped_vehicles={"": None})
    assert len(remote.replan(11, dropped_vehicles={"leader": None}).vehicles) == 1


def test_deadline_cancels_the_plan(client):
    def count_abandoned_plans():
        return REGISTRY.get_sample_value("wingline_plans_total", {"outcome": "abandoned"}) or 0

    initial_count = count_abandoned_plans()
    (worker,) = list_workers()
    worker.suspend()
    try:
        with pytest.raises(wingline.WinglineError) as error:
            client.plan(load_demo_scene(), timeout_s=0.3)
        time.sleep(0.1)  # The server's deadline expires slightly after the client's.
    finally:
        worker.resume()
    assert error.value.__cause__.code().name == "DEADLINE_EXCEEDED"
    wait_until(lambda: count_abandoned_plans() == initial_count + 1)


@pytest.mark.parametrize("name", ["wingline.v1.Planner", "wingline.v1.Missions"])
def test_service_offers_health_and_reflection(client, name):
    request = health_pb2.HealthCheckRequest(service=name)
    assert (
        health_pb2_grpc.HealthStub(client.channel).Check(request).status
        == health_pb2.HealthCheckResponse.SERVING
    )
    assert name in ProtoReflectionDescriptorDatabase(client.channel).get_services()


def test_missions_rpcs_share_the_port(client):
    crossing = [EXAMPLES_DIRECTORY / "eastbound.plan", EXAMPLES_DIRECTORY / "northbound.waypoints"]
    with MissionsClient(client.address) as missions:
        features = missions.inspect(crossing[0])[0]["features"]
        assert "waypoint" in {feature["properties"]["kind"] for feature in features}
        assert missions.check_missions(crossing[:1])["safe"]
        assert missions.plan_flight(crossing[:1]).files


@pytest.mark.slow
def test_a_policy_is_deployed_and_rolled_back_with_no_request_dropped(client):
    shipped, new, done = load_policy(), scale_policy(1.01), threading.Event()
    scene = build_scene(obstacles=[build_sphere((300, 200, 50), 30)])
    policy_ids = []

    def plan_until_done():
        while not done.is_set():
            policy_ids.append(client.plan(scene).report["policy_id"])

    with ThreadPoolExecutor() as pool:
        planning = pool.submit(plan_until_done)
        try:
            replanner = client.replanner(scene)
            wait_until(lambda: policy_ids)
            status = client.deploy(new)
            assert (status.policy_id, status.previous_id) == (new.id, shipped.id)
            assert status.arrival_rate >= status.required_arrival_rate
            wait_until(lambda: policy_ids[-1] == new.id)
            assert replanner.replan(1).report["policy_id"] == shipped.id
            replanner.close()
            assert client.deploy(new) == status == client.policy()
            assert client.roll_back().policy_id == shipped.id
            wait_until(lambda: policy_ids[-1] == shipped.id)
        finally:
            done.set()
        planning.result()
    with pytest.raises(RefusalError, match="no policy before"):
        client.roll_back()


def run_policy_command(client, *arguments):
    arguments = [*arguments, "--server", client.address]
    return CliRunner().invoke(policy_command, arguments, catch_exceptions=False).output


@pytest.mark.slow
def test_policy_below_the_required_arrival_rate_is_rejected(client, tmp_path):
    initial_status = client.policy()
    scale_policy(-1).save(tmp_path / "weak")
    with pytest.raises(
        RefusalError, match=f"Policy {initial_status.policy_id} .* stays in service"
    ):
        run_policy_command(client, "deploy", str(tmp_path / "weak"))
    assert client.policy() == initial_status


def test_corrupt_policy_is_rejected(client, tmp_path):
    initial_status = client.policy()
    scale_policy(1.01).save(tmp_path / "valid")
    valid = (tmp_path / "valid").read_bytes()
    flipped = valid[:9000] + bytes([valid[9000] ^ 1]) + valid[9001:]
    for content in (b"", valid[:-1], flipped, bytes(17 * 2**20)):
        with (
            pytest.raises(wingline.InputError, match=r"corrupt|limit of 16 MB"),
            client.convert_rpc_errors(),
        ):
            client.stub.DeployPolicy(pb.PolicyFile(content=content))
    assert client.policy() == initial_status
    assert initial_status.policy_id in run_policy_command(client, "show")
