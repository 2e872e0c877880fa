"""The names, ports and extras of the services. Every other list of them derives from this one."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple

from wingline.errors import require_extra


class PortSpec(NamedTuple):
    default: int
    label: str
    address_format: str = "{address}"


class ServiceSpec(NamedTuple):
    module_name: str
    extra: str
    grpc_name: str
    """The name of its gRPC service in the package `wingline.v1`."""
    is_onboard: bool = False
    """Whether it runs on the drone, and so uses the message bus."""
    child_packages: tuple[str, ...] = ()
    """Packages that only its child processes import. Without them, `up` skips the service."""

    @property
    def port_setting(self) -> str:
        """The key of its gRPC port in `PORTS`."""
        return f"{self.grpc_name.lower()}_port"

    @property
    def default_port(self) -> int:
        return DEFAULT_PORTS[self.port_setting]

    def find_missing_package(self) -> str | None:
        return next((name for name in self.child_packages if not find_spec(name)), None)

    def load_module(self) -> ModuleType:
        with require_extra(self.extra):
            if name := self.find_missing_package():
                raise ModuleNotFoundError(name=name)
            return import_module(f"wingline.services.{self.module_name}")


_TRAINING_PACKAGES = ("torch", "gymnasium", "tensorboard", "matplotlib")
SERVICES = {
    "planner": ServiceSpec("planner", "planner", "Planner"),
    "roi-streamer": ServiceSpec("roi_streamer", "streamer", "Streamer", is_onboard=True),
    "detector": ServiceSpec("detector", "detector", "Detector", is_onboard=True),
    "bandwidth-probe": ServiceSpec("bandwidth_probe", "probe", "Probe", is_onboard=True),
    "fleet": ServiceSpec("fleet", "probe", "Fleet", is_onboard=True),
    "trainer": ServiceSpec("trainer", "trainer", "Trainer", child_packages=_TRAINING_PACKAGES),
}
# Keyed by the name of the setting.
PORTS = {
    "http_port": PortSpec(8080, "Web page", "http{tls_suffix}://{address}"),
    "rtsp_port": PortSpec(8554, "RTSP", "rtsp{tls_suffix}://{address}/roi"),
    "planner_port": PortSpec(50051, "Planner (gRPC)"),
    "detector_port": PortSpec(50052, "Detector (gRPC)"),
    "streamer_port": PortSpec(50053, "Streamer (gRPC)"),
    "probe_port": PortSpec(50054, "Probe (gRPC)"),
    "probe_data_port": PortSpec(50064, "Probe's tests", "{address} (TCP and UDP)"),
    "fleet_port": PortSpec(50055, "Fleet (gRPC)"),
    "flight_port": PortSpec(50057, "Flight (gRPC)"),
    "peer_port": PortSpec(50065, "Peer radio", "{address} (UDP)"),
    "trainer_port": PortSpec(50056, "Trainer (gRPC)"),
}
INCIDENT_PORT = 50058
"""Of the incident server, which a station or `wingline incident serve` runs."""
DEFAULT_PORTS = {setting: port.default for setting, port in PORTS.items()}
DEFAULT_GRPC_PORTS = sorted(service.default_port for service in SERVICES.values())
ONBOARD_SERVICES = tuple(name for name, service in SERVICES.items() if service.is_onboard)


def list_installed_services() -> list[str]:
    return [name for name, service in SERVICES.items() if not service.find_missing_package()]
