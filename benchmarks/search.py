"""Plan searches of generated areas, and one of 20 km² for ten drones.

    python -m benchmarks.search [--areas 24] [--seed 1000] [--radius 900]

Each plan is measured from its timed CSV files by code that shares nothing with the planner, and
each sortie's .plan files are checked. CPU times exclude loading the libraries and the kernels.
"""

import argparse
import math
import statistics
import time

import numpy as np
import shapely
from shapely.affinity import scale

from tests.missions import builders as b
from tests.missions.search_cases import (
    SearchCase,
    generate_case,
    make_area,
    make_hills,
    measure_search,
)
from wingline.errors import WinglineError
from wingline.missions.checking.check import check_missions
from wingline.missions.flight.planner import plan_flight


def generate_large_case(seed):
    """Return 20 km² with holes, over hills, with the pads 1 km from its middle."""
    area_m = make_area(np.random.default_rng(seed), "holes", 3000)
    factor = math.sqrt(20e6 / area_m.area)
    settings = {"drones": 10, "altitude_m": 60, "speed_mps": 10, "endurance_min": 35}
    case = SearchCase(scale(area_m, factor, factor, origin=(0, 0)), settings)
    pads_m = (1000 * np.array([np.cos(angle), np.sin(angle)]) for angle in range(7))
    pad_m = next(p for p in pads_m if not case.closed_m.buffer(100).contains(shapely.Point(p)))
    settings["pads"] = [b.make_pad(*pad_m)]
    case.terrain = make_hills(25, 230, 310, 6000)
    return case


def measure_case(label, case):
    files, started_s = case.files, time.process_time()
    try:
        flight = plan_flight(files, **case.settings)
    except WinglineError as error:
        print(f"{label}: {error}")
        return None
    metrics = {"cpu_s": time.process_time() - started_s} | measure_search(case, flight)
    rules = {key: value for key, value in case.settings.items() if key == "ground_elevation_m"}
    metrics["is_safe"] = all(
        check_missions([*b.read_exported_files(sortie, ".plan"), *files[1:]], **rules).is_safe
        for sortie in flight.sorties
    )
    counts = [len(sortie.report["vehicles"]) for sortie in flight.sorties]
    print(
        f"{label}: {case.area_m.area / 1e6:.1f} km², {case.settings['drones']} drones, flights "
        f"{counts}, {sum(metrics['durations_min']):.1f} min, coverage {metrics['coverage']:.4f} "
        f"(reported {flight.report['coverage']}), efficiency {metrics['efficiency']:.2f}, "
        f"{metrics['cpu_s']:.1f} s",
        flush=True,
    )
    return metrics


def print_summary(results):
    planned = [metrics for metrics in results if metrics]
    print(f"{len(planned)} of {len(results)} planned, {sum(m['is_safe'] for m in planned)} pass")
    for key in ("coverage", "efficiency", "closed_m", "path_gap_m", "cpu_s"):
        values = [metrics[key] for metrics in planned]
        print(
            f"  {key}: {min(values):.4g}, median {statistics.median(values):.4g}, {max(values):.4g}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--areas", type=int, default=24)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--radius", type=float, default=900)
    options = parser.parse_args()
    warm_up = generate_case(1, 150)
    plan_flight(warm_up.files, **warm_up.settings)
    if seeds := range(options.seed, options.seed + options.areas):
        print_summary([measure_case(seed, generate_case(seed, options.radius)) for seed in seeds])
    print_summary([measure_case("large", generate_large_case(options.seed))])
