"""Replan in flight under noise, scene changes and violated limits, with an independent check."""

import time

import numpy as np
from harness import (
    STANDARD_FAMILIES,
    generate_scene_documents,
    measure_plan,
    parse_arguments,
    print_row,
)
from replan_judge import find_violated_rules

from wingline import NoPlanError, Replanner, Scene

from tests.planning.replanning import flight_simulation as simulation  # isort: skip
from tests.planning.scenes import build_sphere, build_scene_document  # isort: skip

FAMILIES = ("empty", "gap", "trap", "moving", "dense", "city", "swarm")
NOISE_CASES = (("none", 0.1), ("measurement", 0.1), ("displacement", 1.0), ("displacement", 0.1))
CHECKS_PER_FLIGHT = 2


def generate_empty_scene(rng):
    """Return a scene with one vehicle, and 300 to 440 m of free space."""
    return build_scene_document(goal_m=[rng.uniform(380, 520), rng.uniform(150, 250), 50])


def format_percentiles(percentages):
    return f"{np.median(percentages):.1f}%, {max(percentages):.1f}%"


def measure_noise(scene_document, noise, interval_s, rng):
    """Return the delay in percent, the result, and whether each checked plan is invalid."""
    scene = Scene.model_validate(scene_document)
    replanner, invalid_flags, scene_document = (
        Replanner(scene),
        [],
        scene.model_dump(exclude_none=True),
    )
    expected_s = simulation.get_duration_s(replanner.plan)

    def check_plan(*state_and_plan):
        if rng.random() < CHECKS_PER_FLIGHT * interval_s / expected_s:
            invalid_flags.append(bool(find_violated_rules(scene_document, *state_and_plan)))

    result = simulation.simulate_replanned_flight(
        replanner, interval_s, noise, rng, None, check_plan
    )
    return 100 * (result.arrival_s / expected_s - 1), result, invalid_flags


def generate_event(event, scene_document, plan, time_s, rng):
    """Return the state and the changes of one update, and apply those to `scene_document`."""
    positions_m, velocities_mps = simulation.sample_plan_state(plan, time_s)
    leader, limits, changes = plan.vehicles[0], scene_document["limits"], {}
    direction = rng.normal(size=3)
    direction /= np.linalg.norm(direction)
    if event == "new obstacle":
        center_m = leader.position_at(time_s + rng.uniform(4, 8)) + 2 * direction
        scene_document["obstacles"].append(build_sphere(center_m.tolist(), rng.uniform(2, 8)))
        changes["obstacles"] = scene_document["obstacles"]
    elif event == "new goal":
        goal_s = rng.choice([0, simulation.get_duration_s(plan)]) + rng.uniform(-2, 2)
        changes["goal_m"] = scene_document["goal_m"] = leader.position_at(goal_s).tolist()
    elif event == "too fast":
        velocities_mps *= rng.uniform(1.01, 1.3)
    elif event == "too close" and len(positions_m) > 1:
        offset_m = positions_m[0] - positions_m[1]
        gap_m = rng.uniform(0.3, 1) * limits["separation_m"]
        positions_m[1] = positions_m[0] - offset_m * gap_m / np.linalg.norm(offset_m)
    elif event == "inside a clearance":
        lateral = np.cross(velocities_mps[0], direction)
        offset_m = (
            lateral / np.linalg.norm(lateral) * (1 + rng.uniform(0.3, 1) * limits["clearance_m"])
        )
        scene_document["obstacles"].append(build_sphere((positions_m[0] + offset_m).tolist(), 1))
        changes["obstacles"] = scene_document["obstacles"]
    elif event == "dropped vehicle" and len(positions_m) > 1:
        index = rng.integers(len(positions_m))
        changes["dropped_vehicles"] = {plan.vehicles[index].name: positions_m[index]}
        radius_m = max(limits["separation_m"] - limits["clearance_m"], 1e-3)
        scene_document["obstacles"].append(build_sphere(positions_m[index].tolist(), radius_m))
        scene_document["formation"] = []  # The judge does not know the rebased slots.
        positions_m, velocities_mps = np.delete([positions_m, velocities_mps], index, axis=1)
    return positions_m, velocities_mps, changes


def measure_event(scene_document, event, rng):
    """Return the CPU ms, delay, longest recovery and whether it is faulty; None if refused."""
    scene = Scene.model_validate(scene_document)
    replanner, scene_document = Replanner(scene), scene.model_dump(exclude_none=True)
    expected_s = simulation.get_duration_s(replanner.plan)
    time_s = rng.uniform(0.05, 0.6) * expected_s
    *state, changes = generate_event(event, scene_document, replanner.plan, time_s, rng)
    started_s = time.thread_time()
    try:
        plan = replanner.replan(time_s, positions_m=state[0], velocities_mps=state[1], **changes)
    except NoPlanError:
        return None
    return (
        1000 * (time.thread_time() - started_s),
        time_s + simulation.get_duration_s(plan) - expected_s,
        max((recovery["until_s"] for recovery in plan.report["recoveries"]), default=0),
        bool(find_violated_rules(scene_document, time_s, *state, plan)),
    )


def print_events(scene_documents, rng):
    print_row("event", "replans", "refused", "faulty", "delay s", "recovery s", "ms", "max ms")
    events = "new obstacle", "new goal", "too fast", "too close", "inside a clearance"
    for event in (*events, "dropped vehicle"):
        results = [measure_event(document, event, rng) for document in scene_documents]
        times_ms, delays_s, recoveries_s, invalid_flags = zip(*filter(None, results), strict=True)
        counts = len(results), results.count(None), sum(invalid_flags)
        durations_s = np.median(delays_s), max(recoveries_s)
        print_row(event, *counts, *durations_s, np.median(times_ms), max(times_ms))


def print_noise(family, scene_documents, rng):
    first_plans_ms = [measure_plan(document, repeats=3)[1] for document in scene_documents]
    for noise, interval_s in NOISE_CASES:
        delays, results, invalid_flags = zip(
            *(measure_noise(document, noise, interval_s, rng) for document in scene_documents),
            strict=True,
        )
        replans_ms = [1000 * np.mean(result.cpu_times_s) for result in results]
        refusal_count = sum(len(result.refusals) for result in results)
        print_row(
            family,
            f"{noise}, {1 / interval_s:g} Hz",
            format_percentiles(delays),
            f"{refusal_count} of {refusal_count + sum(len(r.cpu_times_s) for r in results)}",
            f"{sum(map(sum, invalid_flags))} of {sum(map(len, invalid_flags))}",
            np.median(replans_ms),
            max(np.divide(replans_ms, first_plans_ms)),
        )


def main():
    STANDARD_FAMILIES["empty"] = generate_empty_scene
    options = parse_arguments(__doc__, FAMILIES, count=3)
    scene_documents = {
        family: list(generate_scene_documents(family, options)) for family in options.families
    }
    print_row("family", "noise", "delay: median, max", "refused", "faulty", "ms", "max cost ratio")
    for family, group in scene_documents.items():
        print_noise(family, group, np.random.default_rng(options.seed))
    all_documents = [document for group in scene_documents.values() for document in group]
    print_events(all_documents, np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
