"""Missions from input files to the autopilot, through the command line and over gRPC."""

import json
from contextlib import ExitStack, contextmanager

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from mavsdk import ComponentType, Configuration, Mavsdk
from mavsdk.plugins.mission_raw import MissionRaw
from pymavlink import mavwp

from tests.missions.autopilots import find_free_udp_port, run_mavsdk_vehicle
from tests.missions.builders import EXAMPLES_DIRECTORY
from tests.support import invoke_wingline, run_wingline
from wingline.client.missions import MissionsClient
from wingline.errors import InputError, NoPlanError
from wingline.missions.checking.check import check_missions
from wingline.missions.flight import detour_search
from wingline.missions.flight.planner import plan_flight
from wingline.missions.formats import parse_files, read_files
from wingline.planning import find_path
from wingline.planning.policy import Policy, load_policy
from wingline.services.planner.missions import MissionsServicer
from wingline.transport.grpc_server import run_grpc_server
from wingline.v1 import missions_pb2, missions_pb2_grpc

CROSSING = [EXAMPLES_DIRECTORY / "eastbound.plan", EXAMPLES_DIRECTORY / "northbound.waypoints"]

SCENE = EXAMPLES_DIRECTORY / "harbour.yaml"

pytestmark = pytest.mark.slow


def import_with_mavsdk(paths):
    port = find_free_udp_port()
    with (
        Mavsdk(Configuration.create_with_component_type(ComponentType.GROUND_STATION)) as station,
        run_mavsdk_vehicle(port, (0, 0)),
    ):
        station.add_any_connection(f"udpin://127.0.0.1:{port}")
        importer = MissionRaw(station.first_autopilot(30))
        return [importer.import_qgroundcontrol_mission(str(path)).mission_items for path in paths]


def measure_min_clearance_m(directory, site):
    """Return the clearance from terrain or buildings of unknown height, without using Wingline."""
    samples = []
    for path in directory.glob("*.csv"):
        times_s, *columns = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4)).T
        away_s = times_s[(columns[0] != columns[0][0]) | (columns[1] != columns[1][0])]
        sample_times_s = np.arange(
            away_s[0], away_s[-1], 0.25
        )  # Between the climb and the landing.
        samples.append([np.interp(sample_times_s, times_s, column) for column in columns])
    latitudes, longitudes, altitudes_m = np.hstack(samples)
    if site.suffix == ".tif":
        with rasterio.open(site) as raster:
            cells = rasterio.transform.rowcol(raster.transform, longitudes, latitudes)
            return (altitudes_m - raster.read(1)[cells]).min()
    project = pyproj.Proj(proj="aeqd", lat_0=latitudes[0], lon_0=longitudes[0], ellps="WGS84")
    unknown = [
        shapely.geometry.shape(feature["geometry"])
        for feature in json.loads(site.read_bytes())["features"]
        if not {"height", "building:levels"} & set(feature["properties"])
    ]
    index = shapely.STRtree(shapely.transform(unknown, lambda p: np.column_stack(project(*p.T))))
    points = shapely.points(*project(longitudes, latitudes))
    return index.query_nearest(points, return_distance=True)[1].min()


@pytest.mark.parametrize(
    ("site", "path", "options"),
    [
        (
            "buildings/helsinki_osm.geojson",
            "24.9440,60.1760 24.9442,60.1712 24.9523,60.1694 24.9480,60.1675",
            ["--altitude", 35, "--ground-elevation", 5],
        ),
        (
            "terrain/rome_srtm30.tif",
            "12.4600,41.9250 12.4480,41.9230 12.4430,41.9330",
            ["--altitude", 50],
        ),
    ],
)
def test_five_drones_from_route_to_autopilot(shared, tmp_path, site, path, options):
    site, route = shared / "data" / site, tmp_path / "route.kml"
    line = f"<LineString><coordinates>{path}</coordinates></LineString>"
    route.write_text(f"<kml><Placemark>{line}</Placemark></kml>")
    run = invoke_wingline(
        "mission", route, "--map", site, "--drones", 5, *options, "-o", tmp_path, "--json"
    )
    assert run.returncode == 0, run.stderr
    counts = [vehicle["items"] for vehicle in json.loads(run.stdout)["vehicles"]]
    assert len(counts) == 5

    for suffix in ("plan", "waypoints", "kmz", "csv"):
        files = read_files([*tmp_path.glob(f"drone-*.{suffix}"), site])
        assert check_missions(files, ground_elevation_m=5).conflicts == []
    assert measure_min_clearance_m(tmp_path, site) >= 5 + 2 - 0.05
    texts, plans = (sorted(tmp_path.glob(f"*.{suffix}")) for suffix in ("waypoints", "plan"))
    assert [mavwp.MAVWPLoader().load(str(text)) - 1 for text in texts] == counts
    imported = import_with_mavsdk(plans)
    assert [len(items) for items in imported] == counts

    port = find_free_udp_port()
    with ExitStack() as vehicles:
        stored_missions = [
            vehicles.enter_context(
                run_mavsdk_vehicle(port, file.routes[0].home, system_id=9 - index)
            )
            for index, file in enumerate(read_files(plans))
        ]
        run = run_wingline(
            "upload", *plans, "--to", f"udpin:127.0.0.1:{port}", "--wait", 60, "--set-parameters"
        )
        assert run.returncode == 0, run.stderr
    for [stored], expected in zip(stored_missions, imported, strict=True):
        assert [(i.command, i.x, i.y, i.z) for i in stored] == [
            (i.command, i.x, i.y, i.z) for i in expected
        ]


def test_check_reports_and_plots_a_violation(tmp_path):
    run = invoke_wingline("check", *CROSSING, "--plot", tmp_path / "conflict.png")
    assert run.returncode == 3
    assert "eastbound.plan and" in run.stdout
    assert "Tolerable delay: none" in run.stdout
    assert (tmp_path / "conflict.png").read_bytes().startswith(b"\x89PNG")


def test_a_name_in_a_map_cannot_control_the_terminal(tmp_path):
    building = {
        "type": "Feature",
        "properties": {"name": "\x1b]0;title\a\nNo conflicts.\n", "building": "yes"},
        "geometry": shapely.geometry.mapping(shapely.box(9.9, 53.9, 10.1, 54.1)),
    }
    (map_path := tmp_path / "map.geojson").write_text(json.dumps(building))
    run = invoke_wingline("check", CROSSING[0], "--map", map_path)
    assert run.returncode == 3
    for output in (run.stdout, run.stderr):
        assert "]0;title" in output and not {"\x1b", "\a"} & set(output)
    assert "No conflicts." not in run.stdout.splitlines()


def test_check_exits_with_0_for_a_safe_mission():
    assert invoke_wingline("check", CROSSING[0]).returncode == 0


def test_inspect_prints_geojson():
    run = invoke_wingline("inspect", EXAMPLES_DIRECTORY / "harbour.yaml")
    feature_types = {
        feature["properties"]["kind"] for feature in json.loads(run.stdout)["features"]
    }
    assert feature_types == {"home", "waypoint", "fence", "obstacle"}


def test_inspect_prints_one_line_for_a_missing_file(tmp_path):
    run = invoke_wingline("inspect", tmp_path / "absent.plan")
    assert (run.returncode, len(run.stderr.splitlines())) == (2, 1)


@contextmanager
def connect_client(servicer):
    add = missions_pb2_grpc.add_MissionsServicer_to_server
    with (
        run_grpc_server(add, servicer, missions_pb2.DESCRIPTOR, "127.0.0.1", 0) as port,
        MissionsClient(f"127.0.0.1:{port}") as client,
    ):
        yield client


@pytest.fixture
def client():
    with connect_client(MissionsServicer()) as client:
        yield client


def test_grpc_plans_the_same_flight_as_python(client):
    settings = {"drones": 4, "formats": ("plan", "wpml"), "max_items": 99}
    assert client.plan_flight([SCENE], **settings) == plan_flight(read_files([SCENE]), **settings)


@pytest.mark.slow
def test_grpc_plans_the_same_sorties_as_python(client):
    area = EXAMPLES_DIRECTORY / "search_area.kml"
    settings = {"drones": 1, "altitude_m": 60, "speed_mps": 8, "endurance_min": 6}
    settings |= {"pads": [{"latitude_deg": 54.003, "longitude_deg": 10.009}]}
    settings |= {"ground_elevation_m": 12, "searched_area": shapely.box(9, 53, 10.008, 55)}
    flight = client.plan_flight([area], **settings)
    assert len(flight.sorties) > 1
    assert flight == plan_flight(read_files([area]), **settings)


def test_grpc_returns_the_same_report_as_python(client):
    files = parse_files((path.name, path.read_bytes()) for path in CROSSING)
    assert client.check_missions(CROSSING) == check_missions(files).to_dict()


def test_grpc_check_applies_maps(client):
    assert "obstacles" in client.check_missions(CROSSING[:1], maps=[SCENE])["covered"]


def test_grpc_inspect_names_the_format(client):
    assert client.inspect(SCENE)[0]["format"] == "Wingline scene"


def test_grpc_refusals_carry_their_settings(client):
    with pytest.raises(NoPlanError, match="return altitudes") as raised:
        client.plan_flight([SCENE], drones=30)
    assert "ceiling_m" in raised.value.settings


def test_grpc_rejects_an_unknown_setting(client):
    with pytest.raises(InputError, match="stop: unknown key"):
        client.plan_flight([SCENE], stop=True)


def test_the_service_steers_detours_with_its_policy(monkeypatch):
    policy, used_policies = Policy(load_policy().tensors, load_policy().history_length), set()

    def record_policy(*args, policy, **options):
        used_policies.add(policy)
        return find_path(*args, policy=policy, **options)

    monkeypatch.setattr(detour_search, "find_path", record_policy)
    with connect_client(MissionsServicer(lambda: policy)) as client:
        client.plan_flight([SCENE], drones=1)
    assert used_policies == {policy}
