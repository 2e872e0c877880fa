"""The line that the formation follows, from a pilot's mission."""

from dataclasses import dataclass, replace

import numpy as np

from wingline.errors import InputError, UnverifiedError
from wingline.geo.geodesy import Floats
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.missions.checking.ground import GroundModel
from wingline.missions.checking.tracks import list_frame_settings
from wingline.missions.flight.camera import select_camera_commands
from wingline.missions.formats.wpml import MAX_SPEED_MPS
from wingline.missions.interpreter import list_executed_steps, list_initial_commands
from wingline.missions.model import ASSUMED_SPEED_MPS, CanonicalItem, Mission
from wingline.missions.settings import FlightSettings, format_settings_hint

_POSITION_TOLERANCE_M = 0.5


@dataclass(frozen=True)
class RouteVertex:
    """A point of the route, with the settings of the leg to it and the hold at it."""

    point_m: Floats
    speed_mps: float
    follows_terrain: bool = False
    hold_s: float = 0
    label: str = ""  # Empty for a vertex that Wingline added.
    is_waypoint: bool = False
    is_coverage_leg: bool = False  # Whether each lane of the leg to it is flown from end to end.
    is_approach_gate: bool = False  # Whether the same holds for the leg between it and the pads.
    camera_commands: tuple[CanonicalItem, ...] = ()  # Camera commands to run on arrival.

    def derive_vertex(self, point_m: Floats, label: str = "") -> RouteVertex:
        """Return a vertex at `point_m` with the same leg settings, and no hold or command."""
        vertex = RouteVertex(point_m, self.speed_mps, self.follows_terrain, label=label)
        return replace(vertex, is_coverage_leg=self.is_coverage_leg)


def resolve_cruise_speed_mps(settings: FlightSettings, stated_mps: float | None = None) -> float:
    speed_mps = settings.speed_mps or stated_mps or ASSUMED_SPEED_MPS
    if "wpml" in settings.formats and speed_mps > MAX_SPEED_MPS:
        raise InputError(
            f"{speed_mps:g} m/s is over WPML's limit of {MAX_SPEED_MPS}: lower `speed_mps`, or "
            "leave wpml out of `formats`",
            settings=["speed_mps", "formats"],
        )
    return speed_mps


def is_low_takeoff(takeoff_height_m: float, settings: FlightSettings) -> bool:
    """Return whether a take-off is too low to count as a route vertex."""
    return takeoff_height_m < 2 * settings.track_clearance_m


def build_route_vertices(
    mission: Mission,
    home: Altitude | None,
    ground: GroundModel,
    settings: FlightSettings,
    warnings: list[str],
) -> list[RouteVertex]:
    """Return the mission's waypoints, without its take-off, return and landing."""
    vertices: list[RouteVertex] = []
    steps = list_executed_steps(mission)
    commands = list(list_initial_commands(mission))
    for step in steps:
        if step.geo_point and step.action != "land":
            point_m, follows_terrain = _resolve_position(step.geo_point, home, ground, settings)
            is_skipped = step.action == "takeoff" and is_low_takeoff(
                point_m[2] - ground.require_elevations_m(point_m[None])[0], settings
            )
            is_repeat = (
                vertices and np.linalg.norm(point_m - vertices[-1].point_m) < _POSITION_TOLERANCE_M
            )
            if not (is_skipped or is_repeat):
                speed_mps = resolve_cruise_speed_mps(settings, step.speed_mps)
                label = f"item {step.item_number}"
                vertices.append(
                    RouteVertex(point_m, speed_mps, follows_terrain, label=label, is_waypoint=True)
                )
        commands += step.payload_commands
        if vertices and (commands or step.hold_s):
            last = vertices[-1]
            selected = select_camera_commands(commands, home, ground, warnings)
            merged = *last.camera_commands, *selected
            vertices[-1] = replace(last, hold_s=last.hold_s + step.hold_s, camera_commands=merged)
            commands = []
    if not vertices:
        raise InputError(f"{mission.name} has no waypoints to fly through")
    if any(step.action == "land" for step in steps):
        warnings.append("the route's own landings are left out: each vehicle returns to its pad")
    if mission.rally_points:
        warnings.append("rally points are left out, since all vehicles would head for the same one")
    return vertices


def create_unknown_ground_error(subject: str, *settings: str) -> UnverifiedError:
    """Return the error that `subject`, a phrase that names `settings`, is unknown."""
    return UnverifiedError(
        f"{subject} is unknown: give a terrain map (`maps`), or `ground_elevation_m` if the ground "
        "is level",
        settings=[*settings, "maps", "ground_elevation_m"],
    )


def require_known_ground(ground: GroundModel, subject: str, *settings: str) -> None:
    """Raise `UnverifiedError` if the ground is only assumed to be level with the pad."""
    if ground.is_assumed:
        subject += " is measured from the ground, whose elevation"
        raise create_unknown_ground_error(subject, *settings)


def _resolve_position(
    position: GeoPoint, home: Altitude | None, ground: GroundModel, settings: FlightSettings
) -> tuple[Floats, bool]:
    point_m = ground.local_frame.to_local_point(position)
    if settings.altitude_m:
        require_known_ground(ground, "`altitude_m`", "altitude_m")
        altitude_m = ground.require_elevations_m(point_m[None]) + settings.altitude_m
        return np.append(point_m, altitude_m), True
    home = home if ground.datum == AltitudeFrame.SEA_LEVEL else None
    altitude = ground.resolve_altitude(position, home)
    if altitude is None or position.altitude is None:
        message = "the route has no altitudes: give `altitude_m`, in metres above the ground"
        raise InputError(message, settings=["altitude_m"])
    follows_terrain = position.altitude.frame == AltitudeFrame.TERRAIN
    if follows_terrain:
        require_known_ground(ground, "the route's altitude")
    if altitude.frame != ground.datum:
        names = list_frame_settings({altitude.frame, ground.datum})
        raise InputError(
            f"the route's altitudes, in the frame {altitude.frame.value}, cannot be related to the "
            f"pads: {format_settings_hint(names)}, or give `altitude_m`",
            settings=[*names, "altitude_m"],
        )
    return np.append(point_m, altitude.meters), follows_terrain
