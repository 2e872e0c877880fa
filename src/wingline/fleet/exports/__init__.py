"""Sightings, tracks and coverage in the formats that other tools read. See docs/incidents.md."""

from wingline.fleet.exports.cot import to_cot, to_data_package
from wingline.fleet.exports.formats import (
    EXPORT_FORMATS,
    export_incident,
    find_export_format,
    write_results,
)
from wingline.fleet.exports.geojson import to_caltopo, to_geojson
from wingline.fleet.exports.gpx import to_gpx
from wingline.fleet.exports.kml import to_kml
from wingline.fleet.exports.report import to_report
from wingline.fleet.exports.results import SearchResults, read_results
from wingline.fleet.exports.shapes import SearchCoverage
from wingline.fleet.exports.table import to_csv

__all__ = [
    "EXPORT_FORMATS",
    "SearchCoverage",
    "SearchResults",
    "export_incident",
    "find_export_format",
    "read_results",
    "to_caltopo",
    "to_cot",
    "to_csv",
    "to_data_package",
    "to_geojson",
    "to_gpx",
    "to_kml",
    "to_report",
    "write_results",
]
