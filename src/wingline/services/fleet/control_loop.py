"""The loop that owns the MAVLink link: the camera's pose, the gimbal and the executor.

It runs in its own process, and never waits for the disk, the bus or the service.
"""

import logging
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from wingline import clock
from wingline.errors import InputError, RefusalError, WinglineError
from wingline.execution.prepared_plan import PreparedPlan
from wingline.execution.status import Command
from wingline.mavlink.control.state import VehicleState
from wingline.mavlink.vehicle_link import VehicleLink
from wingline.runtime.child_process import connect_to_parent
from wingline.runtime.heap import freeze_heap
from wingline.services.fleet.avoidance import AvoidanceSetup
from wingline.services.fleet.control_channel import CallResponse, ParentChannel, StatusUpdate
from wingline.services.fleet.flight_session import FlightSession
from wingline.services.fleet.flight_store import FlightAssignment
from wingline.services.fleet.settings import Settings
from wingline.transport import fleet_messages, flight_messages
from wingline.transport.addresses import bind_socket
from wingline.transport.bus import DETECTIONS_TOPIC, POSE_TOPIC, MessageBus
from wingline.v1 import bus_pb2
from wingline.v1.fleet_pb2 import DroneStatus, GimbalAim, GimbalStatus
from wingline.v1.flight_pb2 import ExecutionStatus, FlightAudit, FlightStatus

log = logging.getLogger(__name__)

_TICK_S = 0.05
_CALL_BUDGET_S = 0.01  # Of each tick.
_MAX_QUEUED_MESSAGE_COUNT = 100  # A flood of messages must not stop the ticks.
_STATUS_INTERVAL_S = 0.2
_RECONNECT_INTERVAL_S = 1.0


def run_control_process() -> None:
    """Receive the settings, report the peer radio's port, and run until the parent disconnects."""
    connection = connect_to_parent()
    settings: Settings = connection.recv()
    channel = ParentChannel(connection)
    logging.basicConfig(format="%(message)s", handlers=[channel])
    logging.getLogger("wingline").setLevel(logging.INFO)
    with ExitStack() as stack:
        try:
            peer_socket = None
            if settings.flight_control:
                peer_socket = bind_socket(settings.host, settings.peer_port, socket.SOCK_DGRAM)
                peer_socket.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            bus = stack.enter_context(MessageBus(settings.redis_url, service=None))
            loop = ControlLoop(settings, channel, bus, peer_socket)
        except WinglineError as error:
            channel.send_message(CallResponse(0, error=error))
            return channel.flush()
        stack.callback(loop.close_link)
        loop.publish_status()
        channel.send_message(CallResponse(0, peer_socket.getsockname()[1] if peer_socket else 0))
        freeze_heap()
        loop.run()


def call_method(
    method: Callable[..., object], args: Sequence[Any], kwargs: Mapping[str, Any], loop: object
) -> object:
    return method(loop, *args, **kwargs)


class ControlLoop:
    """The service calls the public methods through `ControlProcess.call`, between ticks."""

    def __init__(
        self,
        settings: Settings,
        channel: ParentChannel,
        bus: MessageBus,
        peer_socket: socket.socket | None,
    ) -> None:
        self._settings, self._channel = settings, channel
        self._bus, self._peer_socket = bus, peer_socket
        self._link: VehicleLink | None = None
        self._session: FlightSession | None = None
        self._link_error, self._next_connect_s, self._next_status_s = "", 0.0, 0.0
        self._avoidance = AvoidanceSetup(settings)
        self._open_link(is_startup=True)
        bus.subscribe(DETECTIONS_TOPIC, self._on_detections)

    def run(self) -> None:
        next_tick_s = time.monotonic()
        while not self._channel.is_disconnected:
            if not self._link and time.monotonic() >= self._next_connect_s:
                self._open_link()
            try:
                self._poll_link(next_tick_s)
                now_s = time.monotonic()
                next_tick_s = max(next_tick_s + _TICK_S, now_s + _TICK_S / 2)
                if self._session and self._link:
                    self._session.step(self._link.flight, now_s)
            except (WinglineError, OSError) as error:
                self._handle_link_error(error)
            if not (self._session and self._session.is_in_progress):
                self._avoidance.start_loading()  # Compiling would delay the ticks of a flight.
            self._run_calls()
            if time.monotonic() >= self._next_status_s:
                self.publish_status()

    def publish_status(self) -> None:
        now_s, time_ns = time.monotonic(), time.time_ns()
        self._next_status_s = now_s + _STATUS_INTERVAL_S - _TICK_S / 2
        session = self._session
        state = self._get_vehicle_state(now_s)
        flight = FlightStatus(
            time_s=session.to_unix_s(now_s) if session else time_ns / 1e9,
            telemetry=flight_messages.build_telemetry_message(state),
            execution=session.build_status(state, now_s) if session else None,
        )
        status = DroneStatus(time_ns=time_ns, gimbal=GimbalStatus(state="absent"), flight=flight)
        try:
            with self._lock_link() as link:
                fleet_messages.fill_vehicle_status(status, link)
        except RefusalError as error:
            status.pose_problem = str(error)
        self._channel.send_message(StatusUpdate(status, session.pop_events() if session else []))

    def aim_gimbal(self, aim: GimbalAim) -> GimbalStatus:
        with self._lock_link() as link:
            match aim.WhichOneof("aim"):
                case "angles":
                    link.point_gimbal(aim.angles.pitch_deg, aim.angles.yaw_deg)
                case "place":
                    point = aim.place
                    link.point_gimbal_at(point.latitude_deg, point.longitude_deg, point.altitude_m)
                case "track_id":
                    link.follow_track(aim.track_id)
                case _:
                    link.gimbal.release_control()
            return fleet_messages.build_gimbal_status(link)

    def require_loadable(self) -> None:
        """Raise `RefusalError` unless the vehicle is on the ground, with no flight in progress."""
        with self._lock_link() as link:
            state = link.flight.get_state(time.monotonic())
        if not state.flight_mode:
            raise RefusalError(f"no autopilot sends heartbeats on {self._settings.mavlink}")
        if self._session and self._session.is_in_progress:
            raise RefusalError(f"flight {self._session.assignment.flight_id} is in progress")
        if not state.is_landed:
            raise RefusalError("the vehicle is not on the ground")

    def load_flight(self, assignment: FlightAssignment, prepared: PreparedPlan) -> None:
        """Load a new flight or, if it has a `restart_count`, report on it without control."""
        assert self._peer_socket
        if not assignment.restart_count:
            self.require_loadable()
        broadcast = self._settings.peer_broadcast
        self._session = FlightSession(
            assignment, prepared, self._peer_socket, broadcast, self._avoidance
        )
        if self._link:
            self._session.attach_controller(self._link.flight)

    def get_execution_status(self, flight_id: str) -> ExecutionStatus:
        now_s = time.monotonic()
        return self._get_session(flight_id).build_status(self._get_vehicle_state(now_s), now_s)

    def audit_flight(self, flight_id: str) -> FlightAudit:
        with self._lock_link() as link:
            return self._get_session(flight_id).audit_vehicle(link.flight, time.monotonic())

    def authorize_start(self, flight_id: str, confirmed_plan_hash: str) -> FlightAssignment | None:
        """Return what a restarted service would need, or None if the flight has started."""
        with self._lock_link() as link:
            session = self._get_session(flight_id)
            return session.authorize_start(link.flight, confirmed_plan_hash, time.monotonic())

    def submit_command(self, flight_id: str, command: Command) -> None:
        with self._lock_link() as link:
            self._get_session(flight_id).submit_command(link.flight, command, time.monotonic())

    def replace_plan(self, flight_id: str, prepared: PreparedPlan) -> None:
        self._get_session(flight_id).replace_plan(prepared, time.monotonic())

    def record_ground_contact(self) -> None:
        if self._session:
            self._session.record_ground_contact(time.monotonic())

    def close_link(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def _get_vehicle_state(self, now_s: float) -> VehicleState:
        return self._link.flight.get_state(now_s) if self._link else VehicleState()

    def _get_session(self, flight_id: str) -> FlightSession:
        if not self._session:
            raise RefusalError("no flight is loaded")
        if flight_id not in ("", loaded_id := self._session.assignment.flight_id):
            raise RefusalError(f"flight {flight_id[:64]} is not loaded: flight {loaded_id} is")
        return self._session

    def _run_calls(self) -> None:
        responses, end_s = [], time.monotonic() + _CALL_BUDGET_S
        while not self._channel.requests.empty() and (now_s := time.monotonic()) < end_s:
            call_id, deadline_s, function = self._channel.requests.get()
            if now_s > deadline_s:
                continue  # The caller has reported a failure.
            try:
                responses.append(CallResponse(call_id, function(self)))
            except WinglineError as error:
                responses.append(CallResponse(call_id, error=error))
            except OSError as error:
                self._handle_link_error(error)
                responses.append(CallResponse(call_id, error=WinglineError(self._link_error)))
            except Exception as error:  # A failed call must not end the flight.
                log.exception("a call failed")
                responses.append(CallResponse(call_id, error=WinglineError(repr(error))))
        if responses:
            self.publish_status()  # First, so that a caller reads the result of its own call.
        for response in responses:
            self._channel.send_message(response)

    def _poll_link(self, until_s: float) -> None:
        """Handle messages until `until_s`, and then those that are still queued.

        On an overloaded computer no time may be left, and the tick must still see the newest state.
        """
        if not (link := self._link):
            return time.sleep(max(until_s - time.monotonic(), 0))
        while (timeout_s := until_s - time.monotonic()) > 0:
            self._handle_message(link, timeout_s)
        for _ in range(_MAX_QUEUED_MESSAGE_COUNT):
            if not link.has_queued_data():
                break
            self._handle_message(link, 0)

    def _handle_message(self, link: VehicleLink, timeout_s: float) -> None:
        if pose := link.poll_message(timeout_s):
            self._bus.publish(POSE_TOPIC, fleet_messages.build_bus_pose_message(pose, link))

    def _open_link(self, is_startup: bool = False) -> None:
        """Only an invalid address at startup raises: other errors are retried."""
        settings, address = self._settings, self._settings.mavlink or ""
        try:
            self._link = VehicleLink(
                address,
                settings.mavlink_system,
                settings.camera_pitch_deg,
                settings.camera_fov_deg,
                settings.gimbal_rate_dps,
            )
        except WinglineError as error:
            if is_startup and isinstance(error, InputError) and not address.startswith("/dev/"):
                raise
            return self._handle_link_error(error)
        self._avoidance.proximity = self._link.proximity
        if self._session:
            self._session.attach_controller(self._link.flight)

    def _handle_link_error(self, error: Exception) -> None:
        error_message = f"no link to the autopilot: {error}"
        if error_message != self._link_error:
            log.warning("%s; trying again", error_message)
        self._link_error = error_message
        self._next_connect_s = time.monotonic() + _RECONNECT_INTERVAL_S
        if self._session:
            self._session.release_control(error_message)
        self.close_link()

    @contextmanager
    def _lock_link(self) -> Iterator[VehicleLink]:
        if not (link := self._link):
            raise RefusalError(self._link_error)
        with link.lock:
            yield link

    def _on_detections(self, message: bus_pb2.Detections) -> None:
        centers_px = fleet_messages.parse_box_centers_px(message)
        size_px = message.frame_width_px, message.frame_height_px
        with suppress(RefusalError), self._lock_link() as link:
            captured_s = clock.to_monotonic_ns(message.capture_time_ns) / 1e9
            link.record_detections(captured_s, size_px, centers_px)
