import contextlib
import io
import json
import zipfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.missions import builders as b
from wingline.errors import InputError
from wingline.geo.points import AltitudeFrame
from wingline.missions.formats import parse_file, read_file
from wingline.missions.formats.summary import serialize_geojson_summary
from wingline.missions.interpreter import list_steps_in_file_order

KML_PATH = b"""<kml><Placemark><LineString><altitudeMode>relativeToGround</altitudeMode>
<coordinates>10, 54, 75  10.01,54,75</coordinates></LineString></Placemark></kml>"""


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def list_altitudes(contents):
    return [
        step.geo_point.altitude
        for step in list_steps_in_file_order(contents.routes[0])
        if step.geo_point
    ]


@pytest.mark.parametrize(
    ("name", "expected_counts", "warning"),
    [
        ("missions/ardupilot_delay_mixed_whitespace.txt", {"home": 1, "waypoint": 1}, None),
        ("missions/ardupilot_jump_zero_coords.txt", {"home": 1, "waypoint": 9}, "115"),
        ("missions/dronekit_mpmission.txt", {"home": 1, "waypoint": 6}, "484 m below home"),
        ("missions/geoyee_mapping3d.kmz", {"home": 1, "waypoint": 33}, "5 waylines"),
        ("missions/geoyee_waypoint.kmz", {"home": 1, "waypoint": 6}, "orientedShoot"),
        ("missions/interuss_zurich.kml", {"waypoint": 183, "zone": 10}, "operator_location"),
        ("missions/mavsdk_python_rally.plan", {"home": 1, "waypoint": 4, "rally": 2}, None),
        ("missions/mavsdk_sample.plan", {"home": 1, "waypoint": 4}, "2000"),
        ("missions/mavsdk_structure_scan.plan", {"home": 1}, "StructureScan"),
        ("missions/mavsdk_survey.plan", {"home": 1, "waypoint": 8}, "206"),
        ("missions/nxxvaa_fence_only.waypoints", {"home": 1, "fence": 1}, "declares 5"),
        ("missions/px4_geofence_avoid.plan", {"home": 1, "waypoint": 4, "fence": 3}, None),
        ("missions/pymavlink_fence110.txt", {"fence": 3}, None),
        ("missions/waygen_waylines.wpml", {"waypoint": 12}, "2000"),
        ("missions/wolkstein_handwritten.plan", {"home": 1, "waypoint": 3}, "winged"),
        ("buildings/helsinki_osm.geojson", {"obstacle": 572}, "306 of 572"),
        ("buildings/utrecht_overture.geojson", {"obstacle": 3754}, "3739 of 3754"),
        ("buildings/suzhou.geojson", {"obstacle": 3076}, None),
        ("geozones/eurocontrol_ed318_circle.json", {"zone": 1}, None),
        ("geozones/interuss_ed269_che1.json", {"zone": 6}, "schedule"),
        ("geozones/interuss_ed318.json", {"zone": 3}, None),
        ("terrain/eudem_epsg3035.tif", {}, "250 cells are voids"),
        ("terrain/N00E011.hgt.zip", {}, None),
        ("terrain/rome_srtm30.tif", {}, None),
    ],
)
def test_public_file_yields_every_feature(shared, name, expected_counts, warning):
    contents = read_file(shared / "data" / name)
    summary = json.loads(serialize_geojson_summary(contents))
    assert (
        Counter(feature["properties"]["kind"] for feature in summary["features"]) == expected_counts
    )
    assert warning in " ".join(contents.messages) if warning else not contents.messages


@pytest.mark.parametrize(
    ("name", "latitude_deg", "altitude_m", "frame"),
    [
        ("wolkstein_handwritten.plan", 48.1351, 120, AltitudeFrame.HOME),
        ("geoyee_mapping3d.kmz", 22.578050, 327.372, AltitudeFrame.ELLIPSOID),
        ("geoyee_waypoint.kmz", 22.578839, 54.347, AltitudeFrame.HOME),
    ],
)
def test_public_mission_has_the_expected_first_waypoint(
    shared, name, latitude_deg, altitude_m, frame
):
    [route, *_] = read_file(shared / "data/missions" / name).routes
    position = list_steps_in_file_order(route)[0].geo_point
    assert position.latitude_deg == pytest.approx(latitude_deg, abs=1e-6)
    assert position.altitude == (pytest.approx(altitude_m, abs=1e-3), frame)


def test_zone_limits_keep_units_and_frames(shared):
    concert, *_, park = read_file(shared / "data/geozones/interuss_ed269_che1.json").zones
    assert concert.volumes[0].floor == (0, AltitudeFrame.TERRAIN)
    assert concert.volumes[0].ceiling == (6259, AltitudeFrame.SEA_LEVEL)
    assert concert.expires_at.year == 2023
    assert park.volumes[0].ceiling.meters == pytest.approx(76.2)
    other = read_file(shared / "data/geozones/interuss_ed318.json").zones[0]
    assert park.restriction == other.restriction


def test_feet_are_converted_and_undeclared_voids_are_nan():
    grid = b.make_terrain_file(
        lambda east, _: np.where(east > 0, -9999, 1000), units=["ft"]
    ).terrain
    elevations_m = grid.sample_elevations_m(np.array([[9.99, 54], [10.01, 54]]))
    np.testing.assert_allclose(elevations_m, [304.8, np.nan], rtol=1e-6)


def test_each_item_keeps_its_altitude_frame():
    rows = [
        b.make_wpl_row(16, 0, 9, 150, b.FRAME_SEA_LEVEL),
        b.make_wpl_row(16, 0, 99, 50),
        b.make_wpl_row(16, 9, 9, 60, b.FRAME_TERRAIN),
    ]
    assert list_altitudes(b.make_wpl_file("m", rows)) == [
        (150, "sea_level"),
        (50, "home"),
        (60, "terrain"),
    ]


def test_google_earth_kmz_is_read_as_kml():
    contents = parse_file("dji_mission.kmz", build_zip({"doc.kml": KML_PATH}))
    assert contents.format_name == "KML"
    assert list_altitudes(contents) == [(75, AltitudeFrame.TERRAIN)] * 2


@pytest.mark.parametrize(
    ("properties", "height_m"),
    [
        ({"height": 42}, 42),
        ({"height": "48.5 m"}, 48.5),
        ({"HEIGHT": "12,5"}, 12.5),
        ({"height": "100 ft"}, 30.48),
        ({"building:levels": "2.5"}, 13),
        ({"height": "tall", "building:levels": 2, "roof:levels": 1}, 12),
        ({"height": 0}, None),
        ({"height": "1,200"}, None),
        ({"height": -5}, None),
        ({}, None),
    ],
)
def test_building_height_is_parsed_from_attributes(properties, height_m):
    [building] = b.make_buildings_file(((0, 0, 9, 9), properties)).buildings
    assert building.height_m == pytest.approx(height_m)


def test_projected_geojson_requires_a_crs_member():
    ring = [[500000, 6000000], [500010, 6000000], [500010, 6000010]]
    document = {"properties": {"height": 9}, "geometry": {"type": "Polygon", "coordinates": [ring]}}
    with pytest.raises(InputError, match="not a position"):
        b.make_json_file("m", document)
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32632"}}
    [building] = b.make_json_file("m", {**document, "crs": crs}).buildings
    assert building.shape.bounds[:2] == pytest.approx((9, 54.148), abs=1e-3)


@pytest.mark.parametrize(
    "encode_variant",
    [
        lambda text: ("\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\t", ",").encode(),
        lambda text: text.replace(".", ",").encode(),
        lambda text: text.replace(".", ",").replace("\t", ";").encode(),
    ],
)
def test_wpl_encoding_and_delimiter_variants_parse_equally(encode_variant):
    text = (b.EXAMPLES_DIRECTORY / "northbound.waypoints").read_text()
    assert parse_file("m", encode_variant(text)).missions == parse_file("m", text.encode()).missions


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.kmz", lambda: build_zip({"doc.kml": bytes(65 * 2**20)}), "over the limit of 64 MB"),
        ("a.kmz", lambda: build_zip({"photo.jpg": b""}), "no KML"),
        ("a.kmz", lambda: build_zip({"doc.kml": KML_PATH})[:-30], "damaged"),
        ("a.kml", lambda: b'<!DOCTYPE k [<!ENTITY a "aa">]><kml>&a;</kml>', "entities"),
        ("a.kml", lambda: b"<kml><NetworkLink/></kml>", "NetworkLink"),
        ("a.json", lambda: b'{"type": "LineString", "coordinates": ["10,54"]}', "not an array"),
        ("a.json", lambda: b"[" * 100_000, "recursion limit"),
        ("a.yaml", lambda: b"route: &a [1]\npads: *a", "aliases"),
        ("a.yaml", lambda: b"drones: 2\ndrones: 3", "twice"),
        ("a.yaml", lambda: b"drones: 2\nobstacle: []", "obstacle: unknown key"),
        ("a.yaml", lambda: b"route: [{latitude_deg: 1, longitude_deg: 1, altitude_m: 9}]", "frame"),
        ("a.json", lambda: b'[{"type": "prism", "footprint_m": []}]', "local metres"),
        ("a.tif", lambda: b"II*\0" + bytes(99), "GeoTIFF"),
        ("a.txt", lambda: b"QGC WPL 110\n0 1 0 16", "line 2 has 4 columns"),
        ("a.plan", lambda: b"", "empty"),
    ],
)
def test_invalid_file_error_names_the_cause(name, content, reason):
    with pytest.raises(InputError, match=reason):
        parse_file(name, content())


@given(
    st.sampled_from(sorted(b.EXAMPLES_DIRECTORY.iterdir())),
    st.floats(0, 1),
    st.integers(0, 12),
    st.sampled_from([b"", b"null", b"[]", b"{}", b"1e999", b"-", b'"x"', b"\n", b"\xff", b"nan"]),
)
def test_corrupted_file_is_parsed_or_raises_input_error(path, offset_fraction, length, insertion):
    content = path.read_bytes()
    offset = int(offset_fraction * len(content))
    with contextlib.suppress(InputError):
        contents = parse_file(path.name, content[:offset] + insertion + content[offset + length :])
        assert json.loads(serialize_geojson_summary(contents))
