"""The on-board link to the autopilot: telemetry, gimbal control and flight control."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from pymavlink.dialects.v20 import common as mav

from wingline.errors import RefusalError
from wingline.geo import pinhole
from wingline.geo.arrays import Floats
from wingline.geo.geodesy import LocalFrame
from wingline.geo.points import GeoPoint
from wingline.geo.pose import CameraPose
from wingline.mavlink.connection import MavlinkConnection, Vehicle
from wingline.mavlink.control.controller import FlightController
from wingline.mavlink.control.monitor import FLIGHT_RATES_HZ, STATUS_RATES_HZ
from wingline.mavlink.gimbal.controller import AimFunction, GimbalController
from wingline.mavlink.parameter_protocol import request_parameter
from wingline.mavlink.proximity import PROXIMITY_RATES_HZ, ProximityMonitor
from wingline.mavlink.telemetry import INFORMATION_MESSAGES, MESSAGE_RATES_HZ, Telemetry

_RECEIVE_TIMEOUT_S = 0.05
_TELEMETRY_REQUEST_INTERVAL_S = 5.0
_PARAMETER_INTERVAL_S = 0.5
_RC_RATE_HZ = 20
_TRACK_TIMEOUT_S = 2.0
# Nearer to the nadir, a small movement of the target would cause a large change of yaw.
_YAW_HOLD_PITCH_DEG = 82.0

type _BoxCenters = dict[int, tuple[float, float]]  # By track id.


class _FrameDetections(NamedTuple):
    received_s: float
    captured_s: float
    size_px: tuple[int, int]
    centers_px: _BoxCenters


class VehicleLink:
    """One thread calls `poll_message`. Other threads must hold `lock` for any access."""

    def __init__(
        self,
        address: str,
        system_id: int | None = None,
        fixed_pitch_deg: float | None = None,
        fov_deg: float | None = None,
        rate_dps: float = 30.0,
    ) -> None:
        self._connection = MavlinkConnection(address, is_onboard=True)
        self.lock = threading.RLock()
        self.telemetry = Telemetry(fixed_pitch_deg)
        self.gimbal = GimbalController(self._connection.protocol, self.telemetry, rate_dps)
        self.flight = FlightController()
        self.proximity = ProximityMonitor(self.flight.monitor)
        self.followed_track_id: int | None = None
        self._system_id, self._fov_deg = system_id, fov_deg
        self._telemetry_requested_s = self._parameters_requested_s = -math.inf
        self._has_flight_rates = False
        self._rotations: deque[tuple[float, Floats]] = deque(maxlen=100)
        self._frames: deque[_FrameDetections] = deque(maxlen=120)

    def close(self) -> None:
        with self.lock, suppress(OSError):
            self.gimbal.release_control()
        self._connection.close()

    @property
    def fov_deg(self) -> float | None:
        return self._fov_deg or self.telemetry.fov_deg

    def has_queued_data(self) -> bool:
        return self._connection.has_queued_data()

    def poll_message(self, timeout_s: float = _RECEIVE_TIMEOUT_S) -> CameraPose | None:
        """Handle at most one message, and return the camera's pose if the message updated it."""
        message = self._connection.receive_message(timeout_s)
        now_s = time.monotonic()
        with self.lock, suppress(RefusalError):
            self.gimbal.step(now_s)
            vehicle = self._select_vehicle()
            self._request_parameters(vehicle, now_s)
            self._request_telemetry(vehicle, now_s)
            self.flight.step(now_s)
            if not message:
                return None
            if vehicle.is_sender(message):
                self.flight.handle_message(message, now_s)
            if message.get_srcSystem() == vehicle.system_id:
                self.proximity.handle_message(message, now_s)
            is_trusted = _is_trusted(message, vehicle)
            is_updated = is_trusted and self.telemetry.handle_message(message, now_s)
            self.gimbal.handle_message(message, now_s)
            if is_updated:
                self._rotations.append((now_s, self.telemetry.compute_camera_rotation(now_s)))
                return self.get_camera_pose()
        return None

    def get_camera_pose(self) -> CameraPose:
        """Return the current pose, or raise `RefusalError` with the reason why it is unknown."""
        self._select_vehicle()
        return self.telemetry.compute_camera_pose(time.monotonic())

    def record_detections(
        self, captured_s: float, size_px: tuple[int, int], centers_px: _BoxCenters
    ) -> None:
        """Record the box centres of one frame, for `follow_track`. `captured_s` is monotonic."""
        self._frames.append(_FrameDetections(time.monotonic(), captured_s, size_px, centers_px))

    def point_gimbal(self, pitch_deg: float, yaw_deg: float) -> None:
        def compute_aim(now_s: float) -> tuple[float, float]:
            return self.telemetry.get_heading_deg(now_s) + yaw_deg, pitch_deg

        self._acquire_gimbal(compute_aim, follows_heading=True)

    def point_gimbal_at(self, latitude_deg: float, longitude_deg: float, altitude_m: float) -> None:
        def compute_direction(now_s: float) -> Floats:
            pose = self.telemetry.compute_camera_pose(now_s)
            local_frame = LocalFrame(GeoPoint(pose.latitude_deg, pose.longitude_deg))
            east_m, north_m = local_frame.to_meters([longitude_deg, latitude_deg])
            return np.array([north_m, east_m, pose.altitude_m - altitude_m])

        self._acquire_gimbal(self._create_aim_function(compute_direction))

    def follow_track(self, track_id: int) -> None:
        def compute_direction(now_s: float) -> Floats:
            if not (fov_deg := self.fov_deg):
                raise RefusalError("the field of view is not known: set WINGLINE_CAMERA_FOV_DEG")
            frame = next((f for f in reversed(self._frames) if track_id in f.centers_px), None)
            if not (frame and now_s - frame.received_s < _TRACK_TIMEOUT_S and self._rotations):
                raise RefusalError(f"target {track_id} is not in view")
            # Use the rotation at the capture time: the current one would cause overshoot.
            _, rotation = min(self._rotations, key=lambda sample: abs(sample[0] - frame.captured_s))
            to_rays = pinhole.compute_pixel_to_ray_matrix(rotation, fov_deg, *frame.size_px)
            return pinhole.compute_ray_directions(to_rays, frame.centers_px[track_id])[0]

        self._acquire_gimbal(self._create_aim_function(compute_direction))
        self.followed_track_id = track_id

    def _acquire_gimbal(self, aim_function: AimFunction, follows_heading: bool = False) -> None:
        self._select_vehicle()
        self.gimbal.acquire_control(aim_function, time.monotonic(), follows_heading)
        self.followed_track_id = None

    def _create_aim_function(self, compute_direction: Callable[[float], Floats]) -> AimFunction:
        def compute_aim(now_s: float) -> tuple[float, float]:
            north, east, down = compute_direction(now_s).tolist()
            pitch_deg = math.degrees(math.atan2(-down, math.hypot(north, east)))
            if pitch_deg < -_YAW_HOLD_PITCH_DEG:
                return self.gimbal.get_angles_deg(now_s)[0], pitch_deg
            return math.degrees(math.atan2(east, north)), pitch_deg

        return compute_aim

    def _select_vehicle(self) -> Vehicle:
        """Return the only matching vehicle, and send with its system id from now on."""
        if self.flight.vehicle and self.flight.has_control:
            return self.flight.vehicle  # A system that appears in flight must not end it.
        system_ids = [
            key for key in list(self._connection.vehicles) if self._system_id in (None, key)
        ]
        if not system_ids:
            raise RefusalError(f"no autopilot heartbeat was received on {self._connection.address}")
        if len(system_ids) > 1:
            raise RefusalError(f"systems {system_ids} share the link: set WINGLINE_MAVLINK_SYSTEM")
        self._connection.protocol.srcSystem = system_ids[0]
        self.flight.vehicle = self._connection.vehicles[system_ids[0]]
        return self.flight.vehicle

    def _request_telemetry(self, vehicle: Vehicle, now_s: float) -> None:
        """Request messages from all components, periodically because a reboot resets the rates."""
        is_due = now_s - self._telemetry_requested_s > _TELEMETRY_REQUEST_INTERVAL_S
        if not is_due and self._has_flight_rates == self.flight.is_prepared:
            return
        self._telemetry_requested_s, self._has_flight_rates = now_s, self.flight.is_prepared

        def send(command: int, message_type: str, interval_us: float = 0) -> None:
            parameters = getattr(mav, f"MAVLINK_MSG_ID_{message_type}"), interval_us, *[0] * 5
            self._connection.protocol.command_long_send(
                vehicle.system_id, 0, command, 0, *parameters
            )

        flight_rates_hz = FLIGHT_RATES_HZ | PROXIMITY_RATES_HZ if self._has_flight_rates else {}
        for message_type, rate_hz in (MESSAGE_RATES_HZ | STATUS_RATES_HZ | flight_rates_hz).items():
            send(mav.MAV_CMD_SET_MESSAGE_INTERVAL, message_type, 1e6 / rate_hz)
        if self._has_flight_rates:  # PX4's stream sends it only when it changes.
            send(mav.MAV_CMD_REQUEST_MESSAGE, "GPS_GLOBAL_ORIGIN")
        if vehicle.autopilot == "ardupilot":  # For the pilot's gimbal stick.
            send(mav.MAV_CMD_SET_MESSAGE_INTERVAL, "RC_CHANNELS", 1e6 / _RC_RATE_HZ)
        for message_type in INFORMATION_MESSAGES:
            if not self.telemetry.get_latest_message(message_type):
                send(mav.MAV_CMD_REQUEST_MESSAGE, message_type)

    def _request_parameters(self, vehicle: Vehicle, now_s: float) -> None:
        if now_s - self._parameters_requested_s >= _PARAMETER_INTERVAL_S:
            self._parameters_requested_s = now_s
            for name in self.telemetry.mount.list_missing_parameters():
                request_parameter(vehicle, name)


def _is_trusted(message: Any, vehicle: Vehicle) -> bool:
    """Accept only GIMBAL and CAMERA messages from peripherals: some send their own ATTITUDE."""
    is_same_system = message.get_srcSystem() == vehicle.system_id
    is_payload_message = message.get_type().startswith(("GIMBAL", "CAMERA"))
    return vehicle.is_sender(message) or (is_same_system and is_payload_message)
