"""Fly three virtual drones at an unmapped mast, through the real services and in real time.

python -m benchmarks.execution.rehearsals [SCENARIO ...]

detour: each drone that meets the mast flies round it.
replan: once the leader of a column has reported the mast, `wingline fly replace-plan` is run.
stale-sensor: the last drone's lidar stops in cruise.
"""

import argparse
import itertools
import math
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import yaml

from wingline.runtime.rehearsal import TOWN_FRAME, RehearsalOptions, prepare_mission, rehearsing

MAST_M, MAST_RADIUS_M = (0, 130), 4
SCENARIOS = {
    "detour": ("vee", {}),
    "replan": ("column", {}),
    "stale-sensor": ("vee", {"faults": ("stale-sensor",), "fault_after_s": 18}),
}
TIME_LIMIT_S = 600


def create_mission(formation, directory):
    def to_position(north_m):
        point = TOWN_FRAME.to_geo_point((0, north_m))
        return {"latitude_deg": point.latitude_deg, "longitude_deg": point.longitude_deg}

    altitude = {"altitude_m": 12, "altitude_frame": "home"}
    scene = {
        "drones": 3,
        "formation": formation,
        "speed_mps": 8,
        "ground_elevation_m": 12,
        "pads": [to_position(0) | {"elevation_m": 12}],
        "route": [to_position(north_m) | altitude for north_m in (40, 260)],
    }
    (path := directory / "route.yaml").write_text(yaml.safe_dump(scene))
    return prepare_mission([path], None, directory)


def run_scenario(name, directory):
    formation, settings = SCENARIOS[name]
    mission, mast, lines = create_mission(formation, directory), TOWN_FRAME.to_geo_point(MAST_M), []
    mast_m = mission.plan.local_frame.to_local_point(mast)
    options = RehearsalOptions(
        unmapped_circles=((*mast[:2], MAST_RADIUS_M),), camera_count=0, wind_mps=3, **settings
    )

    def record_line(line):
        print(f"  {time.monotonic() - start_s:3.0f} s  {line}", flush=True)
        lines.append(line)

    start_s, replanning = time.monotonic(), None
    separation_m = clearance_m = math.inf
    with rehearsing(mission=mission, options=options, notify=record_line) as rehearsal:
        while "The flight has ended." not in lines and time.monotonic() < start_s + TIME_LIMIT_S:
            positions_m = [drone.body.position_m for drone in rehearsal.drones]
            for first_m, second_m in itertools.combinations(positions_m, 2):
                separation_m = min(separation_m, math.dist(first_m, second_m))
            for position_m in positions_m:
                clearance_m = min(clearance_m, math.dist(position_m[:2], mast_m) - MAST_RADIUS_M)
            if name == "replan" and not replanning and any(": obstacle: " in x for x in lines):
                command = [sys.executable, "-m", "wingline", "fly", "replace-plan", "--yes"]
                command += [f"--drone={address}" for address in rehearsal.addresses.values()]
                replanning = subprocess.Popen(command)
            time.sleep(0.1)
        landed_count = sum(drone.body.is_landed for drone in rehearsal.drones)
    counts = Counter(line.split(": ")[1] for line in lines if line.count(": ") > 1)
    complete_count = sum(line.endswith("the plan is complete") for line in lines)
    print(
        f"{name}: {landed_count} landed, {complete_count} complete, {counts['detour']} detours, "
        f"{separation_m:.1f} m between drones, {clearance_m:.1f} m from the mast"
        + (f", replace-plan exited with {replanning.wait()}" if replanning else ""),
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", choices=SCENARIOS, help="by default, all")
    for name in parser.parse_args().scenarios or SCENARIOS:
        with tempfile.TemporaryDirectory() as directory:
            run_scenario(name, Path(directory))


if __name__ == "__main__":
    main()
