"""The table of export formats, and the writing of files in them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wingline.errors import InputError
from wingline.files import StrPath, write_atomically
from wingline.fleet.exports.cot import to_cot, to_data_package
from wingline.fleet.exports.geojson import to_caltopo, to_geojson
from wingline.fleet.exports.gpx import to_gpx
from wingline.fleet.exports.kml import to_kml
from wingline.fleet.exports.report import to_report
from wingline.fleet.exports.results import SearchResults, read_results
from wingline.fleet.exports.shapes import NO_COVERAGE
from wingline.fleet.exports.table import to_csv
from wingline.fleet.incident import DEFAULT_MAX_GSD_M, Incident, SightingFilter
from wingline.fleet.sighting_types import Sighting


class ExportFormat(NamedTuple):
    label: str
    suffix: str
    encode: Callable[[SearchResults], bytes]
    requires_position: bool = True


EXPORT_FORMATS = {
    "geojson": ExportFormat(
        "GeoJSON", ".geojson", lambda r: to_geojson(r.sightings, r.coverage), False
    ),
    "caltopo": ExportFormat("CalTopo", ".json", lambda r: to_caltopo(r.sightings, r.coverage)),
    "gpx": ExportFormat("GPX", ".gpx", lambda r: to_gpx(r.sightings, r.coverage)),
    "kml": ExportFormat("KML", ".kml", lambda r: to_kml(r.sightings, r.coverage)),
    "csv": ExportFormat("CSV", ".csv", lambda r: to_csv(r.sightings), False),
    "tak": ExportFormat(
        "TAK data package", ".zip", lambda r: to_data_package(r.sightings, r.coverage, r.name)
    ),
    "cot": ExportFormat("CoT events", ".cot", lambda r: to_cot(r.sightings)),
    "report": ExportFormat("HTML report", ".html", to_report, False),
}


def find_export_format(path: StrPath) -> ExportFormat:
    """Return the format that the suffix of `path` names."""
    formats = {each.suffix: each for each in EXPORT_FORMATS.values()}
    if (suffix := Path(path).suffix.lower()) not in formats:
        raise InputError(f"cannot write {path}: its name must end in one of {', '.join(formats)}")
    return formats[suffix]


def write_results(
    results: SearchResults, path: StrPath, with_coverage: bool = False
) -> list[Sighting]:
    """Write `path` atomically, and return the sightings in it. A report always has the coverage."""
    export_format = find_export_format(path)
    if not with_coverage and export_format.encode is not to_report:
        results = replace(results, coverage=NO_COVERAGE)
    content = export_format.encode(results)
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(content)
    return [s for s in results.sightings if s.position or not export_format.requires_position]


def export_incident(
    incident: Incident,
    path: StrPath,
    sighting_filter: SightingFilter | None = None,
    with_coverage: bool = False,
    max_gsd_m: float = DEFAULT_MAX_GSD_M,
) -> list[Sighting]:
    """Write the sightings that match `sighting_filter`, as `write_results` does."""
    return write_results(read_results(incident, sighting_filter, max_gsd_m), path, with_coverage)
