"""Classification of the points, lines and polygons of a vector file."""

import json

import pytest
import shapely

from tests.missions import builders
from tests.missions.formats import maps
from tests.missions.formats.maps import build_box, build_line, build_placemark, build_point
from wingline.errors import InputError
from wingline.geo.points import AltitudeFrame
from wingline.missions.formats import parse_file
from wingline.missions.model import MissionCommand
from wingline.missions.sidecars import pack_archive


def has_point(shape, east_m, north_m):
    return shape.covers(shapely.Point(maps.build_position(east_m, north_m)))


@pytest.mark.parametrize(
    ("geometry", "tags", "category", "height_m", "radius_m"),
    [
        (build_point(), {"man_made": "mast", "height": "30"}, "mast", 30, 10),
        (build_point(), {"man_made": "mast", "height": "90"}, "mast", 90, 63),
        (
            build_point(),
            {"man_made": "mast", "height": 90, "tower:construction": "lattice"},
            "mast",
            90,
            10,
        ),
        (build_point(), {"man_made": "communications_tower"}, "tower", None, 15),
        (build_point(), {"tags": {"man_made": "chimney", "height": "200 ft"}}, "tower", 60.96, 15),
        (build_point(), {"other_tags": '"man_made"=>"crane","height"=>"55"'}, "crane", 55, 80),
        (build_point(), {"power": "tower"}, "pylon", None, 20),
        (
            build_point(),
            {"generator:source": "wind", "height:hub": 100, "rotor:diameter": 120},
            "wind turbine",
            160,
            60,
        ),
        (
            build_point(),
            {"OAS_Number": "06-1", "Type_Code": "T-L TWR", "AGL": 100},
            "pylon",
            30.48,
            20,
        ),
        (build_point(), {"natural": "tree"}, "tree", 60, 10),
        (build_point(), {"height": 25}, "obstacle", 25, 10),
        (build_point(), {"name": "Tower crane 2"}, "crane", None, 80),
        (build_line(), {"power": "line", "height": "42"}, "power line", 42, 20),
        (build_line(), {"power": "minor_line"}, "cable", None, 10),
        (build_line(), {"aerialway": "gondola"}, "cable", None, 10),
        (build_line(), {"highway": "primary", "bridge": "yes", "height": 70}, "obstacle", 70, 10),
    ],
)
def test_points_and_lines_become_obstacles(geometry, tags, category, height_m, radius_m):
    contents = maps.read_features((geometry, tags))
    [obstacle] = contents.buildings
    assert (obstacle.category, obstacle.height_m) == (category, pytest.approx(height_m))
    assert has_point(obstacle.shape, 0, radius_m - 0.1)
    assert not has_point(obstacle.shape, 0, radius_m * 1.05)
    assert not contents.routes


def test_every_part_of_a_collection_is_an_obstacle():
    masts = {"type": "MultiPoint", "coordinates": [maps.build_position(e, 0) for e in (0, 500)]}
    spans = {
        "type": "MultiLineString",
        "coordinates": [build_line((0, 900), (9, 900))["coordinates"]],
    }
    collection = {"type": "GeometryCollection", "geometries": [masts, spans]}
    obstacles = maps.read_features((collection, {"power": "line"}), is_map=False).buildings
    shape = shapely.union_all([obstacle.shape for obstacle in obstacles])
    assert all(has_point(shape, *point) for point in [(0, 0), (500, 0), (5, 900)])


def test_long_cable_is_split_at_vertices_without_gaps():
    line = build_line(*[(east_m, 0) for east_m in range(0, 5001, 250)])
    sections = maps.read_features((line, {"power": "line"})).buildings
    assert len(sections) > 3
    assert shapely.union_all([s.shape for s in sections]).covers(shapely.geometry.shape(line))


@pytest.mark.parametrize(
    ("geometry", "tags", "is_unknown"),
    [
        (build_point(), {"name": "Item 7"}, True),
        (build_line(), {}, True),
        (build_line(), {"highway": "primary", "bridge": "yes"}, True),
        (build_point(), {"name": "No-fly"}, True),
        (None, {"name": "Mast"}, True),
        (None, {"title": "Segments", "class": "Folder"}, False),
        (build_line(), {"highway": "residential", "name": "Tower Road"}, False),
        (build_line(), {"power": "cable", "location": "underground"}, False),
        (build_point(), {"name": "Launch point"}, False),
        (build_box(500), {"landuse": "meadow"}, False),
    ],
)
def test_skipped_feature_is_unknown_unless_it_is_at_ground_level(geometry, tags, is_unknown):
    contents = maps.read_features((geometry, tags), (build_box(), {"building": "yes"}))
    assert len(contents.unknowns) == is_unknown
    assert len(contents.buildings) == 1 and not contents.areas and not contents.zones
    if is_unknown and geometry:
        assert contents.unknowns[0].shape.intersects(shapely.geometry.shape(geometry))


@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"name": "Festival"},
        {"name": "NoFly north", "height": 30},
        {"CEILING": 0, "UNIT": "Feet"},
        {"landuse": "military"},
        {"type": "restricted_area"},
        {"building": None, "height": None},
    ],
)
def test_polygon_among_buildings_is_closed_at_every_height(tags):
    contents = maps.read_features(
        (build_box(), {"building": "house"}), (build_box(40, 100), tags), name="houses.geojson"
    )
    assert len(contents.buildings) == 1
    volumes = [volume for zone in contents.zones for volume in zone.volumes]
    assert len(contents.areas) + len(volumes) == 1
    assert all(volume.floor is volume.ceiling is None for volume in volumes)


@pytest.mark.parametrize(
    ("name", "count", "size_m", "is_building"),
    [
        ("a.json", 1, 20, False),
        ("a.json", 12, 20, True),
        ("a.json", 12, 300, False),
        ("Buildings.json", 1, 20, True),
        ("Buildings.json", 1, 300, False),
        ("no_fly.json", 12, 20, False),
    ],
)
def test_bare_polygons_are_buildings_only_in_a_layer_of_footprints(
    name, count, size_m, is_building
):
    entries = [(build_box(size_m, 400 * index), {}) for index in range(count)]
    contents = maps.read_features(*entries, name=name)
    assert len(contents.buildings if is_building else contents.areas + contents.zones) == count


@pytest.mark.parametrize(
    ("tags", "floor", "ceiling"),
    [
        ({"lower": "90 M AGL", "upper": "1000 FT AMSL"}, (90, "terrain"), (304.8, "sea_level")),
        (
            {"lowerLimit": 90, "lowerVerticalReference": "AGL", "uomDimensions": "M"},
            (90, "terrain"),
            None,
        ),
        (
            {"upper_limit_altitude": 100, "upper_limit_unit": "m", "upper_limit_alt_ref": "AGL"},
            None,
            (100, "terrain"),
        ),
        ({"LOWER_VAL": "1000", "LOWER_UOM": "FT", "LOWER_CODE": "MSL"}, (304.8, "sea_level"), None),
        (
            {"lowerCeiling": {"value": 100, "unit": "FL", "referenceDatum": "STD"}},
            (2348, "sea_level"),
            None,
        ),
        ({"lower": "GND", "upper": "UNL"}, None, None),
        ({"lower": 90, "upper": 120}, None, None),
        ({"lower": "0 M AGL", "upper": "0 M AGL"}, None, None),
    ],
)
def test_zone_limits_in_attributes(tags, floor, ceiling):
    [volume] = maps.read_features((build_box(), tags)).zones[0].volumes
    assert volume.floor == (floor and (pytest.approx(floor[0]), floor[1]))
    assert volume.ceiling == (ceiling and (pytest.approx(ceiling[0]), ceiling[1]))


@pytest.mark.parametrize("wrap", [lambda volume: volume, lambda volume: [volume]])
def test_ed269_fields_inside_geojson_keep_their_limits(wrap):
    volume = {"uomDimensions": "M", "horizontalProjection": build_box()}
    volume |= {"lowerLimit": 90, "lowerVerticalReference": "AGL"}
    tags = {
        "name": "EEGZ1",
        "type": "COMMON",
        "restriction": "CONDITIONAL",
        "geometry": wrap(volume),
    }
    contents = maps.read_features((build_box(), tags), (build_box(9, 99), {"building": "yes"}))
    [zone] = contents.zones
    assert (zone.restriction, zone.volumes[0].floor) == ("CONDITIONAL", (90, AltitudeFrame.TERRAIN))
    assert len(contents.buildings) == 1


def test_authorising_a_facility_map_cell_leaves_it_closed_above_its_ceiling():
    tags = {"NAME": "Cell", "CEILING": 100, "UNIT": "Feet", "APT1_NAME": "Field"}
    below, above = maps.read_features((build_box(), tags)).zones
    assert below.volumes[0].ceiling == above.volumes[0].floor == (30.48, AltitudeFrame.TERRAIN)
    assert below.name == "Cell" != above.name


def test_large_polygon_with_an_empty_height_field_is_not_a_building():
    entries = (build_box(), {"height": None}), (build_box(300, 100), {"height": None})
    contents = maps.read_features(*entries)
    assert len(contents.buildings) == len(contents.areas) == 1


def test_fence_applies_to_the_route_in_its_file():
    entries = (build_line(), {}), (build_box(), {"kind": "fence", "keep_in": True})
    [route] = maps.read_features(*entries, is_map=False).missions
    assert route.items and route.fences[0].keep_in


def test_single_polygon_is_an_area_named_by_its_title():
    entries = (build_box(300), {"title": "Segment 4"}), (build_point(9, 9), {"title": "Clue"})
    contents = maps.read_features(*entries, is_map=False)
    assert [area.name for area in contents.areas] == ["Segment 4"]
    assert not contents.unknowns and not contents.routes


def test_line_with_a_height_is_a_route_unless_it_is_in_a_map():
    entry = build_line(), {"height": 50}
    assert len(maps.read_features(entry, is_map=False).routes) == 1
    assert maps.read_features(entry).buildings[0].height_m == 50


def test_hazards_drawn_beside_a_route_become_obstacles_and_zones():
    contents = maps.read_kml(
        build_placemark("Power line inspection", (0, 0), (300, 0)),
        build_placemark("Tower 1", (300, 0)),
        build_placemark("Power line", (0, 90), (300, 90)),
        build_placemark("Radio mast", (100, -90)),
        build_placemark("Keep out", (0, 200), (90, 200), (90, 290), (0, 200)),
        f"<Folder><name>No fly</name><Placemark>{maps.build_kml_polygon(500)}</Placemark></Folder>",
    )
    assert [route.name for route in contents.routes] == ["Power line inspection"]
    assert [obstacle.name for obstacle in contents.buildings] == ["Power line", "Radio mast"]
    assert len(contents.zones) == 2


def test_line_in_a_map_is_an_unknown_and_not_a_route():
    path = build_placemark("Other flight", (0, 0, 50), (300, 0, 50), mode="absolute")
    contents = maps.read_kml(path, is_map=True)
    assert not contents.routes and len(contents.unknowns) == 1


def test_mission_given_as_a_map_is_rejected():
    mission = builders.format_wpl([builders.make_wpl_row(22, 0, 0, 20)])
    with pytest.raises(InputError, match="contains only a mission"):
        parse_file("a.waypoints", mission.encode(), is_map=True)


def test_empty_map_is_an_unknown():
    assert maps.read_features().unknowns


def test_polygons_of_one_placemark_are_one_area():
    polygons = maps.build_kml_polygon(0) + maps.build_kml_polygon(300)
    [area] = maps.read_kml(
        f"<Placemark><MultiGeometry>{polygons}</MultiGeometry></Placemark>"
    ).areas
    assert has_point(area.shape, 50, 50) and has_point(area.shape, 350, 50)


def test_lines_of_one_name_are_joined_where_they_meet():
    legs = [((0, 0), (90, 0)), ((90, 0), (90, 90)), ((500, 0), (600, 0))]
    routes = maps.read_kml(*(build_placemark("Path", *leg) for leg in legs)).routes
    assert [(r.name, len(r.items)) for r in routes] == [("Path (1)", 3), ("Path (2)", 2)]


def test_undeclared_xml_prefixes_are_accepted():
    placemark = f'<Placemark xsi:type="a"><gx:x/>{maps.build_kml_polygon()}</Placemark>'
    assert len(maps.read_kml(placemark).areas) == 1


def test_qgroundcontrol_kml_starts_on_its_pad_and_omits_the_survey_outline():
    points_m = (0, 0, 12), (0, 0, 62), (0, 0, 62), (90, 0, 62), (200, 0, 12)
    pin = build_placemark("3 Land", points_m[-1], mode="absolute")
    style = "<styleUrl>#MissionLineStyle</styleUrl>"
    contents = maps.read_kml(
        f"<Folder><name>Items</name>{pin}</Folder>",
        build_placemark("Flight Path", *points_m, mode="absolute", extra=style),
        f"<Placemark><styleUrl>#SurveyPolygonStyle</styleUrl>{maps.build_kml_polygon()}</Placemark>",
    )
    [route] = contents.routes
    assert route.home.altitude == (12, AltitudeFrame.SEA_LEVEL)
    assert [i.command for i in route.items] == [
        MissionCommand.TAKEOFF,
        MissionCommand.WAYPOINT,
        MissionCommand.LAND,
    ]
    assert not contents.areas


@pytest.mark.parametrize(("start_m", "has_pad"), [(0, True), (30, False)])
def test_path_that_rises_from_the_ground_starts_on_its_pad(start_m, has_pad):
    points_m = (0, 0, start_m), (0, 0, 50), (90, 0, 50), (90, 0, 0)
    [route] = maps.read_kml(build_placemark("A", *points_m, mode="relativeToGround")).routes
    assert (route.home is not None) == has_pad == (route.items[-1].command == MissionCommand.LAND)


@pytest.mark.parametrize(
    ("element", "has_shape"),
    [
        ("<NetworkLink><Link><href>zones.kml</href></Link></NetworkLink>", False),
        (
            "<Model><Location><latitude>54</latitude><longitude>10</longitude></Location></Model>",
            True,
        ),
        (
            "<GroundOverlay><LatLonBox><north>55</north><south>53</south><east>11</east><west>9</west></LatLonBox></GroundOverlay>",
            True,
        ),
    ],
)
def test_unread_kml_content_is_unknown(element, has_shape):
    polygon = f"<Placemark>{maps.build_kml_polygon()}</Placemark>"
    [unknown] = maps.read_kml(polygon, element, is_map=True).unknowns
    assert has_point(unknown.shape, 0, 0) if has_shape else unknown.shape is None


def test_link_within_a_kmz_is_not_unknown():
    link = "<kml><NetworkLink><Link><href>files/a.kml</href></Link></NetworkLink></kml>"
    polygon = f"<kml><Placemark>{maps.build_kml_polygon()}</Placemark></kml>"
    contents = parse_file("a.kmz", pack_archive({"doc.kml": link, "files/a.kml": polygon}))
    assert len(contents.areas) == 1 and not contents.unknowns


def test_truncated_arcgis_export_is_unknown():
    document = {"features": [{"geometry": build_box()}], "exceededTransferLimit": True}
    assert parse_file("a.geojson", json.dumps(document).encode()).unknowns
