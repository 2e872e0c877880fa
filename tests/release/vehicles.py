"""Run a PX4 mission server on the home of each mission file, until the process is ended."""

import signal
import sys
from contextlib import ExitStack

import wingline
from tests.missions.autopilots import run_mavsdk_vehicle

if __name__ == "__main__":
    with ExitStack() as stack:
        for system_id, contents in enumerate(wingline.read_files(sys.argv[1:]), 1):
            stack.enter_context(run_mavsdk_vehicle(14550, contents.routes[0].home, system_id))
        print("ready", flush=True)
        signal.pause()
