"""Regression cases, run through the commands in process.

Each directory of `cases/` is one case. Its coordinates are made up, and most are near 54°N 10°E.
"""

import json
import shlex
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import shapely
from click.testing import CliRunner

from tests.missions.builders import LOCAL_PROJECTION
from wingline.errors import WinglineError
from wingline.geo.points import GeoPoint
from wingline.missions.checking.check import check_missions
from wingline.missions.formats import read_file, read_files

CASES_DIRECTORY = Path(__file__).parent / "cases"
FLAT_GROUND = "--ground-elevation 12"
SWEEP_FLAGS = "--altitude 50 --speed 8"
HILL_MISSION = "mission route.kml --pad 54,10,12 --drones 1 --altitude 40 --speed 8"
INSPECTION_MISSION = f"mission inspection.plan --drones 1 {FLAT_GROUND} --endurance"
DOWNHILL_MISSION = "mission route.kml --pad 46.6,-120.2 --drones 1 --altitude 50 --speed 5"
DJI_CHECK = "check dji_fly.kmz --map terrain.tif"


@dataclass
class CommandResult:
    status: int
    error_message: str
    stdout: str

    @property
    def report(self):
        return json.loads(self.stdout)

    def get_worst(self, conflict_type):
        """Return the closest conflict of this type, and require status 3."""
        assert (self.status, self.report["safe"]) == (3, False), self.error_message
        conflicts = [entry for entry in self.report["conflicts"] if entry["kind"] == conflict_type]
        return min(conflicts, key=lambda conflict: conflict["distance_m"])

    def assert_safe(self):
        assert (self.status, self.error_message) == (0, "")
        assert self.report["safe"]


@pytest.fixture
def run_case(monkeypatch, tmp_path):
    """Run a command line in a case's directory; `mission` writes to `tmp_path`."""

    def run_command(case, command_line):
        monkeypatch.chdir(CASES_DIRECTORY / case)
        name, *arguments = shlex.split(command_line)
        arguments += {"check": ["--json"], "mission": ["--json", "-o", str(tmp_path)]}.get(name, [])
        result = CliRunner().invoke(import_module(f"wingline.cli.{name}").command, arguments)
        if isinstance(result.exception, WinglineError):
            return CommandResult(result.exception.exit_status, str(result.exception), result.stdout)
        if result.exception:
            raise result.exception
        return CommandResult(0, "", result.stdout)

    return run_command


def read_positions(path):
    """Return a timed CSV's rows of longitude, latitude and altitude."""
    [route] = read_file(path).routes
    return np.array([(i.longitude_deg, i.latitude_deg, i.altitude_m) for i in route.items])


def read_line_m(path):
    return shapely.LineString(np.column_stack(LOCAL_PROJECTION(*read_positions(path)[:, :2].T)))


def read_area_m(path):
    [area] = read_file(path).areas
    return shapely.transform(area.shape, LOCAL_PROJECTION, interleaved=False)


def measure_min_height_m(csv_path, terrain_path):
    """Return the minimum height over the terrain, more than 20 m from the pad."""
    rows = read_positions(csv_path)
    samples = np.linspace(rows[:-1], rows[1:], 50).reshape(-1, 3)
    heights_m = samples[:, 2] - read_file(terrain_path).terrain.sample_elevations_m(samples[:, :2])
    return heights_m[np.abs(samples - rows[0])[:, :2].max(axis=1) > 3e-4].min()


def list_geometries(result, geometry_type):
    assert result.status == 0, result.error_message
    return [f for f in result.report["features"] if f["geometry"]["type"] == geometry_type]


@pytest.mark.parametrize(
    ("name", "conflict_type", "distance_m"),
    [("sea_level_40.plan", "ground", -360), ("climb_400.plan", "ceiling", -280)],
)
def test_a_flight_under_the_ground_or_over_the_ceiling_is_a_violation(
    run_case, name, conflict_type, distance_m
):
    conflict = run_case("underground", f"check {name}").get_worst(conflict_type)
    assert conflict["distance_m"] == pytest.approx(distance_m, abs=2)


def test_check_does_not_cover_the_ground_without_a_terrain_map(run_case):
    report = run_case("level-ground", "check flight.plan").report
    assert "ground" not in report["covered"]
    assert "`ground_elevation_m`" in report["not_covered"]["ground"]


def test_check_covers_the_ground_with_a_terrain_map(run_case):
    mapped = run_case("level-ground", "check flight.plan --map hill.tif")
    assert "ground" in mapped.report["covered"]
    assert mapped.get_worst("ground")["distance_m"] == pytest.approx(-29, abs=1)


def test_altitude_above_an_unknown_ground_is_refused(run_case, tmp_path):
    refused = run_case("level-ground", HILL_MISSION)
    assert refused.status == 4
    assert "--ground-elevation" in refused.error_message
    assert not list(tmp_path.iterdir())


def test_altitude_above_a_stated_ground_is_planned(run_case):
    run_case("level-ground", f"{HILL_MISSION} {FLAT_GROUND}").assert_safe()


def test_altitude_above_a_mapped_ground_follows_it(run_case, tmp_path):
    run_case("level-ground", f"{HILL_MISSION} --map hill.tif").assert_safe()
    assert measure_min_height_m(tmp_path / "drone-1.csv", "hill.tif") > 35


@pytest.mark.parametrize("option", ["", "--separation 30", "--separation 1"])
def test_separation_option_keeps_the_obstacle_margin(run_case, option):
    command = f"check flight.plan --map silo.geojson {FLAT_GROUND} {option}"
    result = run_case("separation-drops-margin", command)
    assert result.get_worst("obstacle")["distance_m"] == pytest.approx(6, abs=0.1)
    assert result.report["position_error_m"] == 2


@pytest.mark.parametrize("option", ["--speed 10", ""])
def test_a_plan_is_timed_by_its_hover_speed(run_case, option):
    result = run_case(
        "plan-hoverspeed", f"check eastbound.plan northbound.plan {FLAT_GROUND} {option}"
    )
    assert result.get_worst("separation")["distance_m"] < 1


def test_a_climb_speed_item_changes_the_timing(run_case):
    result = run_case("climb-speed-item", f"check slow_climb.plan northbound.plan {FLAT_GROUND}")
    assert result.get_worst("separation")["distance_m"] < 1


def test_a_slow_climb_delays_the_predicted_track():
    paths = [
        CASES_DIRECTORY / "climb-speed-item" / f"{n}.plan" for n in ("slow_climb", "northbound")
    ]
    for track in check_missions(read_files(paths)).tracks:
        times_s = np.arange(0, 150, 0.5)
        offsets_m = track.position_at(times_s)[:, :2] - track.ground.local_frame.to_local_point(
            GeoPoint(54, 10)
        )
        assert times_s[np.linalg.norm(offsets_m, axis=1).argmin()] == pytest.approx(100, abs=15)


def test_a_spline_is_checked_along_its_curve(run_case):
    result = run_case("spline-bulge", f"check spline.waypoints --map tower.geojson {FLAT_GROUND}")
    assert result.get_worst("obstacle")["distance_m"] == 0
    run_case("spline-bulge", f"check spline.waypoints {FLAT_GROUND}").assert_safe()


def test_a_return_is_checked_at_the_return_altitude(run_case):
    command = f"check returning.plan hovering.plan {FLAT_GROUND}"
    conflict = run_case("rtl-altitude", command).get_worst("separation")
    assert conflict["altitude_m"] == pytest.approx(12 + 30, abs=1)
    run_case("rtl-altitude", f"{command} --return-altitude 15").assert_safe()


def test_a_dji_mission_without_a_home_needs_a_pad(run_case):
    result = run_case("dji-fly-no-home", DJI_CHECK)
    assert (result.status, result.report["safe"], result.report["conflicts"]) == (4, False, [])
    assert [unknown["setting"] for unknown in result.report["unknowns"]] == ["pads"]
    assert "--pad" in result.error_message


def test_a_dji_mission_is_checked_from_the_given_pad(run_case):
    conflict = run_case("dji-fly-no-home", f"{DJI_CHECK} --pad 54,10").get_worst("ground")
    assert conflict["distance_m"] == pytest.approx(-9, abs=1)


@pytest.mark.parametrize(("options", "status"), [("6.8 --reserve 0", 3), ("8.5", 3), ("15", 0)])
def test_endurance_includes_braking_and_the_reserve(run_case, options, status):
    assert run_case("endurance", f"{INSPECTION_MISSION} {options}").status == status


def test_the_duration_uses_the_stated_airspeed_limit(run_case):
    # The stock airframe cannot reach the route's speed, and takes longer still.
    command = f"{INSPECTION_MISSION} 15 --max-airspeed 20 --autopilot ardupilot"
    result = run_case("endurance", command)
    result.assert_safe()
    assert result.report["vehicles"][0]["duration_s"] / 60 == pytest.approx(7.65, abs=0.6)


def test_camera_triggers_are_exported(run_case, tmp_path):
    run_case("camera-dropped", f"mission corridor.plan --drones 1 {FLAT_GROUND}").assert_safe()
    for name in ("drone-1.plan", "drone-1.waypoints"):
        photo_count, interval_m, previous_m = 0, 0, None
        for item in read_file(tmp_path / name).routes[0].items:
            if item.command == 206:  # DO_SET_CAM_TRIGG_DIST
                interval_m = item.params[0]
            elif item.command == 16:
                position_m = np.array(LOCAL_PROJECTION(item.longitude_deg, item.latitude_deg))
                if interval_m:
                    photo_count += np.linalg.norm(position_m - previous_m) / interval_m
                previous_m = position_m
        assert photo_count == pytest.approx(42, abs=3)


@pytest.mark.parametrize("command", ["check downhill.plan", DOWNHILL_MISSION])
def test_terrain_in_feet_must_declare_its_unit(run_case, command):
    result = run_case("dem-feet-undeclared", f"{command} --map terrain_feet.tif")
    assert result.status == 2
    assert "unit" in result.error_message


def test_check_converts_terrain_in_declared_feet(run_case):
    result = run_case("dem-feet-undeclared", "check downhill.plan --map terrain_feet_declared.tif")
    assert result.get_worst("ground")["distance_m"] == pytest.approx(-89, abs=1)


def test_mission_converts_terrain_in_declared_feet(run_case, tmp_path):
    command = f"{DOWNHILL_MISSION} --map terrain_feet_declared.tif"
    run_case("dem-feet-undeclared", command).assert_safe()
    items = read_file(tmp_path / "drone-1.waypoints").routes[0].items
    assert min(item.altitude_m for item in items) == pytest.approx(-11, abs=3)


@pytest.mark.parametrize("name", ["home_20.plan", "home_45.plan"])
def test_check_uses_the_mapped_ground_under_a_wrong_home(run_case, name):
    conflict = run_case("home-25m-off", f"check {name} --map terrain.tif").get_worst("ground")
    assert conflict["distance_m"] == pytest.approx(-4.5, abs=0.5)


def test_mission_clears_the_mapped_ground_under_a_wrong_home(run_case, tmp_path):
    command = "mission home_45.plan --drones 1 --altitude 30 --map terrain.tif"
    run_case("home-25m-off", command).assert_safe()
    items = read_file(tmp_path / "drone-1.waypoints").routes[0].items
    assert min(item.altitude_m for item in items if item.command == 16) > 25
    checked = f"check {tmp_path / 'drone-1.plan'} --map terrain.tif --pad 54,10"
    run_case("home-25m-off", checked).assert_safe()


def test_masts_and_power_lines_are_obstacles(run_case):
    options = f"--map osm.geojson {FLAT_GROUND} --building-height 3"
    for name, label in [("through_mast", "node/105"), ("through_power_line", "way/104")]:
        result = run_case("geojson-mast-point", f"check {name}.plan {options}")
        assert label in result.get_worst("obstacle")["description"]
    run_case("geojson-mast-point", f"check clear.plan {options}").assert_safe()


def test_building_height_does_not_limit_a_no_fly_zone(run_case):
    command = f"check flight.plan --map houses.geojson --building-height 15 {FLAT_GROUND}"
    run_case("geojson-nofly-as-building", command).assert_safe()
    result = run_case("geojson-nofly-as-building", f"{command} --map no_fly.geojson")
    assert result.get_worst("zone")["distance_m"] == 0


def test_a_polygon_in_a_kml_with_a_path_is_a_zone(run_case):
    case, options = "kml-map-with-path", f"--map road_and_zone.kml {FLAT_GROUND}"
    result = run_case(case, f"check through_zone.plan {options}")
    assert "NO FLY" in result.get_worst("zone")["description"]
    assert [vehicle["name"] for vehicle in result.report["vehicles"]] == ["through_zone.plan"]
    run_case(case, f"check clear.plan {options}").assert_safe()


def test_a_route_into_a_polygon_of_its_own_kml_is_refused(run_case):
    command = f"mission route_and_zone.kml --pad 54,10,12 --drones 1 --altitude 40 {FLAT_GROUND}"
    refused = run_case("kml-map-with-path", command)
    assert refused.status == 3
    assert "NO FLY" in refused.error_message


@pytest.mark.slow
@pytest.mark.parametrize("ground", [FLAT_GROUND, "--map terrain.tif"])
@pytest.mark.parametrize("pattern", ["split", "abreast"])
def test_a_sweep_avoids_holes(run_case, tmp_path, ground, pattern):
    command = f"mission area.kml --pad 54,10,12 --drones 2 {SWEEP_FLAGS} {ground}"
    run_case("kml-hole-overflown", f"{command} --pattern {pattern}").assert_safe()
    hole = shapely.Polygon(read_area_m("area.kml").interiors[0])
    for name in ("drone-1.csv", "drone-2.csv"):
        assert read_line_m(tmp_path / name).intersection(hole).length == 0


def test_fences_apply_across_the_antimeridian(run_case):
    result = run_case("antimeridian-fence", f"check keep_out.plan {FLAT_GROUND}")
    assert result.get_worst("fence")["distance_m"] == 0
    run_case("antimeridian-fence", f"check keep_in.plan {FLAT_GROUND}").assert_safe()


def test_an_estonian_zone_applies_between_its_limits(run_case):
    run_case("zones-estonia", f"check at_40.plan --map uas.geojson {FLAT_GROUND}").assert_safe()
    result = run_case("zones-estonia", f"check at_105.plan --map uas.geojson {FLAT_GROUND}")
    assert "EEGZ901" in result.get_worst("zone")["description"]


def test_an_estonian_zone_is_read_with_its_limits():
    [volume] = read_file(CASES_DIRECTORY / "zones-estonia/uas.geojson").zones[0].volumes
    assert (volume.floor.meters, volume.ceiling.meters) == (90, 120)


def test_a_qgc_kml_export_is_checked(run_case):
    run_case("qgc-kml-export", f"check export.kml --speed 8 {FLAT_GROUND}").assert_safe()


def test_a_qgc_kml_export_is_planned_from_its_first_point(run_case):
    result = run_case("qgc-kml-export", f"mission export.kml --drones 1 --speed 8 {FLAT_GROUND}")
    result.assert_safe()
    pad = {"latitude_deg": 54, "longitude_deg": 10, "elevation_m": 12}
    assert result.report["vehicles"][0]["pad"] == pytest.approx(pad, abs=1e-6)


def test_a_kml_with_an_xsi_prefix_is_read(run_case):
    assert len(list_geometries(run_case("kml-xsi", "inspect field.kml"), "Polygon")) == 1


def test_a_kml_with_an_xsi_prefix_is_swept(run_case):
    command = f"mission field.kml --pad 54,10,12 --drones 2 {SWEEP_FLAGS} {FLAT_GROUND}"
    run_case("kml-xsi", command).assert_safe()


@pytest.mark.parametrize("option", ["", "--path Fields"])
def test_a_sweep_covers_every_part_of_a_multigeometry(run_case, tmp_path, option):
    command = f"mission fields.kml --pad 54,10.005,12 --drones 1 {SWEEP_FLAGS} {FLAT_GROUND}"
    run_case("kml-multigeometry", f"{command} {option}").assert_safe()
    footprint = read_line_m(tmp_path / "drone-1.csv").buffer(50 * np.tan(np.radians(30)))
    parts = shapely.get_parts(read_area_m("fields.kml"))
    assert [part.intersection(footprint).area / part.area > 0.98 for part in parts] == [True] * 2


def test_a_caltopo_segment_is_named_by_its_title(run_case):
    [feature] = list_geometries(run_case("caltopo-geojson", "inspect segment.json"), "Polygon")
    assert feature["properties"]["name"] == "Segment 4"


def test_a_caltopo_segment_is_swept(run_case):
    command = f"mission segment.json --pad 54,10,12 --drones 2 {SWEEP_FLAGS} {FLAT_GROUND}"
    result = run_case("caltopo-geojson", command)
    result.assert_safe()
    assert result.report["coverage"] > 0.98


def test_an_endless_patrol_has_no_duration(run_case):
    alone = run_case("patrol-and-orbit", f"check patrol.waypoints {FLAT_GROUND}")
    alone.assert_safe()
    assert alone.report["vehicles"] == [{"name": "patrol.waypoints", "duration_s": None}]


def test_an_endless_patrol_is_checked_past_its_first_laps(run_case):
    result = run_case(
        "patrol-and-orbit", f"check patrol.waypoints late_crossing.waypoints {FLAT_GROUND}"
    )
    assert result.get_worst("separation")["time_s"] > 240  # After the patrol's second lap.


def test_an_orbit_is_checked_along_its_circle(run_case):
    run_case("patrol-and-orbit", f"check orbit.waypoints {FLAT_GROUND}").assert_safe()
    result = run_case(
        "patrol-and-orbit", f"check orbit.waypoints --map tower.geojson {FLAT_GROUND}"
    )
    assert result.get_worst("obstacle")["distance_m"] == 0


@pytest.mark.parametrize("name", ["route.gpx", "litchi.csv"])
def test_gpx_and_litchi_routes_are_read(run_case, name):
    points = list_geometries(run_case("other-formats", f"inspect {name}"), "Point")
    positions = [point["geometry"]["coordinates"][:2] for point in points]
    expected = [
        (10.0007625, 54),
        (10.0045749, 54),
        (10.004575, 54.0017968),
        (10.0007625, 54.0017969),
    ]
    np.testing.assert_allclose(positions, expected, atol=1e-6)


def test_a_mission_planner_polygon_is_read(run_case):
    [feature] = list_geometries(run_case("other-formats", "inspect area.poly"), "Polygon")
    bounds = shapely.geometry.shape(feature["geometry"]).bounds
    assert bounds == pytest.approx((10.0007625, 54, 10.0045751, 54.0017969), abs=1e-6)


@pytest.mark.parametrize("suffix", ["shp", "zip", "gpkg", "geojsonl"])
def test_buildings_are_read_from_vector_formats(run_case, suffix):
    result = run_case("other-formats", f"check flight.plan --map buildings.{suffix} {FLAT_GROUND}")
    assert result.get_worst("obstacle")["distance_m"] == 0


def test_terrain_is_read_from_an_ascii_grid(run_case):
    result = run_case("other-formats", "check flight.plan --map terrain.asc")
    assert result.get_worst("ground")["distance_m"] < 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "pad"), [("route_1.kml", "41.9425,12.4338"), ("route_2.kml", "41.9686,12.4251")]
)
def test_ten_drones_are_planned_over_hills(run_case, shared, tmp_path, route, pad):
    terrain = f"--map {shlex.quote(str(shared / 'data/terrain/rome_srtm30.tif'))}"
    command = f"mission {route} {terrain} --pad {pad} --drones 10 --altitude 60 --speed 8"
    run_case("ten-drones-hills", command).assert_safe()
    plans = shlex.join(map(str, tmp_path.glob("*.plan")))
    result = run_case("ten-drones-hills", f"check {plans} {terrain}")
    result.assert_safe()
    assert len(result.report["vehicles"]) == 10
