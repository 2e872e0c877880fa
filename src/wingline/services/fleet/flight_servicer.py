"""The Flight service. It verifies and stores plans, so that the control loop does neither."""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from wingline.errors import InputError, RefusalError, WinglineError
from wingline.execution.flight_log import FlightEvent, LogRecord
from wingline.execution.flight_plan import parse_flight_plan
from wingline.execution.prepared_plan import prepare_plan
from wingline.execution.status import Command, Phase
from wingline.files import lock_directory
from wingline.services.fleet.control_channel import StatusUpdate
from wingline.services.fleet.control_loop import ControlLoop
from wingline.services.fleet.control_process import ControlProcess
from wingline.services.fleet.flight_store import FlightAssignment, FlightStore
from wingline.services.fleet.settings import Settings
from wingline.settings import convert_validation_errors
from wingline.transport import flight_messages
from wingline.transport.addresses import split_address
from wingline.transport.grpc_server import run_grpc_server
from wingline.transport.peer_radio import KEY_BYTES, MAX_RESTART_COUNT, MAX_SENDER_COUNT
from wingline.transport.rate_limit import RateLimiter
from wingline.v1 import flight_pb2 as pb
from wingline.v1.flight_pb2_grpc import FlightServicer, add_FlightServicer_to_server

log = logging.getLogger(__name__)


@contextmanager
def run_flight_server(settings: Settings, control: ControlProcess) -> Iterator[int]:
    """Serve inside the block, and yield the bound port."""
    directory = settings.flight_directory
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WinglineError(f"cannot create {directory}: {error.strerror}") from error
    busy_message = f"another service uses {directory}: set WINGLINE_FLIGHT_DIRECTORY"
    with lock_directory(directory, busy_message):
        servicer = _FlightServicer(settings, control)
        with run_grpc_server(
            add_FlightServicer_to_server,
            servicer,
            pb.DESCRIPTOR,
            settings.host,
            settings.flight_port,
            always_authenticate=True,
        ) as port:
            yield port


class _FlightRecorder:
    """Logs the control loop's updates. Neither a failed write nor a slow disk ends the flight."""

    def __init__(self, store: FlightStore) -> None:
        self._store = store
        self.flight_id = self._last_phase = self._write_error = ""
        self.events: list[FlightEvent] = []
        self._writer = ThreadPoolExecutor(1, "flight-log")

    def flush_records(self) -> None:
        self._writer.submit(lambda: None).result()

    def record_update(self, update: StatusUpdate) -> None:
        status, events = update.status.flight, update.events
        if not (flight_id := status.execution.flight_id):
            return
        if flight_id != self.flight_id:
            self.flight_id, self.events = flight_id, []
        self.events += events
        self._writer.submit(self._log_update, status, events)

    def _log_update(self, status: pb.FlightStatus, events: list[FlightEvent]) -> None:
        for event in events:
            log.info("flight %s: %s: %s", status.execution.flight_id, event.name, event.message)
        try:
            self._write_records(status, events)
        except Exception as error:  # No fault of the log may end the service, and so the flight.
            if str(error) != self._write_error:
                self._write_error = str(error)
                log.warning("the flight's log is incomplete: %s", error)

    def _write_records(self, status: pb.FlightStatus, events: list[FlightEvent]) -> None:
        phase, last_phase = status.execution.phase, self._last_phase
        self._last_phase = phase
        records: list[LogRecord] = [*events]
        is_idle = phase == Phase.READY or phase == last_phase == Phase.LANDED
        if status.HasField("telemetry") and not is_idle:
            records.append(flight_messages.extract_track_sample(status))
        if phase == Phase.LANDED and not is_idle:
            self._store.remove_assignment()
        if records:
            header = flight_messages.extract_log_header(status.execution)
            self._store.get_log_directory(header.flight_id).append_records(header, records)


class _FlightServicer(FlightServicer):
    def __init__(self, settings: Settings, control: ControlProcess) -> None:
        self._control, self._store = control, FlightStore(settings.flight_directory)
        host, port = "", control.peer_port
        if settings.peer_address:
            host, port = split_address(settings.peer_address, port)
        self._radio_address = pb.PeerAddress(host=host, port=port)
        self._plan_lock = threading.Lock()  # Commands do not take it, so they never wait for it.
        self._contact_limiter = RateLimiter(1)
        self._recorder = _FlightRecorder(self._store)
        control.on_update = self._recorder.record_update
        try:
            self._restore_flight()
        except WinglineError as error:
            log.warning("cannot report on the interrupted flight: %s", error)

    def GetFlightStatus(self, request: pb.FlightStatusRequest, context: object) -> pb.FlightStatus:
        if self._contact_limiter.try_acquire():
            with suppress(WinglineError):
                self._control.call(ControlLoop.record_ground_contact)
        status = self._get_status()
        if status.execution.flight_id == self._recorder.flight_id:
            events = self._recorder.events[request.known_event_count :]
            status.events.extend(map(flight_messages.build_event_message, events))
        return status

    def LoadFlight(self, request: pb.LoadFlightRequest, context: object) -> pb.FlightStatus:
        if len(request.key) != KEY_BYTES:
            raise InputError(f"key has {len(request.key)} bytes, expected {KEY_BYTES}")
        with self._plan_lock:
            self._control.call(ControlLoop.require_loadable)
            plan = parse_flight_plan(request.plan.content)
            plan.require_fresh(time.time())
            if plan.revision:
                raise RefusalError(f"the plan is revision {plan.revision}, which starts in the air")
            if not len(request.peers) == plan.vehicle_count <= MAX_SENDER_COUNT:
                raise InputError(
                    f"peers has {len(request.peers)} addresses, and the plan {plan.vehicle_count} "
                    f"vehicles: both must be the same number, up to {MAX_SENDER_COUNT}"
                )
            with convert_validation_errors("the flight"):
                assignment = FlightAssignment(
                    flight_id=request.flight_id,
                    vehicle_index=request.vehicle_index,
                    plan_hash=plan.hash_hex,
                    key_hex=request.key.hex(),
                    peers=[(peer.host, peer.port) for peer in request.peers],
                )
            prepared = prepare_plan(plan, request.vehicle_index)
            self._store.create_log_directory(request.flight_id).save_plan(plan)
            self._control.call(ControlLoop.load_flight, assignment, prepared)
            self._store.remove_assignment()
        return self._get_status()

    def AuditFlight(self, request: pb.FlightSelector, context: object) -> pb.FlightAudit:
        return self._control.call(ControlLoop.audit_flight, request.flight_id)

    def StartFlight(self, request: pb.StartFlightRequest, context: object) -> pb.FlightStatus:
        flight_id, plan_hash = request.flight_id, request.confirmed_plan_hash
        with self._plan_lock:
            if assignment := self._control.call(ControlLoop.authorize_start, flight_id, plan_hash):
                self._recorder.flush_records()  # The last flight's end removes the assignment.
                self._store.save_assignment(assignment)
                self._control.call(ControlLoop.submit_command, assignment.flight_id, Command.START)
        return self._get_status()

    def SendFlightCommand(self, request: pb.FlightCommand, context: object) -> pb.FlightStatus:
        command = flight_messages.parse_command_message(request)
        self._control.call(ControlLoop.submit_command, request.flight_id, command)
        return self._get_status()

    def GetFlightPlan(self, request: pb.FlightSelector, context: object) -> pb.FlightPlanFile:
        execution = self._control.call(ControlLoop.get_execution_status, request.flight_id)
        directory = self._store.get_log_directory(execution.flight_id)
        return pb.FlightPlanFile(content=directory.read_plan_content(execution.plan_hash))

    def ReplaceFlightPlan(
        self, request: pb.ReplaceFlightPlanRequest, context: object
    ) -> pb.FlightStatus:
        with self._plan_lock:
            execution = self._control.call(ControlLoop.get_execution_status, request.flight_id)
            plan = parse_flight_plan(request.plan.content)
            plan.require_fresh(self._get_status().time_s)
            prepared = prepare_plan(plan, execution.vehicle_index)
            self._control.call(ControlLoop.replace_plan, execution.flight_id, prepared)
            try:
                self._store.get_log_directory(execution.flight_id).save_plan(plan)
            except WinglineError as error:
                log.warning("the flight's log is incomplete: %s", error)
        return self._get_status()

    def GetFlightLog(self, request: pb.FlightLogRequest, context: object) -> pb.FlightLog:
        self._recorder.flush_records()
        flight_ids = self._store.list_flight_ids()
        flight_id = request.flight_id or self._get_status().execution.flight_id
        directory = self._store.get_log_directory(flight_id)
        if flight_id not in flight_ids or not (logs := directory.load_logs()):
            raise RefusalError(
                f"no log of flight_id={flight_id[:64]!r}: the latest flights are "
                f"{', '.join(flight_ids[-5:]) or 'none'}"
            )
        message = flight_messages.build_log_message(logs[0])
        if request.include_plans:
            for content in directory.read_plan_contents():
                message.plans.add(content=content)
        return message

    def _get_status(self) -> pb.FlightStatus:
        status = pb.FlightStatus(radio=self._radio_address)
        status.MergeFrom(self._control.get_status().flight)
        return status

    def _restore_flight(self) -> None:
        """Load a flight that was in progress when the service ended, to report and never to fly."""
        if not (stored := self._store.load_assignment()):
            return
        if stored.restart_count >= MAX_RESTART_COUNT:
            raise RefusalError(f"the service restarted {MAX_RESTART_COUNT} times during it")
        assignment = stored.model_copy(update={"restart_count": stored.restart_count + 1})
        self._store.save_assignment(assignment)
        directory = self._store.get_log_directory(assignment.flight_id)
        plan = parse_flight_plan(directory.read_plan_content(assignment.plan_hash))
        self._recorder.flight_id = assignment.flight_id
        self._recorder.events = [event for each in directory.load_logs() for event in each.events]
        prepared = prepare_plan(plan, assignment.vehicle_index)
        self._control.call(ControlLoop.load_flight, assignment, prepared)
