"""Plans that replace the active one in flight, from where its vehicles hold."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import TypeAdapter

from wingline.errors import InputError, NoPlanError
from wingline.execution.flight_plan import FlightPlan, PayloadCommand, create_flight_plan
from wingline.execution.plan_verification import (
    find_blocked_legs,
    find_column_legs,
    find_path_conflicts,
)
from wingline.execution.plans.ground_legs import append_ground_legs
from wingline.execution.plans.keyframes import Keyframes, list_runs
from wingline.execution.plans.planner_calls import (
    ReplannerFactory,
    convert_to_keyframes,
)
from wingline.execution.plans.scene_maps import add_obstacles
from wingline.execution.plans.slots import find_cruise_intervals_s
from wingline.execution.plans.smoothing import smooth_keyframes
from wingline.execution.plans.transfers import TransferPlanner
from wingline.geo.airspace import AirspaceMap
from wingline.geo.arrays import Floats
from wingline.planning.obstacles import Obstacle
from wingline.planning.plans import Plan
from wingline.planning.polylines import compute_arc_lengths_m, parse_points
from wingline.settings import convert_validation_errors

_OBSTACLES = TypeAdapter(list[Obstacle])
_START_TOLERANCE_M = 0.1
_DETOUR_MARGIN_M = 60.0  # A detour leaves the path this far before an obstacle, and rejoins after.
_MIN_SPEED_MPS = 0.5


@dataclass(frozen=True, eq=False)
class _Remainder:
    """What some vehicles still have to fly, and the active plan's progress at each keyframe."""

    vehicle_indices: list[int]
    keyframes: Keyframes
    progress_s: Floats


def build_successor_plan(
    active: FlightPlan,
    replanned: Plan,
    held_positions_m: ArrayLike,
    obstacles: Sequence[Obstacle | dict[str, Any]] = (),
    dropped_indices: Sequence[int] = (),
) -> FlightPlan:
    """Return a result of `Replanner.replan` as the successor of `active`, with a landing after it.

    `held_positions_m` has a row for every vehicle of `active`, and `replanned` starts at those that
    are not dropped. It must keep the active plan's margins, also from the added `obstacles`.
    """
    held_m = np.array(parse_points(held_positions_m, "held_positions_m"))
    flying = _list_flying(active, dropped_indices)
    if len(held_m) != active.vehicle_count or len(replanned.vehicles) != len(flying):
        raise InputError(
            f"the active plan has {active.vehicle_count} vehicles, of which {len(flying)} fly on, "
            f"but held_positions_m has {len(held_m)} and the new plan {len(replanned.vehicles)}"
        )
    keyframes = convert_to_keyframes(replanned, active.limits)
    for index, start_m in zip(flying, keyframes.positions_m[:, 0], strict=True):
        if (distance_m := math.dist(start_m, held_m[index])) > _START_TOLERANCE_M:
            raise InputError(
                f"the new plan starts {distance_m:.1f} m from where "
                f"{active.vehicle_names[index]} holds"
            )
    airspace = _add_obstacles(active, obstacles)
    keyframes = append_ground_legs(keyframes, active.limits, airspace)
    return _create_successor(active, airspace, held_m, [_Remainder(flying, keyframes, np.empty(0))])


def replan_flight(
    active: FlightPlan,
    held_progress_s: ArrayLike,
    *,
    goal_m: ArrayLike | None = None,
    obstacles: Sequence[Obstacle | dict[str, Any]] = (),
    dropped_vehicles: Mapping[int, ArrayLike | None] | None = None,
    create_replanner: ReplannerFactory | None = None,
) -> FlightPlan:
    """Return the successor of `active` for vehicles that hold at `held_progress_s`, one for each.

    Without `goal_m`, they fly the rest of `active`, with the planner's detours around the added
    `obstacles`. With it, the formation flies there, and then lands: on its pads if `active` does,
    or else under the goal. `dropped_vehicles` maps the index of each vehicle that has left the
    flight to a position for the planner to avoid, or to None. Positions are in the plan's frame.
    Raises `NoPlanError` or `RefusalError` with the reason.
    """
    progress_s = np.asarray(held_progress_s, float)
    if progress_s.shape != (active.vehicle_count,) or not np.isfinite(progress_s).all():
        raise InputError(f"held_progress_s needs {active.vehicle_count} finite values")
    progress_s, dropped = progress_s.clip(0, active.duration_s), dropped_vehicles or {}
    landed = np.flatnonzero(progress_s >= active.touchdown_s).tolist()
    flying = _list_flying(active, [*dropped, *landed])
    held_m = np.array([active.get_position_m(*pair) for pair in enumerate(progress_s)])
    airspace = _add_obstacles(active, obstacles)
    avoided_m = [
        parse_points([m], "dropped_vehicles")[0] for m in dropped.values() if m is not None
    ]
    planner = TransferPlanner(active.limits, airspace, avoided_m, create_replanner)
    if goal_m is not None:
        goal = np.array(parse_points([goal_m], "goal_m")[0])
        keyframes = _plan_to_goal(active, flying, held_m[flying], goal, planner)
        remainders = [_Remainder(flying, keyframes, np.empty(0))]
    else:
        groups = [[index] for index in flying] if active.slots_m is None else [flying]
        remainders = [
            _insert_detours(_extract_remainder(active, group, progress_s[group]), planner)
            for group in groups
        ]
    return _create_successor(active, airspace, held_m, remainders, progress_s)


def _list_flying(active: FlightPlan, dropped_indices: Sequence[int]) -> list[int]:
    if not set(dropped_indices) <= set(range(active.vehicle_count)):
        raise InputError(f"a dropped vehicle's index must be under {active.vehicle_count}")
    if not (flying := [index for index in active.active_indices if index not in dropped_indices]):
        raise InputError("every vehicle has landed or is dropped, so there is nothing to plan")
    return flying


def _add_obstacles(
    active: FlightPlan, obstacles: Sequence[Obstacle | dict[str, Any]]
) -> AirspaceMap:
    with convert_validation_errors("obstacles"):
        return add_obstacles(active.airspace, _OBSTACLES.validate_python(obstacles), active.limits)


def _plan_to_goal(
    active: FlightPlan,
    flying: list[int],
    starts_m: Floats,
    goal_m: Floats,
    planner: TransferPlanner,
) -> Keyframes:
    pads_m = active.pads_m[flying]
    slots_m = pads_m * [1, 1, 0] if active.slots_m is None else active.slots_m[flying]
    keyframes = planner.plan_to_goal(starts_m, goal_m, slots_m - slots_m[0])
    if not np.allclose(active.positions_m[flying, -1], pads_m, rtol=0, atol=_START_TOLERANCE_M):
        return append_ground_legs(keyframes, active.limits, planner.airspace)
    tops_m = np.array([active.get_position_m(v, active.landing_start_s[v]) for v in flying])
    tops_m[:, :2] = pads_m[:, :2]
    tops_m[:, 2] = np.maximum(tops_m[:, 2], planner.airspace.compute_floors_m(tops_m, tops_m) + 1)
    homeward = planner.plan_to_positions(keyframes.positions_m[:, -1], tops_m)
    return keyframes.concatenate(homeward).append_landing(pads_m)


def _extract_remainder(active: FlightPlan, indices: list[int], held_s: Floats) -> _Remainder:
    """Return the rest of the paths. A vehicle that is ahead waits until the others reach it."""
    end_s = active.touchdown_s[indices].max()
    knots_s = active.knots_s[(active.knots_s > held_s.min()) & (active.knots_s <= end_s)]
    progress_s = np.union1d(knots_s, held_s)
    positions_m = np.array(
        [
            active.get_position_m(index, np.maximum(progress_s, own_s))
            for index, own_s in zip(indices, held_s, strict=True)
        ]
    )
    # The active plan's timing carries each leg's speed limit and each hold.
    lengths_m = np.linalg.norm(np.diff(positions_m, axis=1), axis=2).max(axis=0)
    durations_s = np.diff(progress_s)
    speeds_mps = np.append(0, lengths_m / durations_s).clip(_MIN_SPEED_MPS)
    holds_s = np.append(0, durations_s * (lengths_m == 0))
    return _Remainder(indices, Keyframes(positions_m, speeds_mps, holds_s), progress_s)


def _insert_detours(remainder: _Remainder, planner: TransferPlanner) -> _Remainder:
    keyframes, positions_m = remainder.keyframes, remainder.keyframes.positions_m
    is_landing = find_column_legs(positions_m, has_takeoff=False)
    is_blocked = find_blocked_legs(positions_m, planner.airspace, is_landing)
    if (is_blocked & is_landing).any():
        raise NoPlanError("a landing is blocked: give a new goal, or land the vehicles", True)
    lengths_m = compute_arc_lengths_m(positions_m.mean(axis=0))
    max_last = int(np.append(is_landing.all(axis=0), True).argmax())
    is_replaced = np.zeros(len(keyframes) - 1, bool)
    for first, last in list_runs(is_blocked.any(axis=0)):
        start = lengths_m.searchsorted(lengths_m[first] - _DETOUR_MARGIN_M)
        end = lengths_m.searchsorted(lengths_m[last] + _DETOUR_MARGIN_M)
        is_replaced[start : min(int(end), max_last)] = True
    result, progress_s, resumed = keyframes.select(0, 0), [], 0
    for first, last in list_runs(is_replaced):
        speed_mps = keyframes.speeds_mps[first + 1 : last + 1].max()
        detour = planner.plan_to_positions(positions_m[:, first], positions_m[:, last])
        detour = Keyframes.from_positions(detour.positions_m, speed_mps)
        result = result.concatenate(keyframes.select(resumed, first + 1)).concatenate(detour)
        # The commands of the replaced section are spread over the detour.
        progress_s += [
            remainder.progress_s[resumed : first + 1],
            np.linspace(remainder.progress_s[first], remainder.progress_s[last], len(detour)),
        ]
        resumed = last + 1
    result = result.concatenate(keyframes.select(resumed, len(keyframes)))
    progress_s.append(remainder.progress_s[resumed:])
    return _Remainder(remainder.vehicle_indices, result, np.concatenate(progress_s))


def _create_successor(
    active: FlightPlan,
    airspace: AirspaceMap,
    held_m: Floats,
    remainders: list[_Remainder],
    held_s: Floats | None = None,
) -> FlightPlan:
    flying = [index for remainder in remainders for index in remainder.vehicle_indices]
    groups = [remainder.keyframes for remainder in remainders]
    paths_m = [path_m for group in groups for path_m in group.positions_m]
    are_apart = not any(map(np.any, find_path_conflicts(paths_m, active.limits.track_separation_m)))
    flight = smooth_keyframes(groups, active.limits, airspace, are_apart)
    positions_m = held_m[:, None].repeat(flight.positions_m.shape[1], axis=1)
    positions_m[flying] = flight.positions_m

    def generate_commands(held_s: Floats) -> Iterator[PayloadCommand]:
        for remainder, departures_s in zip(remainders, flight.departures_s, strict=True):
            for index in remainder.vehicle_indices if remainder.progress_s.size else ():
                for command in active.list_commands(index, held_s[index], math.inf):
                    progress_s = np.interp(command.progress_s, remainder.progress_s, departures_s)
                    yield command._replace(progress_s=float(progress_s))

    slots_m = None if active.slots_m is None else active.slots_m[flying] - active.slots_m[flying[0]]
    return create_flight_plan(
        positions_m,
        airspace=airspace,
        parent=active,
        commands=() if held_s is None else tuple(generate_commands(held_s)),
        cruise_intervals_s=find_cruise_intervals_s(flight.positions_m, slots_m),
        dropped_indices=tuple(sorted(set(range(active.vehicle_count)) - set(flying))),
    )
