"""The incident: sightings, tracks, searched ground, events and marks."""

import socket
import threading
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Self

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError
from wingline.files import StrPath, get_data_directory
from wingline.fleet.incident import queries
from wingline.fleet.incident.grouping import ReportGroup, assign_source_numbers
from wingline.fleet.incident.indexing import SCHEMA, SightingIndexer
from wingline.fleet.incident.queries import SightingFilter
from wingline.fleet.incident.record_log import RecordLog
from wingline.fleet.incident.records import (
    CoverageBody,
    CropBody,
    EventBody,
    LinkBody,
    MarkBody,
    Record,
    SourceBody,
    TrackBody,
    create_link_record,
    create_uid,
    parse_record,
)
from wingline.fleet.sighting_types import (
    MAX_NAME_CHARACTERS,
    Sighting,
    SightingStatus,
    format_sighting_number,
    parse_sighting_number,
)
from wingline.geo.arrays import Floats
from wingline.geo.geodesy import compute_geodesic_area_m2, merge_polygons, split_at_antimeridian
from wingline.settings import convert_validation_errors

DEFAULT_MAX_GSD_M = 0.15
"""A person who is lying down is about 11 pixels long."""

_ALL_SIGHTINGS = SightingFilter()
_SUFFIX = ".incident"
_MAX_TRACK_GAP_S = 5.0


@dataclass(frozen=True)
class Mark:
    """One input by an operator. The fields that it did not set are None."""

    time_s: float
    number: str
    author: str
    status: SightingStatus | None
    name: str | None
    note: str | None


@dataclass(frozen=True)
class Event:
    time_s: float
    source: str
    type: str
    text: str


@dataclass(frozen=True, eq=False)
class FlownTrack:
    drone: str
    times_s: Floats
    positions: Floats
    """Longitude, latitude and altitude above sea level."""


@dataclass(frozen=True)
class SightingCrop:
    """One drone's image of a sighting. `frame_name` is the full frame's file on that drone."""

    drone: str
    time_s: float
    frame_name: str
    box_px: tuple[float, float, float, float]
    jpeg: bytes = field(repr=False)


class Incident:
    """A thread-safe store in one SQLite file, which several processes may open.

    >>> with Incident(":memory:") as incident:
    ...     incident.list_sightings(SightingFilter(statuses=["confirmed"]))
    []
    """

    def __init__(self, path: StrPath, create: bool = False) -> None:
        """With `create`, a file that does not exist is created. Reading never changes the file."""
        self.path = Path(path)
        self.name = self.path.stem
        self.author = socket.gethostname()[:MAX_NAME_CHARACTERS]
        """Stored with the marks and events that this object adds."""
        self.log = RecordLog(path, create, SCHEMA, self._index_records)
        self._database = self.log.database
        self._areas: dict[float, tuple[int, BaseGeometry]] = {}
        self._areas_lock = threading.Lock()
        if not self._database.fetch_rows("SELECT 1 FROM sqlite_schema WHERE name = 'sightings'"):
            self.close()
            raise InputError(f"{path} is a drone's store: add it with `wingline incident merge`")

    def close(self) -> None:
        self.log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def get_change_number(self) -> int:
        """Return a number that rises with every change, by any process."""
        return self.log.get_last_sequence()

    def get_start_time_s(self) -> float | None:
        return self._database.get_meta("start_time_s")

    def set_start_time_s(self, time_s: float) -> None:
        """Collect no record from before `time_s`, from drones or from other stations."""
        self._database.run_transaction(lambda: self._database.set_meta("start_time_s", time_s))

    def list_sightings(
        self, sighting_filter: SightingFilter = _ALL_SIGHTINGS, with_crops: bool = True
    ) -> list[Sighting]:
        """Return the selected sightings, oldest first. A crop that has not arrived is empty."""
        return queries.list_sightings(self._database, sighting_filter, with_crops)

    def count_sightings(self, sighting_filter: SightingFilter = _ALL_SIGHTINGS) -> int:
        return queries.count_sightings(self._database, sighting_filter)

    def get_sighting(self, number: str | int) -> Sighting:
        if not (sightings := self.list_sightings(SightingFilter(numbers=[str(number)]))):
            number = format_sighting_number(parse_sighting_number(number))
            raise InputError(f"{self.name} has no sighting {number}")
        return sightings[0]

    def list_crops(self, number: str | int) -> list[SightingCrop]:
        """Return the crop of each of the sighting's reports."""
        names = self._get_source_names()
        return [
            SightingCrop(
                names.get(report.body.source, ""),
                *(crop.time_s, crop.body.frame_name, crop.body.box_px, crop.blob),
            )
            for report in self._load_group(number).reports
            for crop in self.log.list_records(CropBody, "key = ?", report.key)
        ]

    def mark_sighting(
        self,
        number: str | int,
        status: SightingStatus | None = None,
        name: str | None = None,
        note: str | None = None,
    ) -> Sighting:
        """Set the status or the name, or add a note. An empty `name` restores the default."""
        if status is None and name is None and not note:
            raise InputError("a mark needs a status, a name or a note")

        def write() -> None:
            group = self._load_group(number)
            key, now_s = group.reports[0].key, time.time()
            with convert_validation_errors(f"sighting {number}"):
                body = MarkBody(
                    report=key,
                    author=self.author,
                    status=status,
                    name=name and name.strip(),
                    note=note,
                )
            # It follows every mark that this store knows, even if another station's clock is ahead.
            revision = max([round(now_s * 1e6), *(mark.revision + 1 for mark in group.marks)])
            self.log.write_records([Record(f"{key}/{create_uid()}", now_s, body, revision)])

        self._database.run_transaction(write, use_reserve=True)
        return self.get_sighting(number)

    def merge_sightings(self, number: str | int, other_number: str | int) -> Sighting:
        """Declare that both are one target, which keeps `number`."""
        survivor, absorbed = (self.get_sighting(each).uid for each in (number, other_number))
        if survivor != absorbed:
            self._write_operator_links(
                [create_link_record("merged", survivor, absorbed, time.time())]
            )
        return self.get_sighting(number)

    def split_sighting(self, number: str | int) -> list[Sighting]:
        """Separate a sighting's reports, each with its own number and marks, and return them."""
        reports = self._load_group(number).reports
        keys = [report.key for report in reports]
        sql = f"SELECT id FROM reports WHERE key IN (?{', ?' * (len(keys) - 1)})"
        numbers = [str(each) for (each,) in self._database.fetch_rows(sql, *keys)]
        pairs = combinations(keys, 2)
        self._write_operator_links(
            [create_link_record("split", *pair, time.time()) for pair in pairs]
        )
        return self.list_sightings(SightingFilter(numbers=numbers))

    def list_marks(self) -> list[Mark]:
        """Return every mark, oldest first, with its sighting's current number."""
        sql = "SELECT sightings.id FROM reports JOIN sightings ON uid = sighting_uid WHERE key = ?"
        marks = []
        with self._database.read_snapshot():
            for mark in sorted(self.log.list_records(MarkBody), key=lambda each: each.revision):
                for (sighting_id,) in self._database.fetch_rows(sql, (body := mark.body).report):
                    number = format_sighting_number(sighting_id)
                    marks.append(
                        Mark(mark.time_s, number, body.author, body.status, body.name, body.note)
                    )
        return marks

    def add_event(self, event_type: str, text: str, source: str | None = None) -> None:
        with convert_validation_errors("the event"):
            body = EventBody(source=source or self.author, type=event_type, text=text)
        self.log.write_records([Record(create_uid(), time.time(), body)], use_reserve=True)

    def list_events(self) -> list[Event]:
        names = self._get_source_names()
        return [
            Event(each.time_s, names.get(body.source, body.source), body.type, body.text)
            for each in sorted(self.log.list_records(EventBody), key=lambda each: each.time_s)
            for body in [each.body]
        ]

    def compute_searched_area_m2(self, max_gsd_m: float = DEFAULT_MAX_GSD_M) -> float:
        return compute_geodesic_area_m2(self.compute_searched_area(max_gsd_m))

    def format_searched_geojson(self, max_gsd_m: float = DEFAULT_MAX_GSD_M) -> str:
        """Return the searched area as a GeoJSON MultiPolygon."""
        area = self.compute_searched_area(max_gsd_m)
        parts = shapely.MultiPolygon() if area.is_empty else split_at_antimeridian(area)
        return shapely.to_geojson(shapely.orient_polygons(parts))

    def add_source(self, uid: str, name: str, number: int) -> SourceBody:
        """Add a drone unless it is known, and return its name and number in this incident."""
        if not self.log.list_records(SourceBody, "key = ?", uid):
            with convert_validation_errors("the drone"):
                body = SourceBody(name=name, number=number)
            self.log.write_records([Record(uid, time.time(), body)])
        return assign_source_numbers(self.log.list_records(SourceBody))[uid]

    def list_tracks(self) -> list[FlownTrack]:
        """Return each drone's flown track, split wherever it has no position for 5 s."""
        rows: dict[str, list[tuple[float, ...]]] = defaultdict(list)
        for record in self.log.list_records(TrackBody):
            points = record.body.points
            rows[record.body.source] += [(record.time_s - age_s, *rest) for age_s, *rest in points]
        names, tracks = self._get_source_names(), []
        for source, source_rows in rows.items():
            table = np.array(sorted(source_rows)).reshape(-1, 4)
            gaps = np.flatnonzero(np.diff(table[:, 0]) > _MAX_TRACK_GAP_S) + 1
            parts = [part for part in np.split(table, gaps) if len(part)]
            tracks += [FlownTrack(names.get(source, source), p[:, 0], p[:, 1:]) for p in parts]
        return sorted(tracks, key=lambda track: (track.times_s[0], track.drone))

    def add_searched_area(self, area_deg: BaseGeometry, gsd_m: float) -> None:
        """Add ground that was searched by other means, in longitude and latitude."""
        json = CoverageBody.model_construct(source=self.log.uid, gsd_m=gsd_m).model_dump_json()
        record = parse_record("coverage", create_uid(), time.time(), 1, json, area_deg.wkb)
        self.log.write_records([record])

    def compute_searched_area(self, max_gsd_m: float = DEFAULT_MAX_GSD_M) -> BaseGeometry:
        """Return the ground that a detector saw at `max_gsd_m` metres per pixel or finer.

        The area is in longitude and latitude. Across the antimeridian, longitudes pass 180.
        """
        if not max_gsd_m > 0:
            raise InputError(f"{max_gsd_m=} must be above 0")
        with self._areas_lock:
            sequence, area = self._areas.get(max_gsd_m, (0, shapely.Polygon()))
            rows = self._database.fetch_rows(
                "SELECT sequence, blob FROM records WHERE priority = ? AND sequence > ? "
                "AND +type = 'coverage' AND body ->> 'gsd_m' <= ? ORDER BY sequence",
                *(int(CoverageBody.priority), sequence, max_gsd_m),
            )
            parts = [area, *shapely.from_wkb([blob for _, blob in rows])] if rows else []
            if parts := [part for part in parts if not part.is_empty]:
                area = merge_polygons(parts)
                self._areas = {max_gsd_m: (rows[-1][0], area)}
            return area

    def merge_file(self, path: StrPath) -> int:
        """Add the records of another incident or a drone's store. Return how many are new."""
        with closing(RecordLog(path)) as other:
            if (number := other.database.get_meta("drone_number")) is not None:
                self.add_source(other.uid, f"drone-{number}", number)
            return self.log.copy_records(other)

    def _write_operator_links(self, links: list[Record[LinkBody]]) -> None:
        """Write links that replace the stored ones, even if another station's clock is ahead."""
        for index, link in enumerate(links):
            for stored in self.log.list_records(LinkBody, "key = ?", link.key):
                links[index] = replace(link, revision=max(link.revision, stored.revision + 1))
        self.log.write_records(links, use_reserve=True)

    def _load_group(self, number: str | int) -> ReportGroup:
        with self._database.read_snapshot():
            return SightingIndexer(self.log).load_group(self.get_sighting(number).uid)

    def _get_source_names(self) -> dict[str, str]:
        return {source.key: source.body.name for source in self.log.list_records(SourceBody)}

    def _index_records(self, records: list[Record]) -> None:
        if records:
            SightingIndexer(self.log).index_records(records)


def create_incident_path(directory: Path | None = None) -> Path:
    """Return an unused path, named by the time in UTC, by default in the data directory."""
    directory = directory or get_data_directory("incidents")
    time_s = time.time()
    while (
        path := directory / time.strftime(f"%Y%m%dT%H%M%SZ{_SUFFIX}", time.gmtime(time_s))
    ).exists():
        time_s += 1
    return path


def get_default_incident_path() -> Path:
    """Return the newest incident in the data directory, or a path for the first."""
    paths = get_data_directory("incidents").glob(f"[0-9]*T*Z{_SUFFIX}")
    return max(paths, default=None) or create_incident_path()
