"""Build streamed flight plans for random routes and sweeps over real maps.

    python -m benchmarks.flight_plans [--routes 8] [--seed 1000] [--formation vee]

For each map: how many plans are built, how many pass `wingline check` as timed tracks against the
original map (which shares no code with the on-board map), their duration over that of the same
flight as uploaded missions on ArduCopter, the fraction of the distance flown in the slots, and
their CPU time and size.
"""

import argparse
import statistics
import time

from benchmarks.missions import DATA, GROUND_ELEVATION_M, MAPS, generate_route, generate_sweep
from wingline.errors import WinglineError
from wingline.execution.plans.slots import measure_cruise_fraction
from wingline.execution.plans.sortie import build_sortie_plan
from wingline.execution.prepared_plan import prepare_plan
from wingline.geo.geodesy import LocalFrame
from wingline.geo.points import Altitude, GeoPoint
from wingline.missions.checking.check import check_missions
from wingline.missions.checking.constraints import BuildingIndex
from wingline.missions.flight.planner import plan_flight
from wingline.missions.formats import parse_file, read_file
from wingline.missions.formats.timed_csv import write_timed_csv
from wingline.missions.sortie_file import SORTIE_FILE_NAME, parse_sortie


def check_as_timed_tracks(plan, maps, **rules):
    """Return the missions' check of a flight plan, with no delay between its vehicles."""
    files = []
    for name, path_m in zip(plan.vehicle_names, plan.positions_m, strict=True):
        degrees = plan.local_frame.to_degrees(path_m).tolist()
        points = [
            GeoPoint(latitude_deg, longitude_deg, Altitude(up_m, plan.altitude_frame))
            for (longitude_deg, latitude_deg), up_m in zip(degrees, path_m[:, 2], strict=True)
        ]
        content = write_timed_csv(name, plan.knots_s.tolist(), points, plan.altitude_frame)
        files.append(parse_file(f"{name}.csv", content))
    return check_missions([*files, *maps], max_delay_s=0, **rules)


def measure_map(name, generate, seeds, formation):
    (origin, half_width_m), site = MAPS[name], read_file(DATA / name)
    frame = LocalFrame(origin)
    index = BuildingIndex([site], frame).tree
    rules = {} if site.terrain else {"ground_elevation_m": GROUND_ELEVATION_M}
    rows = []
    for seed in seeds:
        source, settings = generate(seed, site, frame, index, half_width_m)
        settings |= {"drones": 3 + seed % 8, "speed_mps": 8, "autopilot": "ardupilot"}
        try:
            flight = plan_flight([source, site], formation=formation, **rules, **settings)
            started_s = time.process_time()
            plan = build_sortie_plan(parse_sortie(flight.files[SORTIE_FILE_NAME]))
            cpu_s = time.process_time() - started_s
            prepare_plan(plan, 0)
        except WinglineError as error:
            print(f"  seed {seed}: {error}")
            continue
        report = check_as_timed_tracks(plan, [site], **rules)
        for violation in report.violations[:1]:
            print(f"  seed {seed}: {violation}")
        fraction = measure_cruise_fraction(plan.positions_m, plan.cruise_intervals_s)
        ratio = plan.duration_s / max(each["duration_s"] for each in flight.report["vehicles"])
        rows.append((report.is_safe, ratio, fraction, cpu_s, len(plan.to_bytes())))
    passed, ratios, fractions, times_s, sizes = zip(*rows, strict=True)
    print(
        f"{name}, {generate.__name__}: {len(rows)} of {len(seeds)} built, {sum(passed)} pass; "
        f"duration {statistics.median(ratios):.0%} (worst {max(ratios):.0%}); in slots for "
        f"{statistics.mean(fractions):.0%}; CPU {statistics.median(times_s):.1f} s (worst "
        f"{max(times_s):.1f} s); at most {max(sizes) / 1000:.0f} kB",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--routes", type=int, default=8)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--formation", default="vee")
    options = parser.parse_args()
    all_seeds = range(options.seed, options.seed + options.routes)
    for map_name in MAPS:
        measure_map(map_name, generate_route, all_seeds, options.formation)
    measure_map("terrain/rome_srtm30.tif", generate_sweep, all_seeds, options.formation)
