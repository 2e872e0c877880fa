"""The flight service, in real processes, on two virtual drones whose pilots the tests play."""

import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import grpc
import psutil
import pytest

from tests.support import wait_until
from wingline.client.fleet import FleetClient
from wingline.client.flight_recording import follow_flight
from wingline.client.formation import Formation
from wingline.errors import InputError, RefusalError, WinglineError
from wingline.execution.flight_plan import FlightLimits
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.execution.status import Command
from wingline.runtime.rehearsal import RehearsalMission, RehearsalOptions, crew, rehearsing
from wingline.transport.credentials import TLS_SERVER_NAME, ensure_local_credentials
from wingline.transport.peer_radio import generate_flight_key
from wingline.v1.flight_pb2 import DESCRIPTOR

pytestmark = pytest.mark.slow


def create_plan(east_m=0, **fields):
    paths_m = [[(x, 0, 0), (x, 0, 3.5), (x, 600, 3.5), (x, 600, 0)] for x in (east_m, east_m + 40)]
    return create_plan_from_waypoints(paths_m, FlightLimits(clearance_m=1), **fields)


@pytest.fixture(scope="module")
def plan():
    return create_plan()


@pytest.fixture(scope="module")
def rehearsal(plan, tmp_path_factory):
    options = RehearsalOptions(is_manual=True, camera_count=0, autopilot="ardupilot")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WINGLINE_CREDENTIALS", str(tmp_path_factory.mktemp("credentials")))
        patch.setenv("WINGLINE_HANG_TIMEOUT_S", "0")  # One test suspends a service.
        patch.setattr(crew, "run_pilots", lambda *arguments: None)
        with rehearsing(mission=RehearsalMission(plan), options=options) as rehearsal:
            yield rehearsal


@pytest.fixture
def formation(rehearsal, plan):
    """The drones are given in reverse order, and have `plan` loaded."""
    with Formation(reversed(rehearsal.addresses.values())) as formation:
        formation.load_plan(plan)
        yield formation


def get_execution(formation, index):
    return formation.drones[index].get_status().execution


def load_directly(formation, plan, index=0, flight_id=None):
    peers = [drone.resolve_radio_address() for drone in formation.drones]
    flight_id = flight_id or f"test-{time.monotonic_ns()}"
    formation.drones[index].load_flight(flight_id, plan, index, generate_flight_key(), peers)


def find_service_process(address):
    port = int(address.rpartition(":")[2])
    return next(
        child
        for child in psutil.Process().children()
        if any(item.laddr.port == port for item in child.net_connections())
    )


@contextmanager
def suspend_process(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def test_drones_are_assigned_by_pad_and_report_telemetry(rehearsal, formation):
    assert formation.audit_vehicles() == []
    assert {drone.name: drone.address for drone in formation.fetch_snapshots()} == (
        rehearsal.addresses
    )
    with FleetClient(rehearsal.addresses["drone-1"]) as fleet:
        status = fleet.status().flight
    telemetry = status.telemetry
    assert (telemetry.flight_mode, telemetry.is_armed) == ("LOITER", False)
    assert (telemetry.battery_fraction, telemetry.gnss_fix_type) == (1, 3)
    assert status.execution.separation_m == pytest.approx(40, abs=2)
    assert status.execution.height_above_ground_m == pytest.approx(0, abs=0.5)


def test_every_call_needs_the_operator_token_on_loopback(rehearsal):
    with FleetClient(rehearsal.addresses["drone-1"]) as fleet:
        address = f"127.0.0.1:{fleet.status().ports['flight_port']}"
    credentials, options = ensure_local_credentials(), [("grpc.enable_http_proxy", 0)]
    tls = grpc.ssl_channel_credentials(credentials.certificate.encode())
    tls_options = [*options, ("grpc.ssl_target_name_override", TLS_SERVER_NAME)]
    for channel, secret, code in [
        (grpc.insecure_channel(address, options), credentials.token, "UNAVAILABLE"),
        (grpc.secure_channel(address, tls, tls_options), "", "UNAUTHENTICATED"),
        (
            grpc.secure_channel(address, tls, tls_options),
            credentials.viewer_password,
            "UNAUTHENTICATED",
        ),
    ]:
        with channel:
            for method in DESCRIPTOR.services_by_name["Flight"].methods:
                call = channel.unary_unary(f"/wingline.v1.Flight/{method.name}")
                with pytest.raises(grpc.RpcError) as raised:
                    call(b"", timeout=30, metadata=[("authorization", f"Bearer {secret}")])
                assert raised.value.code().name == code


def test_invalid_plans_are_refused_and_the_loaded_one_stays(formation, plan):
    content = bytearray(plan.to_bytes())
    content[len(content) // 2] ^= 1
    with pytest.raises(InputError, match="corrupt"):
        load_directly(formation, SimpleNamespace(to_bytes=lambda: bytes(content)))
    with pytest.raises(RefusalError, match="stale"):
        load_directly(formation, replace(plan, created_at_s=0))
    with pytest.raises(RefusalError, match="loaded before"):
        load_directly(formation, plan, flight_id=formation.flight_id)
    with pytest.raises(InputError, match="flight_id"):
        load_directly(formation, plan, flight_id="../a")
    with pytest.raises(InputError, match="peers has 0"):
        formation.drones[0].load_flight("a", plan, 0, generate_flight_key(), [])
    assert get_execution(formation, 0).flight_id == formation.flight_id


def test_a_start_needs_the_confirmation_and_an_armed_vehicle(rehearsal, formation, plan):
    drone = formation.drones[0]
    assert formation.audit_vehicles() == []
    with pytest.raises(RefusalError, match="confirmed_plan_hash"):
        drone.start_flight("")
    with pytest.raises(InputError, match="needs a confirmation"):
        drone.send_command(Command.START)
    with pytest.raises(RefusalError, match="is not loaded"):
        drone.start_flight(plan.hash_hex, "another-flight")
    with pytest.raises(RefusalError, match="not armed"):
        formation.start_flight(plan.hash_hex)
    assert [(drone.is_armed, drone.mode) for drone in rehearsal.drones] == [(False, "LOITER")] * 2


def test_a_peer_with_another_key_prevents_the_start(formation, plan):
    load_directly(formation, plan, index=1)
    wait_until(lambda: get_execution(formation, 1).rejected_datagram_count)
    with pytest.raises(RefusalError, match="no report arrives from drone-1"):
        formation.drones[1].start_flight(plan.hash_hex)


def test_drones_off_their_pads_are_refused(formation):
    with pytest.raises(RefusalError, match="both nearest to the pad of drone-1"):
        formation.load_plan(create_plan(east_m=100))
    formation.load_plan(shifted := create_plan(east_m=8))
    assert [" m from the pad" in failure for failure in formation.audit_vehicles()] == [True] * 2
    with pytest.raises(RefusalError, match="from the pad"):
        formation.start_flight(shifted.hash_hex)


def test_control_survives_a_stalled_server_and_ends_on_a_restart_or_takeover(
    rehearsal, formation, plan
):
    """This is the module's last test, because it moves the drones."""
    first, second = rehearsal.drones
    assert formation.audit_vehicles() == []
    for drone in rehearsal.drones:
        drone.arm()
    formation.wait_until_armed(30)
    formation.start_flight(plan.hash_hex)
    with pytest.raises(RefusalError, match="in progress"):
        load_directly(formation, plan)
    address = rehearsal.addresses["drone-1"]
    with FleetClient(address) as fleet, pytest.raises(RefusalError, match="controls the vehicle"):
        fleet.restart("fleet")
    wait_until(lambda: not first.body.is_landed, 60)
    with suspend_process(service := find_service_process(address)):
        wait_until(lambda: first.position_m[2] > 2.2, 60)

    [control_process] = service.children()
    control_process.kill()
    wait_until(lambda: get_execution(formation, 1).peers[0].is_traffic, 60)
    wait_until(lambda: formation.fetch_snapshots()[0].execution.phase == "released")
    with pytest.raises(RefusalError, match="control has ended"):
        formation.drones[0].send_command(Command.RESUME)
    with pytest.raises(RefusalError):
        formation.drones[0].start_flight(plan.hash_hex)
    assert first.position_m[2] > 1.5 and first.mode == "GUIDED"

    second.take_over("LOITER")
    wait_until(lambda: get_execution(formation, 1).phase == "released")
    with pytest.raises(WinglineError, match="LOITER"):
        formation.land_vehicle("drone-2")
    second.take_over("LAND")
    formation.land_vehicle("drone-1")
    snapshots = follow_flight(formation)
    assert [(s.has_finished, s.execution.is_complete) for s in snapshots] == [(True, False)] * 2
    log, plan_contents = formation.drones[0].fetch_log(include_plans=True)
    assert [event.name for event in log.events] == ["loaded", "started", "released", "land"]
    assert {"flying", "released"} <= {sample.phase for sample in log.samples}
    assert plan_contents == [plan.to_bytes()]
    directory = Path(find_service_process(address).environ()["WINGLINE_FLIGHT_DIRECTORY"])
    wait_until(lambda: not (directory / "started.json").exists())  # It holds the flight's key.
