"""The flight service's client: flight control of one drone."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

from wingline.client.base import GrpcClient
from wingline.client.fleet import FleetClient
from wingline.errors import InputError, RefusalError, WinglineError
from wingline.execution.flight_log import VehicleLog
from wingline.execution.status import Command
from wingline.transport import flight_messages
from wingline.v1 import flight_pb2 as pb
from wingline.v1.flight_pb2_grpc import FlightStub

if TYPE_CHECKING:
    from wingline.execution.flight_plan import FlightPlan

_RPC_TIMEOUT_S = 5.0
_TRANSFER_TIMEOUT_S = 120.0


class FlightClient:
    """`address` is that of the drone's fleet service, which reports the flight service's port.

    A call that the drone refuses raises `RefusalError` with the reason. With a `flight_id`, a call
    is refused unless that flight is loaded. `Formation` coordinates the drones of one flight.
    """

    def __init__(self, address: str = "127.0.0.1") -> None:
        self._fleet = FleetClient(address)
        self.address = self._fleet.address
        self._clients: dict[int, GrpcClient] = {}
        self._port: int | None = None
        self._lock = threading.Lock()

    def get_status(self, known_event_count: int = 0) -> pb.FlightStatus:
        """Return the status, with later events than the first `known_event_count`."""
        request = pb.FlightStatusRequest(known_event_count=known_event_count)
        with self._open_stub() as stub:
            return stub.GetFlightStatus(request, timeout=_RPC_TIMEOUT_S)

    def resolve_radio_address(self) -> tuple[str, int]:
        """Return the IP address and UDP port to which the drone's peers send their reports."""
        radio = self.get_status().radio
        host = radio.host or self._fleet.host
        try:
            addresses = socket.getaddrinfo(host, None, type=socket.SOCK_DGRAM)
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot resolve the peer radio's host {host!r}") from error
        # A service listens on IPv4 unless it is given an IPv6 address.
        *_, socket_address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
        return str(socket_address[0]), radio.port

    def load_flight(
        self,
        flight_id: str,
        plan: FlightPlan,
        vehicle_index: int,
        key: bytes,
        peers: Sequence[tuple[str, int]],
    ) -> pb.FlightStatus:
        """Load a plan. `peers` has the radio address of each of its vehicles, in order."""
        request = pb.LoadFlightRequest(
            flight_id=flight_id,
            plan=pb.FlightPlanFile(content=plan.to_bytes()),
            vehicle_index=vehicle_index,
            key=key,
            peers=[pb.PeerAddress(host=host, port=port) for host, port in peers],
        )
        with self._open_stub() as stub:
            return stub.LoadFlight(request, timeout=_TRANSFER_TIMEOUT_S)

    def audit_flight(self, flight_id: str = "") -> pb.FlightAudit:
        with self._open_stub() as stub:
            return stub.AuditFlight(pb.FlightSelector(flight_id=flight_id), timeout=_RPC_TIMEOUT_S)

    def start_flight(self, confirmed_plan_hash: str, flight_id: str = "") -> pb.FlightStatus:
        """Take control of the armed vehicle. `confirmed_plan_hash` is the plan's `hash_hex`."""
        request = pb.StartFlightRequest(
            flight_id=flight_id, confirmed_plan_hash=confirmed_plan_hash
        )
        with self._open_stub() as stub:
            return stub.StartFlight(request, timeout=_RPC_TIMEOUT_S)

    def send_command(self, command: Command, flight_id: str = "") -> pb.FlightStatus:
        request = flight_messages.build_command_message(command, flight_id)
        with self._open_stub() as stub:
            return stub.SendFlightCommand(request, timeout=_RPC_TIMEOUT_S)

    def fetch_plan(self, flight_id: str = "") -> FlightPlan:
        """Return the plan that the drone now flies."""
        from wingline.execution.flight_plan import parse_flight_plan  # A command needs no map.

        request = pb.FlightSelector(flight_id=flight_id)
        with self._open_stub() as stub:
            response = stub.GetFlightPlan(request, timeout=_TRANSFER_TIMEOUT_S)
        return parse_flight_plan(response.content)

    def replace_plan(self, plan: FlightPlan, flight_id: str = "") -> pb.FlightStatus:
        file = pb.FlightPlanFile(content=plan.to_bytes())
        request = pb.ReplaceFlightPlanRequest(flight_id=flight_id, plan=file)
        with self._open_stub() as stub:
            return stub.ReplaceFlightPlan(request, timeout=_TRANSFER_TIMEOUT_S)

    def fetch_log(
        self, flight_id: str = "", include_plans: bool = False
    ) -> tuple[VehicleLog, list[bytes]]:
        """Return the on-board log of a flight, by default the loaded one, and its plans' files."""
        request = pb.FlightLogRequest(flight_id=flight_id, include_plans=include_plans)
        with self._open_stub() as stub:
            response = stub.GetFlightLog(request, timeout=_TRANSFER_TIMEOUT_S)
        return flight_messages.parse_log_message(response), [f.content for f in response.plans]

    def close(self) -> None:
        for client in (self._fleet, *self._clients.values()):
            client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _open_stub(self) -> Iterator[FlightStub]:
        if not (port := self._port or self._fleet.status().ports.get("flight_port")):
            raise RefusalError(
                f"flight control is off on {self.address}: start its services with "
                "WINGLINE_FLIGHT_CONTROL=1, or `wingline up --flight-control`"
            )
        with self._lock:
            if port not in self._clients:
                self._clients[port] = GrpcClient(self._fleet.host, port)
            self._port, client = port, self._clients[port]
        try:
            with client.convert_rpc_errors():
                yield FlightStub(client.channel)
        except WinglineError as error:
            if not isinstance(error, RefusalError | InputError):
                self._port = None  # A restarted service may have another port.
            raise
