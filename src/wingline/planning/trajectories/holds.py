"""Holds along a motion that let dynamic obstacles pass: safe interval path planning (SIPP)."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wingline.planning.context import PlanningContext
from wingline.planning.jit import FloatArray
from wingline.planning.trajectories.safe_intervals import (
    build_obstacle_legs,
    compute_safe_intervals,
)
from wingline.planning.trajectories.splines import fit_splines
from wingline.planning.trajectories.time_parameterization import MAX_POSITIONS, parameterize_by_time
from wingline.planning.vector3 import Vector
from wingline.planning.verifier import DynamicObstacle

_HOLD_POINT_COUNT = 12  # positions along the route at which the formation may hold


class _Stop(NamedTuple):
    """An arrival at rest. Its ticks are the plan's, and `point` is a tick of the motion."""

    point: int
    arrival_tick: int
    last_safe_tick: float
    previous: _Stop | None


class HoldScheduler:
    """A breadth-first search for the fewest stops, and among those the earliest arrival.

    `holding_position_m` is an extra hold point on the leader's route.
    """

    def __init__(
        self,
        context: PlanningContext,
        dynamic_obstacles: list[DynamicObstacle],
        motion_m: FloatArray,
        holding_position_m: Vector | None = None,
    ) -> None:
        self._context, self._motion_m = context, motion_m
        self._legs = build_obstacle_legs(dynamic_obstacles, context.tick_s, context.clearance_m)
        self._segments: dict[tuple[int, int], tuple[FloatArray, FloatArray]] = {}
        leader_m = motion_m[0]
        samples = np.linspace(0, len(leader_m) - 1, _HOLD_POINT_COUNT + 1)
        points = set(samples.round().astype(int).tolist())
        if holding_position_m:
            points.add(int(np.linalg.norm(leader_m - holding_position_m, axis=1).argmin()))
        self._points = sorted(points)

    def insert_holds(self, tick: int) -> FloatArray | None:
        """Return the motion with holds, starting at `tick` of the plan, or None on failure."""
        *hold_points, goal = self._points
        stops = list(self._stop_at(0, tick, None))
        earliest_ticks: dict[tuple[int, float], int] = {}
        while stops:
            arrivals = (end for stop in stops for end in self._generate_arrivals(stop, goal))
            if final_stops := [end for end in arrivals if end.last_safe_tick == math.inf]:
                return self._build_motion(min(final_stops, key=lambda end: end.arrival_tick))
            # An earlier arrival in the same safe interval can wait, and so dominates a later one.
            improved = {}
            for stop in stops:
                for point in hold_points[hold_points.index(stop.point) + 1 :]:
                    for arrival in self._generate_arrivals(stop, point):
                        state = point, arrival.last_safe_tick
                        if arrival.arrival_tick < earliest_ticks.get(state, math.inf):
                            earliest_ticks[state], improved[state] = arrival.arrival_tick, arrival
            stops = list(improved.values())
        return None

    def _generate_arrivals(self, stop: _Stop, point: int) -> Iterator[_Stop]:
        """Yield the arrival at `point` of the first departure in each of its safe intervals."""
        self._context.cancellation.raise_if_cancelled()
        segment_m, intervals = self._get_segment(stop.point, point)
        last_tick = min(stop.last_safe_tick, MAX_POSITIONS // len(segment_m) - segment_m.shape[1])
        first = intervals[:, 1].searchsorted(stop.arrival_tick)
        for start in intervals[first : intervals[:, 0].searchsorted(last_tick, "right"), 0]:
            departure_tick = max(int(start), stop.arrival_tick)
            yield from self._stop_at(point, departure_tick + segment_m.shape[1] - 1, stop)

    def _stop_at(self, point: int, tick: int, previous: _Stop | None) -> Iterator[_Stop]:
        """Yield the stop, unless `point` is unsafe at `tick`."""
        _, intervals = self._get_segment(point, point)
        index = intervals[:, 1].searchsorted(tick)
        if index < len(intervals) and intervals[index, 0] <= tick:
            yield _Stop(point, tick, float(intervals[index, 1]), previous)

    def _get_segment(self, first: int, last: int) -> tuple[FloatArray, FloatArray]:
        """Return the motion from rest to rest between two points, and its safe departures."""
        if (first, last) not in self._segments:
            part_m = np.ascontiguousarray(self._motion_m[:, first : last + 1])
            if 2 < part_m.shape[1] < self._motion_m.shape[1]:
                part_m = parameterize_by_time(self._context, fit_splines(part_m))
            self._segments[first, last] = part_m, compute_safe_intervals(part_m, self._legs)
        return self._segments[first, last]

    def _build_motion(self, stop: _Stop) -> FloatArray:
        parts_m = [self._motion_m[:, -1:]]
        while origin := stop.previous:
            segment_m = self._get_segment(origin.point, stop.point)[0][:, :-1]
            hold_ticks = stop.arrival_tick - origin.arrival_tick - segment_m.shape[1]
            parts_m += [segment_m, np.repeat(self._motion_m[:, [origin.point]], hold_ticks, axis=1)]
            stop = origin
        return np.concatenate(parts_m[::-1], axis=1)
