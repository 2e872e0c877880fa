"""Each format is read back by a parser that shares no code with its writer."""

import base64
import csv
import io
import json
import math
import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import gpxpy
import numpy as np
import pyogrio.raw
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from tests.fleet import scenes
from tests.fleet.exports.incidents import MARKUP_TEXT
from wingline.errors import InputError
from wingline.fleet import exports
from wingline.fleet.incident import FlownTrack, SightingFilter
from wingline.fleet.sighting_types import Sighting, SightingPosition
from wingline.geo.geodesy import split_at_antimeridian

POSITION = SightingPosition(48.14, 11.58, 520.0, 7.25, scenes.START_S)
SIGHTING = Sighting(
    *(17, "uid-17", "person 17", "person", 0.8, scenes.START_S, scenes.START_S + 5),
    *(("drone-1",), {}, b"\xff\xd8", POSITION, "", 0.0),
)


@pytest.mark.parametrize("suffix", [".geojson", ".json", ".gpx", ".kml"])
def test_gdal_reads_the_positions_and_names(incident, tmp_path, suffix):
    exports.export_incident(incident, path := tmp_path / f"out{suffix}")
    metadata, _, geometries, columns = pyogrio.raw.read(path, layer=0)
    fields = dict(zip(map(str.lower, metadata["fields"]), columns, strict=True))
    assert list(fields.get("title", fields["name"])[:3]) == [
        *(MARKUP_TEXT, "person 2-1 (false)", "person 3-1")
    ]
    expected = [scenes.to_lon_lat(east_m, 8) for east_m in (5, 55, 105)]
    assert shapely.get_coordinates(shapely.from_wkb(geometries)) == pytest.approx(
        np.array(expected), abs=2e-6
    )


def test_a_filter_selects_the_exported_sightings(incident, tmp_path):
    chosen = SightingFilter(numbers=["3-1", "4-1"])
    for name, expected in (("a.csv", ["3-1", "4-1"]), ("a.gpx", ["3-1"])):
        written = exports.export_incident(incident, tmp_path / name, chosen)
        assert [each.number for each in written] == expected
    assert len(gpxpy.parse((tmp_path / "a.gpx").read_text()).waypoints) == 1
    with pytest.raises(InputError, match=r"must end in one of \.geojson"):
        exports.export_incident(incident, tmp_path / "a.shp")


def test_caltopo_objects_have_its_classes_and_titles(incident):
    results = exports.read_results(incident)
    features = json.loads(exports.to_caltopo(results.sightings, results.coverage))["features"]
    types = {(each["properties"]["class"], each["geometry"]["type"]) for each in features}
    assert types == {("Marker", "Point"), ("Shape", "LineString"), ("Shape", "Polygon")}
    assert len({each["id"] for each in features}) == len(features)
    assert "MGRS 60H YJ" in features[0]["properties"]["description"]
    shapes = [shapely.geometry.shape(each["geometry"]) for each in features]
    assert all(abs(shapely.get_coordinates(shapes)[:, 0]) <= 180)
    assert max(each.bounds[2] - each.bounds[0] for each in shapes) < 0.01


@given(st.lists(st.tuples(st.floats(179.1, 180.9), st.floats(0.1, 0.9)), max_size=12))
def test_searched_polygons_have_no_holes_and_cover_the_same_ground(centers_deg):
    holes = [shapely.Point(center).buffer(0.05, quad_segs=2) for center in centers_deg]
    area = shapely.box(179, 0, 181, 1) - shapely.union_all(holes)
    polygons = list(exports.SearchCoverage(searched_area=area).iter_searched_polygons())
    assert all(each.exterior.is_ccw and not each.interiors for each in polygons)
    assert sum(each.area for each in polygons) == pytest.approx(area.area)
    assert (shapely.union_all(polygons) ^ split_at_antimeridian(area)).area < 1e-9


def test_a_gpx_track_is_split_at_the_antimeridian():
    positions = np.array([[lon, 0, math.nan] for lon in (179.8, 179.9, 180.1, 180.2)])
    coverage = exports.SearchCoverage([FlownTrack("drone-1", np.arange(4.0), positions)])
    tracks = gpxpy.parse(exports.to_gpx([], coverage).decode()).tracks
    points = [[(p.longitude, p.elevation) for p in each.segments[0].points] for each in tracks]
    assert points == [[(179.8, None), (179.9, None)], [(-179.9, None), (-179.8, None)]]


def test_cot_heights_are_above_the_ellipsoid_or_unknown():
    unknown = replace(SIGHTING, position=replace(POSITION, altitude_m=math.nan))
    points = ElementTree.fromstring(exports.to_cot([SIGHTING, unknown])).iter("point")
    assert [each.get("hae") for each in points] == ["565.5", "9999999.0"]
    assert (
        json.loads(exports.to_geojson([unknown]))["features"][0]["properties"]["elevation_m"]
        is None
    )


def test_a_data_package_has_one_event_per_file_with_its_crop(incident, tmp_path):
    written = exports.export_incident(incident, tmp_path / "a.zip", with_coverage=True)
    archive = zipfile.ZipFile(tmp_path / "a.zip")
    manifest = ElementTree.fromstring(archive.read("MANIFEST/manifest.xml"))
    assert manifest.get("version") == "2"
    assert {each.get("name") for each in manifest.find("Configuration")} == {"uid", "name"}
    uids = {
        entry.get("zipEntry"): {each.get("name"): each.get("value") for each in entry}.get("uid")
        for entry in manifest.iter("Content")
    }
    assert {*uids, "MANIFEST/manifest.xml"} == set(archive.namelist())
    assert "coverage/coverage.kml" in uids and len(written) == 3
    for index, sighting in enumerate(written, 1):
        stem = f"{index}/sighting-{sighting.number}"
        event = ElementTree.fromstring(archive.read(f"{stem}.cot"))
        assert event.tag == "event"
        assert event.get("uid") == uids[f"{stem}.cot"] == uids[f"{stem}.jpg"] == sighting.uid
        assert event.find("detail/contact").get("callsign").startswith(sighting.name)
        assert archive.read(f"{stem}.jpg") == sighting.thumbnail_jpeg


def test_csv_cells_are_not_formulas_or_dates(incident):
    content = exports.to_csv(incident.list_sightings()).decode("utf-8-sig")
    first, *_, unlocated = csv.DictReader(io.StringIO(content, newline=""))
    assert (first["number"], first["name"]) == ("#1-1", f"'{MARKUP_TEXT}")
    assert float(first["latitude_deg"]) == pytest.approx(scenes.to_lon_lat(5, 8)[1], abs=2e-6)
    assert (unlocated["latitude_deg"], unlocated["problem"]) == ("", "no pose")


@given(st.text(st.characters(codec=None) | st.sampled_from("<>&\"'\x00\ud800"), max_size=30))
def test_any_name_and_note_stay_text(name):
    sighting = replace(SIGHTING, name=name, note=name, class_name=name, drones=(name,))
    expected = "".join(
        "\ufffd" if (c < " " and c not in "\t\n\r") or "\ud800" <= c <= "\udfff" else c
        for c in name.replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")
    )
    (feature,) = json.loads(exports.to_geojson([sighting]))["features"]
    assert feature["properties"]["name"] == json.loads(json.dumps(name))
    assert base64.b64decode(feature["properties"]["thumbnail"].split(",")[1]) == b"\xff\xd8"
    (event,) = ElementTree.fromstring(exports.to_cot([sighting]))
    assert event.find("detail/contact").get("callsign") == expected
    expected = expected.replace("\r\n", "\n").replace("\r", "\n")  # As XML parsers normalise it.
    for encode in (exports.to_gpx, exports.to_kml):
        assert ElementTree.fromstring(encode([sighting])).findtext(".//{*}name") == expected
    markup = ElementTree.fromstring(exports.to_kml([sighting])).findtext(".//{*}description")
    assert "<" not in markup.replace("<br/>", "")
    rows = list(csv.reader(io.StringIO(exports.to_csv([sighting]).decode(), newline="")))
    assert len(rows) == 2 and not rows[1][1].lstrip().startswith(("=", "+", "-", "@"))
