"""A snapshot of what a search found: the input of every export."""

from collections.abc import Sequence
from dataclasses import dataclass

from wingline.fleet.exports.shapes import NO_COVERAGE, SearchCoverage
from wingline.fleet.incident import DEFAULT_MAX_GSD_M, Event, Incident, Mark, SightingFilter
from wingline.fleet.sighting_types import Sighting


@dataclass(frozen=True)
class SearchResults:
    """The searched area of `coverage` was seen at `max_gsd_m` per pixel or finer."""

    name: str
    sightings: Sequence[Sighting]
    coverage: SearchCoverage = NO_COVERAGE
    max_gsd_m: float = DEFAULT_MAX_GSD_M
    events: Sequence[Event] = ()
    marks: Sequence[Mark] = ()


def read_results(
    incident: Incident,
    sighting_filter: SightingFilter | None = None,
    max_gsd_m: float = DEFAULT_MAX_GSD_M,
) -> SearchResults:
    """Return the sightings that match `sighting_filter`, with all the coverage and events."""
    sightings = incident.list_sightings(sighting_filter or SightingFilter())
    coverage = SearchCoverage(incident.list_tracks(), incident.compute_searched_area(max_gsd_m))
    numbers = {sighting.number for sighting in sightings}
    marks = [mark for mark in incident.list_marks() if mark.number in numbers]
    return SearchResults(
        incident.name, sightings, coverage, max_gsd_m, incident.list_events(), marks
    )
