"""Fly a scene while replanning at a fixed interval from noisy telemetry."""

import time
from dataclasses import dataclass, field

import numpy as np

from wingline import NoPlanError
from wingline.planning.replanning.sampling import sample_fleet_state

POSITION_SIGMA_M, VELOCITY_SIGMA_MPS = 0.5, 0.1
# With noise, replanning ends this close to the goal: every update would displace the final state.
FINAL_DISTANCE_M = 5.0


@dataclass
class ReplanSimulationResult:
    arrival_s: float = np.inf
    refusals: list = field(default_factory=list)
    cpu_times_s: list = field(default_factory=list)


def sample_plan_state(plan, time_s):
    return sample_fleet_state(plan.vehicles, time_s)


def get_duration_s(plan):
    return float(plan.vehicles[0].times_s[-1])


def simulate_replanned_flight(replanner, interval_s, noise, rng, get_changes=None, check_plan=None):
    """`noise` is "none", "measurement" (the vehicles fly each plan's displacements from where they
    really are) or "displacement" (they really are where the noise puts them)."""
    result, time_s = ReplanSimulationResult(), 0.0
    timeout_s = 3 * get_duration_s(replanner.plan) + 60
    position_error_m = velocity_error_mps = 0.0
    while replanner.plan_start_s + get_duration_s(replanner.plan) > time_s + interval_s:
        time_s += interval_s
        if time_s > timeout_s:
            return result
        positions_m, velocities_mps = sample_plan_state(
            replanner.plan, time_s - replanner.plan_start_s
        )
        remaining_m = replanner.plan.report["leader_length_m"]
        if noise != "none" and remaining_m < FINAL_DISTANCE_M:
            break
        errors = 0.0, 0.0
        if noise != "none":
            errors = rng.normal(
                0, [[[POSITION_SIGMA_M]], [[VELOCITY_SIGMA_MPS]]], (2, *positions_m.shape)
            )
        positions_m += errors[0] - position_error_m
        velocities_mps += errors[1] - velocity_error_mps
        changes = get_changes(time_s) if get_changes else {}
        started_s = time.thread_time()
        try:
            plan = replanner.replan(
                time_s, positions_m=positions_m, velocities_mps=velocities_mps, **changes
            )
        except NoPlanError as error:
            result.refusals.append(f"time_s={time_s:.1f}: {error}")
            continue
        result.cpu_times_s.append(time.thread_time() - started_s)
        if noise == "measurement":
            position_error_m, velocity_error_mps = errors
        if check_plan:
            check_plan(time_s, positions_m, velocities_mps, plan)
    result.arrival_s = replanner.plan_start_s + get_duration_s(replanner.plan)
    return result
