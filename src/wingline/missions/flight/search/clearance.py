"""The waypoints that have the clearance to be flown without coming to rest at them."""

import math
from dataclasses import dataclass

import numpy as np

from wingline.geo.arrays import Mask
from wingline.geo.geodesy import Floats
from wingline.missions.flight.proximity import MAX_CORNER_CUT_M
from wingline.missions.flight.search.free_space import FreeSpace
from wingline.missions.flight.search.kernels import find_near_pairs
from wingline.missions.flight.search.profiles import AltitudeProfile, ProfilePlanner, SampledPath

_MAX_TURN_RAD = math.radians(135)
_MIN_LEG_M = 20.0


@dataclass(frozen=True)
class WaypointClearance:
    """`other_volumes` are those of the sortie's other flights, which may cut their corners too."""

    planner: ProfilePlanner
    space: FreeSpace
    path: SampledPath
    profile: AltitudeProfile
    other_volumes: Floats

    def find_passable_corners(self) -> Mask:
        """Return a mask of the corners that need no hold."""
        waypoints_m, stations = self.profile.waypoints_m, self.profile.stations
        moves_m = np.diff(waypoints_m[:, :2], axis=0) @ [1, 1j]
        is_clear = self._find_free_legs(MAX_CORNER_CUT_M)
        is_clear &= self._find_separated_volumes(self.profile.volumes[1:-1], MAX_CORNER_CUT_M)
        is_gentle = abs(np.angle(moves_m[1:] * moves_m[:-1].conj())) <= _MAX_TURN_RAD
        is_passable = np.pad(is_clear[:-1] & is_clear[1:] & is_gentle, 1)
        is_passable &= self.planner.find_level_departures(waypoints_m)
        return is_passable & self.path.is_corner[stations]

    def find_wide_waypoints(self, radius_m: float) -> Mask:
        """Return a mask of the waypoints that PX4 may leave `radius_m` early.

        It then heads for the next waypoint, so at a corner it is beside the whole next leg.
        """
        legs, is_free = self.profile.volumes[1:-1], self._find_free_legs(radius_m)
        is_corner = self.path.is_corner[self.profile.stations[1:-1]]
        ends_m = np.where(is_corner[:, None], legs[1:, 2:4], legs[1:, :2])
        bottoms_m = np.minimum(legs[:-1, 4], legs[1:, 4])
        tops_m = np.maximum(legs[:-1, 5], legs[1:, 5])
        volumes = np.column_stack([legs[1:, :2], ends_m, bottoms_m, tops_m])
        is_clear = self._find_separated_volumes(volumes, radius_m)
        return np.pad(is_clear & is_free[:-1] & is_free[1:], 1)

    def _find_separated_volumes(self, volumes: Floats, deviation_m: float) -> Mask:
        planner, others = self.planner, self.other_volumes
        gaps_m = np.maximum(volumes[:, [4]] - others[:, 5], others[:, 4] - volumes[:, [5]])
        radius_m = planner.radius_m + 2 * deviation_m
        is_near = find_near_pairs(volumes[:, :4], others[:, :4], radius_m)
        is_near &= gaps_m < planner.context.layer_spacing_m + 2 * MAX_CORNER_CUT_M
        return np.asarray(~is_near.any(axis=1))

    def _find_free_legs(self, deviation_m: float) -> Mask:
        """Return a mask of the long legs that keep clear of the maps when `deviation_m` off."""
        band, limits = self.planner.context.altitude_band, self.path.limits
        waypoints_m = self.profile.waypoints_m
        starts_m, ends_m = waypoints_m[:-1, :2], waypoints_m[1:, :2]
        is_free = np.hypot(*(ends_m - starts_m).T) > _MIN_LEG_M
        is_free &= ~band.find_legs_near_constraints(waypoints_m, np.array(deviation_m))
        is_free &= ~self.space.find_segments_near_voids(starts_m, ends_m, deviation_m)
        if band.ground.terrains:  # The ground beside the path is higher or lower.
            firsts = np.minimum(self.profile.stations[:-1], len(limits.floors_m) - 1)
            segment_legs = firsts.searchsorted(np.arange(len(limits.floors_m)), "right") - 1
            along_m = self.path.along_m
            middles_m = (along_m[:-1] + along_m[1:]) / 2
            altitudes_m = np.interp(middles_m, along_m[self.profile.stations], waypoints_m[:, 2])
            margins_m = np.minimum(altitudes_m - limits.floors_m, limits.ceilings_m - altitudes_m)
            is_free[segment_legs[margins_m < self.planner.slope_margin_m].clip(0)] = False
        return np.asarray(is_free)
