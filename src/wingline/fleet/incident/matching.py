"""Compares the reports of different drones, or of different flights of one drone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from wingline.fleet.estimates import (
    CHI_SQUARED_GATE,
    HANDOVER_S,
    MAX_PREDICTION_S,
    TargetEstimate,
    are_classes_compatible,
    combine_estimates,
    compute_chi_squared,
    compute_merge_cost,
)
from wingline.fleet.incident.records import Fix, Record, ReportBody
from wingline.geo.geodesy import wrap_longitude

type Report = Record[ReportBody]

REPORT_PERIOD_S = 2.0
"""A drone updates the report of a target in view at least this often."""

_EARTH_RADIUS_M = 6_371_000.0
_METERS_PER_DEG = math.radians(_EARTH_RADIUS_M)
_MAX_CORRELATION = 0.999
_UNBOUNDED_S = 1e12


def build_fix(estimate: TargetEstimate, lon_lat_deg: Sequence[float], time_s: float) -> Fix:
    """Round `estimate` for a record at `time_s`."""
    (east_m2, cross_m2), (_, north_m2) = estimate.covariance_m2.tolist()
    correlation = min(max(cross_m2 / math.sqrt(east_m2 * north_m2), -1), 1) * _MAX_CORRELATION
    east_mps, north_mps = estimate.velocity_mps.round(2).tolist()
    return Fix(
        round(time_s - estimate.time_s, 2),
        round(lon_lat_deg[1], 7),
        round(lon_lat_deg[0], 7),
        round(estimate.altitude_m, 1),
        east_mps,
        north_mps,
        max(round(math.sqrt(east_m2), 2), 0.01),
        max(round(math.sqrt(north_m2), 2), 0.01),
        round(correlation, 3),
    )


def parse_fix(report: Report, fix: Fix, origin: Fix) -> TargetEstimate:
    """Return the estimate in metres from a nearby `origin`."""
    east_deg = wrap_longitude(fix.longitude_deg - origin.longitude_deg)
    position_m = (
        east_deg * _METERS_PER_DEG * math.cos(math.radians(origin.latitude_deg)),
        (fix.latitude_deg - origin.latitude_deg) * _METERS_PER_DEG,
    )
    cross_m2 = fix.correlation * fix.east_sigma_m * fix.north_sigma_m
    moved_age_s = report.body.moved_age_s
    return TargetEstimate(
        report.time_s - fix.age_s,
        np.array(position_m),
        np.array([fix.east_mps, fix.north_mps]),
        np.array([[fix.east_sigma_m**2, cross_m2], [cross_m2, fix.north_sigma_m**2]]),
        fix.altitude_m,
        -math.inf if moved_age_s is None else report.time_s - moved_age_s,
    )


def combine_reports(reports: Sequence[Report]) -> TargetEstimate | None:
    """Return the best estimate, with its position as longitude and latitude."""
    fixes = [(report, report.body.fix) for report in reports if report.body.fix]
    if not fixes:
        return None
    origin = fixes[0][1]
    best = combine_estimates([parse_fix(report, fix, origin) for report, fix in fixes])
    east_deg, north_deg = best.position_m / _METERS_PER_DEG
    east_deg /= math.cos(math.radians(origin.latitude_deg))
    lon_lat_deg = wrap_longitude(origin.longitude_deg + east_deg), origin.latitude_deg + north_deg
    return replace(best, position_m=np.array(lon_lat_deg))


def compute_index_bounds(report: Report) -> list[float] | None:
    """Return the minimum and maximum of geocentric x, y and z, and of time, that can match."""
    if not (last_fix := report.body.fix):
        return None
    corners_m = []
    for fix in (*report.body.path, last_fix):
        estimate = parse_fix(report, fix, fix)
        margin_m = estimate.radius_m + estimate.is_moving * estimate.speed_mps * MAX_PREDICTION_S
        latitude_rad, longitude_rad = map(math.radians, (fix.latitude_deg, fix.longitude_deg))
        x, y = (math.cos(latitude_rad) * f(longitude_rad) for f in (math.cos, math.sin))
        for offset_m in (-margin_m, margin_m):
            corners_m.append(
                [_EARTH_RADIUS_M * v + offset_m for v in (x, y, math.sin(latitude_rad))]
            )
    bounds = [select(axis) for axis in zip(*corners_m, strict=True) for select in (min, max)]
    end_s = report.time_s + (MAX_PREDICTION_S if estimate.is_moving else _UNBOUNDED_S)
    return [*bounds, min(get_first_seen_s(report), report.time_s), end_s]


def get_first_seen_s(report: Report) -> float:
    return report.time_s - report.body.duration_s


def are_reports_distinct(first: Report, second: Report) -> bool:
    """Return whether their classes differ, or one drone tracked both at the same time."""
    if not are_classes_compatible(first.body.class_name, second.body.class_name):
        return True
    starts_s = get_first_seen_s(first), get_first_seen_s(second)
    is_concurrent = min(first.time_s, second.time_s) - max(starts_s) > HANDOVER_S
    return first.body.source == second.body.source and (is_concurrent or len({*starts_s}) == 1)


def compute_match_cost(first: Report, second: Report) -> float:
    """Compare the two states that are nearest in time. Infinity means two targets."""
    if not (origin := first.body.fix) or not second.body.fix or have_diverged(first, second):
        return math.inf
    first_fix, second_fix = min(
        product((origin, *first.body.path), (second.body.fix, *second.body.path)),
        key=lambda pair: abs(first.time_s - pair[0].age_s - second.time_s + pair[1].age_s),
    )
    estimates = parse_fix(first, first_fix, origin), parse_fix(second, second_fix, origin)
    return compute_merge_cost(*estimates, first.body.appearance, second.body.appearance)


def have_diverged(first: Report, second: Report) -> bool:
    """Return whether their latest states show two targets."""
    if not (origin := first.body.fix) or not second.body.fix:
        return False
    old, new = sorted(
        [parse_fix(first, origin, origin), parse_fix(second, second.body.fix, origin)],
        key=lambda estimate: estimate.time_s,
    )
    if not old.is_moving and new.last_moved_s <= old.time_s:
        return not old.overlaps(new)
    is_simultaneous = abs(first.time_s - second.time_s) < REPORT_PERIOD_S
    is_seen_together = max(map(get_first_seen_s, (first, second))) < min(
        first.time_s, second.time_s
    )
    return (
        is_simultaneous
        and is_seen_together
        and compute_chi_squared(old, new) > 2 * CHI_SQUARED_GATE
    )
