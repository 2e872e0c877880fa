"""The after-action report: one HTML file with no scripts and no external resources."""

import base64
import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jinja2

from wingline.fleet.exports import text
from wingline.fleet.exports.report_map import WIDTH_PX, build_map
from wingline.fleet.exports.results import SearchResults
from wingline.fleet.incident import Mark
from wingline.fleet.sighting_types import Sighting
from wingline.geo.geodesy import compute_geodesic_area_m2, compute_geodesic_length_m

MAX_LISTED_SIGHTINGS = 2000

_DRONE_COLORS = ("#0969DA", "#8250DF", "#1B7C83", "#BF3989", "#7D4E00", "#24292F", "#54AEFF")
_STATUS_ORDER = list(text.STATUS_COLORS)


class _TimelineEntry(NamedTuple):
    time_s: float
    source: str
    text: str
    number: str = ""


def to_report(results: SearchResults) -> bytes:
    """Return the report. It lists confirmed sightings first, then the others by falling score."""
    ranked = sorted(results.sightings, key=lambda s: (_STATUS_ORDER.index(s.status), -s.confidence))
    sightings, coverage = ranked[:MAX_LISTED_SIGHTINGS], results.coverage
    drones = sorted({track.drone for track in coverage.tracks})
    timeline = sorted(_iter_timeline_entries(results, sightings))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "clock_time": text.format_clock_time,
        "properties": text.build_properties,
        "geo_point": text.get_geo_point,
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    page = environment.get_template("report.html.jinja").render(
        results=results,
        sightings=sightings,
        status_counts=Counter(sighting.status for sighting in ranked),
        status_colors=text.STATUS_COLORS,
        searched_color=text.SEARCHED_COLOR,
        drone_colors=dict(zip(drones, itertools.cycle(_DRONE_COLORS))),
        area_m2=compute_geodesic_area_m2(coverage.searched_area),
        distance_m=sum(compute_geodesic_length_m(track.positions) for track in coverage.tracks),
        map=build_map(sightings, coverage),
        width_px=WIDTH_PX,
        timeline=timeline,
        now_s=time.time(),
    )
    return text.replace_invalid_characters(page).encode()


def _iter_timeline_entries(
    results: SearchResults, sightings: Sequence[Sighting]
) -> Iterator[_TimelineEntry]:
    for track in results.coverage.tracks:
        yield _TimelineEntry(track.times_s[0], track.drone, "Track starts")
        yield _TimelineEntry(track.times_s[-1], track.drone, "Track ends")
    for event in results.events:
        yield _TimelineEntry(event.time_s, event.source, event.text)
    for each in sightings:
        yield _TimelineEntry(
            each.first_seen_s, ", ".join(each.drones), f"First seen: {each.class_name}", each.number
        )
    numbers = {sighting.number for sighting in sightings}
    for mark in results.marks:
        if mark.number in numbers:
            yield _TimelineEntry(mark.time_s, mark.author, _describe_mark(mark), mark.number)


def _describe_mark(mark: Mark) -> str:
    changes = {"Status": mark.status, "Name": mark.name, "Note": mark.note}
    return "\n".join(f"{key}: {value}" for key, value in changes.items() if value is not None)
