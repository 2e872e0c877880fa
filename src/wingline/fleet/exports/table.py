"""Sightings as CSV, for spreadsheets."""

import csv
import io
from collections.abc import Sequence

from wingline.fleet.exports import text
from wingline.fleet.sighting_types import Sighting

_COLUMNS = (
    *("number", "name", "class", "status", "latitude_deg", "longitude_deg", "radius_m", "mgrs"),
    *("utm", "elevation_m", "confidence", "speed_mps", "first_seen", "last_seen", "drones"),
    *("note", "problem"),
)


def to_csv(sightings: Sequence[Sighting]) -> bytes:
    """Return one row for each sighting, as UTF-8 with the byte-order mark that Excel needs."""
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, _COLUMNS, quoting=csv.QUOTE_STRINGS)
    writer.writeheader()
    for sighting in sightings:
        row = text.build_properties(sighting)
        # A spreadsheet would read "2-17" as a date.
        row |= {"number": f"#{sighting.number}", "drones": ", ".join(sighting.drones)}
        if sighting.position:
            row["latitude_deg"], row["longitude_deg"], _ = text.get_geo_point(sighting.position)
        writer.writerow({key: _escape_formula(row.get(key)) for key in _COLUMNS})
    return text.replace_invalid_characters(buffer.getvalue()).encode("utf-8-sig")


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
