"""Ahead-of-time loading of the kernels that planning and replanning use."""

from functools import cache

import numpy as np

from wingline.planning.cancellation import CancellationToken
from wingline.planning.candidates import CandidateEvaluator
from wingline.planning.planner import find_verified_candidate, plan, resolve_routing_options
from wingline.planning.replanning.optimization import optimize_trajectory
from wingline.planning.replanning.reference import create_reference
from wingline.planning.replanning.rejoining import rejoin_reference
from wingline.planning.replanning.sampling import sample_fleet_state
from wingline.planning.replanning.task import FleetState, create_replan_task
from wingline.planning.replanning.tracking import estimate_phases
from wingline.planning.scene import Scene, load_demo_scene
from wingline.planning.trajectories.holds import HoldScheduler


@cache
def load_kernels() -> None:
    """Compile or load every kernel, by planning and replanning scenes that call them all."""
    scene = load_demo_scene()
    track = {"times_s": [0], "positions_m": [[1100, 100, 90]]}
    obstacle = {"type": "sphere", "radius_m": 1, "track": track}
    waypoint = {"position_m": [120, 140, 45]}
    changes = {"obstacles": [*scene.obstacles, obstacle], "waypoints": [waypoint]}
    plan(Scene.model_validate(dict(scene) | changes))

    task = create_replan_task(scene, CancellationToken())
    evaluator = CandidateEvaluator(scene, task.context, task.dynamic_obstacles)
    candidate = find_verified_candidate(evaluator, resolve_routing_options("search", None))
    HoldScheduler(task.context, [], candidate.motion.positions_m).insert_holds(0)
    reference = create_reference(task, candidate, 0.0)
    state = FleetState(0.0, *sample_fleet_state(candidate.vehicles, 0.0))
    state.positions_m[1] = state.positions_m[0] + np.array([0, 0, 1])  # a violation to recover from
    phases_s = estimate_phases(task.constraints, reference.motion, state.positions_m, 0.0)
    rejoined = rejoin_reference(task, state, reference, phases_s)
    times_s, fleet_m = rejoined.times_s[:2], rejoined.fleet_m[:, :2].copy()
    optimize_trajectory(task, state, reference.motion.margins_m, times_s, fleet_m, 0, 1.0)
