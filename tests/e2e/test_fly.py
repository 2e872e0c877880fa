"""`wingline fly` and the rehearsal, from the command line, on virtual drones."""

import json
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
import yaml

from tests.support import WINGLINE_COMMAND, run_wingline, wait_until
from wingline.client.formation import Formation
from wingline.client.last_flight import load_last_flight
from wingline.execution.flight_log import LogDirectory
from wingline.execution.flight_plan import FlightLimits
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.runtime.rehearsal import Fault, RehearsalMission, RehearsalOptions, rehearsing

pytestmark = pytest.mark.slow

ALTITUDE = {"altitude_m": 4, "altitude_frame": "home"}
MISSION = {
    "drones": 2,
    "formation": "line",
    "speed_mps": 8,
    "clearance_m": 1,
    "ground_elevation_m": 12,
    "pads": [{"latitude_deg": 54, "longitude_deg": 10, "elevation_m": 12}],
    "route": [
        {"latitude_deg": latitude_deg, "longitude_deg": 10, **ALTITUDE}
        for latitude_deg in (54.0004, 54.003)
    ],
}


@contextmanager
def start_wingline(*arguments):
    command = [*WINGLINE_COMMAND, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A background job inherits an ignored SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, preexec_fn=restore_sigint, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_line(process, text):
    """Return the first further line of output that contains `text`."""
    lines = []
    for line in process.stdout:
        if text in line:
            return line
        lines.append(line)
    pytest.fail(f"exited before {text!r}:\n{''.join(lines)}")


def fetch_executions():
    with Formation(load_last_flight().addresses) as formation:
        return [drone.execution for drone in formation.fetch_snapshots()]


def fly_with_faults(log_directory):
    """Return the rehearsal's lines, and whether each drone has landed."""
    paths_m = [[(x, 0, 0), (x, 0, 2.2), (x, 2, 2.2), (x, 2, 0)] for x in (0, 40)]
    plan = create_plan_from_waypoints(paths_m, FlightLimits(clearance_m=0))
    mission, lines = RehearsalMission(plan), []
    options = RehearsalOptions(
        faults=(Fault.LOW_BATTERY,), fault_after_s=1, camera_count=0, log_directory=log_directory
    )
    with rehearsing(mission=mission, options=options, notify=lines.append) as rehearsal:
        rehearsal.radio.loss_fraction = 0.3
        wait_until(lambda: "Fault: the battery" in "".join(lines))
        rehearsal.drones[1].set_battery(0.15)
        wait_until(lambda: "The tracks are in" in "".join(lines), 240)
        return lines, [drone.body.is_landed for drone in rehearsal.drones]


@pytest.fixture(scope="module")
def faulty_flight(tmp_path_factory):
    """It flies during the other flight of this module, since both mostly wait."""
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setenv("WINGLINE_CREDENTIALS", str(tmp_path_factory.mktemp("credentials")))
        yield pool.submit(fly_with_faults, tmp_path_factory.mktemp("logs"))


@pytest.mark.usefixtures("faulty_flight")
def test_a_flight_is_interrupted_replanned_and_recalled_from_other_terminals(tmp_path):
    (mission_path := tmp_path / "mission.yaml").write_text(yaml.safe_dump(MISSION))
    with start_wingline("demo", "--manual", mission_path) as demo:
        fly = shlex.split(read_line(demo, "In another terminal").partition(": wingline ")[2])
        declined = run_wingline(*fly, input="n\n")
        assert declined.returncode == 3
        assert declined.stderr.splitlines()[-1] == "wingline: not confirmed"

        with start_wingline(*fly, "--yes") as first:
            read_line(first, "Started flight")
            with Formation(load_last_flight().addresses) as observer:
                wait_until(lambda: observer.get_snapshots()[0].execution.progress_s > 6, 90)
            first.send_signal(signal.SIGINT)
            assert "wingline fly resume" in read_line(first, "the drones are holding")
            assert first.wait(30) == 1
        statuses = json.loads(run_wingline("fly", "status", "--json").stdout).values()
        assert [status["execution"]["phase"] for status in statuses] == ["holding"] * 2

        replaced = run_wingline("fly", "replace-plan", "--avoid", "54.002,10,10", "--yes")
        assert replaced.returncode == 0, replaced.stderr
        assert [(e.phase, e.plan_revision) for e in fetch_executions()] == [("flying", 1)] * 2
        assert run_wingline("fly", "return", "drone-2").stdout == "drone-2: returning\n"
        assert run_wingline("fly", "land").returncode == 0

        followed = run_wingline("fly", "follow", "-o", tmp_path / "log")
        assert followed.returncode == 3, followed.stderr
        assert "all have landed, but these did not finish" in followed.stderr
    directory = LogDirectory(tmp_path / "log")
    assert len(directory.read_plan_contents()) == 2
    for log in directory.load_logs():
        assert "plan_replaced" in [event.name for event in log.events]
        assert min(s.separation_m for s in log.samples if s.separation_m is not None) > 6
    assert (directory.path / "tracks.png").read_bytes().startswith(b"\x89PNG")


def test_a_rehearsal_injects_faults_and_every_drone_lands(faulty_flight):
    lines, are_landed = faulty_flight.result()
    assert are_landed == [True, True]
    assert "Fault: the battery of drone-2 drops to 24%." in lines
    assert "drone-1: landed: the plan is complete" in lines
    assert any(line.startswith("drone-2: landed: ") and "battery" in line for line in lines)
