import re
import signal
import subprocess
from contextlib import ExitStack

import pytest

from tests.deployment.checks import get_default_ports, list_service_variables
from tests.deployment.manifests import (
    JETSON_COMPOSE_FILE,
    REPOSITORY_ROOT,
    WORKSTATION_COMPOSE_FILE,
    find_compose_command,
    load_compose_config,
)
from tests.support import require_program, skip_or_fail
from tests.transport.test_bus import RedisServer
from wingline.registry import ONBOARD_SERVICES, SERVICES


@pytest.fixture(scope="module")
def load_config():
    if not find_compose_command():
        skip_or_fail("Docker Compose is not installed: run `make tools`")
    return load_compose_config


@pytest.fixture(scope="module", params=[WORKSTATION_COMPOSE_FILE, JETSON_COMPOSE_FILE])
def project(request, load_config):
    return load_config(request.param)


@pytest.mark.slow
def test_each_file_has_its_services(load_config):
    assert set(load_config(WORKSTATION_COMPOSE_FILE)["services"]) == {*SERVICES, "redis"}
    assert set(load_config(JETSON_COMPOSE_FILE)["services"]) == {*ONBOARD_SERVICES, "redis"}


def test_services_build_locally_and_receive_only_known_variables(project):
    for name in project["services"].keys() - {"redis"}:
        service = project["services"][name]
        assert (REPOSITORY_ROOT / service["build"]["dockerfile"]).is_file()
        assert service["build"]["dockerfile"].startswith(f"services/{name}/")
        assert "image" not in service  # Compose would pull that name, whoever owns it.
        variables = {
            variable for variable in service["environment"] if variable.startswith("WINGLINE_")
        }
        assert variables <= list_service_variables(name)


def test_volumes_mount_on_directories_owned_by_the_image_user(project):
    lines = (REPOSITORY_ROOT / "services/prepare.sh").read_text().splitlines()
    [owned_directories] = [line.split() for line in lines if "--owner wingline" in line]
    for service in project["services"].values():
        for volume in service["volumes"]:
            if volume["type"] == "volume" and volume["source"] != "bus":
                assert volume["target"] in owned_directories
    assert "mode=1777" in project["volumes"]["bus"]["driver_opts"]["o"]


def test_redis_has_no_network_and_logs_are_bounded(project):
    assert project["services"]["redis"]["network_mode"] == "none"
    for service in project["services"].values():
        assert service["logging"]["options"].keys() == {"max-size", "max-file"}


def test_redis_health_check_kills_only_an_unresponsive_server(project, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bus")
    *_, script = project["services"]["redis"]["healthcheck"]["test"]
    script = re.sub(r"(/run/wingline|/tmp)/", f"{directory}/", script)
    require_program("kill")
    with ExitStack() as stack:
        server = RedisServer(directory / "redis.sock")
        stack.callback(server.kill)
        (directory / "redis.pid").write_text(f"{server.process.pid}\n")
        subprocess.run(["sh", "-c", script], check=True)
        server.process.send_signal(signal.SIGSTOP)
        assert subprocess.run(["sh", "-c", script.replace("timeout 4", "timeout 0.1")]).returncode
        assert server.process.wait(30) == -signal.SIGKILL


def test_a_workstation_publishes_every_port_and_only_on_loopback(load_config):
    services = load_config(WORKSTATION_COMPOSE_FILE)["services"]
    for name in SERVICES:
        assert "network_mode" not in services[name]
        published = {(p["host_ip"], p["published"], p["target"]) for p in services[name]["ports"]}
        assert published == {("127.0.0.1", str(port), port) for port in get_default_ports(name)}


def test_port_variable_sets_the_container_and_published_ports(load_config):
    streamer = load_config(WORKSTATION_COMPOSE_FILE, WINGLINE_HTTP_PORT="9000")["services"][
        "roi-streamer"
    ]
    assert streamer["environment"]["WINGLINE_HTTP_PORT"] == "9000"
    assert ("9000", 9000) in [(port["published"], port["target"]) for port in streamer["ports"]]


@pytest.mark.slow
def test_the_source_is_simulated_on_a_workstation_and_the_camera_on_a_jetson(load_config):
    def get_source(file, **variables):
        return load_config(file, **variables)["services"]["roi-streamer"]["environment"][
            "WINGLINE_SOURCE"
        ]

    assert not get_source(WORKSTATION_COMPOSE_FILE)
    assert get_source(JETSON_COMPOSE_FILE) == "camera"
    assert get_source(JETSON_COMPOSE_FILE, WINGLINE_SOURCE="csi://1") == "csi://1"


def test_jetson_services_always_restart_and_require_no_device(load_config):
    for service in load_config(JETSON_COMPOSE_FILE)["services"].values():
        assert service["restart"] == "always"
        assert {device["source"] for device in service.get("devices", ())} <= {"/dev/null"}
