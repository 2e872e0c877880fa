"""Fly five drones through the on-board executor in the autopilots' simulators, in real time."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.simulators.executor.evaluation import find_violations, run_scenario
from benchmarks.simulators.executor.scenarios import SCENARIO_NAMES, create_scenario
from tests.simulators.process import EXECUTABLE_PATH_VARIABLES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", choices=SCENARIO_NAMES, help="by default, all")
    parser.add_argument("-o", "--output-directory", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=9100, help="selects the generated routes")
    parser.add_argument("--autopilot", choices=EXECUTABLE_PATH_VARIABLES)
    parser.add_argument("--no-baseline", action="store_true", help="skip the uploaded missions")
    options = parser.parse_args()
    violations = []
    for name in options.scenarios or SCENARIO_NAMES:
        scenario = create_scenario(name, options.seed)
        for autopilot in [options.autopilot] if options.autopilot else EXECUTABLE_PATH_VARIABLES:
            result = run_scenario(
                scenario, autopilot, options.output_directory, not options.no_baseline
            )
            violations += (new_violations := find_violations(result))
            rounded = json.loads(json.dumps(result), parse_float=lambda text: round(float(text), 2))
            print(
                f"{name}, {autopilot}: {rounded}; violations: {new_violations or 'none'}",
                flush=True,
            )
    return bool(violations)


if __name__ == "__main__":
    sys.exit(main())
