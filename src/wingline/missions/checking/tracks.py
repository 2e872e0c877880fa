"""The trajectories that the flight model predicts for missions.

A vehicle stands on its pad before the start, and stays where it ends.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from numpy.typing import NDArray

from wingline.errors import InputError, UnverifiedError
from wingline.geo.geodesy import Floats, compute_geodesic_distance_m
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.mavlink.autopilots import Dynamics, DynamicsModel, get_dynamics
from wingline.mavlink.dynamics.motion import MotionEnvelope, predict_motion
from wingline.mavlink.dynamics.time_windows import MIN_GROUND_SPEED_MPS
from wingline.missions.checking.ground import GroundModel
from wingline.missions.checking.waypoints import WaypointBuilder
from wingline.missions.interpreter import (
    MissionStep,
    execute_mission,
    find_first_geo_point,
    list_command_unknowns,
)
from wingline.missions.model import Mission, MissionCommand, UnknownFact
from wingline.missions.settings import SafetyRules, format_settings_hint
from wingline.planning.plans import Trajectory

MAX_RANGE_KM = 200
SAME_SITE_M = 300
_PAD_ROW_M = 150  # Without any elevation, pads this near are taken as level, like the ground.
_POSITION_TOLERANCE_M = 0.5


@dataclass(frozen=True, eq=False)
class PredictedTrack(Trajectory):
    """A trajectory, with the envelope of deviations and delays around it.

    The altitudes of two tracks are comparable only if their `altitude_reference` is the same.
    """

    ground: GroundModel
    altitude_reference: tuple[AltitudeFrame, int]
    ground_contacts_m: Floats  # Where it may touch the ground.
    envelope: MotionEnvelope
    autopilot_model: DynamicsModel | None = None  # None for a track whose file states its times.
    is_endless: bool = False
    wind_delay_s: float = 0
    unknowns: tuple[UnknownFact, ...] = ()  # Those of the alternatives are included.
    alternatives: tuple[PredictedTrack, ...] = ()  # The mission on each other possible autopilot.

    def __post_init__(self) -> None:
        """Accept any validated mission's times, which may repeat or start after 0."""

    @property
    def candidates(self) -> tuple[PredictedTrack, ...]:
        return self, *self.alternatives

    @property
    def duration_s(self) -> float:
        """The predicted time to touchdown in calm air."""
        return math.inf if self.is_endless else float(self.times_s[-1])

    @property
    def duration_in_wind_s(self) -> float:
        """The predicted time to touchdown in `SafetyRules.wind_mps` from the worst direction."""
        return self.duration_s + self.wind_delay_s

    def to_geo_point(self, point_m: Floats) -> GeoPoint:
        altitude = Altitude(float(point_m[2]), self.ground.datum)
        return self.ground.local_frame.to_geo_point(point_m)._replace(altitude=altitude)

    def find_legs_over_pads(self) -> NDArray[np.bool_]:
        """Return a mask of the legs that climb from a pad or descend to one."""
        shapely.prepare(pads := shapely.multipoints(self.ground_contacts_m))
        points_m = self.positions_m[:, :2]
        is_over_pad = shapely.dwithin(pads, shapely.points(points_m), _POSITION_TOLERANCE_M)
        is_stationary = np.linalg.norm(np.diff(points_m, axis=0), axis=1) < _POSITION_TOLERANCE_M
        return is_over_pad[:-1] & is_stationary


def get_start_point(mission: Mission) -> GeoPoint:
    """Return the mission's home, or else the ground position under its first waypoint."""
    first = find_first_geo_point(mission)
    if first is None:
        raise InputError(
            ": ".join([f"{mission.name} has no waypoints", *mission.unknown_path_reasons[:1]])
        )
    return mission.home or first._replace(altitude=None)


def list_frame_settings(frames: set[AltitudeFrame]) -> list[str]:
    """Return the settings that convert altitudes in `frames` to sea level."""
    settings = ["ground_elevation_m"] * bool(frames & {AltitudeFrame.HOME, AltitudeFrame.TERRAIN})
    return settings + ["geoid_offset_m"] * (AltitudeFrame.ELLIPSOID in frames)


def resolve_dynamics(model: DynamicsModel, rules: SafetyRules) -> Dynamics:
    """Return the autopilot's stock dynamics, with the values that `rules` states."""
    return get_dynamics(
        model,
        cruise_speed_mps=rules.speed_mps,
        climb_rate_mps=rules.climb_rate_mps,
        descent_rate_mps=rules.descent_rate_mps,
        return_altitude_m=rules.return_altitude_m,
        max_airspeed_mps=rules.max_airspeed_mps,
        wind_mps=rules.wind_mps,
    )


def build_tracks(
    missions: Sequence[Mission],
    ground: GroundModel,
    rules: SafetyRules,
    warnings: list[str],
    models: Sequence[DynamicsModel] | None = None,
) -> list[PredictedTrack]:
    """Return a track for each mission. `models` replaces the autopilots that it may be flown by."""
    starts = [get_start_point(mission) for mission in missions]
    grounds = [apply_mission_geoid_offset(mission, ground) for mission in missions]
    stated_pads = [
        own_ground.resolve_pad_elevation(start, mission.name, warnings)
        for mission, start, own_ground in zip(missions, starts, grounds, strict=True)
    ]
    pads = _remove_placeholders(starts, stated_pads)
    tracks = []
    for index, mission in enumerate(missions):
        ranges_m = [compute_geodesic_distance_m(start, starts[index]) for start in starts]
        near = [i for i, range_m in enumerate(ranges_m) if range_m < SAME_SITE_M]
        pad_index = index if pads[index] else next((i for i in near if pads[i]), near[0])
        first, *others = [
            _build_track(mission, model, pads[pad_index], pad_index, grounds[index], rules)
            for model in models or _select_models(mission, rules)
        ]
        unknowns = [unknown for track in (first, *others) for unknown in track.unknowns]
        unknowns += list_command_unknowns(mission)
        is_in_row = not pads[pad_index] and ranges_m[pad_index] <= _PAD_ROW_M
        if pad_index != index and not is_in_row:
            text = (
                f"the elevation of the pad of {mission.name} is unknown, and is taken as level "
                f"with that of {missions[pad_index].name}"
            )
            unknowns.append(UnknownFact(text, "ground_elevation_m", affects="height"))
        elif pad_index != index:
            warnings.append("adjacent pads of unknown elevation are taken as level with each other")
        elif not ground.is_known and _is_possible_placeholder(stated_pads[index], stated_pads):
            text = f"the home of {mission.name} is at 0 m, which may mean an unknown elevation"
            unknowns.append(UnknownFact(text, "ground_elevation_m", affects="height"))
        alternatives = tuple(others) if first.autopilot_model else ()
        tracks.append(
            replace(first, unknowns=tuple(dict.fromkeys(unknowns)), alternatives=alternatives)
        )
    return tracks


def apply_mission_geoid_offset(mission: Mission, ground: GroundModel) -> GroundModel:
    if ground.geoid_offset_m is None:
        return replace(ground, geoid_offset_m=mission.geoid_offset_m)
    return ground


def _select_models(mission: Mission, rules: SafetyRules) -> tuple[DynamicsModel, ...]:
    if mission.is_dji:
        return ("dji",)
    if autopilot := mission.autopilot or rules.autopilot:
        return (autopilot,)
    return "px4", "ardupilot"


def _is_possible_placeholder(pad: Altitude | None, pads: list[Altitude | None]) -> bool:
    return bool(pad and pad.meters == 0) and any(other and other.meters for other in pads)


def _remove_placeholders(
    starts: list[GeoPoint], pads: list[Altitude | None]
) -> list[Altitude | None]:
    """Return `pads` without each 0 m near a high pad: ground stations write 0 for "unknown"."""
    known = [(pad.meters, start) for pad, start in zip(pads, starts, strict=True) if pad]

    def is_implausible(position: GeoPoint) -> bool:
        return any(
            metres > max(150, compute_geodesic_distance_m(start, position) / 4)
            for metres, start in known
        )

    return [
        None if pad and pad.meters == 0 and is_implausible(start) else pad
        for pad, start in zip(pads, starts, strict=True)
    ]


def _locate_steps(
    mission: Mission, steps: list[MissionStep], pad: Altitude | None, ground: GroundModel
) -> tuple[Floats, AltitudeFrame]:
    """Return each step's target in local metres, and the datum. A missing altitude is NaN."""
    start = get_start_point(mission)
    airborne = {
        index: s.geo_point for index, s in enumerate(steps) if s.geo_point and s.action != "land"
    }
    altitudes = {index: ground.resolve_altitude(point, pad) for index, point in airborne.items()}
    known = {index: altitude for index, altitude in altitudes.items() if altitude}
    if len(known) < len(altitudes) or not known:
        raise InputError(f"{mission.name} has no altitudes: it is a drawing, not a mission")
    datum, *others = frames = {altitude.frame for altitude in known.values()}
    if others:
        mixed = " and ".join(sorted(frame.value for frame in frames))
        settings = list_frame_settings(frames)
        message = f"{mission.name} mixes the frames {mixed}: {format_settings_hint(settings)}"
        raise UnverifiedError(message, settings=settings)
    degrees = [(step.geo_point or start).coordinates[:2] for step in steps]
    targets_m = np.full((len(steps), 3), math.nan)
    targets_m[:, :2] = ground.local_frame.to_meters(degrees)
    targets_m[list(known), 2] = [altitude.meters for altitude in known.values()]
    ranges_m = np.linalg.norm(targets_m[:, :2] - ground.local_frame.to_local_point(start), axis=1)
    if not ranges_m.max() < MAX_RANGE_KM * 1000:
        raise InputError(f"{mission.name} goes over the limit of {MAX_RANGE_KM} km from its home")
    return targets_m, datum


def _build_track(
    mission: Mission,
    model: DynamicsModel,
    pad: Altitude | None,
    pad_index: int,
    ground: GroundModel,
    rules: SafetyRules,
) -> PredictedTrack:
    steps, repeat_index = execute_mission(mission, model)
    targets_m, datum = _locate_steps(mission, steps, pad, ground)
    pad_m = 0.0 if datum in (AltitudeFrame.HOME, AltitudeFrame.TERRAIN) else math.nan
    pad_m = pad.meters if pad and pad.frame == datum else pad_m
    ground = ground.apply_flat_fallback(pad_m, datum)
    reference = datum, pad_index if datum == AltitudeFrame.HOME else 0
    if steps[0].arrival_s is not None:
        times_s = np.array([step.arrival_s or 0 for step in steps], float)
        envelope = MotionEnvelope.from_path(times_s, targets_m)
        landings_m = targets_m[[0, -1], :2]
        return PredictedTrack(
            mission.name, times_s, targets_m, ground, reference, landings_m, envelope
        )
    dynamics = resolve_dynamics(model, rules)
    first_altitude_m = targets_m[np.isfinite(targets_m[:, 2]), 2][0]
    start_m = ground.local_frame.to_local_point(get_start_point(mission))
    home_m = np.append(start_m, first_altitude_m if math.isnan(pad_m) else pad_m)
    builder = WaypointBuilder(mission, home_m, ground, dynamics)
    for index, (step, target_m) in enumerate(zip(steps, targets_m.tolist(), strict=True)):
        if index == repeat_index:
            builder.mark_unbounded_delay()
        builder.add_step(step, tuple(target_m))
    motion = predict_motion(home_m, builder.waypoints, dynamics)
    if not np.ptp(motion.positions_m, axis=0).any():
        raise InputError(f"{mission.name} never leaves the ground")
    unknowns = _list_unknowns(mission, steps, dynamics, rules)
    if math.isnan(pad_m):
        text = f"the elevation of the pad of {mission.name} is unknown, and so is its climb"
        unknowns.append(UnknownFact(text, "ground_elevation_m", affects="height"))
    return PredictedTrack(
        mission.name,
        motion.times_s,
        motion.positions_m,
        ground,
        reference,
        np.array([home_m, motion.positions_m[-1], *builder.landings_m])[:, :2],
        motion.envelope,
        model,
        repeat_index is not None or steps[-1].item.command == MissionCommand.LOITER_UNLIMITED,
        motion.wind_delay_s,
        tuple(unknowns),
    )


def _list_unknowns(
    mission: Mission, steps: list[MissionStep], dynamics: Dynamics, rules: SafetyRules
) -> list[UnknownFact]:
    unknowns = []
    if dynamics.wind_mps > dynamics.airspeed_mps - MIN_GROUND_SPEED_MPS:
        text = (
            f"{mission.name} cannot hold its track in {dynamics.wind_mps:g} m/s of wind at a top "
            f"airspeed of {dynamics.airspeed_mps:g} m/s"
        )
        unknowns.append(UnknownFact(text, "max_airspeed_mps"))
    curves = MissionCommand.SPLINE_WAYPOINT, MissionCommand.LOITER_TURNS
    if any(
        step.item.command in curves and step.item.frame == AltitudeFrame.TERRAIN for step in steps
    ):
        text = f"{mission.name} follows the terrain along a curve, which is not modelled"
        unknowns.append(UnknownFact(text))
    if steps[-1].action != "return":
        return unknowns
    if dynamics.model == "dji" and mission.return_height_m is None and not rules.return_altitude_m:
        text = f"{mission.name} returns at an altitude that is set on its remote controller"
        unknowns.append(UnknownFact(text, "return_altitude_m"))
    last = next(step.geo_point for step in reversed(steps) if step.geo_point)
    home_range_m = compute_geodesic_distance_m(last, get_start_point(mission))
    if any(
        compute_geodesic_distance_m(last, point) < home_range_m for point in mission.rally_points
    ):
        text = f"{mission.name} may return to a rally point that is nearer than its home"
        unknowns.append(UnknownFact(text))
    return unknowns
