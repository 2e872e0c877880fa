"""Send a plan's camera and gimbal commands, which in a mission the autopilot would run."""

import math
from collections.abc import Sequence

from pymavlink.dialects.v20 import common as mav

from wingline.geo.points import AltitudeFrame
from wingline.mavlink.camera_commands import validate_camera_command
from wingline.mavlink.connection import Vehicle

_MAV_FRAMES = {
    AltitudeFrame.SEA_LEVEL: mav.MAV_FRAME_GLOBAL,
    AltitudeFrame.HOME: mav.MAV_FRAME_GLOBAL_RELATIVE_ALT,
    AltitudeFrame.TERRAIN: mav.MAV_FRAME_GLOBAL_TERRAIN_ALT,
}


def send_payload_command(
    vehicle: Vehicle, command: int, params: Sequence[float], frame: AltitudeFrame | None
) -> None:
    """With a `frame`, the last three of the seven `params` are latitude, longitude and altitude."""
    validate_camera_command(command, params, frame)
    # PX4 does not forward a command that is addressed to itself, so cameras get a broadcast.
    target_ids = vehicle.system_id, 0 if vehicle.autopilot == "px4" else vehicle.component_id
    protocol = vehicle.connection.protocol
    if frame is None:
        protocol.command_long_send(*target_ids, command, 0, *params)
    else:
        latitude, longitude = (round(1e7 * degrees) for degrees in params[4:6])
        altitude_m = params[6] if math.isfinite(params[6]) else 0
        fields = _MAV_FRAMES[frame], command, 0, 0, *params[:4], latitude, longitude, altitude_m
        protocol.command_int_send(*target_ids, *fields)
