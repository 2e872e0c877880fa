"""The fleet service's start-up, and its RPCs for health, logs, pose and gimbal."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

import grpc

from wingline.errors import RefusalError, require_extra
from wingline.runtime.service import ServiceLifetime
from wingline.services.fleet.health_monitor import HealthMonitor
from wingline.services.fleet.settings import Settings
from wingline.transport import fleet_messages
from wingline.transport.bus import MessageBus
from wingline.transport.flight_messages import CONTROLLED_PHASES
from wingline.transport.grpc_server import run_grpc_server
from wingline.v1 import fleet_pb2 as messages
from wingline.v1 import fleet_pb2_grpc

if TYPE_CHECKING:
    from wingline.services.fleet.control_process import ControlProcess

_STATUS_INTERVAL_S = 0.2
_NO_AUTOPILOT_MESSAGE = "no autopilot is configured: set WINGLINE_MAVLINK"


def run(settings: Settings, lifetime: ServiceLifetime) -> None:
    with ExitStack() as stack:
        bus = stack.enter_context(MessageBus(settings.redis_url, "fleet"))
        health_monitor, control, ports = HealthMonitor(bus), None, {}
        if settings.mavlink:
            with require_extra("fleet"):
                from wingline.services.fleet.control_process import ControlProcess
                from wingline.services.fleet.flight_servicer import run_flight_server
            control = stack.enter_context(closing(ControlProcess(settings)))
            if settings.flight_control:
                ports["flight_port"] = stack.enter_context(run_flight_server(settings, control))
                ports["peer_port"] = control.peer_port
        servicer = _FleetServicer(health_monitor, control, ports)
        register = fleet_pb2_grpc.add_FleetServicer_to_server
        fleet_port = stack.enter_context(
            run_grpc_server(
                register,
                servicer,
                messages.DESCRIPTOR,
                settings.host,
                settings.fleet_port,
                get_stall_s=lifetime.get_stall_s,
            )
        )
        lifetime.ready(fleet_port=fleet_port, **ports)
        lifetime.report_progress()
        while not lifetime.stop.wait(_STATUS_INTERVAL_S):
            if control:
                control.require_running()
            if not control or control.get_status_age_s() < 2 * _STATUS_INTERVAL_S:
                lifetime.report_progress()


class _FleetServicer(fleet_pb2_grpc.FleetServicer):
    def __init__(
        self,
        health_monitor: HealthMonitor,
        control: ControlProcess | None,
        flight_ports: dict[str, int],
    ) -> None:
        self._health_monitor, self._control = health_monitor, control
        self._flight_ports = flight_ports

    def GetStatus(self, request: object, context: object) -> messages.DroneStatus:
        status = self._health_monitor.get_status()
        status.ports.update(self._flight_ports)  # Flight control must not depend on the bus.
        status.gimbal.state = "absent"
        if self._control:
            status.MergeFrom(self._control.get_status())
        else:
            status.pose_problem = _NO_AUTOPILOT_MESSAGE
        return status

    def WatchStatus(
        self, request: object, context: grpc.ServicerContext
    ) -> Iterator[messages.DroneStatus]:
        while context.is_active():
            yield self.GetStatus(request, context)
            time.sleep(_STATUS_INTERVAL_S)

    def RestartService(
        self, request: messages.ServiceName, context: object
    ) -> messages.ServiceHealth:
        phase = self.GetStatus(request, context).flight.execution.phase
        if request.name == "fleet" and phase in CONTROLLED_PHASES:
            raise RefusalError(f"cannot restart fleet: it controls the vehicle, which is {phase}")
        return self._health_monitor.restart_service(request.name)

    def GetLogs(self, request: messages.ServiceName, context: object) -> messages.ServiceLog:
        return messages.ServiceLog(lines=self._health_monitor.get_log_lines(request.name))

    def AimGimbal(self, request: messages.GimbalAim, context: object) -> messages.GimbalStatus:
        fleet_messages.validate_gimbal_aim(request)
        if not self._control:
            raise RefusalError(_NO_AUTOPILOT_MESSAGE)
        return self._control.aim_gimbal(request)
