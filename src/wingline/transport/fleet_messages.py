"""Convert between a vehicle's state and the fleet service's protobuf messages."""

import time
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

from wingline.errors import InputError, RefusalError
from wingline.geo.pose import CameraPose
from wingline.v1.bus_pb2 import Detections, Pose
from wingline.v1.fleet_pb2 import DroneStatus, GimbalAim, GimbalStatus

if TYPE_CHECKING:  # Without an autopilot, the service runs without pymavlink.
    from wingline.mavlink.vehicle_link import VehicleLink

_AIM_LIMITS = {
    "angles": {"pitch_deg": 90, "yaw_deg": 360},
    "place": {"latitude_deg": 90, "longitude_deg": 180, "altitude_m": 100_000},
}


def build_pose_message(pose: CameraPose, time_ns: int) -> Pose:
    return Pose(time_ns=time_ns, **asdict(pose))


def build_bus_pose_message(pose: CameraPose, link: VehicleLink) -> Pose:
    """Return the current pose, with the other values that geolocation needs."""
    return Pose(
        time_ns=time.time_ns(),
        camera_fov_deg=link.fov_deg,
        home_elevation_m=link.telemetry.home_elevation_m,
        **asdict(pose),
    )


def parse_box_centers_px(message: Detections) -> dict[int, tuple[float, float]]:
    return {
        box.track_id: ((box.left_px + box.right_px) / 2, (box.top_px + box.bottom_px) / 2)
        for box in message.detections
    }


def validate_gimbal_aim(aim: GimbalAim) -> None:
    for aim_type, limits in _AIM_LIMITS.items():
        for name, limit in limits.items():
            if not abs(value := getattr(getattr(aim, aim_type), name)) <= limit:
                raise InputError(f"{name}={value:g} must be from {-limit} to {limit}")


def build_gimbal_status(link: VehicleLink) -> GimbalStatus:
    gimbal, now_s = link.gimbal, time.monotonic()
    status = GimbalStatus(state="absent", problem=gimbal.release_reason)
    with suppress(RefusalError):
        yaw_deg, pitch_deg = gimbal.get_angles_deg(now_s)
        status.angles.yaw_deg = (yaw_deg - link.telemetry.get_heading_deg(now_s) + 180) % 360 - 180
        status.angles.pitch_deg = pitch_deg
        status.state = "pointing" if gimbal.aim_function else "free"
        if gimbal.aim_function and link.followed_track_id is not None:
            status.state, status.track_id = "following", link.followed_track_id
    return status


def fill_vehicle_status(status: DroneStatus, link: VehicleLink) -> None:
    """Set the gimbal and camera fields of `status`, then its pose or raise `RefusalError`."""
    status.gimbal.CopyFrom(build_gimbal_status(link))
    elevation_m = link.telemetry.home_elevation_m
    status.MergeFrom(DroneStatus(camera_fov_deg=link.fov_deg, home_elevation_m=elevation_m))
    pose = link.get_camera_pose()
    status.heading_deg = link.telemetry.get_heading_deg(time.monotonic()) % 360
    status.pose.CopyFrom(build_pose_message(pose, status.time_ns))
