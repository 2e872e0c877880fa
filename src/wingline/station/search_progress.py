"""Where the drones have flown and searched, now or at an earlier time of an incident."""

import bisect
import math
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError
from wingline.fleet.incident import DEFAULT_MAX_GSD_M, Event, FlownTrack, Incident
from wingline.fleet.incident.records import CoverageBody
from wingline.geo.geodesy import merge_polygons, repair_shape
from wingline.station.map_model import MapModel
from wingline.station.widgets.controls import format_area

_MIN_GAP_WIDTH_M = 1.0  # The planner ignores narrower gaps too.
_SIMPLIFY_TOLERANCE_M = 0.2
_get_time_s = attrgetter("time_s")


@dataclass(frozen=True, eq=False)
class SearchProgress:
    tracks: list[FlownTrack] = field(default_factory=list)
    searched_deg: BaseGeometry = field(default_factory=shapely.Polygon)


@dataclass(frozen=True, eq=False)
class AreaCoverage:
    """The searched ground and, once there is some, the rest of the mission's area."""

    searched_m: BaseGeometry
    gaps_m: BaseGeometry
    searched_text: str
    gaps_text: str = ""


def compute_coverage(progress: SearchProgress, map_model: MapModel) -> AreaCoverage:
    searched_m = repair_shape(map_model.local_frame.convert_shapes_to_meters(progress.searched_deg))
    area_m = map_model.search_area_m
    if area_m.is_empty or searched_m.is_empty:
        summary = "" if searched_m.is_empty else f"Searched {format_area(searched_m.area)}"
        return AreaCoverage(searched_m, shapely.Polygon(), summary)
    remainder_m = (area_m - searched_m).simplify(_SIMPLIFY_TOLERANCE_M)
    radius_m = _MIN_GAP_WIDTH_M / 2
    gaps_m = remainder_m.buffer(-radius_m, quad_segs=1).buffer(radius_m, join_style="mitre")
    # Rounding down never displays 100% beside a gap.
    percent = math.floor(100 * (1 - gaps_m.area / area_m.area))
    searched_text = f"Searched {max(percent, 0)}% of the area"
    return AreaCoverage(searched_m, gaps_m, searched_text, f"Gaps {format_area(gaps_m.area)}")


class IncidentReplay:
    """An incident's history. The constructor and `compute_progress` block."""

    def __init__(self, incident: Incident) -> None:
        self.tracks = incident.list_tracks()
        records = incident.log.list_records(CoverageBody)
        self._areas = sorted(
            (record for record in records if record.body.gsd_m <= DEFAULT_MAX_GSD_M),
            key=_get_time_s,
        )
        self._merged: tuple[int, BaseGeometry] = 0, shapely.Polygon()
        marks = [
            Event(mark.time_s, mark.author, "mark", f"{mark.number}: {mark.status or mark.note}")
            for mark in incident.list_marks()
            if mark.status or mark.note
        ]
        self._events = sorted([*incident.list_events(), *marks], key=_get_time_s)
        times_s = [float(t) for track in self.tracks for t in track.times_s[[0, -1]]]
        times_s += [each.first_seen_s for each in incident.list_sightings(with_crops=False)]
        if not (times_s := times_s + [record.time_s for record in self._areas]):
            raise InputError("the incident has no track or sighting to replay")
        self.start_s, self.end_s = min(times_s) - 1, max(times_s) + 1

    def find_last_event(self, time_s: float) -> Event | None:
        count = bisect.bisect_right(self._events, time_s, key=_get_time_s)
        return self._events[count - 1] if count else None

    def compute_progress(self, time_s: float) -> SearchProgress:
        count = bisect.bisect_right(self._areas, time_s, key=_get_time_s)
        merged_count, area = self._merged if count >= self._merged[0] else (0, shapely.Polygon())
        parts = [area, *(shapely.from_wkb(each.blob) for each in self._areas[merged_count:count])]
        if count > merged_count and (parts := [part for part in parts if not part.is_empty]):
            area = merge_polygons(parts)
        self._merged = count, area
        tracks = [
            FlownTrack(track.drone, track.times_s[:end], track.positions[:end])
            for track in self.tracks
            if (end := int(np.searchsorted(track.times_s, time_s, "right")))
        ]
        return SearchProgress(tracks, area)
