"""Fly mission files one at a time, and write each one's track as NAME.flown.csv.

python -m tests.simulators px4 flight/drone-*.plan [--wind 5 270] [-o DIRECTORY]
"""

import argparse
from pathlib import Path

from tests.simulators.flight import DEFAULT_SPEEDUP, fly_mission_file
from tests.simulators.process import EXECUTABLE_PATH_VARIABLES, NO_WIND, Wind


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("autopilot", choices=EXECUTABLE_PATH_VARIABLES)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("-o", "--output-directory", type=Path, default=Path())
    parser.add_argument("--wind", nargs=2, type=float, default=NO_WIND, metavar=("MPS", "FROM_DEG"))
    parser.add_argument("--speedup", type=int, default=DEFAULT_SPEEDUP)
    parser.add_argument("--parameter", nargs=2, action="append", default=[], metavar=("NAME", "X"))
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    for path in options.paths:
        record = fly_mission_file(
            options.autopilot, path, Wind(*options.wind), options.speedup, dict(options.parameter)
        )
        record.save_track(options.output_directory / f"{path.stem}.flown.csv")
        for time_s, text in record.status_texts:
            print(f"{time_s:7.1f} s  {text}")
        print(f"{path}: disarmed at {record.track[-1, 0]:g} s; {record.cpu_time_s:.1f} s of CPU")


if __name__ == "__main__":
    main()
