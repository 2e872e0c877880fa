"""Detours around whatever blocks a leg, from `planning.find_path`, in local metres."""

from dataclasses import dataclass

import numpy as np
import shapely

from wingline.errors import NoPlanError
from wingline.geo.geodesy import Floats, build_point_grid
from wingline.missions.checking.constraints import UNBOUNDED_ALTITUDE_M
from wingline.missions.checking.prisms import create_prism, iter_polygon_rings
from wingline.missions.flight.altitude_bands import AltitudeBand
from wingline.missions.flight.margins import EXTRA_CLEARANCE_M
from wingline.missions.flight.route import RouteVertex
from wingline.planning import find_path
from wingline.planning.cancellation import CancellationToken
from wingline.planning.obstacles import Prism
from wingline.planning.policy import Policy

# The planner keeps this much more than is needed, so that a few straight legs can replace a curve.
_SLACK_M = 0.5
_WIDE_SLACK_M = 4.0
_SEARCH_MARGINS_M = (150.0, 600.0, 5000.0)
_WIDE_CELLS = 5000
_GROUND_SAMPLES = 24


@dataclass(frozen=True)
class DetourSearch:
    """Searches with clearance for `stack_height_m` and, if possible, `half_width_m` each side."""

    altitude_band: AltitudeBand
    stack_height_m: float
    half_width_m: float
    policy: Policy | None
    cancellation: CancellationToken

    def find_detour(self, start: RouteVertex, end: RouteVertex) -> Floats:
        band, ground = self.altitude_band, self.altitude_band.ground
        ends_m = np.array([start.point_m, end.point_m])
        ends_m = band.clamp_stack_altitudes(ends_m, self.stack_height_m)
        # A leg that follows the terrain is planned in heights above it.
        if end.follows_terrain:
            ends_m[:, 2] -= ground.require_elevations_m(ends_m)
        attempts = [(margin_m, 0.0, _SLACK_M) for margin_m in _SEARCH_MARGINS_M]
        attempts.insert(0, (_SEARCH_MARGINS_M[0], EXTRA_CLEARANCE_M, _SLACK_M))
        if self.half_width_m:
            extra_m = self.half_width_m + EXTRA_CLEARANCE_M
            attempts.insert(0, (_SEARCH_MARGINS_M[0], extra_m, _WIDE_SLACK_M))
        failure = None
        for margin_m, extra_m, slack_m in attempts:
            try:
                points_m = self._find_path(
                    ends_m, end.follows_terrain, margin_m + extra_m, extra_m, slack_m
                )
            except NoPlanError as error:
                failure = error
                continue
            if end.follows_terrain:
                points_m[:, 2] += ground.require_elevations_m(points_m)
            return points_m
        assert failure is not None
        raise NoPlanError(f"from {start.label} to {end.label}: {failure.reason}")

    def _find_path(
        self,
        ends_m: Floats,
        is_above_terrain: bool,
        margin_m: float,
        extra_m: float,
        slack_m: float,
    ) -> Floats:
        clearance_m = self.altitude_band.constraints.rules.track_clearance_m + extra_m
        padding_m = np.array([margin_m, margin_m, 0])
        box_m = np.array([ends_m.min(axis=0) - padding_m, ends_m.max(axis=0) + padding_m])
        radius_m = clearance_m + slack_m
        region = shapely.box(*(box_m[0, :2] - radius_m), *(box_m[1, :2] + radius_m))
        ground_range_m = self._sample_ground_range_m(box_m, ends_m)
        ceiling_m = self.altitude_band.ceiling_m - self.stack_height_m
        ceiling_m += 0 if is_above_terrain else ground_range_m[1]
        box_m[1, 2] = max(box_m[1, 2], ceiling_m)  # A detour may climb, but never descends.
        prisms = self._build_building_prisms(
            region, is_above_terrain, box_m[0, 2] - clearance_m + extra_m, extra_m
        )
        prisms += self._build_zone_prisms(region, is_above_terrain, ground_range_m, extra_m)
        return find_path(
            ends_m[0],
            ends_m[1],
            prisms,
            box_m,
            clearance_m,
            margin_m=slack_m,
            policy=self.policy,
            max_cells=_WIDE_CELLS if extra_m > EXTRA_CLEARANCE_M else None,
            cancellation=self.cancellation,
        )

    def _sample_ground_range_m(self, box_m: Floats, ends_m: Floats) -> Floats:
        grid_m = build_point_grid(box_m, _GROUND_SAMPLES).reshape(-1, 2)
        ground_m = self.altitude_band.ground.sample_elevations_m(np.vstack([grid_m, ends_m[:, :2]]))
        return np.array([np.nanmin(ground_m), np.nanmax(ground_m)])

    def _build_building_prisms(
        self, region: shapely.Polygon, is_above_terrain: bool, min_top_m: float, extra_m: float
    ) -> list[Prism]:
        band, constraints = self.altitude_band, self.altitude_band.constraints
        prisms = constraints.get_building_prisms(constraints.building_index.tree.query(region))
        if not prisms:
            return []
        vertices_m = np.array([vertex for prism in prisms for vertex in prism.footprint_m])
        sizes = np.array([len(prism.footprint_m) for prism in prisms])
        ground_m = band.ground.sample_elevations_m(vertices_m)
        ground_m = np.minimum.reduceat(ground_m, sizes.cumsum() - sizes)
        tops_m = np.array([p.base_m + p.height_m for p in prisms]) + band.altitude_tolerance_m
        max_height_m = band.ceiling_m - self.stack_height_m - constraints.rules.track_clearance_m
        is_passable = tops_m - ground_m < max_height_m
        tops_m = np.where(is_passable, tops_m - ground_m * is_above_terrain, UNBOUNDED_ALTITUDE_M)
        # The formation's width needs clearance beside a building, but none above it.
        return [
            prism.model_copy(update={"height_m": top_m - extra_m - prism.base_m})
            for prism, top_m in zip(prisms, tops_m.tolist(), strict=True)
            if top_m > min_top_m
        ]

    def _build_zone_prisms(
        self,
        region: shapely.Polygon,
        is_above_terrain: bool,
        ground_range_m: Floats,
        extra_m: float,
    ) -> list[Prism]:
        constraints, prisms = self.altitude_band.constraints, []
        datum_m = ground_range_m * is_above_terrain
        # The planner keeps a building's clearance from everything, which is more than a zone needs.
        excess_m = constraints.rules.clearance_m + extra_m - self.altitude_band.altitude_tolerance_m
        for index in constraints.keep_out_tree.query(region, "intersects"):
            _, name, volume = constraints.keep_out_volumes[index]
            bases_m, tops_m = constraints.resolve_zone_limits_m(
                volume, ground_range_m, ground_range_m
            )
            base_m, top_m = (bases_m - datum_m).min(), (tops_m - datum_m).max()
            base_m = min(base_m - self.stack_height_m + excess_m, top_m - 1)
            shape = volume.shape.intersection(region)
            prisms += [
                create_prism(name, outline, holes, base_m, max(top_m - excess_m, base_m + 1))
                for _, outline, holes in iter_polygon_rings([shape])
            ]
        return prisms
