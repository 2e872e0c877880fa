import math
import socket
import subprocess
import sys
import threading
import tomllib
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import wait_until
from wingline.client.fleet import FleetClient
from wingline.client.flight import FlightClient
from wingline.errors import InputError, RefusalError
from wingline.runtime.service import ServiceLifetime
from wingline.runtime.status_reporter import StatusReporter
from wingline.services import fleet
from wingline.transport.embedded_bus import run_embedded_bus

pytestmark = pytest.mark.slow

IMPORT_SCRIPT = """
import sys

sys.modules.update(dict.fromkeys(sys.argv[1:]))  # Importing these raises ModuleNotFoundError.
import wingline.services.fleet.flight_servicer
import wingline.services.fleet

assert "wingline.missions" not in sys.modules
"""


@pytest.fixture(scope="module")
def redis_url():
    with run_embedded_bus() as url:
        yield url


@contextmanager
def run_service(redis_url, **options):
    ports = {}
    lifetime = ServiceLifetime(ports.update)
    settings = fleet.Settings(redis_url=redis_url, fleet_port=0, **options)
    thread = threading.Thread(target=fleet.run, args=(settings, lifetime))
    thread.start()
    try:
        with FleetClient(f"127.0.0.1:{wait_until(lambda: ports)['fleet_port']}") as drone:
            yield drone
    finally:
        lifetime.stop.set()
        thread.join()


@pytest.fixture(scope="module")
def drone(redis_url):
    """A service with no autopilot. Each test reports as a different service."""
    with run_service(redis_url) as client:
        yield client


def get_state(drone, name):
    return {service.name: service.state for service in next(drone.watch()).services}[name]


def test_without_an_autopilot_there_is_no_pose_or_gimbal(drone):
    assert not drone.status().HasField("pose")
    with pytest.raises(RefusalError, match="WINGLINE_MAVLINK"):
        drone.point_gimbal(-45)


def test_a_service_that_is_down_cannot_be_restarted(drone):
    with pytest.raises(RefusalError, match="has sent no report"):
        drone.restart("fleet")


def test_a_service_is_starting_until_it_reports_its_ports(drone, redis_url):
    reporter = StatusReporter("detector", redis_url, lambda: None)
    wait_until(lambda: get_state(drone, "detector") == "starting")
    reporter.report_ready({"detector_port": 7})
    wait_until(lambda: get_state(drone, "detector") == "up")
    assert drone.status().ports == {"detector_port": 7}
    reporter.stop_reporting()


def test_a_restart_request_reaches_the_service(drone, redis_url):
    restart_requested = threading.Event()
    reporter = StatusReporter("roi-streamer", redis_url, restart_requested.set)
    wait_until(lambda: get_state(drone, "roi-streamer") == "starting")
    drone.restart("roi-streamer")
    assert restart_requested.wait(30)
    reporter.stop_reporting()


def test_the_log_includes_the_last_line_of_a_stopped_service(drone, redis_url):
    reporter = StatusReporter("bandwidth-probe", redis_url, lambda: None)
    reporter.report_ready({})
    wait_until(lambda: drone.logs("bandwidth-probe"))
    reporter.append_log_line("ERROR", "fatal error")
    reporter.stop_reporting()
    wait_until(lambda: len(drone.logs("bandwidth-probe")) > 1)
    assert [line.text for line in drone.logs("bandwidth-probe")] == ["ready", "fatal error"]


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("restart", ["planner"], "no service 'planner'"),
        ("logs", ["detector.log"], "no service 'detector.log'"),
        ("point_gimbal", [math.nan], "pitch_deg=nan"),
        ("look_at", [91, 0, 0], "latitude_deg=91"),
        ("follow", [-1], "track_id=-1"),
    ],
)
def test_an_invalid_argument_is_named_in_the_error(drone, method, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(drone, method)(*arguments)


def test_a_closed_mavlink_connection_is_reopened(redis_url):
    with socket.create_server(("127.0.0.1", 0)) as router:
        router.settimeout(30)
        with run_service(redis_url, mavlink=f"tcp:127.0.0.1:{router.getsockname()[1]}") as drone:
            router.accept()[0].close()
            with router.accept()[0]:
                wait_until(lambda: "no autopilot heartbeat" in drone.status().pose_problem)


def test_an_invalid_mavlink_address_stops_the_service(redis_url):
    with pytest.raises(InputError, match="udpin:HOST:PORT"):
        fleet.run(fleet.Settings(redis_url=redis_url, mavlink="udp:14550"), ServiceLifetime())


def list_required_distributions(extra):
    """Return the names of the distributions that Wingline with `extra` needs, transitively."""
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    pending = [*project["dependencies"], *project["optional-dependencies"][extra]]
    names = {"wingline"}
    while pending:
        requirement = Requirement(pending.pop())
        name = canonicalize_name(requirement.name)
        if name not in names and (not requirement.marker or requirement.marker.evaluate()):
            names.add(name)
            pending += metadata.requires(name) or []
    return names


def test_the_service_imports_with_only_the_fleet_extra():
    required = list_required_distributions("fleet")
    blocked = [
        module
        for module, distributions in metadata.packages_distributions().items()
        if required.isdisjoint(map(canonicalize_name, distributions))
    ]
    assert "rasterio" in blocked
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT, *blocked], check=True)


def test_flight_control_is_off_by_default(drone):
    assert "flight_port" not in drone.status().ports
    with FlightClient(drone.address) as flight, pytest.raises(RefusalError, match="CONTROL=1"):
        flight.get_status()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flight_control": True}, "WINGLINE_MAVLINK"),
        ({"peer_broadcast": "127.255.255.255"}, "WINGLINE_HOST"),
        ({"peer_address": "a b"}, "not an address"),
    ],
)
def test_inconsistent_flight_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fleet.Settings(**options)
