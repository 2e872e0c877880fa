"""Convert between a flight's state and logs and their protobuf messages."""

import math
from typing import TYPE_CHECKING, Any

from google.protobuf.message import Message

from wingline.errors import InputError
from wingline.execution.flight_log import FlightEvent, LogHeader, TrackSample, VehicleLog
from wingline.execution.status import Command, ExecutorStatus, Phase
from wingline.mavlink.control.state import Vector, VehicleState
from wingline.v1 import flight_pb2 as pb

if TYPE_CHECKING:
    from wingline.execution.flight_plan import FlightPlan

CONTROLLED_PHASES = frozenset(Phase) - {Phase.READY, Phase.LANDED, Phase.RELEASED}
"""The phases in which the executor commands the vehicle."""

_TELEMETRY_TIMEOUT_S = 3.0


def build_command_message(command: Command, flight_id: str) -> pb.FlightCommand:
    if command.name not in pb.FlightCommand.Type.keys():  # noqa: SIM118
        raise InputError(f"command={command} needs a confirmation: call start_flight")
    return pb.FlightCommand(flight_id=flight_id, type=command.name)


def parse_command_message(message: pb.FlightCommand) -> Command:
    if not message.type or message.type not in pb.FlightCommand.Type.values():
        raise InputError(f"type={message.type} is not a flight command")
    return Command[pb.FlightCommand.Type.Name(message.type)]


def build_telemetry_message(state: VehicleState) -> pb.VehicleTelemetry | None:
    """Return None if the autopilot is silent, since its last state may no longer be true."""
    if state.heartbeat_age_s > _TELEMETRY_TIMEOUT_S:
        return None
    fields: dict[str, Any] = {}
    if gnss := state.gnss:
        fields |= {"gnss_fix_type": gnss.fix_type, "satellite_count": gnss.satellite_count}
        fields |= {"horizontal_accuracy_m": gnss.horizontal_accuracy_m, "hdop": gnss.hdop}
    if state.global_position:
        fields["latitude_deg"], fields["longitude_deg"], fields["altitude_m"] = (
            state.global_position
        )
        fields["speed_mps"] = math.hypot(*state.velocity_mps[:2])
        fields["climb_rate_mps"] = state.velocity_mps[2]
    return pb.VehicleTelemetry(
        flight_mode=state.flight_mode,
        is_armed=state.is_armed,
        is_landed=state.is_landed,
        battery_fraction=state.battery_fraction,
        battery_voltage_v=state.battery_voltage_v,
        height_above_home_m=state.height_above_home_m,
        **fields,
    )


def build_execution_message(
    status: ExecutorStatus, plan: FlightPlan, vehicle_index: int, position_m: Vector | None
) -> pb.ExecutionStatus:
    """Return every field but the flight's id and the radio's statistics."""
    names, nearest_peer = plan.vehicle_names, status.nearest_peer
    height_m = math.nan
    if position_m:
        height_m = position_m[2] - float(plan.airspace.sample_ground_m(position_m))
    has_reached_landing = status.progress_s > plan.landing_start_s[vehicle_index]
    duration_s = float(plan.touchdown_s[vehicle_index])
    is_complete = bool(status.phase is Phase.LANDED and has_reached_landing)
    return pb.ExecutionStatus(
        vehicle_index=vehicle_index,
        vehicle_name=names[vehicle_index],
        vehicle_count=plan.vehicle_count,
        phase=status.phase,
        reason=status.reason,
        wait_reason=status.wait_reason,
        blocking_vehicle="" if status.blocking_index is None else names[status.blocking_index],
        plan_hash=status.plan_hash.hex(),
        plan_revision=status.plan_revision,
        is_plan_pending=status.is_plan_pending,
        progress_s=duration_s if is_complete else min(status.progress_s, duration_s),
        duration_s=duration_s,
        is_complete=is_complete,
        is_stopped=status.is_stopped,
        setpoint=_build_position_message(status.setpoint_m),
        position=_build_position_message(position_m) if position_m else None,
        height_above_ground_m=height_m if math.isfinite(height_m) else None,
        tracking_error_m=status.tracking_error_m,
        separation_m=nearest_peer.distance_m if nearest_peer else None,
        peers=[
            pb.PeerLinkStatus(
                vehicle_name=names[peer.vehicle_index],
                report_age_s=peer.report_age_s,
                distance_m=peer.distance_m,
                is_silent=peer.is_silent,
                is_traffic=peer.is_traffic,
                has_same_plan=peer.has_same_plan,
            )
            for peer in status.peers
        ],
    )


def _build_position_message(position_m: Vector) -> pb.PlanPosition:
    return pb.PlanPosition(east_m=position_m[0], north_m=position_m[1], up_m=position_m[2])


def parse_position_message(message: pb.PlanPosition) -> Vector:
    return message.east_m, message.north_m, message.up_m


def extract_log_header(message: pb.ExecutionStatus | pb.FlightLog) -> LogHeader:
    return LogHeader(
        flight_id=message.flight_id,
        vehicle_index=message.vehicle_index,
        vehicle_name=message.vehicle_name,
    )


def extract_track_sample(status: pb.FlightStatus) -> TrackSample:
    """Return the sample of a status that has `execution`."""
    execution = status.execution
    fields = _get_fields(status.telemetry) | _get_fields(execution)
    if execution.HasField("position"):
        fields["east_m"], fields["north_m"], fields["up_m"] = parse_position_message(
            execution.position
        )
    values = {name: fields[name] for name in TrackSample.model_fields if name in fields}
    for name, value in values.items():
        if isinstance(value, float):
            digit_count = 7 if name.endswith("_deg") else 3
            values[name] = round(value, digit_count) if math.isfinite(value) else None
    return TrackSample(time_s=round(status.time_s, 3), **values)


def build_event_message(event: FlightEvent) -> pb.FlightEvent:
    return pb.FlightEvent(**event.model_dump())


def parse_event_message(message: pb.FlightEvent) -> FlightEvent:
    return FlightEvent(time_s=message.time_s, name=message.name, message=message.message)


def build_log_message(log: VehicleLog) -> pb.FlightLog:
    return pb.FlightLog(
        **log.header.model_dump(exclude={"format_version"}),
        samples=[pb.TrackSample(**sample.model_dump()) for sample in log.samples],
        events=map(build_event_message, log.events),
    )


def parse_log_message(message: pb.FlightLog) -> VehicleLog:
    return VehicleLog(
        extract_log_header(message),
        [TrackSample(**_get_fields(sample)) for sample in message.samples],
        [parse_event_message(event) for event in message.events],
    )


def _get_fields(message: Message) -> dict[str, Any]:
    return {descriptor.name: value for descriptor, value in message.ListFields()}
