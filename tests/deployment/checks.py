"""Helpers shared by the deployment tests."""

import subprocess

from tests.deployment.manifests import REPOSITORY_ROOT
from tests.support import require_program
from wingline.registry import DEFAULT_PORTS, SERVICES
from wingline.runtime.metrics_server import MetricsSettings


def run_checker(name, *arguments):
    """Run the linter `name`, assert that it passes, and return its output."""
    command = [require_program(name), *arguments]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def list_service_variables(*services):
    models = [MetricsSettings, *(SERVICES[service].load_module().Settings for service in services)]
    fields = (name for model in models for name in model.model_fields)
    return {"WINGLINE_DEBUG", *(f"WINGLINE_{name.upper()}" for name in fields)}


def get_default_ports(service):
    """Return the registry's ports that `service` listens on, which its settings must default to."""
    fields = SERVICES[service].load_module().Settings.model_fields
    ports = {
        name: field.default
        for name, field in fields.items()
        if name.endswith("_port") and field.default
    }
    assert ports.items() <= DEFAULT_PORTS.items()
    if service == "roi-streamer":
        del ports["detector_port"]  # It is a client of this port.
    return {DEFAULT_PORTS[name] for name in ports}
