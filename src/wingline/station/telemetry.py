"""A drone's telemetry as the short texts that the Flight tab displays."""

import math
from typing import NamedTuple

from wingline.execution.status import ExecutorSettings, Phase
from wingline.station.drone import RemoteDrone
from wingline.station.map_model import MapModel
from wingline.station.widgets import theme
from wingline.station.widgets.controls import MISSING_VALUE_TEXT, format_duration
from wingline.v1.flight_pb2 import VehicleTelemetry

LOW_BATTERY_FRACTION = 0.3
RESERVE_BATTERY_FRACTION = ExecutorSettings.reserve_battery_fraction
MIN_FIX_TYPE = 3

_FIX_NAMES = {2: "2D", 3: "3D", 4: "DGPS", 5: "Float", 6: "RTK"}
_WEAK_LINK_ROUND_TRIP_S = 1.0
_PHASE_LABELS = {
    Phase.READY: "Ready",
    Phase.STARTING: "Starting",
    Phase.RELEASED: "Pilot or failsafe",
}


class Readout(NamedTuple):
    text: str
    color: str = theme.TEXT


class Readouts(NamedTuple):
    mode: Readout
    progress: Readout
    battery: Readout
    gnss: Readout
    height: Readout
    link: Readout


def build_readouts(drone: RemoteDrone, map_model: MapModel) -> Readouts:
    """After the link is lost, the values are the last known, and are muted."""
    telemetry = drone.telemetry
    readouts = [
        Readout(telemetry.flight_mode or f"Mode {MISSING_VALUE_TEXT}"),
        _describe_progress(drone),
        _describe_battery(telemetry),
        _describe_gnss(telemetry),
        _describe_height(drone, map_model),
    ]
    if not drone.is_connected:
        readouts = [Readout(readout.text, theme.MUTED) for readout in readouts]
    return Readouts._make([*readouts, _describe_link(drone)])


def get_progress_fraction(drone: RemoteDrone) -> float:
    execution = drone.execution
    return min(execution.progress_s / execution.duration_s, 1) if execution.duration_s else 0


def _describe_progress(drone: RemoteDrone) -> Readout:
    if not (phase := drone.execution.phase):
        if not drone.last_status.flight.HasField("telemetry"):
            return Readout("No autopilot" if drone.is_connected else "", theme.MUTED)
        state = "Armed" if drone.telemetry.is_armed else "Disarmed"
        return Readout(f"{state if drone.telemetry.is_landed else 'Airborne'}, no plan")
    if phase in _PHASE_LABELS:
        text = _PHASE_LABELS[Phase(phase)] + ", armed" * (
            phase == Phase.READY and drone.telemetry.is_armed
        )
        return Readout(text, theme.WARNING if phase == Phase.RELEASED else theme.TEXT)
    color = theme.TEXT if phase in (Phase.FLYING, Phase.LANDED) else theme.ACCENT
    return Readout(f"{phase.capitalize()} {get_progress_fraction(drone):.0%}", color)


def _describe_battery(telemetry: VehicleTelemetry) -> Readout:
    if not telemetry.HasField("battery_fraction"):
        return Readout(f"Batt {MISSING_VALUE_TEXT}", theme.MUTED)
    fraction = telemetry.battery_fraction
    color = theme.WARNING if fraction <= LOW_BATTERY_FRACTION else theme.TEXT
    return Readout(
        f"Batt {fraction:.0%}", theme.ERROR if fraction <= RESERVE_BATTERY_FRACTION else color
    )


def _describe_gnss(telemetry: VehicleTelemetry) -> Readout:
    if not telemetry.HasField("gnss_fix_type"):
        return Readout(f"GNSS {MISSING_VALUE_TEXT}", theme.MUTED)
    fix_type = telemetry.gnss_fix_type
    if fix_type < min(_FIX_NAMES):
        return Readout("GNSS no fix", theme.ERROR)
    count = f" {telemetry.satellite_count}" if telemetry.HasField("satellite_count") else ""
    color = theme.TEXT if fix_type >= MIN_FIX_TYPE else theme.ERROR
    return Readout(f"GNSS {_FIX_NAMES.get(fix_type, '3D')}{count}", color)


def _describe_height(drone: RemoteDrone, map_model: MapModel) -> Readout:
    """A height above home is never labelled as one above the ground."""
    telemetry = drone.telemetry
    if drone.execution.HasField("height_above_ground_m"):
        return Readout(f"AGL {round(drone.execution.height_above_ground_m)} m")
    if telemetry.HasField("latitude_deg") and telemetry.HasField("altitude_m"):
        lon_lat_deg = telemetry.longitude_deg, telemetry.latitude_deg
        if math.isfinite(elevation_m := map_model.sample_terrain_m(lon_lat_deg)):
            return Readout(f"AGL {round(telemetry.altitude_m - elevation_m)} m")
    if telemetry.HasField("height_above_home_m"):
        return Readout(f"Pad {round(telemetry.height_above_home_m):+} m")
    return Readout(f"AGL {MISSING_VALUE_TEXT}", theme.MUTED)


def _describe_link(drone: RemoteDrone) -> Readout:
    if math.isinf(drone.contact_age_s):
        return Readout("No link", theme.ERROR)
    if not drone.is_connected:
        return Readout(f"LOST {format_duration(drone.contact_age_s)}", theme.ERROR)
    if drone.round_trip_s >= _WEAK_LINK_ROUND_TRIP_S:
        return Readout(f"Link {drone.round_trip_s:.1f} s", theme.WARNING)
    return Readout(f"Link {1000 * drone.round_trip_s:.0f} ms")
