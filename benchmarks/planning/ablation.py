"""Compare routing methods for one vehicle, with the same optimization, timing and verifier."""

import numpy as np
from harness import generate_scene_documents, measure_plan, parse_arguments, print_row

from wingline.planning.policy import ConstantGainPolicy

METHODS = {
    "policy alone": {"method": "policy"},
    "constant gain alone": {"method": "policy", "policy": ConstantGainPolicy()},
    "search alone": {"method": "search"},
    "auto": {},
}

options = parse_arguments(__doc__, ("large", "small", "dense", "trap", "city"), count=200)
print("Each cell: planned; mean length over that of auto, where planned; median ms")
print_row("family", *METHODS)
for family in options.families:
    scenes = list(generate_scene_documents(family, options, formation=[]))
    runs = {
        method: [measure_plan(document, **arguments) for document in scenes]
        for method, arguments in METHODS.items()
    }
    cells = []
    for run in runs.values():
        ratios = [
            plan.report["leader_length_m"] / baseline.report["leader_length_m"]
            for (plan, _), (baseline, _) in zip(run, runs["auto"], strict=True)
            if plan and baseline
        ]
        length = f"{np.mean(ratios):.4f}" if ratios else "-"
        cells.append(
            f"{len(ratios) / len(run):.1%}; {length}; {np.median([ms for _, ms in run]):.1f}"
        )
    print_row(family, *cells)
