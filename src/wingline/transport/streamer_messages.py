"""Conversions of the protobuf messages that the roi-streamer receives."""

import numpy as np
from numpy.typing import NDArray

from wingline.geo.pose import CameraPose
from wingline.v1 import bus_pb2
from wingline.v1.streamer_pb2 import VideoMode
from wingline.video.frame_metadata import EncodingMode
from wingline.vision.detections import Detections
from wingline.vision.tiles import SearchedRegion

ENCODING_MODES = {VideoMode.Value(f"VIDEO_MODE_{mode.name}"): mode for mode in EncodingMode}


def parse_pose_message(pose: bus_pb2.Pose) -> CameraPose | None:
    """Return the pose, or None if a value is out of range or NaN (MAVLink's "unknown")."""
    position = (pose.latitude_deg, pose.longitude_deg, pose.altitude_m)
    values = (*position, pose.yaw_deg, pose.pitch_deg, pose.roll_deg)
    return CameraPose(*values) if all(abs(value) < 1e6 for value in values) else None


def parse_geolocation_values(pose: bus_pb2.Pose) -> tuple[float | None, float | None]:
    """Return the field of view and home's elevation. Each is None if absent or out of range."""
    has_elevation = pose.HasField("home_elevation_m") and abs(pose.home_elevation_m) < 1e6
    fov_deg = pose.camera_fov_deg if 0 < pose.camera_fov_deg < 180 else None
    return fov_deg, pose.home_elevation_m if has_elevation else None


def parse_searched_regions(message: bus_pb2.Detections) -> list[SearchedRegion]:
    return [
        SearchedRegion((item.left_px, item.top_px, item.right_px, item.bottom_px), item.scale)
        for item in message.searched_regions
        if item.left_px < item.right_px <= message.frame_width_px and item.scale > 0
        if item.top_px < item.bottom_px <= message.frame_height_px
    ]


def parse_detections_message(
    message: bus_pb2.Detections, class_ids: dict[str, int]
) -> tuple[Detections, NDArray[np.float32]]:
    """Return the detections and their corner velocities in px/s. Add new names to `class_ids`."""
    items = message.detections
    detections = Detections.from_arrays(
        np.nan_to_num([(d.left_px, d.top_px, d.right_px, d.bottom_px) for d in items]),
        [item.confidence for item in items],
        [class_ids.setdefault(item.class_name, len(class_ids)) for item in items],
        [item.track_id % 2**31 for item in items],
        [item.still for item in items],
    )
    velocities = [(d.velocity_x_px_per_s, d.velocity_y_px_per_s) * 2 for d in items]
    return detections, np.nan_to_num(np.array(velocities, np.float32).reshape(-1, 4))
