"""A formation's keyframes: in its slots wherever they are clear, and on its lanes elsewhere.

The lanes are the paths of the uploaded missions, which are safe by construction. Each section in
the slots, and each transition to or from one, replaces them only if it is verified.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from wingline.execution.plan_limits import FlightLimits
from wingline.execution.plan_verification import find_blocked_legs, find_unsafe_legs
from wingline.execution.plans.deformation import FormationDeformer
from wingline.execution.plans.keyframes import (
    Keyframes,
    compute_distances_m,
    compute_leg_durations_s,
    list_runs,
)
from wingline.execution.plans.slots import (
    build_slot_layout,
    compute_smooth_step,
)
from wingline.execution.plans.smoothing import estimate_duration_s
from wingline.geo.airspace import AirspaceMap
from wingline.geo.arrays import Floats, Indices, Mask
from wingline.mavlink.control.state import compute_coast_distance_m
from wingline.missions.sortie_file import SortieFormation
from wingline.planning.formation import compute_slot_errors_m

# Each is a factor on the distance of a turn, and the slope of a sideways shift. Above a slope of
# 0.25 the followers of a vee are behind each other, and gating slows them.
_VARIANTS = (1.0, 0.22), (0.4, 0.7), (3.0, 0.22)
_WAYPOINT_TOLERANCE_M = 0.5
_LAYER_FACTOR = 1.03  # Of the keyframes' separation.
_LENGTH_FACTORS = 1.3, 0.6, 0.3  # Of a transition at full speed. A shorter one is flown slower.
_MIN_TRANSITION_M = 20.0
_START_STEP_M = 25.0
_START_COUNT = 12
_MIN_GATED_SPEED_MPS = 0.5
_SLOT_WEIGHT = 0.5  # The cost of time out of the slots, relative to flight time.


@dataclass(frozen=True, eq=False)
class FormationBuilder:
    lanes: Keyframes
    formation: SortieFormation
    pads_m: Floats
    limits: FlightLimits
    airspace: AirspaceMap

    def build_keyframes(self) -> Keyframes:
        """Return the candidate that is fastest and keeps the slots for longest."""
        candidates = (replace(self.lanes, positions_m=m) for m in self._generate_candidates())
        return min(candidates, key=self._compute_cost)

    def _generate_candidates(self) -> Iterator[Floats]:
        slots_m, centerline_m, _ = self.formation
        for turn_factor, shift_slope in _VARIANTS:
            deformer = FormationDeformer(
                build_slot_layout(centerline_m, slots_m, self.pads_m, self.limits, turn_factor),
                shift_slope,
                self.formation,
                self.lanes.speeds_mps,
                self._max_leader_altitudes_m,
                self.limits,
                self.airspace,
            )
            target_m, is_unsafe = deformer.compute_open()
            yield self._insert_sections(target_m, is_unsafe)
            if is_unsafe.any():
                yield self._insert_sections(*deformer.compute_contracted(is_unsafe))
        yield self.lanes.positions_m

    def _compute_cost(self, keyframes: Keyframes) -> float:
        gated_mps = _estimate_gated_speeds_mps(keyframes, self.limits)
        flight = replace(keyframes, speeds_mps=np.minimum(keyframes.speeds_mps, gated_mps))
        flight = flight.prepend_takeoff(self.pads_m).append_landing(self.pads_m)
        errors_m = compute_slot_errors_m(keyframes.positions_m, self.formation.slots_m)
        penalty = (
            _SLOT_WEIGHT
            * np.minimum(errors_m.max(axis=0) / self.limits.keyframe_separation_m, 1).mean()
        )
        return estimate_duration_s(flight, self.limits) * (1 + penalty)

    @cached_property
    def _distances_m(self) -> Floats:
        return compute_distances_m(self.formation.centerline_m)

    @cached_property
    def _max_leader_altitudes_m(self) -> Floats:
        """The leader passes no higher over a waypoint than it does on its lane."""
        altitudes_m = np.maximum(self.lanes.positions_m[0, :, 2], self.formation.centerline_m[:, 2])
        return np.where(self.formation.is_waypoint, altitudes_m + _WAYPOINT_TOLERANCE_M, np.inf)

    def _insert_sections(self, target_m: Floats, is_unsafe: Mask) -> Floats:
        """Return the lanes, replaced by each safe section of `target_m` that they can join."""
        is_unsafe = is_unsafe.copy()
        for end in (0, -1):
            column_m = np.stack([self.pads_m, target_m[:, end]], axis=1)
            is_unsafe[end] |= find_blocked_legs(column_m, self.airspace, is_column=True).any()
        positions_m = self.lanes.positions_m.copy()
        for first, last in list_runs(~is_unsafe):
            indices, section_m = np.arange(first, last + 1), target_m[:, first : last + 1].copy()
            start = 0 if first == 0 else self._join(section_m, indices, is_entry=True)
            if start is None:
                continue
            end_count: int | None = 0
            if last < len(is_unsafe):
                end_count = self._join(
                    section_m[:, start:][:, ::-1], indices[start:][::-1], is_entry=False
                )
            if end_count is not None:
                positions_m[:, indices] = section_m
        return positions_m

    def _join(self, section_m: Floats, indices: Indices, is_entry: bool) -> int | None:
        """Rewrite the start of `section_m` to lead from the lanes, and return where it is reached.

        An exit is a reversed entry. Return None if no transition is safe.
        """
        lanes_m = self.lanes.positions_m[:, indices]
        distances_m = np.abs(self._distances_m[indices] - self._distances_m[indices[0]])
        speed_mps = min(self.lanes.speeds_mps[indices].max(), self.limits.speed_mps)
        strategies_m = list(self._list_transition_states(lanes_m, section_m))
        starts = np.unique(distances_m.searchsorted(np.arange(_START_COUNT) * _START_STEP_M))
        for factor in _LENGTH_FACTORS:
            candidates = []
            for start in starts[starts < len(indices)].tolist():
                for states_m in strategies_m:
                    moves_m = np.diff(states_m[:, :, start], axis=0).transpose(1, 0, 2)
                    durations_s = compute_leg_durations_s(
                        moves_m if is_entry else -moves_m, self.limits
                    )
                    lengths_m = np.maximum(factor * speed_mps * durations_s, _MIN_TRANSITION_M)
                    candidates.append(
                        (distances_m[start] + np.append(0, lengths_m.cumsum()), start, states_m)
                    )
            for boundaries_m, start, states_m in sorted(candidates, key=lambda row: row[0][-1]):
                if (end := int(distances_m.searchsorted(boundaries_m[-1]))) >= len(indices):
                    break
                span = slice(start, end + 1)
                blend_m = _blend_states(states_m[:, :, span], distances_m[span], boundaries_m)
                is_missed = blend_m[0, :, 2] > self._max_leader_altitudes_m[indices[span]] + 1e-6
                if not (
                    is_missed.any()
                    or find_unsafe_legs(
                        blend_m, self.airspace, self.limits.keyframe_separation_m
                    ).any()
                ):
                    section_m[:, :start], section_m[:, span] = lanes_m[:, :start], blend_m
                    return end
        return None

    def _list_transition_states(self, lanes_m: Floats, target_m: Floats) -> Iterator[Floats]:
        """Yield each strategy's states, by state, vehicle, keyframe and axis."""

        def combine(horizontal_m: Floats, altitudes_m: Floats) -> Floats:
            return np.dstack([horizontal_m[..., :2], altitudes_m])

        yield np.array([lanes_m, target_m])
        yield np.array([lanes_m, combine(target_m, lanes_m[..., 2]), target_m])
        yield np.array([lanes_m, combine(lanes_m, target_m[..., 2]), target_m])
        # In layers, the vehicles can cross over each other in any order.
        ranks = lanes_m[:, 0, 2].round(2).argsort(kind="stable").argsort()
        layers_m = (
            target_m[..., 2].min(axis=0)
            + _LAYER_FACTOR * self.limits.keyframe_separation_m * ranks[:, None]
        )
        yield np.array([lanes_m, combine(lanes_m, layers_m), combine(target_m, layers_m), target_m])


def _estimate_gated_speeds_mps(keyframes: Keyframes, limits: FlightLimits) -> Floats:
    """Return the speed on each leg at which every vehicle can coast to a stop short of a peer."""
    positions_m = keyframes.positions_m
    moves_m = np.diff(positions_m, axis=1, prepend=positions_m[:, :1])
    lengths_m = np.linalg.norm(moves_m, axis=2).clip(1e-9)
    table_mps = np.linspace(_MIN_GATED_SPEED_MPS, limits.speed_mps)
    table_m = [compute_coast_distance_m(speed_mps) for speed_mps in table_mps.tolist()]
    speeds_mps = np.full(len(keyframes), np.inf)
    for own_m, move_m, length_m in zip(positions_m, moves_m, lengths_m, strict=True):
        gaps_m = positions_m - own_m
        ahead_m = np.vecdot(gaps_m, move_m) / length_m
        overlaps_m2 = limits.track_separation_m**2 - np.vecdot(gaps_m, gaps_m) + ahead_m**2
        is_in_path = (ahead_m > 0) & (overlaps_m2 > 0)
        free_m = np.where(is_in_path, ahead_m - np.sqrt(overlaps_m2.clip(0)), np.inf).min(axis=0)
        own_mps = np.interp(free_m, table_m, table_mps)
        speeds_mps = np.minimum(speeds_mps, own_mps * lengths_m.max(axis=0) / length_m)
    return speeds_mps


def _blend_states(states_m: Floats, distances_m: Floats, boundaries_m: Floats) -> Floats:
    """Move from each state to the next between two consecutive `boundaries_m`."""
    positions_m = states_m[0].copy()
    for move_m, (start_m, end_m) in zip(
        np.diff(states_m, axis=0), pairwise(boundaries_m), strict=True
    ):
        positions_m += (
            compute_smooth_step((distances_m - start_m) / (end_m - start_m))[:, None] * move_m
        )
    return positions_m
