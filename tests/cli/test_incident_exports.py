import socket
import subprocess

import gpxpy
import pytest
from click.testing import CliRunner

from tests.fleet.exports.incidents import MARKUP_TEXT, populate_incident
from tests.support import WINGLINE_COMMAND
from wingline.cli.incident import command
from wingline.fleet.incident import Incident


@pytest.fixture
def incident_path(tmp_path):
    with Incident(path := tmp_path / "search.incident", create=True) as incident:
        populate_incident(incident)
    return path


def test_export_writes_the_chosen_sightings_to_each_output(incident_path, tmp_path):
    def run_export(*options):
        outputs = "-o", tmp_path / "a.gpx", "-o", tmp_path / "a.html"
        arguments = "export", "-i", incident_path, *outputs, *options
        return CliRunner().invoke(command, list(map(str, arguments)))

    assert "has no sighting 9-9" in str(run_export("--number", "9-9").exception)
    assert run_export("--status", "confirmed", "--coverage").exit_code == 0
    gpx = gpxpy.parse((tmp_path / "a.gpx").read_text())
    assert [each.name for each in gpx.waypoints] == [MARKUP_TEXT] and len(gpx.tracks) == 3
    assert (tmp_path / "a.html").read_text().count("<article") == 1


@pytest.mark.slow
def test_feed_sends_until_it_is_terminated(incident_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(200)
        url = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        arguments = "incident", "feed", url, "-i", incident_path, "--number", "3-1"
        with subprocess.Popen([*WINGLINE_COMMAND, *arguments], stderr=subprocess.PIPE) as process:
            try:
                with listener.accept()[0] as connection:
                    assert b'callsign="person 3-1"' in connection.recv(2**16)
            finally:
                process.terminate()
            assert b"Sending sightings" in process.communicate()[1] and process.returncode == 0
