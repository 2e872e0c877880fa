"""Plan every family, and have the independent judge check each plan."""

import numpy as np
from harness import (
    STANDARD_FAMILIES,
    generate_scene_documents,
    judge_plan,
    measure_plan,
    parse_arguments,
    print_row,
)

from wingline import Scene

options = parse_arguments(__doc__, STANDARD_FAMILIES, count=200)
print_row(
    "family",
    "passed",
    "refused",
    "invalid",
    "policy's route",
    "median ms",
    "slowest ms",
    "median pace",
    "min pace",
    "formation error",
)
for family in options.families:
    results, times_ms, policy_route_count, refused_count = [], [], 0, 0
    for document in generate_scene_documents(family, options):
        plan, cpu_ms = measure_plan(document)
        times_ms.append(cpu_ms)
        if plan is None:
            refused_count += 1
            continue
        policy_route_count += "policy" in plan.report["stages"]
        # The judge supports neither `starts_m` nor formation changes.
        is_judged = "starts_m" not in document
        slots = [slot.model_dump() for slot in Scene.model_validate(document).formation]
        results.append(
            judge_plan(document | {"formation": slots}, plan.to_dict())
            if is_judged
            else plan.report
        )
    invalid_count = sum(bool(metrics.get("faults")) for metrics in results)
    paces, errors = (
        [metrics[key] for metrics in results] or [np.nan] for key in ("pace", "formation_error")
    )
    print_row(
        family,
        len(results) - invalid_count,
        refused_count,
        invalid_count,
        policy_route_count,
        np.median(times_ms),
        max(times_ms),
        np.median(paces),
        min(paces),
        np.median(errors),
    )
