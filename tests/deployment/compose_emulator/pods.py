"""Conversion of the pods in k8s/ground to services that the emulator can start."""

import os
import shutil

import yaml

from tests.deployment.compose_emulator.sandbox import run_command
from tests.deployment.manifests import REPOSITORY_ROOT


def build_ground_pod_services(temp_path, credentials):
    """Return each pod's container, and create its volumes in `temp_path` as the kubelet would."""
    objects = list(
        yaml.safe_load_all(run_command("kustomize", "build", REPOSITORY_ROOT / "k8s/ground"))
    )
    config_maps = {item["metadata"]["name"]: item.get("data", {}) for item in objects}
    services = {}
    for pod in (item for item in objects if item["kind"] in ("Deployment", "Job")):
        spec = pod["spec"]["template"]["spec"]
        [container] = spec["containers"]
        directory = temp_path / container["name"]
        for volume in spec["volumes"]:
            _create_volume(
                directory / volume["name"], volume, spec["securityContext"]["fsGroup"], credentials
            )
        variables = {item["name"]: item["value"] for item in container.get("env", ())}
        for source in container.get("envFrom", ()):
            variables |= config_maps[source["configMapRef"]["name"]]
        services[container["name"]] = {
            "command": container.get("command"),
            "environment": variables,
            "volumes": [
                {
                    "type": "bind",
                    "source": directory / mount["name"],
                    "target": mount["mountPath"],
                    "read_only": mount.get("readOnly"),
                }
                for mount in container["volumeMounts"]
            ],
        }
    return services


def _create_volume(directory, volume, group, credentials):
    directory.mkdir(parents=True)
    os.chown(directory, 0, group)
    directory.chmod(0o2775)
    if "secret" in volume:
        (directory / "..data").mkdir()
        for file in credentials.iterdir():
            copy = shutil.copyfile(file, directory / "..data" / file.name)
            copy.chmod(volume["secret"]["defaultMode"])
            (directory / file.name).symlink_to(f"..data/{file.name}")
