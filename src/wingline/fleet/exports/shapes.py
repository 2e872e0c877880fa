"""The tracks and the searched area, in the forms that map viewers draw correctly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.fleet.incident import FlownTrack
from wingline.geo.geodesy import split_at_antimeridian


@dataclass(frozen=True)
class SearchCoverage:
    """`searched_area` is in longitude and latitude."""

    tracks: Sequence[FlownTrack] = ()
    searched_area: BaseGeometry = field(default_factory=shapely.MultiPolygon)

    def iter_track_segments(self) -> Iterator[FlownTrack]:
        """Yield the tracks with longitudes between -180 and 180, split at the antimeridian."""
        for track in self.tracks:
            positions = track.positions.copy()
            positions[:, 0] = (positions[:, 0] + 180) % 360 - 180
            crossings = np.flatnonzero(abs(np.diff(positions[:, 0])) > 180) + 1
            for rows in np.split(np.arange(len(positions)), crossings):
                if len(rows) > 1:
                    yield FlownTrack(track.drone, track.times_s[rows], positions[rows])

    def iter_searched_polygons(self) -> Iterator[shapely.Polygon]:
        """Yield anticlockwise polygons without holes.

        A viewer that ignores inner rings would draw unsearched ground as searched, so each polygon
        is cut through its holes.
        """
        if self.searched_area.is_empty:
            return
        pending = list(shapely.get_parts(split_at_antimeridian(self.searched_area)))
        while pending:
            if not (polygon := pending.pop()).interiors:
                yield shapely.orient_polygons(polygon)
                continue
            holes = shapely.polygons(shapely.get_rings(polygon)[1:])
            centers_deg = np.sort(shapely.bounds(holes)[:, ::2].mean(axis=1))
            cut_deg = centers_deg[len(centers_deg) // 2]
            halves = polygon.intersection(shapely.box([-181, cut_deg], -90, [cut_deg, 181], 90))
            pending += [part for part in shapely.get_parts(halves) if part.area]


NO_COVERAGE = SearchCoverage()
