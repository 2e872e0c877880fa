"""How a formation passes obstacles, from the least change to the most.

It climbs as one, and shifts sideways as one. Next to a waypoint, where the leader may do neither,
single followers climb. Where it is too wide, it contracts to a vertical stack over the centerline.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wingline.execution.plan_limits import FlightLimits
from wingline.execution.plan_verification import find_unsafe_legs
from wingline.execution.plans.keyframes import (
    compute_distances_m,
    compute_upper_envelope,
    list_runs,
)
from wingline.execution.plans.ramps import (
    compute_climb_budgets_m,
    compute_ramp_m,
)
from wingline.execution.plans.slots import SlotLayout, compute_average_along, compute_smooth_step
from wingline.geo.airspace import AirspaceMap
from wingline.geo.arrays import Floats, Mask
from wingline.missions.sortie_file import SortieFormation

_EXTRA_MARGIN_M = 1.5  # From obstacles, where it fits. It leaves space to round corners.
_LAYER_FACTOR = 1.025  # Of the keyframes' separation.
_SHIFT_STEPS = 6  # To either side.
_SHIFT_RANGE_FACTOR = 1.35  # Of the formation's half width.
_MIN_SHIFT_BLOCK_M = 8.0
# A block's cost is in metres of shift.
_LIFT_COST = 0.3
_SHIFT_CHANGE_COST = 10.0
_BLOCKED_COST = 1000.0
_CONTRACTION_FACTOR = 3.0  # The distance that a contraction takes, over the formation's radius.
_MIN_CONTRACTION_M = 20.0
_CONTRACTION_ATTEMPTS = 6


@dataclass(frozen=True, eq=False)
class FormationDeformer:
    """Each method returns positions by vehicle and keyframe, and a mask of their unsafe legs."""

    layout: SlotLayout
    shift_slope: float  # The sideways shift for each metre flown.
    formation: SortieFormation
    speeds_mps: Floats
    max_leader_altitudes_m: Floats
    limits: FlightLimits
    airspace: AirspaceMap

    def compute_open(self) -> tuple[Floats, Mask]:
        """Keep the formation's shape on the map."""
        positions_m = self._compute_positions(np.zeros(len(self.speeds_mps)))
        return positions_m, self._find_unsafe_legs(positions_m)

    def compute_contracted(self, is_narrow: Mask) -> tuple[Floats, Mask]:
        """Contract the formation on the legs of `is_narrow`, and wherever else that leads to."""
        radius_m = np.hypot(*self.formation.slots_m[:, :2].T).max()
        fractions = self._distances_m / max(_CONTRACTION_FACTOR * radius_m, _MIN_CONTRACTION_M)
        is_narrow = is_narrow.copy()
        for _ in range(_CONTRACTION_ATTEMPTS):
            for first, last in list_runs(~is_narrow):  # No time to spread out and contract again.
                is_between = first > 0 and last < len(is_narrow)
                is_narrow[first:last] = is_between and fractions[last] - fractions[first] < 2
            required = np.convolve(is_narrow, [1.0, 1.0]).clip(0, 1)
            contractions = compute_smooth_step(
                compute_upper_envelope(required, fractions, fractions)
            )
            positions_m = self._compute_positions(contractions)
            is_unsafe = self._find_unsafe_legs(positions_m)
            if not (is_unsafe & ~is_narrow).any():
                break
            is_narrow |= is_unsafe
        return positions_m, is_unsafe

    @cached_property
    def _distances_m(self) -> Floats:
        return compute_distances_m(self.formation.centerline_m)

    @cached_property
    def _shifts_m(self) -> Floats:
        """The formation's shift to the left at each keyframe; zero unless that is blocked."""
        step_m = _SHIFT_RANGE_FACTOR * np.abs(self.formation.slots_m[:, 1]).max() / _SHIFT_STEPS
        if step_m < _EXTRA_MARGIN_M / 2 or np.isfinite(self._measure_shift(0)).all():
            return np.zeros(len(self._distances_m))
        candidates_m = step_m * np.arange(-_SHIFT_STEPS, _SHIFT_STEPS + 1)
        block_m = max(step_m / self.shift_slope, _MIN_SHIFT_BLOCK_M)
        blocks, starts = np.unique(self._distances_m // block_m, return_index=True)
        lifts_m = np.maximum.reduceat(
            np.array(list(map(self._measure_shift, candidates_m))), starts, 1
        )
        costs = np.minimum(_LIFT_COST * lifts_m.T, _BLOCKED_COST)
        # Smoothing carries a block's shift into its neighbours.
        padded = np.pad(costs, [(1, 1), (0, 0)], mode="edge")
        costs = np.maximum.reduce([padded[:-2], costs, padded[2:]]) + np.abs(candidates_m)
        is_pinned = np.logical_or.reduceat(self.formation.is_waypoint, starts)
        is_pinned = np.convolve(is_pinned, [1, 1, 1])[1:-1] > 0
        costs[is_pinned] += np.where(candidates_m == 0, 0, np.inf)
        shifts_m = candidates_m[_find_cheapest_states(costs)]
        shifts_m = np.interp(self._distances_m, (blocks + 0.5) * block_m, shifts_m)
        return compute_average_along(shifts_m, self._distances_m, block_m / 2)

    def _measure_shift(self, shift_m: float) -> Floats:
        """Return the climb that each keyframe needs at this shift; infinite if it is blocked."""
        return self._compute_lifts_m(self._add_offsets(shift_m, 1.0)).max(axis=0)

    def _add_offsets(self, shifts_m: Floats | float, scales: Floats | float) -> Floats:
        positions_m = self.formation.centerline_m + self.layout.compute_offsets_m(shifts_m, scales)
        positions_m[..., 2] += self.formation.slots_m[:, 2:]
        return positions_m

    def _compute_lifts_m(self, positions_m: Floats) -> Floats:
        """Return the climb that clears each position's two legs; infinite if over the ceiling."""
        airspace = self.airspace
        floors_m = airspace.compute_floors_m(
            positions_m[:, :-1], positions_m[:, 1:], _EXTRA_MARGIN_M
        )
        floors_m = np.pad(floors_m.reshape(len(positions_m), -1), [(0, 0), (1, 1)], mode="edge")
        ground_m = airspace.sample_ground_m(positions_m)
        preferred_m = (
            ground_m + airspace.preferred_height_m + self.formation.slots_m[:, 2:].clip(max=0)
        )
        floors_m = np.maximum.reduce([floors_m[:, :-1], floors_m[:, 1:], preferred_m])
        lifts_m = np.maximum(floors_m - positions_m[..., 2], 0)
        return np.where(floors_m <= ground_m + airspace.ceiling_m, lifts_m, np.inf)

    def _compute_positions(self, contractions: Floats) -> Floats:
        positions_m = self._add_offsets(self._shifts_m, 1 - contractions)
        altitudes_m, distances_m = positions_m[..., 2], self._distances_m
        lifts_m = np.nan_to_num(self._compute_lifts_m(positions_m), posinf=0)
        floors_m = altitudes_m + lifts_m
        rises_m, falls_m = compute_climb_budgets_m(distances_m, self.speeds_mps, self.limits)
        budgets_m = rises_m, falls_m

        # The leader climbs with the followers if it can still reach its waypoints at full speed.
        max_m = self.max_leader_altitudes_m
        common_m = np.minimum(
            compute_upper_envelope(altitudes_m[0] + lifts_m.max(axis=0), *budgets_m),
            -compute_upper_envelope(-max_m, falls_m, rises_m),
        )
        leader_m = compute_ramp_m(floors_m[0], budgets_m, max_m, distances_m)
        altitudes_m += np.maximum.reduce([common_m, leader_m, altitudes_m[0]]) - altitudes_m[0]

        is_stacked = contractions > self._max_level_contraction * (self.layout.weights == 1)
        layer_m, below = _LAYER_FACTOR * self.limits.keyframe_separation_m, 0
        slots_m = self.formation.slots_m
        for vehicle in np.lexsort([np.hypot(*slots_m[1:, :2].T), slots_m[1:, 2]]) + 1:
            required_m = np.maximum(
                np.where(
                    floors_m[vehicle] > altitudes_m[vehicle] + 1e-6, floors_m[vehicle], -np.inf
                ),
                np.where(is_stacked, altitudes_m[below] + layer_m, -np.inf),
            )
            ramp_m = compute_upper_envelope(required_m, *budgets_m)
            altitudes_m[vehicle], below = np.maximum(altitudes_m[vehicle], ramp_m), vehicle
        return positions_m

    @cached_property
    def _max_level_contraction(self) -> float:
        """The contraction up to which the slots are separated on the map."""
        points_m = self.formation.slots_m @ [1, 1j, 0]
        gaps_m = np.abs(points_m[:, None] - points_m)[np.triu_indices(len(points_m), 1)]
        return max(
            1 - 1.2 * self.limits.keyframe_separation_m / gaps_m.clip(min=1e-9).min(initial=np.inf),
            0,
        )

    def _find_unsafe_legs(self, positions_m: Floats) -> Mask:
        is_missed = positions_m[0, :, 2] > self.max_leader_altitudes_m + 1e-6
        is_unsafe = find_unsafe_legs(positions_m, self.airspace, self.limits.keyframe_separation_m)
        return is_unsafe | is_missed[:-1] | is_missed[1:]


def _find_cheapest_states(costs: Floats) -> list[int]:
    """Return the cheapest state for each row of `costs`, moving by at most one from row to row."""
    totals, states, predecessors = costs[0], np.arange(costs.shape[1]), []
    gaps = np.abs(states[:, None] - states)
    change_costs = np.where(gaps > 1, np.inf, _SHIFT_CHANGE_COST * gaps)
    for row in costs[1:]:
        options = totals + change_costs
        predecessors.append(options.argmin(axis=1))
        totals = options.min(axis=1) + row
    path = [int(totals.argmin())]
    for choices in reversed(predecessors):
        path.append(int(choices[path[-1]]))
    return path[::-1]
