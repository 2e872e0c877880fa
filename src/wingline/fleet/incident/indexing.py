"""Keeps the table of sightings equal to what the records imply, and links matching reports."""

import json
import math
import time
from collections.abc import Iterable, Sequence

from wingline.fleet.incident import matching
from wingline.fleet.incident.grouping import ReportGroup, assign_source_numbers, group_reports
from wingline.fleet.incident.matching import Report
from wingline.fleet.incident.record_log import RecordLog
from wingline.fleet.incident.records import (
    MAX_DRONE_NUMBER,
    CropBody,
    LinkBody,
    LinkType,
    MarkBody,
    Record,
    ReportBody,
    SourceBody,
    create_link_record,
)
from wingline.fleet.sighting_types import IDS_PER_DRONE, format_sighting_number
from wingline.vision.classes import UNCLASSIFIED_NAMES

SCHEMA = """
CREATE TABLE sightings (
    uid TEXT PRIMARY KEY, id INTEGER, name TEXT, class_name TEXT, confidence REAL,
    first_seen_s REAL, last_seen_s REAL, drones TEXT, track_ids TEXT, missing_position_reason TEXT,
    speed_mps REAL, status TEXT, note TEXT, latitude_deg REAL, longitude_deg REAL, altitude_m REAL,
    radius_m REAL, position_time_s REAL, crop_key TEXT, search_text TEXT, change_number INTEGER
);
CREATE INDEX sightings_by_time ON sightings (first_seen_s, uid);
CREATE INDEX sightings_by_change ON sightings (change_number);
CREATE TABLE reports (
    row_id INTEGER PRIMARY KEY, key TEXT UNIQUE, id INTEGER, sighting_uid TEXT, crop_size_px REAL
);
CREATE INDEX reports_by_id ON reports (id);
CREATE INDEX reports_by_sighting ON reports (sighting_uid);
CREATE TABLE links (first TEXT, second TEXT, PRIMARY KEY (first, second)) WITHOUT ROWID;
CREATE VIRTUAL TABLE report_bounds USING rtree(row_id, x0, x1, y0, y1, z0, z1, t0, t1);
"""
_UNKNOWN_SOURCE = SourceBody(name="unknown", number=MAX_DRONE_NUMBER)
_MAX_CANDIDATE_COUNT = 200  # Bounds the cost of a report with a very large radius.
_CANDIDATES_SQL = """
SELECT key FROM report_bounds JOIN reports USING (row_id)
WHERE x1 >= ? AND x0 <= ? AND y1 >= ? AND y0 <= ? AND z1 >= ? AND z0 <= ? AND t1 >= ? AND t0 <= ?
AND sighting_uid != ? ORDER BY row_id DESC LIMIT ?
"""


class SightingIndexer:
    """Lives for one transaction."""

    def __init__(self, log: RecordLog) -> None:
        self._log, self._database = log, log.database
        self._sources = assign_source_numbers(log.list_records(SourceBody))
        self._reports: dict[str, Report] = {}

    def index_records(self, records: Sequence[Record]) -> None:
        """Update the sightings that the new `records` affect."""
        changed_keys: list[str] = []
        reports = []
        for record in records:
            match record.body:
                case ReportBody():
                    reports.append(record.key)
                case LinkBody(survivor=survivor, absorbed=absorbed):
                    self._index_link(record.body)
                    changed_keys += survivor, absorbed
                case MarkBody(report=key):
                    changed_keys.append(key)
                case CropBody(box_px=box_px):
                    self._database.execute(
                        "INSERT INTO reports (key, crop_size_px) VALUES (?1, ?2) "
                        "ON CONFLICT (key) DO UPDATE SET crop_size_px = ?2",
                        *(record.key, math.dist(box_px[:2], box_px[2:])),
                    )
                    changed_keys.append(record.key)
                case SourceBody():
                    changed_keys += self._list_renamed_reports()
        for key in dict.fromkeys(reports):
            self._index_report(key)
        for key in dict.fromkeys(changed_keys).keys() - reports:
            self._update_sightings(key)

    def load_group(self, key: str) -> ReportGroup:
        """Return the sighting that has the report `key`."""
        return _find_group(self._load_groups(key)[0], key)

    def _list_renamed_reports(self) -> list[str]:
        """Return the reports of the sources whose name or number has changed."""
        keys = []
        for uid, source in self._sources.items():
            if self._database.get_meta(f"source:{uid}") != (text := source.model_dump_json()):
                self._database.set_meta(f"source:{uid}", text)
                sql = "SELECT key FROM reports WHERE key > ?1 || '-' AND key < ?1 || '.'"
                keys += [key for (key,) in self._database.fetch_rows(sql, uid)]
        return keys

    def _index_report(self, key: str) -> None:
        report = self._get_report(key)
        assert report
        groups, links = self._load_groups(key)
        for link in links:
            ends = link.body.survivor, link.body.absorbed
            first, second = map(self._get_report, ends)
            is_own_match = link.body.type == "matched" and key in ends
            if is_own_match and first and second and matching.have_diverged(first, second):
                self._add_link("diverged", first, second)
                groups = self._load_groups(key)[0]
        bounds = matching.compute_index_bounds(report)
        if bounds and (other := self._find_match(report, _find_group(groups, key), bounds)):
            self._add_link("matched", other, report)
            groups = self._load_groups(key)[0]
        self._write_groups(groups)
        if bounds:
            self._database.execute(
                "REPLACE INTO report_bounds "
                "SELECT row_id, ?, ?, ?, ?, ?, ?, ?, ? FROM reports WHERE key = ?",
                *(*bounds, key),
            )

    def _find_match(self, report: Report, group: ReportGroup, bounds: list[float]) -> Report | None:
        """Return the report of another sighting that is most likely the same target."""
        parameters = *bounds, group.reports[0].key, _MAX_CANDIDATE_COUNT
        candidates = []
        for (key,) in self._database.fetch_rows(_CANDIDATES_SQL, *parameters):
            other = self._get_report(key)
            if other and not matching.are_reports_distinct(report, other):
                candidates.append((matching.compute_match_cost(report, other), key))
        own_keys = {member.key for member in group.reports}
        for cost, key in sorted(candidates):
            if cost == math.inf:
                break
            groups, links = self._load_groups(key)
            other_group = _find_group(groups, key)
            other_keys = {member.key for member in other_group.reports}
            # An existing link between the two either separates them, or has been overruled.
            pairs = [{link.body.survivor, link.body.absorbed} for link in links]
            is_decided = any(pair & own_keys and pair & other_keys for pair in pairs)
            if not is_decided and key not in own_keys and group.can_match(other_group):
                return self._get_report(key)
        return None

    def _add_link(self, link_type: LinkType, survivor: Report, absorbed: Report) -> None:
        if link_type == "matched" and self._is_indexed_earlier(absorbed, survivor):
            survivor, absorbed = absorbed, survivor
        link = create_link_record(link_type, survivor.key, absorbed.key, time.time())
        self._log.insert_records([link])
        self._index_link(link.body)

    def _is_indexed_earlier(self, first: Report, second: Report) -> bool:
        """Return whether the sighting of `first` was displayed before that of `second`."""
        sql = (
            "SELECT main.row_id FROM reports JOIN reports AS main "
            "ON main.key = reports.sighting_uid WHERE reports.key = ?"
        )
        first_rows, second_rows = (self._database.fetch_rows(sql, r.key) for r in (first, second))
        return bool(first_rows) and first_rows < second_rows

    def _index_link(self, link: LinkBody) -> None:
        sql = "INSERT OR IGNORE INTO links VALUES (?1, ?2), (?2, ?1)"
        self._database.execute(sql, link.survivor, link.absorbed)

    def _get_report(self, key: str) -> Report | None:
        if key not in self._reports:
            if not (records := self._log.list_records(ReportBody, "key = ?", key)):
                return None
            self._reports[key] = records[0]
        return self._reports[key]

    def _load_groups(self, key: str) -> tuple[list[ReportGroup], list[Record[LinkBody]]]:
        """Group the reports that any chain of links connects to the report `key`."""
        keys, links = [key], []
        for first in keys:
            for (second,) in self._database.fetch_rows(
                "SELECT second FROM links WHERE first = ?", first
            ):
                if second not in keys:
                    keys.append(second)
                if first < second:
                    links += self._log.list_records(LinkBody, "key = ?", f"{first}+{second}")
        reports = [report for each in sorted(keys) if (report := self._get_report(each))]
        marks = [
            mark
            for report in reports
            for mark in self._log.list_records(
                MarkBody, "key > ? AND key < ?", f"{report.key}/", f"{report.key}0"
            )
            if mark.body.report == report.key
        ]
        return group_reports(reports, links, marks), links

    def _update_sightings(self, key: str) -> None:
        self._write_groups(self._load_groups(key)[0])

    def _write_groups(self, groups: Iterable[ReportGroup]) -> None:
        for group in groups:
            uid, crops = group.reports[0].key, []
            for report in group.reports:
                ((size_px,),) = self._database.execute(
                    "INSERT INTO reports (key, id, sighting_uid) VALUES (?1, ?2, ?3) "
                    "ON CONFLICT (key) DO UPDATE SET id = ?2, sighting_uid = ?3 "
                    "RETURNING crop_size_px",
                    *(report.key, self._get_id(report), uid),
                )
                crops += [] if size_px is None else [(size_px, report.key)]
                if report.key != uid:
                    self._database.execute("DELETE FROM sightings WHERE uid = ?", report.key)
            row = self._build_row(group, max(crops)[1] if crops else None)
            self._database.execute(
                f"REPLACE INTO sightings VALUES (?{', ?' * (len(row) - 1)})", *row
            )

    def _get_source(self, report: Report) -> SourceBody:
        return self._sources.get(report.body.source, _UNKNOWN_SOURCE)

    def _get_id(self, report: Report) -> int:
        return self._get_source(report).number * IDS_PER_DRONE + report.body.counter

    def _build_row(self, group: ReportGroup, crop_key: str | None) -> tuple[object, ...]:
        reports = sorted(group.reports, key=lambda report: (report.time_s, report.key))
        best = max(
            reports, key=lambda r: (r.body.class_name not in UNCLASSIFIED_NAMES, r.body.confidence)
        ).body
        sighting_id, last_s = self._get_id(group.reports[0]), reports[-1].time_s
        marks = [mark.body for mark in group.marks]
        names = [mark.name for mark in marks if mark.name is not None]
        number = format_sighting_number(sighting_id)
        name = (names and names[-1]) or f"{best.class_name} {number}"
        note = "\n".join(mark.note for mark in marks if mark.note)
        track_ids = {
            self._get_source(report).name: report.body.track_id
            for report in reports
            if last_s - report.time_s < 1.5 * matching.REPORT_PERIOD_S
        }
        position: tuple[float | None, ...] = (None,) * 5
        if estimate := matching.combine_reports(reports):
            longitude_deg, latitude_deg = estimate.position_m.round(7).tolist()
            radius_m, time_s = estimate.radius_m, estimate.time_s
            position = latitude_deg, longitude_deg, estimate.altitude_m, radius_m, time_s
        return (
            *(group.reports[0].key, sighting_id, name, best.class_name, best.confidence),
            *(min(map(matching.get_first_seen_s, reports)), last_s),
            json.dumps(sorted({self._get_source(report).name for report in reports})),
            json.dumps(track_ids),
            "" if estimate else reports[-1].body.missing_position_reason,
            estimate.speed_mps if estimate else 0.0,
            next((mark.status for mark in reversed(marks) if mark.status), "unreviewed"),
            note,
            *position,
            crop_key,
            f"{number}\n{name}\n{best.class_name}\n{note}".casefold(),
            self._log.get_last_sequence(),
        )


def _find_group(groups: Iterable[ReportGroup], key: str) -> ReportGroup:
    return next(group for group in groups if any(report.key == key for report in group.reports))
