"""The camera's pose, from one vehicle's MAVLink messages."""

import math
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import common as mav

from wingline.errors import RefusalError
from wingline.geo import pinhole
from wingline.geo.arrays import Floats
from wingline.geo.geodesy import LocalFrame
from wingline.geo.points import GeoPoint
from wingline.geo.pose import CameraPose
from wingline.mavlink.mounts import ArduPilotMount, Px4Mount, StandardMount

MAX_MESSAGE_AGE_S = 1.0
GIMBAL_ATTITUDE_MESSAGE = "GIMBAL_DEVICE_ATTITUDE_STATUS"
MESSAGE_RATES_HZ = {
    "GLOBAL_POSITION_INT": 10,
    "ATTITUDE": 20,
    GIMBAL_ATTITUDE_MESSAGE: 20,
    "GPS_RAW_INT": 2,
    "GIMBAL_MANAGER_STATUS": 2,
    "CAMERA_FOV_STATUS": 2,
    "CAMERA_SETTINGS": 2,
}
"""The messages that are requested from the vehicle."""

INFORMATION_MESSAGES = "GIMBAL_MANAGER_INFORMATION", "CAMERA_INFORMATION"

_STORED_MESSAGES = {*MESSAGE_RATES_HZ, *INFORMATION_MESSAGES, "HEARTBEAT", "RC_CHANNELS"}
_WIDEST_ZOOM_LEVEL = 1  # A percentage of the range, or in older cameras a magnification.
_REBOOT_STEP_MS = 2000  # A larger backward step of the autopilot's clock is a reboot.


class Telemetry:
    """The latest messages of one vehicle. A query for an unknown value raises `RefusalError`.

    `fixed_pitch_deg` is the pitch of a camera that has no gimbal.
    """

    def __init__(self, fixed_pitch_deg: float | None = None) -> None:
        self._fixed_pitch_deg = fixed_pitch_deg
        self._latest_messages: dict[str, tuple[float, Any]] = {}
        self.mount = StandardMount()
        self._mount_key: tuple[int, int] | None = None
        self._camera_fov_deg: float | None = None

    def handle_message(self, message: Any, now_s: float) -> bool:
        """Store `message`, and return whether it updates the camera's orientation."""
        name = message.get_type()
        if name == "PARAM_VALUE":
            self.mount.store_parameter(message)
        if name not in _STORED_MESSAGES or self._is_from_other_gimbal(message):
            return False
        if name == "CAMERA_FOV_STATUS" and not self._is_from_ardupilot(message):
            self._camera_fov_deg = message.hfov
        previous = self.get_latest_message(name) if name == "ATTITUDE" else None
        if previous and previous.time_boot_ms - message.time_boot_ms > _REBOOT_STEP_MS:
            self._mount_key = None
        self._latest_messages[name] = now_s, message
        self._select_mount()
        return name == (GIMBAL_ATTITUDE_MESSAGE if self._fixed_pitch_deg is None else "ATTITUDE")

    def get_latest_message(self, message_type: str, now_s: float = -math.inf) -> Any:
        """Return the latest message of a type; None if there is none or it is stale at `now_s`."""
        received_s, message = self._latest_messages.get(message_type, (math.inf, None))
        return message if now_s - received_s < MAX_MESSAGE_AGE_S else None

    @property
    def gimbal_manager_info(self) -> Any:
        return self.get_latest_message("GIMBAL_MANAGER_INFORMATION")

    @property
    def fov_deg(self) -> float | None:
        """The camera's reported field of view, or the nominal value while it is zoomed out."""
        fov_deg = self._camera_fov_deg or 0
        if not 0 < fov_deg < 180:
            fov_deg = self._get_nominal_fov_deg() if self._is_zoomed_out() else 0
        return fov_deg if 0 < fov_deg < 180 else None

    @property
    def home_elevation_m(self) -> float | None:
        fix = self.get_latest_message("GLOBAL_POSITION_INT")
        return (fix.alt - fix.relative_alt) / 1000 if fix and (fix.lat or fix.lon) else None

    def get_heading_deg(self, now_s: float) -> float:
        return self._get_attitude_deg(now_s)[0]

    def compute_camera_rotation(self, now_s: float) -> Floats:
        if self._fixed_pitch_deg is not None:
            body = pinhole.compute_rotation_matrix(*self._get_attitude_deg(now_s))
            return body @ pinhole.compute_rotation_matrix(0, self._fixed_pitch_deg)
        status = self.get_latest_message(GIMBAL_ATTITUDE_MESSAGE, now_s)
        if not status or not 0.9 < math.hypot(*status.q) < 1.1:
            raise RefusalError(
                "no gimbal reports its attitude; for a fixed camera, set WINGLINE_CAMERA_PITCH_DEG"
            )
        return self.mount.compute_rotation(status, self._get_attitude_deg(now_s))

    def compute_camera_pose(self, now_s: float) -> CameraPose:
        """Return the pose, with the last position extrapolated to `now_s` at its velocity."""
        if not (fix := self.get_latest_message("GLOBAL_POSITION_INT", now_s)):
            raise RefusalError("the autopilot sends no position")
        gnss = self.get_latest_message("GPS_RAW_INT")
        is_valid = (fix.lat or fix.lon) and abs(fix.lat) <= 9e8 and abs(fix.lon) <= 18e8
        if not is_valid or (gnss and gnss.fix_type < mav.GPS_FIX_TYPE_3D_FIX):
            raise RefusalError("the autopilot has no 3D fix")
        angles_deg = pinhole.compute_euler_angles_deg(self.compute_camera_rotation(now_s))
        age_s = now_s - self._latest_messages["GLOBAL_POSITION_INT"][0]
        east_m, north_m, down_m = np.multiply((fix.vy, fix.vx, fix.vz), age_s / 100).tolist()
        position = LocalFrame(GeoPoint(fix.lat / 1e7, fix.lon / 1e7)).to_geo_point(
            [east_m, north_m]
        )
        return CameraPose(*position[:2], fix.alt / 1000 - down_m, *angles_deg)

    def _get_nominal_fov_deg(self) -> float:
        """Return ArduPilot's fixed CAM1_HFOV, else the lens's value (PX4 reports none), else 0."""
        report = self.get_latest_message("CAMERA_FOV_STATUS")
        camera = self.get_latest_message("CAMERA_INFORMATION")
        if report and report.hfov > 0:
            return report.hfov
        if camera and camera.focal_length > 0:
            return math.degrees(2 * math.atan(camera.sensor_size_h / 2 / camera.focal_length))
        return 0

    def _is_zoomed_out(self) -> bool:
        settings = self.get_latest_message("CAMERA_SETTINGS")
        camera = self.get_latest_message("CAMERA_INFORMATION")
        if settings and not math.isnan(settings.zoomLevel):
            return settings.zoomLevel <= _WIDEST_ZOOM_LEVEL
        return not (camera and camera.flags & mav.CAMERA_CAP_FLAGS_HAS_BASIC_ZOOM)

    def _is_from_ardupilot(self, message: Any) -> bool:
        heartbeat = self.get_latest_message("HEARTBEAT")
        return bool(heartbeat) and (
            heartbeat.autopilot == mav.MAV_AUTOPILOT_ARDUPILOTMEGA
            and heartbeat.get_srcComponent() == message.get_srcComponent()
        )

    def _select_mount(self) -> None:
        """Select the firmware's mount if the autopilot manages the gimbal or reports for it."""
        heartbeat = self.get_latest_message("HEARTBEAT")
        report = self.gimbal_manager_info or self.get_latest_message(GIMBAL_ATTITUDE_MESSAGE)
        if not (heartbeat and report):
            return
        is_autopilot = report.get_srcComponent() == heartbeat.get_srcComponent()
        firmware = heartbeat.autopilot if is_autopilot else mav.MAV_AUTOPILOT_GENERIC
        instance = 2 if report.gimbal_device_id == 2 else 1
        if (firmware, instance) == self._mount_key:
            return
        self._mount_key = firmware, instance
        match firmware:
            case mav.MAV_AUTOPILOT_ARDUPILOTMEGA:
                self.mount = ArduPilotMount(instance)
            case mav.MAV_AUTOPILOT_PX4:
                self.mount = Px4Mount()
            case _:
                self.mount = StandardMount()

    def _get_attitude_deg(self, now_s: float) -> list[float]:
        attitude = self.get_latest_message("ATTITUDE", now_s)
        if not attitude or not math.isfinite(attitude.yaw + attitude.pitch + attitude.roll):
            raise RefusalError("the autopilot sends no attitude")
        return np.degrees([attitude.yaw, attitude.pitch, attitude.roll]).tolist()

    def _is_from_other_gimbal(self, message: Any) -> bool:
        """Return whether another gimbal sent `message`. The camera's has the lowest id."""
        if not (message.get_type().startswith("GIMBAL") and (manager := self.gimbal_manager_info)):
            return False
        if message.get_type() == "GIMBAL_MANAGER_INFORMATION":
            return message.gimbal_device_id > manager.gimbal_device_id
        device_id = message.gimbal_device_id or message.get_srcComponent()
        has_ids = message.gimbal_device_id and manager.gimbal_device_id
        is_from_manager = not has_ids and message.get_srcComponent() == manager.get_srcComponent()
        return device_id != manager.gimbal_device_id and not is_from_manager
