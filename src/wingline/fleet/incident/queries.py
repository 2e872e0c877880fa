"""Filters on the table of sightings."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jiter

from wingline.errors import InputError
from wingline.fleet.incident.database import Database
from wingline.fleet.sighting_types import (
    SIGHTING_STATUSES,
    Sighting,
    SightingPosition,
    parse_sighting_number,
)

_COLUMNS = (
    "id, uid, name, class_name, confidence, first_seen_s, last_seen_s, drones, track_ids, "
    "missing_position_reason, speed_mps, status, note, "
    "latitude_deg, longitude_deg, altitude_m, radius_m, position_time_s"
)
_CROP_SQL = "ifnull((SELECT blob FROM records WHERE type = 'crop' AND key = crop_key), x'')"
_IN_LIST_SQL = "IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True, kw_only=True)
class SightingFilter:
    """A sighting must satisfy every field that is set."""

    numbers: Sequence[str] = ()
    """The number of a sighting that was merged selects the one that it became."""
    statuses: Sequence[str] = ()
    class_names: Sequence[str] = ()
    drone: str | None = None
    text: str | None = None
    """Part of the number, name, class or note, in any case."""
    since_s: float | None = None
    until_s: float | None = None
    """These two select the sightings that were in view at some time between them."""
    min_confidence: float | None = None
    max_radius_m: float | None = None
    bounds_deg: tuple[float, float, float, float] | None = None
    """West, south, east and north. West is greater than east across the antimeridian."""
    changed_after: int | None = None
    """An earlier result of `Incident.get_change_number`."""
    limit: int | None = None
    """Only this many of the newest."""

    def __post_init__(self) -> None:
        for name in ("numbers", "statuses", "class_names"):
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, (value,))
        if unknown := [status for status in self.statuses if status not in SIGHTING_STATUSES]:
            raise InputError(f"status {unknown[0]!r} is not one of {', '.join(SIGHTING_STATUSES)}")
        if self.limit is not None and not 0 <= self.limit < 2**63:
            raise InputError(f"limit={self.limit} is out of range")


def count_sightings(database: Database, sighting_filter: SightingFilter) -> int:
    condition, parameters = _build_condition(sighting_filter)
    count = database.fetch_rows(f"SELECT count(*) FROM sightings WHERE {condition}", *parameters)
    limit = sighting_filter.limit
    return count[0][0] if limit is None else min(count[0][0], limit)


def list_sightings(
    database: Database, sighting_filter: SightingFilter, with_crops: bool
) -> list[Sighting]:
    condition, parameters = _build_condition(sighting_filter)
    sql = (
        f"SELECT {_COLUMNS}, {_CROP_SQL if with_crops else "x''"} FROM sightings "
        f"WHERE {condition} ORDER BY first_seen_s DESC, uid DESC LIMIT ?"
    )
    limit = -1 if sighting_filter.limit is None else sighting_filter.limit
    sightings = []
    for row in reversed(database.fetch_rows(sql, *parameters, limit)):
        position = None if row[13] is None else SightingPosition(*row[13:18])
        drones, track_ids = _parse_names(row[7]), jiter.from_json(row[8].encode())
        values: Any = *row[:7], drones, track_ids, row[18], position, *row[9:13]
        sightings.append(Sighting(*values))
    return sightings


@lru_cache(1024)
def _parse_names(text: str) -> tuple[str, ...]:
    return tuple(json.loads(text))


def _build_condition(selection: SightingFilter) -> tuple[str, list[object]]:
    def encode_list(values: Sequence[object]) -> str | None:
        return json.dumps(list(values)) if values else None

    def encode_text(text: str | None) -> str | None:
        return text and text.encode(errors="replace").decode()

    ids = [parse_sighting_number(number) for number in selection.numbers]
    terms = {
        f"uid IN (SELECT sighting_uid FROM reports WHERE id {_IN_LIST_SQL})": encode_list(ids),
        f"status {_IN_LIST_SQL}": encode_list(selection.statuses),
        f"class_name {_IN_LIST_SQL}": encode_list(selection.class_names),
        "? IN (SELECT value FROM json_each(drones))": encode_text(selection.drone),
        "instr(search_text, ?)": encode_text(selection.text and selection.text.casefold()),
        "last_seen_s >= ?": selection.since_s,
        "+first_seen_s <= ?": selection.until_s,
        "confidence >= ?": selection.min_confidence,
        "radius_m <= ?": selection.max_radius_m,
        "uid IN (SELECT uid FROM sightings WHERE change_number > ?)": selection.changed_after,
    }
    conditions = [term for term, value in terms.items() if value is not None]
    parameters: list[object] = [value for value in terms.values() if value is not None]
    if selection.bounds_deg:
        west_deg, south_deg, east_deg, north_deg = selection.bounds_deg
        operator = "AND" if west_deg <= east_deg else "OR"
        conditions += [
            f"(longitude_deg >= ? {operator} longitude_deg <= ?)",
            "latitude_deg BETWEEN ? AND ?",
        ]
        parameters += west_deg, east_deg, south_deg, north_deg
    return " AND ".join(conditions) or "1", parameters
