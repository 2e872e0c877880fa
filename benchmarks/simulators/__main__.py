"""Plan seeded routes with `wingline mission`, fly them in both simulators, and judge the tracks.

    python -m benchmarks.simulators -o DIRECTORY [--routes 20] [--seed 7000] [--jobs 2]

Flights are cached in DIRECTORY by mission file and wind, so a second run flies only what is missing
or has changed. The exit status is 1 if a flight breaks a rule. See docs/measurements.md.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.simulators.evaluation import format_results, run_route
from benchmarks.simulators.routes import generate_route
from tests.simulators.process import EXECUTABLE_PATH_VARIABLES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output-directory", type=Path, required=True)
    parser.add_argument("--routes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=7000)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--autopilot", choices=EXECUTABLE_PATH_VARIABLES)
    options = parser.parse_args()
    autopilots = [options.autopilot] if options.autopilot else EXECUTABLE_PATH_VARIABLES
    groups = {}
    for route in map(generate_route, range(options.seed, options.seed + options.routes)):
        for autopilot in autopilots:
            if result := run_route(route, autopilot, options.output_directory, options.jobs):
                groups.setdefault((autopilot, route.wind.speed_mps), []).append(result)
    for (autopilot, wind_mps), results in sorted(groups.items()):
        print(f"{autopilot}, wind {wind_mps} m/s: {len(results)} routes, {format_results(results)}")
    return any(result["violations"] for results in groups.values() for result in results)


if __name__ == "__main__":
    sys.exit(main())
