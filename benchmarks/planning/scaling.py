"""How time grows with ten times the obstacles or the vehicles, and the process's peak memory."""

import resource

import numpy as np
from harness import HARD_FAMILIES, STANDARD_FAMILIES, measure_plan, parse_arguments, print_row


def replace_formation_with_grid(document, vehicle_count):
    grid = {"preset": "grid", "followers": vehicle_count - 1, "spacing_m": 5.5}
    return document | {"formation": grid}


def generate_funnel_grid(rng, vehicle_count):
    document = HARD_FAMILIES["funnel"](rng)
    return document | {
        "formation": {"preset": "grid", "followers": vehicle_count - 1, "spacing_m": 7}
    }


def generate_swarm_grid(rng, vehicle_count):
    """Generate a swarm scene whose bounds fit any grid behind the start."""
    document = replace_formation_with_grid(STANDARD_FAMILIES["swarm"](rng), vehicle_count)
    document["bounds"] = {"min_m": [-200, -200, 0], "max_m": [2200, 2200, 150]}
    return document


def count_positions(plan):
    return sum(len(vehicle.times_s) for vehicle in plan.vehicles)


CASES = {
    "trunks": (HARD_FAMILIES["forest"], 600, 6000),
    "buildings": (
        lambda rng, count: HARD_FAMILIES["metropolis"](rng, round(count**0.5)),
        1000,
        10_000,
    ),
    "vehicles": (generate_swarm_grid, 25, 250),
    "vehicles in single file": (generate_funnel_grid, 25, 250),
}

options = parse_arguments(__doc__, CASES, count=7)
print_row("of", "few", "ms", "many", "ms", "ratio", "ratio of positions", "refused", "peak MB")
for name in options.families:
    family, *sizes = CASES[name]
    runs = [
        [
            measure_plan(family(np.random.default_rng([options.seed, index]), size), 2)
            for index in range(options.count)
        ]
        for size in sizes
    ]
    few_ms, many_ms = (np.median([cpu_ms for _, cpu_ms in run]) for run in runs)
    few, many = (np.median([count_positions(plan) for plan, _ in run if plan]) for run in runs)
    refused = sum(plan is None for run in runs for plan, _ in run)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print_row(
        name, sizes[0], few_ms, sizes[1], many_ms, many_ms / few_ms, many / few, refused, peak_mb
    )
