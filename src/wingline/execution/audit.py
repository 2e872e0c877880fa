"""The preflight audit of one vehicle: its position, fix, battery and parameters."""

import math
from collections.abc import Iterator

import numpy as np

from wingline.execution.flight_plan import FlightPlan
from wingline.mavlink.connection import Vehicle
from wingline.mavlink.control.controller import FlightController
from wingline.mavlink.control.requirements import FlightEnvelope, list_requirements
from wingline.mavlink.control.state import GnssStatus, VehicleState

MIN_BATTERY_FRACTION = 0.4
_MIN_FIX_TYPE = 3
_MIN_SATELLITE_COUNT = 6
_MAX_HDOP = 2.0


def audit_vehicle(
    flight: FlightController, plan: FlightPlan, vehicle_index: int, now_s: float
) -> list[str]:
    """Return each reason why the vehicle must not fly `plan`, with its remedy. It does not block.

    `flight` must have been prepared for this plan. The vehicle need not be armed yet.
    """
    state = flight.get_state(now_s)
    if not (state.flight_mode and flight.vehicle):
        return ["no autopilot heartbeat is received: check the MAVLink link"]
    if not flight.monitor.is_supported:
        return ["the vehicle is not a multirotor that runs PX4 or ArduCopter"]
    return [
        *_check_position(state, plan, vehicle_index),
        *_check_gnss(state.gnss, plan.limits.position_error_m),
        *_check_battery(state.battery_fraction),
        *_check_parameters(flight, flight.vehicle, measure_flight_envelope(plan, vehicle_index)),
    ]


def measure_flight_envelope(plan: FlightPlan, vehicle_index: int) -> FlightEnvelope:
    """Return the plan's rate limits, which returns also use, and the vehicle's reach."""
    limits = plan.limits
    offsets_m = plan.positions_m[vehicle_index] - plan.pads_m[vehicle_index]
    return FlightEnvelope(
        limits.speed_mps,
        limits.climb_rate_mps,
        limits.descent_rate_mps,
        math.ceil(np.hypot(*offsets_m.T[:2]).max() + limits.position_error_m),
        math.ceil(offsets_m[:, 2].max() + limits.position_error_m),
    )


def _check_position(state: VehicleState, plan: FlightPlan, vehicle_index: int) -> Iterator[str]:
    if not state.is_landed:
        yield "the vehicle is not on the ground: a flight starts on its pad"
        return
    if state.position_m is None:
        yield "the autopilot reports no position or no local origin: wait for its estimator"
        return
    east_m, north_m = (plan.pads_m[vehicle_index, :2] - state.position_m[:2]).tolist()
    if (distance_m := math.hypot(east_m, north_m)) > plan.limits.position_error_m:
        bearing_deg = math.degrees(math.atan2(east_m, north_m)) % 360
        yield (
            f"the vehicle is {distance_m:.1f} m from the pad of {plan.vehicle_names[vehicle_index]}"
            f", which is more than position_error_m={plan.limits.position_error_m:g}: move it on a "
            f"bearing of {bearing_deg:.0f} degrees, or plan from where it stands"
        )


def _check_gnss(gnss: GnssStatus | None, position_error_m: float) -> Iterator[str]:
    if gnss is None or gnss.fix_type < _MIN_FIX_TYPE:
        yield "the GNSS receiver has no 3D fix"
    elif gnss.satellite_count is not None and gnss.satellite_count < _MIN_SATELLITE_COUNT:
        yield f"the fix has {gnss.satellite_count} satellites, and needs {_MIN_SATELLITE_COUNT}"
    elif gnss.horizontal_accuracy_m is not None:
        if gnss.horizontal_accuracy_m > position_error_m:
            yield (
                f"the fix is accurate to {gnss.horizontal_accuracy_m:.1f} m, which is more than "
                f"position_error_m={position_error_m:g}: wait, or plan with a larger position error"
            )
    elif gnss.hdop is None:
        yield "the GNSS receiver reports neither its accuracy nor its HDOP"
    elif gnss.hdop > _MAX_HDOP:
        yield f"the fix has an HDOP of {gnss.hdop:.1f}, and needs at most {_MAX_HDOP:g}"


def _check_battery(fraction: float | None) -> Iterator[str]:
    if fraction is None:
        yield "the autopilot reports no battery charge: set up its battery monitor and capacity"
    elif fraction < MIN_BATTERY_FRACTION:
        yield f"the battery is at {fraction:.0%}, and a start needs {MIN_BATTERY_FRACTION:.0%}"


def _check_parameters(
    flight: FlightController, vehicle: Vehicle, envelope: FlightEnvelope
) -> Iterator[str]:
    if flight.has_pending_parameters:
        yield "the autopilot's parameters are still being read"
        return
    values = flight.parameters.values
    for requirement in list_requirements(vehicle.autopilot, vehicle.system_id, envelope, values):
        if mismatch := requirement.find_mismatch(values):
            yield mismatch
