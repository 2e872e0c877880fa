from importlib.metadata import version

import pytest
import yaml

from tests.deployment.checks import get_default_ports, list_service_variables, run_checker
from tests.deployment.manifests import (
    JETSON_COMPOSE_FILE,
    WORKSTATION_COMPOSE_FILE,
    find_compose_command,
    load_compose_config,
)
from tests.support import invoke_wingline, skip_or_fail
from wingline.registry import ONBOARD_SERVICES, SERVICES


@pytest.fixture(scope="module")
def manifest():
    return run_checker("kustomize", "build", "k8s")


@pytest.fixture(scope="module")
def objects(manifest):
    return list(yaml.safe_load_all(manifest))


def filter_by_kind(objects, *kinds):
    return [item for item in objects if item["kind"] in kinds]


def list_pod_templates(objects, kinds=("Deployment", "DaemonSet", "Job")):
    return [item["spec"]["template"] for item in filter_by_kind(objects, *kinds)]


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.30", "1.37"])
def test_manifests_match_the_schemas(manifest, objects, tmp_path, release):
    (tmp_path / "all.yaml").write_text(manifest)
    report = run_checker("kubernetes-validate", "--strict", "-k", release, tmp_path / "all.yaml")
    assert report.count(" passed ") == len(objects)


def test_every_service_is_probed_and_has_its_ports(objects):
    servers = list_pod_templates(objects, ("Deployment", "DaemonSet"))
    containers = {item["name"]: item for pod in servers for item in pod["spec"]["containers"]}
    assert set(containers) == {*SERVICES, "redis"}
    for name in SERVICES:
        # Only its own watchdog, which can tell a hang from a busy machine, may end a flight.
        assert ("livenessProbe" in containers[name]) == (name != "fleet")
        for probe in {"startupProbe", "readinessProbe"} | {"livenessProbe"} & containers[
            name
        ].keys():
            command = containers[name][probe]["exec"]["command"]
            assert command == ["wingline", "status", "--service", name]
        ports = [port for port in containers[name]["ports"] if port["name"] != "metrics"]
        assert {port["containerPort"] for port in ports} == get_default_ports(name)


def test_pods_have_their_volumes_and_resources(objects):
    for pod in list_pod_templates(objects):
        volumes = {volume["name"] for volume in pod["spec"]["volumes"]}
        for container in pod["spec"]["containers"]:
            assert {mount["name"] for mount in container["volumeMounts"]} <= volumes
            assert container["resources"]["requests"].keys() == {"cpu", "memory"}
            assert "memory" in container["resources"]["limits"]


def test_each_service_selects_a_pod_with_its_port(objects):
    for service in filter_by_kind(objects, "Service"):
        selector = service["spec"]["selector"].items()
        [pod] = [
            item
            for item in list_pod_templates(objects)
            if selector <= item["metadata"]["labels"].items()
        ]
        port_names = {port["name"] for port in pod["spec"]["containers"][0]["ports"]}
        assert {port["targetPort"] for port in service["spec"]["ports"]} <= port_names


def test_config_maps_set_only_known_variables(objects):
    config_maps = {
        item["metadata"]["name"].rsplit("-", 1)[0]: item
        for item in filter_by_kind(objects, "ConfigMap")
    }
    assert set(config_maps["planner-settings"]["data"]) <= list_service_variables("planner")
    assert set(config_maps["on-board-settings"]["data"]) <= list_service_variables(
        *ONBOARD_SERVICES
    )


@pytest.mark.slow
def test_the_images_are_those_that_compose_builds(objects):
    if not find_compose_command():
        skip_or_fail("Docker Compose is not installed: run `make tools`")
    compose_images = {
        service.get("image", f"{project['name']}-{name}:{version('wingline')}")
        for project in map(load_compose_config, (WORKSTATION_COMPOSE_FILE, JETSON_COMPOSE_FILE))
        for name, service in project["services"].items()
    }
    assert {
        item["image"] for pod in list_pod_templates(objects) for item in pod["spec"]["containers"]
    } <= compose_images


@pytest.mark.slow
def test_the_job_has_an_index_for_each_run_of_the_comparison(objects):
    [job] = filter_by_kind(objects, "Job")
    _, *arguments = job["spec"]["template"]["spec"]["containers"][0]["command"]
    assert job["spec"]["completionMode"] == "Indexed"
    assert job["spec"]["completions"] == int(invoke_wingline(*arguments, "--count").stdout)
