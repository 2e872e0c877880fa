"""The planner's entry points: from a scene to a verified plan, or a refusal with its reason."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

from wingline.errors import InputError, NoPlanError
from wingline.planning.cancellation import CancellationToken
from wingline.planning.candidates import CandidateEvaluator, PlanCandidate
from wingline.planning.collision_world import build_collision_world
from wingline.planning.context import PlanningContext
from wingline.planning.feasibility import describe_blocking_obstacles, find_infeasibility_reasons
from wingline.planning.plans import Plan
from wingline.planning.policy import ConstantGainPolicy, Policy, load_policy
from wingline.planning.report import build_candidate_report
from wingline.planning.routes.path_planner import GoalUnreachableError
from wingline.planning.scene import Scene
from wingline.planning.strategies import PlanAttempt
from wingline.planning.trajectories.braking import ActivePlan, generate_braking_profiles
from wingline.planning.trajectories.formation_motion import FleetMotion
from wingline.planning.vector3 import Vector
from wingline.planning.verifier import extract_dynamic_obstacles

RoutingMethod = Literal["auto", "policy", "search"]


def plan(
    scene: Scene,
    *,
    method: RoutingMethod = "auto",
    policy: Policy | ConstantGainPolicy | None = None,
    cancellation: CancellationToken | None = None,
) -> Plan:
    """Plan the formation's flight. The same arguments always give the same plan.

    With `method="policy"` only the policy selects the route, and with `"search"` only the search.
    Raises `NoPlanError` with the reason. Another thread can end the call through `cancellation`.
    """
    routing = resolve_routing_options(method, policy)
    world, cancellation = build_collision_world(scene), cancellation or CancellationToken()
    context = PlanningContext(world, scene.limits, scene.weights, cancellation)
    evaluator = CandidateEvaluator(scene, context, extract_dynamic_obstacles(scene))
    candidate = find_verified_candidate(evaluator, routing)
    return Plan(candidate.vehicles, build_candidate_report(evaluator, candidate, routing.policy_id))


class RoutingOptions(NamedTuple):
    """The methods that may select the leader's route."""

    policy: Policy | ConstantGainPolicy | None
    is_search_enabled: bool

    @property
    def policy_id(self) -> str | None:
        return self.policy.id if self.policy else None


def resolve_routing_options(
    method: RoutingMethod, policy: Policy | ConstantGainPolicy | None
) -> RoutingOptions:
    if method not in (methods := get_args(RoutingMethod)):
        raise InputError(f"unknown method {method!r}: use one of {', '.join(methods)}")
    policy = None if method == "search" else policy or load_policy()
    return RoutingOptions(policy, is_search_enabled=method != "policy")


def find_verified_candidate(
    evaluator: CandidateEvaluator, routing: RoutingOptions, active_plan: ActivePlan | None = None
) -> PlanCandidate:
    """Return a verified candidate from the scene's initial state, or raise `NoPlanError`.

    Moving vehicles may brake along `active_plan`.
    """
    scene = evaluator.scene
    state = scene.get_start_positions_m(), scene.get_start_velocities_mps()
    candidates = (
        candidate
        for braking_m in generate_braking_profiles(evaluator.context, *state, active_plan)
        if braking_m.shape[1] == 1 or evaluator.is_valid_prefix(FleetMotion(braking_m, ()))
        for candidate in PlanAttempt(evaluator, *routing, braking_m).generate_candidates()
    )
    return _select_verified(evaluator, candidates)


def find_candidate_with_entry_velocity(
    evaluator: CandidateEvaluator, routing: RoutingOptions, entry_mps: Vector
) -> PlanCandidate:
    """Return a candidate that passes through the scene's start at speed, or raise `NoPlanError`.

    Its initial velocity is at most the component of `entry_mps` along its route. It is verified
    from that velocity, so vehicles with a different one must still merge into it.
    """
    evaluator = replace(evaluator, is_entry_velocity_free=True)
    starts_m = evaluator.scene.get_start_positions_m()[:, None]
    attempt = PlanAttempt(evaluator, *routing, starts_m, entry_mps)
    return _select_verified(evaluator, attempt.generate_candidates())


def _select_verified(
    evaluator: CandidateEvaluator, candidates: Iterator[PlanCandidate]
) -> PlanCandidate:
    scene = evaluator.scene
    for reason in find_infeasibility_reasons(evaluator.context, evaluator.dynamic_obstacles, scene):
        raise NoPlanError(reason, impossible=True)
    try:
        for candidate in candidates:
            if candidate.verdict.passed:
                return candidate
    except GoalUnreachableError as error:
        reason = describe_blocking_obstacles(scene, error.blocking_primitives)
        raise NoPlanError(reason, impossible=True) from None
    message = evaluator.first_violation_message
    raise NoPlanError(f"every candidate violates a rule; in the first, {message}")
