"""Pinhole camera geometry. World directions are north, east and down, as in MAVLink.

The columns of a rotation matrix are the optical axis, the image's x axis and the image's y axis.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from wingline.geo.arrays import Floats as Floats


def compute_quaternion(yaw_deg: float, pitch_deg: float, roll_deg: float = 0) -> list[float]:
    """Return the rotation as [w, x, y, z]."""
    half_angles_rad = np.radians([yaw_deg, pitch_deg, roll_deg]) / 2
    (cy, cp, cr), (sy, sp, sr) = np.cos(half_angles_rad).tolist(), np.sin(half_angles_rad).tolist()
    return [
        cr * cp * cy + sr * sp * sy,
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
    ]


def convert_quaternion_to_matrix(wxyz: Sequence[float]) -> Floats:
    w, x, y, z = np.divide(wxyz, math.hypot(*wxyz)).tolist()
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * w * cross + 2 * cross @ cross


def compute_rotation_matrix(yaw_deg: float, pitch_deg: float = 0, roll_deg: float = 0) -> Floats:
    return convert_quaternion_to_matrix(compute_quaternion(yaw_deg, pitch_deg, roll_deg))


def compute_euler_angles_deg(rotation: Floats) -> tuple[float, float, float]:
    """Return the yaw, pitch and roll of `rotation`: the inverse of `compute_rotation_matrix`."""
    horizontal_norm = math.hypot(rotation[0, 0], rotation[1, 0])
    if (
        horizontal_norm < 1e-5
    ):  # Gimbal lock: looking straight down, yaw and roll are the same rotation.
        return *compute_pan_tilt_deg(rotation), 0.0
    yaw = math.atan2(rotation[1, 0], rotation[0, 0])
    pitch = math.atan2(-rotation[2, 0], horizontal_norm)
    roll = math.atan2(rotation[2, 1], rotation[2, 2])
    return math.degrees(yaw), math.degrees(pitch), math.degrees(roll)


def compute_pan_tilt_deg(rotation: Floats) -> tuple[float, float]:
    """Return the yaw and pitch of a camera without roll. Both are continuous at the nadir."""
    pan = math.atan2(-rotation[0, 1], rotation[1, 1])
    tilt = math.atan2(-rotation[2, 0], rotation[2, 2])
    return math.degrees(pan), math.degrees(tilt)


def wrap_angle_deg(angle_deg: float) -> float:
    return math.remainder(angle_deg, 360)


def compute_pixel_to_ray_matrix(
    rotation: Floats, fov_deg: float, width_px: float, height_px: float
) -> Floats:
    """Return the matrix from (x, y, 1), in pixels from the top left corner, to a direction."""
    focal_px = width_px / 2 / math.tan(math.radians(fov_deg) / 2)
    return rotation @ [[0, 0, focal_px], [1, 0, -width_px / 2], [0, 1, -height_px / 2]] / focal_px


def compute_ray_directions(pixel_to_ray: Floats, points_px: ArrayLike) -> Floats:
    """Return a unit direction for each row of `points_px`."""
    directions = np.reshape(points_px, (-1, 2)) @ pixel_to_ray[:, :2].T + pixel_to_ray[:, 2]
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)
