"""Predict how an autopilot flies waypoints, with bounds on where and when it may be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wingline.geo.arrays import Floats
from wingline.mavlink.autopilots import Dynamics
from wingline.mavlink.dynamics.deviations import DeviationSection, LegDeviations, compute_deviations
from wingline.mavlink.dynamics.legs import EnuPoint, Leg, LocalWaypoint, build_legs
from wingline.mavlink.dynamics.speed_profile import (
    SpeedProfile,
    compute_ramp_lengths_m,
    compute_speed_profiles,
    compute_time_fractions,
    delay_speed_reductions,
)
from wingline.mavlink.dynamics.time_windows import (
    CURVE_RELATIVE_TIME_ERROR,
    BoundedDuration,
    compute_move_duration,
    compute_wind_delays_s,
)

BASE_TIME_ERROR_S = 2.0  # Covers the shape of the speed profile within a leg.
_MIN_KNOT_SPACING_M = 0.25
_MIN_KNOT_SPACING_S = 0.01
_ROUNDING_M = 1e-6
_UNIFORM_PROFILE = SpeedProfile(1, 1, 1, 1, 1)  # For a segment that needs no inner knots.


@dataclass(frozen=True)
class MotionEnvelope:
    """Where and when a vehicle may be, for a path of n knots. Tracking error is not included."""

    radii_m: Floats  # (n - 1,): the horizontal distance from each leg.
    min_altitudes_m: Floats  # (n - 1, 2): the minimum altitude at the start and end of each leg.
    max_altitudes_m: Floats  # (n - 1, 2): the maximum altitude.
    earliest_s: Floats  # (n,)
    latest_s: Floats  # (n,): infinite after an unbounded delay.

    @classmethod
    def from_path(cls, times_s: Floats, positions_m: Floats) -> MotionEnvelope:
        """Return the envelope of a path that is flown exactly as timed."""
        altitudes_m = np.column_stack([positions_m[:-1, 2], positions_m[1:, 2]])
        return cls(np.zeros(len(altitudes_m)), altitudes_m, altitudes_m, times_s, times_s)


@dataclass(frozen=True)
class PredictedMotion:
    """The predicted flight in calm air, which is linear between its knots."""

    times_s: Floats
    positions_m: Floats
    envelope: MotionEnvelope
    arrival_times_s: Floats  # For each waypoint, before its hold.
    wind_delay_s: float  # The time that `Dynamics.wind_mps` adds, from the worst direction.


class _Segment(NamedTuple):
    """A move or a hold, before it is cut into the pieces between knots."""

    end_m: EnuPoint
    duration: BoundedDuration
    is_unbounded: bool
    sections: Sequence[DeviationSection] = ()
    profile: SpeedProfile = _UNIFORM_PROFILE
    altitude_range_m: tuple[float, float] | None = None


def predict_motion(
    start_m: ArrayLike, waypoints: Sequence[LocalWaypoint], dynamics: Dynamics
) -> PredictedMotion:
    """Predict the flight from rest at `start_m`, which is home, through one or more waypoints."""
    east_m, north_m, up_m = np.asarray(start_m, float).tolist()
    home_m = east_m, north_m, up_m
    legs = delay_speed_reductions(build_legs(home_m, waypoints, dynamics), dynamics)
    wind_delays_s = compute_wind_delays_s(legs, dynamics)
    takeoff_delay = BoundedDuration.from_error(dynamics.takeoff_delay_s, dynamics.maneuver_error)
    segments: list[_Segment] = []
    arrival_segment_counts = [0] * len(waypoints)
    is_landed, is_unbounded = True, False
    for leg, profile, deviation, wind_delay_s in zip(
        legs,
        compute_speed_profiles(legs, dynamics),
        compute_deviations(legs, dynamics),
        wind_delays_s,
        strict=True,
    ):
        is_unbounded |= leg.waypoint.has_unbounded_delay
        if leg.disc_radius_m:
            arrival_segment_counts[leg.waypoint_index] = len(segments)
            # The predicted position is the centre, so that the envelope is the disc.
            center_m, instant = leg.waypoint.position_m, BoundedDuration(0, 0, 0)
            duration = BoundedDuration.from_error(leg.hold_s, CURVE_RELATIVE_TIME_ERROR)
            duration = duration.extend_upper_bound(wind_delay_s)
            segments += [
                _Segment(center_m, instant, is_unbounded),
                _Segment(center_m, duration, is_unbounded, _select_final_sections(leg, deviation)),
                _Segment(leg.end_m, instant, is_unbounded),
            ]
            continue
        if leg.length_m:
            if is_landed and leg.waypoint.action == "takeoff":
                segments.append(_Segment(leg.start_m, takeoff_delay, is_unbounded))
            is_landed = leg.waypoint.action == "land"
            duration = compute_move_duration(leg, profile, deviation.has_oscillation, dynamics)
            duration = duration.extend_upper_bound(wind_delay_s)
            details = deviation.sections, profile, deviation.altitude_range_m
            segments.append(_Segment(leg.end_m, duration, is_unbounded, *details))
        arrival_segment_counts[leg.waypoint_index] = len(segments)
        if leg.hold_s:
            sections = _select_final_sections(leg, deviation)
            duration = BoundedDuration.from_error(leg.hold_s, 0)
            segments.append(_Segment(leg.end_m, duration, is_unbounded, sections))
    segments = segments or [_Segment(home_m, BoundedDuration(0, 0, 0), is_unbounded)]
    times_s, positions_m, envelope, segment_ids = _build_knots(home_m, segments)
    arrivals_s = times_s[segment_ids.searchsorted(arrival_segment_counts)]
    return PredictedMotion(times_s, positions_m, envelope, arrivals_s, sum(wind_delays_s))


def _select_final_sections(leg: Leg, deviation: LegDeviations) -> list[DeviationSection]:
    """Return the deviations that last into the hold after the leg."""
    return [
        section._replace(start_m=0, end_m=math.inf)
        for section in deviation.sections
        if section.end_m > leg.length_m
    ]


def _build_knots(
    home_m: EnuPoint, segments: list[_Segment]
) -> tuple[Floats, Floats, MotionEnvelope, NDArray[np.intp]]:
    """Return the knots' times and positions, the envelope, and the segment of each piece."""
    profiles = np.array([segment.profile for segment in segments], float)
    sections = np.array(
        [(index, *row) for index, segment in enumerate(segments) for row in segment.sections]
    ).reshape(-1, 6)
    lengths_m, section_segment_ids = profiles[:, 0], sections[:, 0].astype(np.intp)
    extents_m = sections[:, 1:3].clip(0, lengths_m[section_segment_ids, None])
    segment_ids, ends_m = _split_segments(profiles, section_segment_ids, extents_m)

    points_m = np.array([home_m, *(segment.end_m for segment in segments)], float)
    remaining = 1 - ends_m / lengths_m[segment_ids]
    positions_m = (
        points_m[segment_ids + 1] - remaining[:, None] * np.diff(points_m, axis=0)[segment_ids]
    )
    positions_m = np.vstack([home_m, positions_m])

    progress = segment_ids + compute_time_fractions(profiles[segment_ids], ends_m)
    durations_s = np.array([segment.duration for segment in segments], float)
    steps_s = np.diff(progress, prepend=0)[:, None] * durations_s[segment_ids]
    steps_s[:, 0] = np.maximum(steps_s[:, 0], _MIN_KNOT_SPACING_S)
    steps_s[np.array([segment.is_unbounded for segment in segments])[segment_ids], 2] = math.inf
    times_s, earliest_s, latest_s = np.vstack([np.zeros(3), steps_s.cumsum(axis=0)]).T

    # Find each section's pieces by their distance from the start of the flight.
    offsets_m = lengths_m.cumsum() - lengths_m
    limits_m = extents_m + offsets_m[section_segment_ids, None]
    knots_m = np.append(0, offsets_m[segment_ids] + ends_m)
    starts = knots_m.searchsorted(limits_m[:, 0] + _ROUNDING_M) - 1
    counts = np.maximum(knots_m.searchsorted(limits_m[:, 1] - _ROUNDING_M) - starts, 0)
    pieces = np.arange(counts.sum()) + np.repeat(starts + counts - counts.cumsum(), counts)
    margins_m = np.zeros((len(segment_ids), 3))  # Radius, below and above.
    np.maximum.at(margins_m, pieces, np.repeat(sections[:, 3:], counts, axis=0))

    altitudes_m = np.column_stack([positions_m[:-1, 2], positions_m[1:, 2]])
    lower_m, upper_m = altitudes_m - margins_m[:, [1]], altitudes_m + margins_m[:, [2]]
    ranges_m = np.array([s.altitude_range_m or (math.nan,) * 2 for s in segments])[segment_ids]
    rows = ~np.isnan(ranges_m[:, 0])
    lower_m[rows] = np.minimum(lower_m[rows].min(axis=1), ranges_m[rows, 0])[:, None]
    upper_m[rows] = np.maximum(upper_m[rows].max(axis=1), ranges_m[rows, 1])[:, None]
    earliest_s = np.maximum(np.minimum(earliest_s, times_s) - BASE_TIME_ERROR_S, 0)
    latest_s = np.maximum(latest_s, times_s) + BASE_TIME_ERROR_S
    envelope = MotionEnvelope(margins_m[:, 0], lower_m, upper_m, earliest_s, latest_s)
    return times_s, positions_m, envelope, segment_ids


def _split_segments(
    profiles: Floats, section_segment_ids: NDArray[np.intp], extents_m: Floats
) -> tuple[NDArray[np.intp], Floats]:
    """Cut where the acceleration or the deviation changes. Return each piece's segment and end."""
    lengths_m, (up_m, down_m) = profiles[:, 0], compute_ramp_lengths_m(profiles)
    # A quarter of a ramp from rest is flown in half of its time.
    cuts_m = np.concatenate(
        [lengths_m, up_m / 4, up_m, lengths_m - down_m, lengths_m - down_m / 4, *extents_m.T]
    )
    segment_ids = np.concatenate(
        [np.tile(np.arange(len(profiles)), 5), np.tile(section_segment_ids, 2)]
    )
    is_end = np.arange(len(cuts_m)) < len(profiles)
    is_inside = np.minimum(cuts_m, lengths_m[segment_ids] - cuts_m) > _MIN_KNOT_SPACING_M
    rows = np.flatnonzero(is_end | is_inside)
    rows = rows[np.lexsort((cuts_m[rows], segment_ids[rows]))]
    is_new_segment = np.diff(segment_ids[rows], prepend=-1) > 0
    is_spaced = np.diff(cuts_m[rows], prepend=0) > _MIN_KNOT_SPACING_M
    rows = rows[is_end[rows] | is_new_segment | is_spaced]
    return segment_ids[rows], cuts_m[rows]
