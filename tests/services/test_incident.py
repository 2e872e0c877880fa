"""An incident through gRPC and the command line, and two stations that exchange it."""

import json
import shutil
import socket
from contextlib import closing

import pytest
import shapely
from click.testing import CliRunner

from tests.fleet.scenes import BLUE_BGR, add_drone, build_overhead_info, record_frames
from tests.support import wait_until
from wingline.cli.incident import command
from wingline.client.incident import IncidentClient
from wingline.client.incident_sync import IncidentSync
from wingline.errors import InputError, WinglineError
from wingline.fleet.incident import Incident, SightingFilter
from wingline.services.incident import run_incident_server


def add_sighting(incident, number, **options):
    recorder, forward = add_drone(incident, number)
    record_frames(recorder, build_overhead_info, **options)
    forward()


@pytest.fixture
def incident(tmp_path):
    with Incident(tmp_path / "a.incident", create=True) as incident:
        add_sighting(incident, 1)
        yield incident


@pytest.fixture
def address(incident):
    with run_incident_server(incident, "127.0.0.1", 0) as port:
        yield f"127.0.0.1:{port}"


def run_command(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False).stdout


def test_grpc_returns_what_the_store_does(incident, address):
    add_sighting(incident, 2, start_s=10)
    with IncidentClient(address) as client:
        assert client.mark_sighting("2-1", "confirmed", note="waving") == incident.get_sighting(
            "1-1"
        )
        assert client.list_sightings() == incident.list_sightings()
        assert client.list_sightings(SightingFilter(statuses=["false"], limit=5)) == []
        assert [each.number for each in client.split_sighting("1-1")] == ["1-1", "2-1"]
        assert client.merge_sightings("2-1", "1-1").note == "waving"
        client.add_event("team", "sent")
        timeline = client.get_timeline()
        assert (timeline.events[0].text, timeline.marks[0].status) == ("sent", "confirmed")
        assert [track.drone for track in client.list_tracks()] == ["drone-1", "drone-2"]
        area = client.get_searched_area()
        assert len(shapely.from_geojson(area.geojson).geoms) == 1
        assert 2000 < area.area_m2 < 3500
        assert client.get_searched_area(0.01).area_m2 == 0
        with pytest.raises(InputError, match="no sighting 3-1"):
            client.mark_sighting("3-1", "false")


@pytest.mark.slow
def test_sync_continues_past_a_source_that_fails(incident, address, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        peers = [f"--peer=127.0.0.1:{unused.getsockname()[1]}", f"--peer={address}"]
        with pytest.raises(WinglineError, match=str(unused.getsockname()[1])):
            run_command("sync", "-i", tmp_path / "b.incident", *peers)
    assert "1-1" in run_command("list", "-i", tmp_path / "b.incident")


def test_coverage_does_not_overwrite_the_incident(incident):
    with pytest.raises(InputError, match="overwrite"):
        run_command("coverage", "-i", incident.path, "-o", incident.path)
    assert incident.count_sightings() == 1


def test_a_filter_takes_the_numbers_and_times_of_an_export(incident):
    arguments = "list", "-i", incident.path, "--number", "#1-1", "--since"
    assert "1-1" in run_command(*arguments, "2020-01-02T03:04:05.678Z")
    assert run_command(*arguments, "2100-01-02 03:04") == "No sightings.\n"


def test_located_footage_does_not_take_a_drones_number(incident):
    numbers = [incident.add_source(f"a{index}", "video", 0).number for index in range(2)]
    assert [*numbers, incident.add_source("b", "drone-2", 2).number] == [0, 101, 2]


def test_two_stations_converge_from_a_copied_file(incident, address, tmp_path):
    with Incident(shutil.copy(incident.path, tmp_path / "b.incident")) as other:
        incident.mark_sighting("1-1", "false", note="a rock")
        other.mark_sighting("1-1", "confirmed", note="a person")
        add_sighting(other, 2, color_bgr=BLUE_BGR)
        with closing(IncidentSync(other, address)):
            wait_until(lambda: other.list_sightings() == incident.list_sightings())
            incident.mark_sighting("2-1", name="second")
            wait_until(lambda: other.get_sighting("2-1").name == "second")
        first = incident.get_sighting("1-1")
        assert (first.status, first.note) == ("confirmed", "a rock\na person")


@pytest.mark.slow
def test_the_commands_collect_mark_and_list(incident, address, tmp_path):
    option = "-i", tmp_path / "b.incident"
    assert "has 1 sightings" in run_command("sync", "--peer", address, *option)
    output = run_command("mark", "1-1", "--status", "confirmed", "--name", "a\x1b[2J", *option)
    assert "confirmed" in output
    assert output.endswith("a\\x1b[2J\n")
    (listed,) = json.loads(run_command("list", "--status", "confirmed", "--json", *option))
    assert (listed["number"], listed["name"]) == ("1-1", "a\x1b[2J")
    assert (
        run_command("list", "--class", "car", "--since", "2020-01-01", *option) == "No sightings.\n"
    )
    assert "note: team sent" in run_command("timeline", "--add", "team sent", *option)
    assert " ha searched" in run_command("coverage", "-o", tmp_path / "area.json", *option)
    assert shapely.from_geojson((tmp_path / "area.json").read_text()).area
    assert "2 new records" in run_command("merge", option[1], "-i", incident.path)
    assert incident.get_sighting("1-1").status == "confirmed"
