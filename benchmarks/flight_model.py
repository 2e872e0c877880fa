"""Compare the flight model with recorded flights.

    python -m benchmarks.flight_model [DIRECTORY...]

Each directory holds `drone-N.plan` or `drone-N.waypoints`, and `drone-N.flown.csv`. The default is
the flights in WINGLINE_TEST_DATA.
"""

import argparse
import os
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wingline.geo.geodesy import Floats
from wingline.missions.checking.ground import GroundModel, subdivide_legs
from wingline.missions.checking.separation import measure_separation
from wingline.missions.checking.tracks import PredictedTrack, build_tracks, get_start_point
from wingline.missions.formats import parse_file
from wingline.missions.settings import SafetyRules

DATA = Path(os.environ.get("WINGLINE_TEST_DATA", Path(__file__).parents[2] / "shared")) / "data"
RECORDED_WIND_MPS = 8.0  # In the recorded directories whose names end in "-wind".
TOUCHDOWN_HEIGHT_M = 0.3
SAMPLE_SPACING_M = 0.5
SEARCHED_DELAY_S = 60.0


class Recording(NamedTuple):
    track: PredictedTrack
    times_s: Floats
    positions_m: Floats


def load_recordings(directory: Path, rules: SafetyRules) -> list[Recording]:
    logs = sorted(directory.glob("*.flown.csv"))
    missions = []
    for log in logs:
        stem = log.name.removesuffix(".flown.csv")
        path = next(
            path
            for suffix in (".plan", ".waypoints")
            if (path := directory / (stem + suffix)).exists()
        )
        missions += parse_file(path.name, path.read_bytes()).routes
    ground = GroundModel.from_maps(get_start_point(missions[0]), [], rules)
    recordings = []
    for log, track in zip(logs, build_tracks(missions, ground, rules, []), strict=True):
        rows = np.loadtxt(log, delimiter=",", skiprows=1)
        positions_m = np.column_stack([ground.local_frame.to_meters(rows[:, [2, 1]]), rows[:, 3]])
        recordings.append(Recording(track, rows[:, 0], positions_m))
    return recordings


def find_touchdown_s(recording: Recording) -> float:
    heights_m = recording.positions_m[:, 2] - recording.positions_m[-1, 2]
    return float(recording.times_s[np.flatnonzero(heights_m > TOUCHDOWN_HEIGHT_M)[-1] + 1])


def measure_excursions_m(recording: Recording) -> Floats:
    """Return each sample's distance from the part of the envelope whose time window holds it."""
    track, envelope = recording.track, recording.track.envelope
    lengths_m = np.linalg.norm(np.diff(track.positions_m, axis=0), axis=1)
    counts = np.ceil(lengths_m / SAMPLE_SPACING_M).astype(np.intp) + 1
    latest_s = np.minimum(envelope.latest_s, 1e9)
    knots = np.column_stack([track.positions_m[:, :2], envelope.earliest_s, latest_s])
    samples, legs = subdivide_legs(knots, counts)
    fractions = (np.arange(len(legs)) - (counts.cumsum() - counts)[legs]) / counts[legs]
    lower_m, upper_m = (
        ends_m[legs, 0] + fractions * (ends_m[legs, 1] - ends_m[legs, 0])
        for ends_m in (envelope.min_altitudes_m, envelope.max_altitudes_m)
    )
    excursions_m = []
    for time_s, point_m in zip(recording.times_s, recording.positions_m, strict=True):
        first = min(int(samples[1:, 3].searchsorted(time_s)), len(legs) - 1)
        end = max(int(samples[:-1, 2].searchsorted(time_s, "right")), first + 1)
        rows = slice(first, end)
        across_m = np.hypot(*(samples[rows, :2] - point_m[:2]).T) - envelope.radii_m[legs[rows]]
        vertical_m = np.maximum(lower_m[rows] - point_m[2], point_m[2] - upper_m[rows])
        excursions_m.append(np.hypot(across_m.clip(0), vertical_m.clip(0)).min())
    return np.array(excursions_m)


def measure_flown_separation_m(first: Recording, second: Recording, delay_s: float) -> float:
    """Return the minimum flown distance over start offsets from `-delay_s` to `delay_s`."""
    times_s = np.arange(-delay_s, max(first.times_s[-1], second.times_s[-1]) + delay_s, 0.1)

    def sample_m(recording: Recording, offset_s: float) -> Floats:
        columns = recording.positions_m.T
        return np.array([np.interp(times_s + offset_s, recording.times_s, c) for c in columns])

    first_m = sample_m(first, 0)
    return min(
        float(np.linalg.norm(first_m - sample_m(second, offset_s), axis=0).min())
        for offset_s in np.linspace(-delay_s, delay_s, 2 * int(2 * delay_s) + 3)
    )


def report_directory(directory: Path, rules: SafetyRules) -> list[float]:
    """Print one table row, and return the relative errors of the predicted durations."""
    recordings = load_recordings(directory, rules)
    errors = [
        recording.track.duration_in_wind_s / find_touchdown_s(recording) - 1
        for recording in recordings
    ]
    excursion_m = max(measure_excursions_m(recording).max() for recording in recordings)
    flown_m = []
    for first, second in combinations(recordings, 2):
        pair = [first.track, second.track]
        separation = measure_separation(pair, rules.track_separation_m, 0, SEARCHED_DELAY_S)
        if separation.tolerable_delay_s is not None:
            flown_m.append(measure_flown_separation_m(first, second, separation.tolerable_delay_s))
    pair_count = len(recordings) * (len(recordings) - 1) // 2
    closest = f"{min(flown_m):.1f} m" if flown_m else ""
    print(
        f"| {directory.name} | {min(errors):+.1%} to {max(errors):+.1%} | {excursion_m:.1f} m "
        f"| {len(flown_m)} of {pair_count} | {closest} |"
    )
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--wind", type=float, default=0, help="the wind that was flown in, in m/s")
    arguments = parser.parse_args()
    directories = arguments.directories or [
        directory
        for directory in sorted((DATA / "flights").iterdir())
        if "-rtl" not in directory.name  # The pilot interrupted these.
    ]
    print("| Flight | Duration error | Outside the envelope ", end="")
    print("| Pairs passed | Closest of those, flown |\n|---|---|---|---|---|")
    calm_errors: list[float] = []
    for directory in directories:
        wind_mps = RECORDED_WIND_MPS if directory.name.endswith("-wind") else arguments.wind
        errors = report_directory(directory, SafetyRules(wind_mps=wind_mps))
        calm_errors += [] if wind_mps else np.abs(errors).tolist()
    if calm_errors:
        print(
            f"\n{len(calm_errors)} vehicles in calm air: median duration error "
            f"{np.median(calm_errors):.1%}, worst {max(calm_errors):.1%}"
        )


if __name__ == "__main__":
    main()
