"""The commands that operate the camera and the gimbal: a route's own, and those of a search."""

import math
from collections.abc import Iterable
from dataclasses import replace

from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.mavlink.camera_commands import CAMERA_COMMANDS, ROI_COMMANDS
from wingline.missions.checking.ground import GroundModel
from wingline.missions.formats.wpml_actions import MAVLINK_TARGETING, PayloadMavCmd
from wingline.missions.model import CanonicalItem
from wingline.missions.settings import FlightSettings

_ASPECT_RATIO = 9 / 16  # Of a video frame. A photo is longer, and so overlaps more.


def compute_footprint_m(height_m: float, settings: FlightSettings) -> tuple[float, float]:
    """Return the ground that a nadir camera covers from `height_m`, across and along the track."""
    width_m = 2 * height_m * math.tan(math.radians(settings.camera_fov_deg) / 2)
    return width_m, width_m * _ASPECT_RATIO


def create_gimbal_command(pitch_deg: float) -> CanonicalItem:
    """Return DO_MOUNT_CONTROL, for which PX4 takes control of the gimbal by itself."""
    params = pitch_deg, 0, 0, 0
    return CanonicalItem(PayloadMavCmd.MOUNT_CONTROL, params, altitude_m=MAVLINK_TARGETING)


def create_trigger_commands(
    altitude_m: float, settings: FlightSettings
) -> tuple[list[CanonicalItem], list[CanonicalItem]]:
    """Return the commands that start a search's photos, with one at once, and that stop them."""
    distance_m = settings.trigger_distance_m
    if distance_m is None:
        distance_m = round(compute_footprint_m(altitude_m, settings)[1] * (1 - settings.overlap), 2)
    if not distance_m:
        return [], []
    start = CanonicalItem(PayloadMavCmd.TRIGGER_DISTANCE, (distance_m, 0, 1, 0))
    return [start], [CanonicalItem(PayloadMavCmd.TRIGGER_DISTANCE, (0, 0, 1, 0))]


def select_camera_commands(
    items: Iterable[CanonicalItem], home: Altitude | None, ground: GroundModel, warnings: list[str]
) -> list[CanonicalItem]:
    """Return the camera commands, with ROI altitudes in the flight's datum; warn of the rest."""
    selected = []
    for item in items:
        if item.command not in CAMERA_COMMANDS:
            warnings.append(f"the route's MAVLink command {item.command} is left out")
        elif has_roi_position(item):
            altitude = Altitude(item.altitude_m, item.frame or AltitudeFrame.HOME)
            target = GeoPoint(item.latitude_deg, item.longitude_deg, altitude)
            altitude = ground.resolve_altitude(target, home) or altitude
            selected.append(replace(item, altitude_m=altitude.meters, frame=altitude.frame))
        else:
            selected.append(item)
    return selected


def convert_roi_altitude(
    item: CanonicalItem, datum: AltitudeFrame, pad_elevation_m: float
) -> CanonicalItem:
    """Convert an ROI's altitude from `datum` to above the vehicle's pad, like its waypoints."""
    if not has_roi_position(item) or item.frame != datum:
        return item
    return replace(
        item, altitude_m=round(item.altitude_m - pad_elevation_m, 2), frame=AltitudeFrame.HOME
    )


def has_roi_position(item: CanonicalItem) -> bool:
    size_deg = abs(item.latitude_deg) + abs(item.longitude_deg)
    return item.command in ROI_COMMANDS and size_deg > 0 and not math.isnan(item.altitude_m)
