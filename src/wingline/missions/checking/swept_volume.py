"""The volume that a vehicle may occupy along a path, as a cylinder swept along each leg."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wingline.geo.airspace.obstacles import build_segment_geometries as build_segment_geometries
from wingline.geo.geodesy import Floats
from wingline.missions.checking.ground import subdivide_legs
from wingline.missions.checking.tracks import PredictedTrack


@dataclass(frozen=True)
class SweptVolume:
    """`floors_m` and `tops_m` are altitudes at each leg's start and end, linear in between."""

    points_m: Floats  # Knots by east and north.
    radii_m: Floats
    floors_m: Floats
    tops_m: Floats

    @classmethod
    def from_path(cls, path_m: Floats) -> SweptVolume:
        """Return the volume of `path_m` itself, with zero radius and height."""
        altitudes_m = pair_leg_endpoints(path_m[:, 2])
        return cls(path_m[:, :2], np.zeros(len(altitudes_m)), altitudes_m, altitudes_m)

    @classmethod
    def from_track(cls, track: PredictedTrack) -> SweptVolume:
        envelope = track.envelope
        altitudes_m = envelope.min_altitudes_m, envelope.max_altitudes_m
        return cls(track.positions_m[:, :2], envelope.radii_m, *altitudes_m)

    def select_leg(self, leg: int) -> SweptVolume:
        rows = slice(leg, leg + 1)
        return SweptVolume(
            self.points_m[leg : leg + 2], self.radii_m[rows], self.floors_m[rows], self.tops_m[rows]
        )

    def subdivide(self, counts: NDArray[np.intp]) -> tuple[SweptVolume, NDArray[np.intp], Floats]:
        """Split each leg into `counts` segments; also return their legs and end fractions."""
        points_m, legs = subdivide_legs(self.points_m, counts)
        offsets = np.arange(len(legs)) - (counts.cumsum() - counts)[legs]
        fractions = (offsets[:, None] + [0, 1]) / counts[legs, None]
        floors_m, tops_m = (
            ends_m[legs, :1] + fractions * np.diff(ends_m)[legs]
            for ends_m in (self.floors_m, self.tops_m)
        )
        return SweptVolume(points_m, self.radii_m[legs], floors_m, tops_m), legs, fractions

    def build_leg_geometries(self) -> NDArray[Any]:
        """Return each leg as a 2D geometry."""
        return build_segment_geometries(self.points_m[:-1], self.points_m[1:])


def pair_leg_endpoints(knot_values: Floats) -> Floats:
    """Convert one value for each knot to a start and an end value for each leg."""
    return np.column_stack([knot_values[:-1], knot_values[1:]])
