"""Detection of a route's blocked legs, and insertion of detours."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import TYPE_CHECKING

import numpy as np

from wingline.geo.arrays import Indices
from wingline.geo.geodesy import Floats
from wingline.missions.checking.ground import compute_segment_counts, subdivide_legs
from wingline.missions.flight.altitude_bands import MAX_SEGMENT_LENGTH_M, AltitudeBand
from wingline.missions.flight.route import RouteVertex
from wingline.planning.cancellation import CancellationToken

if TYPE_CHECKING:
    from wingline.planning.policy import Policy

_BLOCKING_RULES = "obstacle", "fence", "zone"


@dataclass(frozen=True)
class DetourPlanner:
    """Inserts detours with `policy`, or with the shipped policy if that is None."""

    altitude_band: AltitudeBand
    policy: Policy | None
    cancellation: CancellationToken

    def insert_detours(
        self, vertices: Sequence[RouteVertex], stack_m: float, half_width_m: float = 0
    ) -> list[RouteVertex]:
        """Return `vertices`, with a detour for each leg that blocks a stack of `stack_m`."""
        if not (blocked := self.find_blocked_legs(vertices, stack_m)):
            return list(vertices)
        # Loading the compiled planner takes longer than planning a flight that does not need it.
        from wingline.missions.flight.detour_search import DetourSearch

        search = DetourSearch(
            self.altitude_band, stack_m, half_width_m, self.policy, self.cancellation
        )
        route = [vertices[0]]
        for leg, (start, end) in enumerate(pairwise(vertices)):
            if leg in blocked:
                route += map(end.derive_vertex, search.find_detour(start, end)[1:-1])
            route.append(end)
        return route

    def find_blocked_legs(self, vertices: Sequence[RouteVertex], stack_m: float) -> set[int]:
        constraints = self.altitude_band.constraints
        if len(vertices) < 2 or not (
            constraints.keep_out_volumes or constraints.building_index.buildings
        ):
            return set()
        points_m = np.array([vertex.point_m for vertex in vertices])
        counts = compute_segment_counts(points_m, 2 * MAX_SEGMENT_LENGTH_M)
        line_m, legs = sample_route_over_terrain(vertices, self.altitude_band, counts)
        base_m = self.altitude_band.clamp_stack_altitudes(line_m, stack_m)
        lines_m = [base_m, np.add(base_m, [0, 0, stack_m])] if stack_m else [base_m]
        violations = chain.from_iterable(map(constraints.find_violations, lines_m))
        return {int(legs[v.leg_index]) for v in violations if v.rule in _BLOCKING_RULES}


def sample_route_over_terrain(
    vertices: Sequence[RouteVertex], band: AltitudeBand, counts: Indices
) -> tuple[Floats, Indices]:
    """Split each leg into `counts` segments, following known terrain where the leg requests it.

    Return the points, and the leg of each segment.
    """
    ground = band.ground
    points_m = np.array([vertex.point_m for vertex in vertices])
    clearances_m = points_m[:, 2] - ground.require_elevations_m(points_m)
    line_m, legs = subdivide_legs(np.column_stack([points_m, clearances_m]), counts)
    is_relative = np.array([v.follows_terrain for v in vertices])[np.append(legs, legs[-1]) + 1]
    heights_m = ground.sample_elevations_m(line_m[is_relative]) + line_m[is_relative, 3]
    line_m[is_relative, 2] = np.where(np.isnan(heights_m), line_m[is_relative, 2], heights_m)
    return line_m[:, :3], legs
