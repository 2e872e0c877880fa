"""The status of one machine's services. It imports little, as health checks run it often."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from wingline.client.base import GrpcClient
from wingline.errors import AccessError, WinglineError
from wingline.registry import SERVICES
from wingline.transport.addresses import join_address
from wingline.transport.grpc_status import STALL_TRAILER, UnresponsiveError
from wingline.v1 import (
    detector_pb2,
    detector_pb2_grpc,
    fleet_pb2,
    fleet_pb2_grpc,
    planner_pb2,
    planner_pb2_grpc,
    streamer_pb2,
    streamer_pb2_grpc,
    trainer_pb2,
    trainer_pb2_grpc,
)

HEALTH_CHECK_TIMEOUT_S = 2.0

# A hung fleet service must not delay the other queries by a whole timeout.
_PORTS_TIMEOUT_S = 0.1
_DETAILS_TIMEOUT_S = 3.0

ServiceState = Literal["up", "failing", "refused", "down", "absent"]


@dataclass(frozen=True)
class ServiceStatus:
    """A warning, such as a lost camera, leaves a service up: a restart would not fix it."""

    service: str
    address: str
    state: ServiceState = "up"
    summary: str = ""
    warnings: list[str] = field(default_factory=list)
    uptime_s: float | None = None
    restarts: int | None = None


def _fetch_planner_details(channel: grpc.Channel, status: ServiceStatus) -> ServiceStatus:
    stub = planner_pb2_grpc.PlannerStub(channel)
    policy = stub.GetPolicy(planner_pb2.GetPolicyRequest(ids_only=True), timeout=_DETAILS_TIMEOUT_S)
    deployed = ", deployed" if policy.previous_id else ""
    return replace(status, summary=f"policy {policy.policy_id}{deployed}")


def _fetch_streamer_details(channel: grpc.Channel, status: ServiceStatus) -> ServiceStatus:
    stub = streamer_pb2_grpc.StreamerStub(channel)
    video = stub.GetStatus(streamer_pb2.StreamerStatusRequest(), timeout=_DETAILS_TIMEOUT_S)
    mode = streamer_pb2.VideoMode.Name(video.settings.mode).rpartition("_")[2].lower()
    summary = (
        f"{video.width_px}x{video.height_px}, {video.sent_fps:.0f} fps, "
        f"{video.bitrate_bps / 1e6:.2f} Mbit/s, {mode} mode, viewers: {len(video.viewers)}"
    )
    warnings = [
        video.camera_problem and f"no camera: {video.camera_problem}",
        "detections are stale, so the full frame is sent" if video.detections_stale else "",
        video.ring_problem,
        video.sightings_problem,
        video.recording_problem and f"recording has stopped: {video.recording_problem}",
    ]
    summary += ", recording" * video.settings.recording
    return replace(status, summary=summary, warnings=[text for text in warnings if text])


def _fetch_detector_details(channel: grpc.Channel, status: ServiceStatus) -> ServiceStatus:
    stub = detector_pb2_grpc.DetectorStub(channel)
    detector = stub.GetStatus(detector_pb2.GetDetectorStatusRequest(), timeout=_DETAILS_TIMEOUT_S)
    model = detector.settings.model
    summary = model if model == detector.backend else f"{model} on {detector.backend}"
    warnings = [f"only motion is detected: {detector.problem}"] if detector.problem else []
    if detector.frames_per_s:
        summary += f", {detector.frames_per_s:.0f} fps, {detector.frame_age_ms:.0f} ms behind"
        summary += f", targets: {detector.target_count}"
    else:
        warnings.append("no frames received from the streamer")
    return replace(status, summary=summary, warnings=warnings)


def _fetch_drone_status(channel: grpc.Channel, timeout_s: float) -> fleet_pb2.DroneStatus:
    stub = fleet_pb2_grpc.FleetStub(channel)
    return stub.GetStatus(fleet_pb2.DroneStatusRequest(), timeout=timeout_s)


def _fetch_fleet_details(channel: grpc.Channel, status: ServiceStatus) -> ServiceStatus:
    drone = _fetch_drone_status(channel, _DETAILS_TIMEOUT_S)
    # It receives its own reports through the bus too, so all are down only if the bus is.
    has_reports = any(service.state != "down" for service in drone.services)
    summary = drone.pose_problem or f"pose known, gimbal {drone.gimbal.state}"
    return replace(
        status, summary=summary, warnings=[] if has_reports else ["no messages on the bus"]
    )


def _fetch_trainer_details(channel: grpc.Channel, status: ServiceStatus) -> ServiceStatus:
    stub = trainer_pb2_grpc.TrainerStub(channel)
    runs = stub.ListRuns(trainer_pb2.ListRunsRequest(), timeout=_DETAILS_TIMEOUT_S).runs
    running = [f"{run.name} ({run.share:.0%})" for run in runs if run.state == run.STATE_RUNNING]
    summary = f"training {', '.join(running)}" if running else f"idle, runs: {len(runs)}"
    failed = [f"{run.name} failed: {run.error}" for run in runs[:1] if run.error]
    return replace(status, summary=summary, warnings=failed)


_DETAIL_FETCHERS = {
    "planner": _fetch_planner_details,
    "roi-streamer": _fetch_streamer_details,
    "detector": _fetch_detector_details,
    "fleet": _fetch_fleet_details,
    "trainer": _fetch_trainer_details,
}
# A container's health check shows their warnings too, such as a lost camera.
_ALWAYS_DETAILED_SERVICES = ("roi-streamer", "detector")


def get_service_status(
    service: str, host: str, port: int = 0, include_details: bool = True
) -> ServiceStatus:
    """Query one service. Port 0 selects its default port."""
    return _query_service(service, host, port, include_details)[0]


def _query_service(
    service: str, host: str, port: int, include_details: bool = True
) -> tuple[ServiceStatus, bool]:
    """Return the status, and whether the service has its port, even if it does not respond."""
    spec = SERVICES[service]
    status = ServiceStatus(service, join_address(host, port or spec.default_port))
    request = HealthCheckRequest(service=f"wingline.v1.{spec.grpc_name}")
    needs_details = include_details or service in _ALWAYS_DETAILED_SERVICES
    fetch_details = _DETAIL_FETCHERS.get(service) if needs_details else None
    state: ServiceState = "down"
    with GrpcClient(status.address, spec.default_port) as client:
        try:
            with client.convert_rpc_errors():
                check = HealthStub(client.channel).Check
                health, call = check.with_call(request, timeout=HEALTH_CHECK_TIMEOUT_S)
                if stall_s := dict(call.trailing_metadata()).get(STALL_TRAILER):
                    return replace(status, state="failing", summary=f"stuck for {stall_s} s"), True
                if health.status != HealthCheckResponse.SERVING:
                    raise WinglineError("it is stopping")
                state = "failing"
                return fetch_details(client.channel, status) if fetch_details else status, True
        except WinglineError as error:
            cause, summary = error.__cause__, str(error)
            if isinstance(cause, grpc.RpcError) and cause.code() == grpc.StatusCode.NOT_FOUND:
                summary = f"{status.address} is another service"
            state = "refused" if isinstance(error, AccessError) else state
            is_listening = state != "down" or isinstance(error, UnresponsiveError)
            return replace(status, state=state, summary=summary), is_listening


def _query_fleet_service(host: str, port: int) -> fleet_pb2.DroneStatus:
    """Return the drone's status, which is empty if the fleet service does not respond."""
    with (
        suppress(WinglineError),
        GrpcClient(join_address(host, port), port) as fleet,
        fleet.convert_rpc_errors(),
    ):
        return _fetch_drone_status(fleet.channel, HEALTH_CHECK_TIMEOUT_S)
    return fleet_pb2.DroneStatus()


def list_service_statuses(host: str, ports: Mapping[str, int]) -> list[ServiceStatus]:
    """Query every service. `ports`, keyed by setting, override those from the fleet service.

    A service is `absent` if neither gives its port, and nothing listens on its default one.
    """

    def get_port(setting: str) -> int:
        return ports.get(setting) or (drone.result().ports.get(setting, 0) if drone.done() else 0)

    def query_service(service: str) -> ServiceStatus:
        spec = SERVICES[service]
        queried_port = get_port(spec.port_setting) or spec.default_port
        status, is_listening = _query_service(service, host, queried_port)
        records = {record.name: record for record in drone.result().services}
        if (port := get_port(spec.port_setting)) not in (0, queried_port):
            status = get_service_status(service, host, port)
        if not (port or is_listening):
            return replace(status, state="absent", summary="")
        if (record := records.get(service)) and record.state == "up":
            return replace(status, uptime_s=record.uptime_s, restarts=record.restarts)
        return status

    with ThreadPoolExecutor(len(SERVICES) + 1) as pool:
        fleet_port = ports.get("fleet_port") or SERVICES["fleet"].default_port
        drone = pool.submit(_query_fleet_service, host, fleet_port)
        wait([drone], _PORTS_TIMEOUT_S)
        return list(pool.map(query_service, SERVICES))
