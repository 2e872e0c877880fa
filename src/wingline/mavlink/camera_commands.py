"""The MAVLink commands that operate a camera or a gimbal, and never move the vehicle."""

from collections.abc import Sequence

from wingline.errors import InputError
from wingline.geo.points import AltitudeFrame

_MAX_FLOAT32 = 3.4e38

ROI_COMMANDS = {80, 195, 201}  # These may hold a position.
CAMERA_COMMANDS = {
    *ROI_COMMANDS,
    *(196, 197),  # ROI at the next waypoint, and none.
    *(202, 203, 206, 214, 2003),  # Configure and trigger: at once, by distance and by interval.
    *(204, 205, 220, 1000, 1001),  # Mount and gimbal manager.
    *(530, 531, 532, 534),  # Mode, zoom, focus and source.
    *(2000, 2001, 2500, 2501),  # Start and stop image and video capture.
}


def validate_camera_command(
    command: int, params: Sequence[float], frame: AltitudeFrame | None
) -> None:
    """Raise `InputError` unless MAVLink can carry it. With a `frame`, it ends in a position."""
    if command not in CAMERA_COMMANDS:
        raise InputError(f"MAV_CMD {command} is not a camera or gimbal command")
    if len(params) != 7 or any(abs(value) > _MAX_FLOAT32 for value in params):
        raise InputError(f"MAV_CMD {command} needs 7 single-precision params, not {params}")
    is_on_globe = abs(params[4]) <= 90 and abs(params[5]) <= 180
    if frame and (frame == AltitudeFrame.ELLIPSOID or not is_on_globe):
        raise InputError(f"MAV_CMD {command} has no valid position: {params[4:]} in {frame}")
