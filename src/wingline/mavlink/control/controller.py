"""Stream setpoints to GUIDED or OFFBOARD, from take-off to landing. It never arms a vehicle."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pymavlink.dialects.v20 import common as mav

from wingline.errors import RefusalError
from wingline.geo.points import AltitudeFrame, GeoPoint
from wingline.mavlink.connection import Vehicle
from wingline.mavlink.control.disturbance import DisturbanceObserver
from wingline.mavlink.control.modes import CONTROL_MODES, get_mode_name, get_mode_parameters
from wingline.mavlink.control.monitor import POSITION_TIMEOUT_S, STATUS_TIMEOUT_S, VehicleMonitor
from wingline.mavlink.control.payload import send_payload_command
from wingline.mavlink.control.requirements import list_parameter_aliases
from wingline.mavlink.control.state import (
    ControlState,
    FlightAction,
    Setpoint,
    Vector,
    VehicleCommand,
    VehicleState,
)
from wingline.mavlink.control.watchdog import WatchdogHeartbeat
from wingline.mavlink.parameter_protocol import ParameterCache

log = logging.getLogger(__name__)

_STREAMING_STATES = ControlState.ACQUIRING, ControlState.ACTIVE
# PX4 refuses a rate for HEARTBEAT, which is the only report of the mode on both autopilots.
_HEARTBEAT_POLL_INTERVAL_S = 0.2
_RETRY_INTERVAL_S = 0.5
_OFFBOARD_STREAM_S = 0.3  # PX4 enters OFFBOARD only while it receives setpoints.
_MODE_TIMEOUT_S = 5.0
# Together these descend at 0.7 m/s. A setpoint that is not below a landed PX4 starts a take-off.
_DESCENT_RATE_MPS, _DESCENT_LEAD_M = 0.4, 0.3
_DESCENT_TIMEOUT_S = 15.0
_AIRBORNE_HEIGHT_M = 0.3
_LIFT_OFF_HEIGHT_M = 1.5  # The lowest setpoint after a take-off, until the path rises above it.
_TAKEOFF_RATE_MPS = 0.01  # A setpoint that climbs faster than this starts the take-off.
_HEADING_SPEED_MPS = 1.0  # Below this speed the heading is held.
_YAW_RATE_RPS = math.radians(30)
_IGNORE_YAW_RATE = mav.POSITION_TARGET_TYPEMASK_YAW_RATE_IGNORE
_IGNORE_YAW = mav.POSITION_TARGET_TYPEMASK_YAW_IGNORE


class FlightController:
    """One vehicle's flight control. Nothing blocks, and every `now_s` is on the monotonic clock.

    A mode is requested only in response to a heartbeat that still shows the previous mode, and
    never after the autopilot has accepted it, so that it does not undo the pilot's mode change.
    """

    def __init__(self) -> None:
        self.monitor = VehicleMonitor()
        self.parameters = ParameterCache()
        self.vehicle: Vehicle | None = None
        self._pad_m: Vector | None = None
        self._watchdog = WatchdogHeartbeat()
        self._has_pilot_control = False  # Another mode was seen since Wingline last had control.
        self._reset_flight()

    def _reset_flight(self) -> None:
        self._control, self._reason = ControlState.IDLE, ""
        self._mode = self._requested_mode = ""  # The confirmed mode, and a pending change.
        self._is_mode_accepted = self._has_taken_off = self._is_airborne = False
        self._has_cleared_pad = False
        self._mode_deadline_s = self._next_mode_request_s = self._next_takeoff_request_s = 0.0
        self._next_poll_s = self._setpoint_time_s = 0.0
        self._setpoint: Setpoint | None = None
        self._descent_deadline_s = 0.0
        self._yaw: float | None = None
        self._observer = DisturbanceObserver()

    @property
    def is_prepared(self) -> bool:
        return self._pad_m is not None

    @property
    def has_control(self) -> bool:
        return self._control in (*_STREAMING_STATES, ControlState.LANDING)

    @property
    def has_pending_parameters(self) -> bool:
        return self.parameters.is_pending

    def prepare_flight(
        self, origin: GeoPoint, pad_m: Vector, up_offset_m: float | None = None
    ) -> None:
        """Start a new flight in the frame of `origin`, and read the audited parameters again.

        Until take-off, the vehicle on the ground is taken to be at the height of `pad_m`. To report
        on a flight that has started, pass the `monitor.up_offset_m` that this gave at its start.
        """
        if self.has_control:
            raise RefusalError(f"a flight is in progress: control is {self._control}")
        self._reset_flight()
        self._pad_m, self.parameters = pad_m, ParameterCache()
        self.monitor.set_plan_origin(origin, up_offset_m)
        self._has_taken_off = up_offset_m is not None

    def get_state(self, now_s: float) -> VehicleState:
        state = self.monitor.get_state(now_s)
        is_lifting_off = self._control == ControlState.ACTIVE and not self._is_airborne
        return replace(
            state,
            is_landed=state.is_landed or is_lifting_off,
            control=self._control,
            control_reason=self._reason,
        )

    def handle_message(self, message: Any, now_s: float) -> None:
        """Handle a message from the autopilot of `vehicle`."""
        self._check_link(now_s)
        self.monitor.handle_message(message, now_s)
        match message.get_type():
            case "HEARTBEAT":
                self._handle_heartbeat(message, now_s)
            case "COMMAND_ACK" if message.command == mav.MAV_CMD_DO_SET_MODE:
                self._is_mode_accepted |= message.result == mav.MAV_RESULT_ACCEPTED
            case "PARAM_VALUE":
                self.parameters.store_value(self.monitor.autopilot, message)
            case "LOCAL_POSITION_NED" if self._pad_m:
                self._handle_position(message, self._pad_m, now_s)
                self._stream_descent(now_s)

    def step(self, now_s: float) -> None:
        """Send the periodic requests. Call it several times a second."""
        self._check_link(now_s)
        if not (vehicle := self.vehicle):
            return
        is_flown = self.has_control or self._has_pilot_control
        if self.is_prepared and (is_flown or self.monitor.is_on_ground(now_s)):
            self._watchdog.send_if_due(vehicle, now_s)
        if self.has_control and now_s >= self._next_poll_s:
            self._next_poll_s = now_s + _HEARTBEAT_POLL_INTERVAL_S
            if self.monitor.get_age_s("LOCAL_POSITION_NED", now_s) > _HEARTBEAT_POLL_INTERVAL_S:
                self._stream_descent(now_s)
            vehicle.send_command(mav.MAV_CMD_REQUEST_MESSAGE, mav.MAVLINK_MSG_ID_HEARTBEAT)
        elif self.is_prepared and self._control == ControlState.IDLE:
            aliases = list_parameter_aliases(vehicle.autopilot)
            self.parameters.request_values(vehicle, aliases, now_s)

    def send_command(self, command: VehicleCommand, now_s: float) -> None:
        """Send the executor's command. It is ignored once control has ended."""
        self._check_link(now_s)
        if isinstance(command, Setpoint):
            if self._control == ControlState.IDLE:
                self._acquire_control(now_s)
            self._stream_setpoint(command, now_s)
        elif command == FlightAction.RELEASE and self._control in _STREAMING_STATES:
            self._end_control(ControlState.RELEASED, "control was released")
        elif command == FlightAction.LAND and self._control == ControlState.ACQUIRING:
            self._end_control(ControlState.RELEASED, "the flight ended before take-off")
        elif command == FlightAction.LAND and self._control == ControlState.ACTIVE:
            # PX4's land mode would lose the feed-forward of the wind, and drift by metres.
            is_px4 = self.monitor.autopilot == "px4"
            self._control = ControlState.LANDING
            self._descent_deadline_s = now_s + (_DESCENT_TIMEOUT_S if is_px4 else 0)
            self._stream_descent(now_s)

    def send_payload_command(
        self, command: int, params: Sequence[float], frame: AltitudeFrame | None = None
    ) -> None:
        """Send one of the plan's camera or gimbal commands. It is ignored without control."""
        if self.vehicle and self.has_control:
            send_payload_command(self.vehicle, command, params, frame)

    def request_landing(self, now_s: float) -> None:
        """Land a vehicle that holds because its setpoints stopped, on an operator's command."""
        state, modes = self.get_state(now_s), CONTROL_MODES[self.monitor.autopilot]
        is_holding = self.monitor.is_supported and state.flight_mode == modes.setpoint
        if self.has_control or state.is_landed or not is_holding:
            raise RefusalError(
                f"the vehicle is not holding in {modes.setpoint} without control: its mode is "
                f"{state.flight_mode or 'unknown'}, and control is {self._control}"
            )
        if self._has_pilot_control:
            raise RefusalError(f"only the pilot can land the vehicle, who chose {modes.setpoint}")
        self._control, self._mode, self._reason = ControlState.LANDING, state.flight_mode, ""
        self._setpoint = None
        self._request_mode(modes.land, now_s)

    def _acquire_control(self, now_s: float) -> None:
        state = self.get_state(now_s)
        if self._has_taken_off:
            self._end_control(ControlState.RELEASED, "an interrupted flight is not resumed")
        elif not self.monitor.is_supported:
            self._end_control(ControlState.RELEASED, "no PX4 or ArduCopter multirotor is connected")
        elif not (state.is_armed and state.flight_mode):
            self._end_control(ControlState.RELEASED, "the vehicle is not armed")
        elif not self.monitor.is_on_ground(now_s):
            self._end_control(ControlState.RELEASED, "the vehicle is not on the ground")
        elif state.position_m is None:
            self._end_control(ControlState.RELEASED, "the vehicle's position is unknown")
        else:
            self._control, self._mode = ControlState.ACQUIRING, state.flight_mode
            self._request_mode(CONTROL_MODES[self.monitor.autopilot].setpoint, now_s)
            self._next_mode_request_s += _OFFBOARD_STREAM_S

    def _request_mode(self, mode: str, now_s: float) -> None:
        self._requested_mode, self._is_mode_accepted = mode, False
        self._next_mode_request_s, self._mode_deadline_s = now_s, now_s + _MODE_TIMEOUT_S

    def _handle_heartbeat(self, message: Any, now_s: float) -> None:
        autopilot = self.monitor.autopilot
        mode = get_mode_name(autopilot, message.custom_mode)
        setpoint_mode, land_mode = CONTROL_MODES[autopilot]
        self._has_pilot_control = not self.has_control and (
            self._has_pilot_control or mode != setpoint_mode
        )
        if not self.has_control:
            return
        if not message.base_mode & mav.MAV_MODE_FLAG_SAFETY_ARMED:
            if self._control == ControlState.LANDING:
                self._end_control(ControlState.RELEASED, "the vehicle has landed")
            else:
                self._end_control(ControlState.OVERRIDDEN, "the vehicle was disarmed")
        elif mode == self._requested_mode:
            self._mode, self._requested_mode = mode, ""
            self._control = ControlState.LANDING if mode == land_mode else ControlState.ACTIVE
        elif mode != self._mode:
            reason = f"the pilot or a failsafe changed the mode from {self._mode} to {mode}"
            self._end_control(ControlState.OVERRIDDEN, reason)
        elif self._requested_mode:
            self._send_mode_request(now_s)
        elif mode == land_mode and self.monitor.is_on_ground(now_s):
            self._end_control(ControlState.RELEASED, "the vehicle has landed")

    def _send_mode_request(self, now_s: float) -> None:
        if now_s > self._mode_deadline_s:
            reason = f"the autopilot did not enter {self._requested_mode} in {_MODE_TIMEOUT_S:g} s"
            self._end_control(ControlState.RELEASED, reason)
        elif self.vehicle and now_s >= self._next_mode_request_s and not self._is_mode_accepted:
            self._next_mode_request_s = now_s + _RETRY_INTERVAL_S
            self.vehicle.send_command(
                mav.MAV_CMD_DO_SET_MODE,
                mav.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED,
                *get_mode_parameters(self.monitor.autopilot, self._requested_mode),
            )

    def _handle_position(self, message: Any, pad_m: Vector, now_s: float) -> None:
        if self.monitor.is_on_ground(now_s):
            if not self._has_taken_off and (self.has_control or not self._reason):
                self.monitor.calibrate_altitude(pad_m[2], now_s)
        elif self._has_taken_off and not self._is_airborne:
            position_m = self.monitor.get_state(now_s).position_m
            self._is_airborne = bool(position_m and position_m[2] > pad_m[2] + _AIRBORNE_HEIGHT_M)
        attitude = self.monitor.get_message("ATTITUDE", now_s, POSITION_TIMEOUT_S)
        has_attitude = attitude and math.isfinite(attitude.roll + attitude.pitch + attitude.yaw)
        if (
            self.monitor.autopilot == "px4"
            and has_attitude
            and not self.monitor.is_on_ground(now_s)
        ):
            age_s = self.monitor.get_age_s("LOCAL_POSITION_NED", now_s)
            self._observer.update(message, attitude, now_s - age_s)
        else:
            self._observer = DisturbanceObserver()

    def _check_link(self, now_s: float) -> None:
        """End control after a gap in the heartbeats, which may have hidden a mode change."""
        if self.has_control and self.monitor.get_age_s("HEARTBEAT", now_s) > STATUS_TIMEOUT_S:
            reason = f"no autopilot heartbeat was received for {STATUS_TIMEOUT_S:g} s"
            self._end_control(ControlState.RELEASED, reason)

    def _end_control(self, control: ControlState, reason: str) -> None:
        log.info("flight control ended: %s", reason)
        self._control, self._reason, self._requested_mode = control, reason, ""
        self._has_pilot_control = control == ControlState.OVERRIDDEN

    def _stream_setpoint(self, setpoint: Setpoint, now_s: float) -> None:
        if not (self._control in _STREAMING_STATES and self.vehicle and self._pad_m):
            return
        values = *setpoint.position_m, *setpoint.velocity_mps, *setpoint.acceleration_mps2
        if not all(map(math.isfinite, values)):
            self._end_control(ControlState.RELEASED, f"{setpoint} is not finite")
            return
        self._setpoint = setpoint
        if self._control == ControlState.ACTIVE and setpoint.velocity_mps[2] > _TAKEOFF_RATE_MPS:
            self._has_taken_off = True
        lift_off_m = self._pad_m[2] + _LIFT_OFF_HEIGHT_M
        self._has_cleared_pad |= self._has_taken_off and setpoint.position_m[2] > lift_off_m
        if not self._has_taken_off:  # PX4 takes off for any setpoint above its noisy estimate.
            setpoint = Setpoint((*setpoint.position_m[:2], self._pad_m[2] - _LIFT_OFF_HEIGHT_M))
        elif not self._has_cleared_pad:
            setpoint = Setpoint((*setpoint.position_m[:2], lift_off_m), setpoint.velocity_mps)
        is_takeoff_due = self._has_taken_off and not self._is_airborne
        if self.vehicle.autopilot == "ardupilot" and self.monitor.is_on_ground(now_s):
            # On the ground, GUIDED ignores setpoints, and a setpoint cancels its take-off.
            if is_takeoff_due:
                self._send_takeoff_request(self.vehicle, now_s)
        else:
            self._send_setpoint(self.vehicle, setpoint, now_s)

    def _stream_descent(self, now_s: float) -> None:
        """While landing, descend by setpoints until the autopilot has entered its land mode."""
        modes = CONTROL_MODES[self.monitor.autopilot]
        is_landing = self._control == ControlState.LANDING and self._mode == modes.setpoint
        if not (is_landing and self.vehicle and self._setpoint):
            return
        position_m = self.monitor.get_state(now_s).position_m
        is_descent_over = self.monitor.is_on_ground(now_s) or now_s >= self._descent_deadline_s
        if (is_descent_over or not position_m) and not self._requested_mode:
            self._request_mode(modes.land, now_s)
        if position_m:
            target_m = *self._setpoint.position_m[:2], position_m[2] - _DESCENT_LEAD_M
            descent = Setpoint(target_m, (0, 0, -_DESCENT_RATE_MPS))
            self._send_setpoint(self.vehicle, descent, now_s)

    def _send_takeoff_request(self, vehicle: Vehicle, now_s: float) -> None:
        height_m = self.monitor.get_state(now_s).height_above_home_m
        if height_m is not None and now_s >= self._next_takeoff_request_s:
            self._next_takeoff_request_s = now_s + _RETRY_INTERVAL_S
            vehicle.send_command(mav.MAV_CMD_NAV_TAKEOFF, *[0] * 6, height_m + _LIFT_OFF_HEIGHT_M)

    def _send_setpoint(self, vehicle: Vehicle, setpoint: Setpoint, now_s: float) -> None:
        if not (position_m := self.monitor.convert_to_ekf_frame(setpoint.position_m)):
            self._end_control(ControlState.RELEASED, "the autopilot's local origin is unknown")
            return
        east_mps, north_mps, up_mps = setpoint.velocity_mps
        east_mps2, north_mps2, up_mps2 = setpoint.acceleration_mps2
        drag_mps2, drift_mps = self._observer.drag_mps2, self._observer.drift_mps
        yaw = self._update_yaw(setpoint.velocity_mps, now_s)
        vehicle.connection.protocol.set_position_target_local_ned_send(
            0,
            *vehicle.target_ids,
            mav.MAV_FRAME_LOCAL_NED,
            _IGNORE_YAW_RATE | (_IGNORE_YAW if yaw is None else 0),
            *position_m,
            *(north_mps - drift_mps.real, east_mps - drift_mps.imag, -up_mps),
            *(north_mps2 - drag_mps2.real, east_mps2 - drag_mps2.imag, -up_mps2),
            yaw or 0,
            0,
        )

    def _update_yaw(self, velocity_mps: Vector, now_s: float) -> float | None:
        """Turn PX4 towards its course, as ArduCopter does by itself. None sends no yaw."""
        step_s, self._setpoint_time_s = now_s - self._setpoint_time_s, now_s
        if self.monitor.autopilot != "px4":
            return None
        if self._yaw is None or not self._has_taken_off:
            attitude = self.monitor.get_message("ATTITUDE", now_s, POSITION_TIMEOUT_S)
            self._yaw = attitude.yaw if attitude and math.isfinite(attitude.yaw) else None
        elif math.hypot(*velocity_mps[:2]) > _HEADING_SPEED_MPS:
            error = math.remainder(math.atan2(*velocity_mps[:2]) - self._yaw, math.tau)
            turn = math.copysign(min(abs(error), _YAW_RATE_RPS * step_s), error)
            self._yaw = math.remainder(self._yaw + turn, math.tau)
        return self._yaw
