"""Sightings as Cursor-on-Target events, and as a TAK data package."""

import io
import time
import uuid
import zipfile
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from wingline.fleet.exports import text
from wingline.fleet.exports.kml import to_kml
from wingline.fleet.exports.shapes import NO_COVERAGE, SearchCoverage
from wingline.fleet.exports.text import add_element
from wingline.fleet.sighting_types import Sighting
from wingline.geo.geoid import compute_geoid_offset_m

_UNKNOWN_VALUE = "9999999.0"
_UNKNOWN_GROUND_TYPE, _DELETE_TYPE = "a-u-G", "t-x-d-d"
_STALE_AFTER_S = 3600
_PACKAGE_STALE_AFTER_S = 7 * 24 * 3600  # A file may be imported long after it was written.


def to_cot(sightings: Sequence[Sighting]) -> bytes:
    """Return an `events` document with one event for each sighting that has a position."""
    root = Element("events")
    root.extend(build_event(sighting) for sighting in sightings if sighting.position)
    return text.serialize_xml(root)


def to_data_package(
    sightings: Sequence[Sighting], coverage: SearchCoverage = NO_COVERAGE, name: str = "Wingline"
) -> bytes:
    """Return a ZIP file with one `.cot` file for each located sighting, and its crop attached."""
    manifest = Element("MissionPackageManifest", version="2")
    _add_parameters(add_element(manifest, "Configuration"), uid=str(uuid.uuid4()), name=name)
    contents, buffer = add_element(manifest, "Contents"), io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:

        def add_file(path: str, content: bytes, **parameters: str) -> None:
            archive.writestr(path, content)
            entry = add_element(contents, "Content", ignore="false", zipEntry=path)
            _add_parameters(entry, **parameters)

        for index, sighting in enumerate(each for each in sightings if each.position):
            stem = f"{index + 1}/sighting-{sighting.number}"  # Paths contain no user's text.
            event = build_event(sighting, _PACKAGE_STALE_AFTER_S)
            add_element(event[-1], "archive")  # ATAK then keeps the marker when it restarts.
            title = text.format_title(sighting)
            add_file(f"{stem}.cot", text.serialize_xml(event), uid=sighting.uid, name=title)
            if sighting.thumbnail_jpeg:
                add_file(f"{stem}.jpg", sighting.thumbnail_jpeg, uid=sighting.uid, isCoT="false")
        if coverage.tracks or not coverage.searched_area.is_empty:
            add_file("coverage/coverage.kml", to_kml([], coverage), contentType="KML")
        archive.writestr("MANIFEST/manifest.xml", text.serialize_xml(manifest))
    return buffer.getvalue()


def build_event(sighting: Sighting, stale_after_s: float = _STALE_AFTER_S) -> Element:
    """Return the marker of a sighting that has a position."""
    assert sighting.position
    point, height = text.get_geo_point(sighting.position), _UNKNOWN_VALUE
    if (elevation_m := text.get_elevation_m(sighting.position)) is not None:
        height = f"{elevation_m + compute_geoid_offset_m(point):.1f}"
    event = _create_event(sighting.uid, _UNKNOWN_GROUND_TYPE, sighting.last_seen_s, stale_after_s)
    event[0].attrib |= {
        "lat": f"{point.latitude_deg:.7f}",
        "lon": f"{point.longitude_deg:.7f}",
        "hae": height,
        "ce": f"{sighting.position.radius_m:.1f}",
    }
    add_element(event[1], "contact", callsign=text.format_title(sighting))
    add_element(event[1], "remarks", text.format_description(sighting))
    return event


def build_delete_event(uid: str) -> Element:
    """Return the task that removes the marker `uid` from a TAK client's map."""
    event = _create_event(f"{uid}.delete", _DELETE_TYPE, time.time(), _STALE_AFTER_S)
    add_element(event[1], "link", uid=uid, type=_UNKNOWN_GROUND_TYPE, relation="none")
    add_element(event[1], "__forcedelete")
    return event


def _create_event(uid: str, event_type: str, start_s: float, stale_after_s: float) -> Element:
    """Return an event with two children: a `point` with unknown values, and an empty `detail`."""
    now_s = time.time()
    event = Element(
        "event",
        version="2.0",
        uid=uid,
        type=event_type,
        how="m-f",
        time=text.format_timestamp(now_s),
        start=text.format_timestamp(min(start_s, now_s)),
        stale=text.format_timestamp(now_s + stale_after_s),
    )
    unknown_values = dict.fromkeys(("hae", "ce", "le"), _UNKNOWN_VALUE)
    add_element(event, "point", lat="0.0", lon="0.0", **unknown_values)
    add_element(event, "detail")
    return event


def _add_parameters(parent: Element, /, **parameters: str) -> None:
    for name, value in parameters.items():
        add_element(parent, "Parameter", name=name, value=value)
