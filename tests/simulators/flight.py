"""Upload one mission file with Wingline, and fly it in a simulator."""

import os
import re
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from tests.simulators.namespace import run_in_namespace
from tests.simulators.pilot import Pilot
from tests.simulators.process import MAVLINK_ADDRESS, NO_WIND, HomePosition, start_simulator
from wingline.missions.formats import read_file
from wingline.missions.uploading.requests import create_upload_request
from wingline.missions.uploading.upload import upload_missions

DEFAULT_SPEEDUP = 100
SAMPLE_INTERVAL_S = 0.5
_MAX_SAMPLE_GAP_S = 1
# PX4's clock does not wait for all of its threads, so on a busy machine its sensors time out.
_SENSOR_FAILURE = re.compile(r"fail: +(TIMEOUT|STALE)|needs calibration", re.IGNORECASE)


@dataclass
class FlightRecord:
    """Times are simulated seconds from the start command; `track` ends when the vehicle disarms."""

    track: np.ndarray  # Rows of time_s, latitude_deg, longitude_deg, altitude_m above sea level.
    status_texts: list[tuple[float, str]]
    cpu_time_s: float
    messages: list[tuple[float, dict]]  # Of the gimbal and the camera.

    def save_track(self, path):
        header = "time_s,latitude_deg,longitude_deg,altitude_m"
        np.savetxt(path, self.track, "%.1f,%.7f,%.7f,%.2f", header=header, comments="")


def fly_mission_file(
    autopilot, path, wind=NO_WIND, speedup=DEFAULT_SPEEDUP, parameters=None, message_ids=()
):
    """Fly a .plan or WPL file from its home. `parameters` override the autopilot's defaults.

    The vehicle is asked to stream `message_ids`.
    """
    return run_in_namespace(
        _upload_and_fly, autopilot, path, wind, speedup, parameters, message_ids
    )


def _upload_and_fly(autopilot, path, wind, speedup, parameters, message_ids):
    mission = read_file(path).routes[0]
    home = mission.home
    pad = HomePosition(
        home.latitude_deg, home.longitude_deg, home.altitude.meters if home.altitude else 0
    )
    with start_simulator(autopilot, pad, wind, speedup, parameters):
        with closing(Pilot(autopilot)) as pilot:
            pilot.wait_until_ready()
        request = create_upload_request(mission, {}, [autopilot])
        upload_missions([request], [MAVLINK_ADDRESS], ignored_parameters=["*"])  # They stay stock.
        with closing(Pilot(autopilot)) as pilot:
            start_time_s = pilot.fly_mission(message_ids)
    if failures := [text for _, text in pilot.status_texts if _SENSOR_FAILURE.search(text)]:
        raise RuntimeError(
            f"the simulator was starved of CPU time at speedup={speedup}: {failures[0]!r}. "
            "Lower the speedup, or run under `taskset --cpu-list 0 chrt --fifo 1`"
        )
    samples = np.array(pilot.position_samples) - [start_time_s, 0, 0, 0]
    gap_s = np.diff(samples[samples[:, 0] >= 0, 0]).max()
    if gap_s > _MAX_SAMPLE_GAP_S:
        raise RuntimeError(f"{gap_s:.1f} s of telemetry was lost at speedup={speedup}: lower it")
    times_s = np.arange(0, samples[-1, 0], SAMPLE_INTERVAL_S)
    columns = [np.interp(times_s, samples[:, 0], column) for column in samples.T[1:]]
    return FlightRecord(
        np.column_stack([times_s, *columns]),
        [(round(time_s - start_time_s, 1), text) for time_s, text in pilot.status_texts],
        sum(os.times()[:4]),
        [(time_s - start_time_s, message) for time_s, message in pilot.payload_messages],
    )
