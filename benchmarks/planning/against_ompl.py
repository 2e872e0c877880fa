"""A lone vehicle's route against OMPL's, which gets five times the time and a compiled check.

Wingline's time covers the full plan, timed and verified. OMPL's covers only a polyline search.
"""

import numpy as np
from harness import generate_scene_documents, measure_plan, parse_arguments, print_row

from benchmarks.peers import run_peer

options = parse_arguments(__doc__, ("large", "small", "dense"), count=200)
print_row(
    "family",
    "lone ms",
    "Wingline m",
    "InformedRRT* m",
    "BIT* m",
    "Wingline / better",
    "shorter in",
    "formation ms",
    "leader / lone",
)
for family in options.families:
    results, requests = [], []
    for document in generate_scene_documents(family, options):
        lone_document = document | {"formation": []}
        lone, lone_ms = measure_plan(lone_document, 2)
        formation_plan, formation_ms = measure_plan(document, 2)
        wingline_m = lone.report["leader_length_m"]
        length_ratio = formation_plan.report["leader_length_m"] / wingline_m
        results.append((lone_ms, wingline_m, formation_ms, length_ratio))
        requests.append((lone_document, 5 * lone_ms / 1000))
    rows = [
        (lone_ms, wingline_m, *peers_m, wingline_m / min(peers_m), *formation)
        for (lone_ms, wingline_m, *formation), peers_m in zip(
            results, run_peer("ompl_paths.py", requests), strict=True
        )
    ]
    medians = np.median(rows, axis=0)
    win_rate = f"{np.mean(np.array(rows)[:, 4] <= 1):.0%}"
    print_row(
        family,
        medians[0],
        *(round(length_m) for length_m in medians[1:4]),
        medians[4],
        win_rate,
        *medians[5:],
    )
