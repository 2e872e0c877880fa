"""Ground elevations in local metres, and conversion between altitude frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wingline.errors import InputError, UnverifiedError
from wingline.geo.elevation import ElevationModel
from wingline.geo.geodesy import Floats, LocalFrame, format_geo_point
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.missions.model import FileContents
from wingline.missions.settings import SafetyRules

MAX_FLIGHT_LENGTH_KM = 2000
_MAX_DISC_RINGS = 256
_MIN_DEGREE_M = 110_574  # A degree of latitude at the equator; a disc is at most 1% too large.
_BATCH_POINTS = 500_000


@dataclass(frozen=True)
class GroundModel(ElevationModel):
    """Elevations above `datum`. Without `terrains` the ground is at `flat_elevation_m`."""

    datum: AltitudeFrame = AltitudeFrame.SEA_LEVEL
    geoid_offset_m: float | None = None
    is_assumed: bool = False  # Whether `flat_elevation_m` comes from the pad alone.

    @classmethod
    def from_maps(
        cls, origin: GeoPoint, maps: Sequence[FileContents], rules: SafetyRules
    ) -> GroundModel:
        terrains = sorted((m.terrain for m in maps if m.terrain), key=lambda grid: grid.cell_size_m)
        level_m = math.nan if rules.ground_elevation_m is None else rules.ground_elevation_m
        return cls(
            LocalFrame(origin), tuple(terrains), level_m, geoid_offset_m=rules.geoid_offset_m
        )

    @property
    def is_known(self) -> bool:
        return bool(self.terrains) or not math.isnan(self.flat_elevation_m)

    @property
    def sample_spacing_m(self) -> float:
        """The sampling interval that resolves the terrain."""
        return min(max(self.terrains[0].cell_size_m / 4, 1), 10) if self.terrains else 10

    def format_position(self, point_m: Floats) -> str:
        return format_geo_point(self.local_frame.to_geo_point(point_m))

    def require_elevations_m(self, points_m: Floats) -> Floats:
        elevations_m = self.sample_elevations_m(points_m)
        for point_m in points_m[np.isnan(elevations_m)][:1]:
            raise UnverifiedError(
                f"the terrain at {self.format_position(point_m)} is unknown: a void, or off the "
                "map's edge; give a terrain map that covers it"
            )
        return elevations_m

    def sample_elevation_ranges_m(
        self, centres_m: Floats, radii_m: Floats
    ) -> tuple[Floats, Floats]:
        """Return the minimum and maximum elevation in each disc; NaN if it holds a void.

        `radii_m` and the results have a column for each centre, and any number of rows.
        """
        if not self.terrains:
            flat_m = np.full(radii_m.shape, self.flat_elevation_m)
            return flat_m, flat_m.copy()
        degrees = self.local_frame.to_degrees(centres_m)
        min_m = np.tile(self._sample_terrain_m(degrees), (len(radii_m), 1))
        max_m = min_m.copy()
        ring_counts = np.minimum(np.ceil(radii_m / (2 * self.sample_spacing_m)), _MAX_DISC_RINGS)
        for ring_count in np.unique(ring_counts[ring_counts > 0]).astype(int).tolist():
            selected = np.nonzero(ring_counts == ring_count)
            discs = np.column_stack([degrees[selected[1]], radii_m[selected]])
            disc_min_m, disc_max_m = self._sample_rings_m(discs, ring_count)
            min_m[selected] = np.minimum(min_m[selected], disc_min_m)
            max_m[selected] = np.maximum(max_m[selected], disc_max_m)
        return min_m, max_m

    def _sample_rings_m(self, discs: Floats, ring_count: int) -> Floats:
        """Return a row of minima and one of maxima, for rows of longitude, latitude and radius."""
        inverse: Any = slice(None)
        if ring_count > 1:  # Each lap of an orbit repeats the same large disc.
            discs, inverse = np.unique(discs, axis=0, return_inverse=True)
        offsets = _sample_unit_disc(ring_count)
        ranges_m = []
        for batch in np.array_split(discs, 1 + len(discs) * len(offsets) // _BATCH_POINTS):
            # Projecting every sample would take most of a check's time.
            radii_deg = batch[:, [2, 2]] / _MIN_DEGREE_M
            radii_deg[:, 0] /= np.cos(np.radians(batch[:, 1]))
            samples_m = self._sample_terrain_m(batch[:, None, :2] + radii_deg[:, None] * offsets)
            ranges_m.append([samples_m.min(axis=1), samples_m.max(axis=1)])
        return np.hstack(ranges_m)[:, inverse]

    def apply_flat_fallback(self, level_m: float, datum: AltitudeFrame) -> GroundModel:
        """Return this model if it is known in `datum`, or else level ground at `level_m`."""
        if self.is_known and datum == AltitudeFrame.SEA_LEVEL:
            return self
        return replace(self, terrains=(), flat_elevation_m=level_m, datum=datum, is_assumed=True)

    def resolve_altitude(self, position: GeoPoint, pad: Altitude | None) -> Altitude | None:
        """Return the altitude of `position` above sea level, or in the nearest known frame."""
        if position.altitude is None:
            return None
        metres, frame = position.altitude
        if frame == AltitudeFrame.HOME and pad:
            metres, frame = metres + pad.meters, pad.frame
        if frame == AltitudeFrame.TERRAIN and self.is_known:
            point_m = self.local_frame.to_local_point(position)
            metres += float(self.require_elevations_m(point_m[None])[0])
            frame = self.datum
        if frame == AltitudeFrame.ELLIPSOID and self.geoid_offset_m is not None:
            metres, frame = metres - self.geoid_offset_m, AltitudeFrame.SEA_LEVEL
        return Altitude(metres, frame)

    def resolve_pad_elevation(
        self, pad: GeoPoint, name: str, warnings: list[str]
    ) -> Altitude | None:
        """Return the stated elevation, or the ground's if that is missing or the placeholder 0."""
        is_absolute = pad.altitude and pad.altitude.frame != AltitudeFrame.HOME
        stated = self.resolve_altitude(pad, None) if is_absolute else None
        mapped_m = float(self.sample_elevations_m(self.local_frame.to_local_point(pad)))
        if math.isnan(mapped_m):
            return stated
        if stated and stated.frame == AltitudeFrame.SEA_LEVEL:
            if stated.meters or not mapped_m:
                return stated
            warnings.append(
                f"{name} puts its home at 0 m, but the ground there is at {mapped_m:.0f} m, which "
                "is used"
            )
        return Altitude(mapped_m, AltitudeFrame.SEA_LEVEL)


def _sample_unit_disc(ring_count: int) -> Floats:
    """Return evenly spaced points on `ring_count` concentric rings, the last of radius 1."""
    rings = [
        ring / ring_count * np.exp(1j * np.linspace(0, math.tau, 8 * ring, endpoint=False))
        for ring in range(1, ring_count + 1)
    ]
    return np.concatenate(rings).view(float).reshape(-1, 2)


def subdivide_legs(points: Floats, counts: NDArray[np.intp]) -> tuple[Floats, NDArray[np.intp]]:
    """Split each leg into `counts` equal segments. Return the points, and each segment's leg."""
    legs = np.repeat(np.arange(len(counts)), counts)
    fractions = (np.arange(len(legs)) - np.repeat(counts.cumsum() - counts, counts)) / counts[legs]
    fractions = fractions.reshape(-1, *[1] * (points.ndim - 1))
    starts = points[legs] + fractions * (points[legs + 1] - points[legs])
    return np.concatenate([starts, points[-1:]]), legs


def resample_path(points_m: Floats, max_length_m: float) -> Floats:
    """Return the path with each leg split into segments of at most `max_length_m`."""
    return subdivide_legs(points_m, compute_segment_counts(points_m, max_length_m))[0]


def compute_segment_counts(points_m: Floats, max_length_m: float) -> NDArray[np.intp]:
    """Return how many segments each leg needs for none to exceed `max_length_m` horizontally."""
    lengths_m = np.linalg.norm(np.diff(points_m[..., :2], axis=0), axis=-1)
    lengths_m = lengths_m.max(axis=tuple(range(1, lengths_m.ndim)))
    if lengths_m.sum() > MAX_FLIGHT_LENGTH_KM * 1000:
        raise InputError(f"a flight is over the limit of {MAX_FLIGHT_LENGTH_KM:,} km")
    return np.maximum(np.ceil(lengths_m / max_length_m), 1).astype(np.intp)
