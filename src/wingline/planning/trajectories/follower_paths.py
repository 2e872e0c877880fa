"""Each vehicle's path: its slot, contracted towards the leader's route near obstacles.

A follower's anchor is the point of the route abeam of its slot. The follower flies as far from the
anchor towards the slot as is collision-free, so it passes each obstacle on the leader's side.
"""

import math

import numpy as np

from wingline.planning.collision_world import CollisionWorld
from wingline.planning.context import PlanningContext, RouteRequest
from wingline.planning.formation import rotate_offsets
from wingline.planning.geometry import clamp_to_bounds, compute_point_clearance, is_segment_clear
from wingline.planning.jit import FloatArray, kernel, leaf_kernel
from wingline.planning.routes.path_optimization import PinnedRoute
from wingline.planning.trajectories.headings import (
    compute_route_headings,
    compute_slot_position,
    fit_formation_heading,
)
from wingline.planning.trajectories.splines import (
    apply_max_filter,
    apply_smoothstep,
    apply_triangular_filter,
    evaluate_splines,
    fit_splines,
)
from wingline.planning.vector3 import Vector, get_row, lerp, norm, set_row, sub

_END_KNOTS = 2  # at each end, where the vehicles stay in their slots without contraction


def compute_formation_radius_m(offsets_m: FloatArray) -> float:
    return math.sqrt(np.einsum("vi,vi->v", offsets_m, offsets_m).max())


def compute_transition_length_m(context: PlanningContext, distance_m: float) -> float:
    """Return the route length over which a vehicle at full speed shifts `distance_m` laterally."""
    return max(math.sqrt(6 * distance_m * context.turn_radius_m), 2 * distance_m)


def compute_formation_paths(
    context: PlanningContext,
    request: RouteRequest,
    route: PinnedRoute,
    leg_m: float,
    follows_route: bool,
    scale_factors: FloatArray,
) -> FloatArray:
    """Return positions by vehicle and knot that keep the clearance, but not yet the separation.

    `scale_factors` scales the formation, with one value in total or one per knot.
    """
    headings_rad = _compute_headings_rad(context, request, route.points_m, leg_m, follows_route)
    offsets_m = _interpolate_offsets_m(context, request, route, leg_m) * scale_factors[:, None]
    required_m = context.clearance_m + context.margin_m * 0.8
    slots_m, is_obstructed = _compute_slots(
        context.world, route.points_m, headings_rad, offsets_m, required_m
    )
    if not is_obstructed.any():
        return slots_m
    anchors_m = _compute_anchors_m(route.points_m, headings_rad, offsets_m[..., 0], leg_m)
    contractions = _compute_contractions(
        context.world, anchors_m, slots_m, is_obstructed, required_m
    )
    contractions[0] = contractions[:, :_END_KNOTS] = contractions[:, -_END_KNOTS:] = 0
    (contracted,) = np.nonzero(contractions.any(axis=1))
    for vehicle in contracted:
        to_anchors_m = anchors_m[vehicle] - slots_m[vehicle]
        moves_m = to_anchors_m * contractions[vehicle, :, None]
        length_m = compute_transition_length_m(context, compute_formation_radius_m(moves_m))
        smoothed = _smooth_contractions(contractions[vehicle], 2 * math.ceil(length_m / leg_m / 4))
        slots_m[vehicle] += to_anchors_m * smoothed[:, None]
    return slots_m


def _smooth_contractions(contractions: FloatArray, radius: int) -> FloatArray:
    """Return a smooth upper bound on `contractions` that is zero at both ends."""
    (active,) = np.nonzero(contractions)
    knots, last = np.arange(len(contractions)), len(contractions) - 1
    taper = apply_smoothstep(knots / min(active[0], 2 * radius))
    taper *= apply_smoothstep((last - knots) / min(last - active[-1], 2 * radius))
    envelope = apply_max_filter(contractions[None], radius + 1)
    return apply_triangular_filter(envelope, radius)[0] * taper


def _compute_headings_rad(
    context: PlanningContext,
    request: RouteRequest,
    points_m: FloatArray,
    leg_m: float,
    follows_route: bool,
) -> FloatArray:
    formation_radius_m = max(map(compute_formation_radius_m, request.unique_slot_offsets_m))

    def blend_initial_heading(first_rad: float, headings_rad: FloatArray) -> FloatArray:
        turn_rad = math.remainder(first_rad - headings_rad[0], math.tau)
        length_m = compute_transition_length_m(context, abs(turn_rad) * formation_radius_m)
        knots = min(max(2 * length_m / leg_m, 6), len(points_m) - 1)
        return headings_rad + turn_rad * apply_smoothstep(1 - np.arange(len(points_m)) / knots)

    radius = 2 * math.ceil(max(formation_radius_m, context.turn_radius_m / 8) / leg_m)
    route_rad = compute_route_headings(points_m, radius) if follows_route else None
    if route_rad is None:
        route_rad = np.full(len(points_m), request.heading_rad)
    headings_rad = blend_initial_heading(request.heading_rad, route_rad)
    goal_m, offsets_m = request.route_points_m[-1], request.slot_offsets_m[-1]
    for margin_m in (context.margin_m, 0):
        deficit_m, last_rad, _, _ = fit_formation_heading(
            context.world, goal_m, offsets_m, headings_rad[-1], context.clearance_m + margin_m
        )
        if deficit_m == 0:
            break
    return np.ascontiguousarray(blend_initial_heading(last_rad, headings_rad[::-1])[::-1])


def _interpolate_offsets_m(
    context: PlanningContext, request: RouteRequest, route: PinnedRoute, leg_m: float
) -> FloatArray:
    """Return (forward, left, up) by vehicle and knot; a single knot if the offsets are constant."""
    before_m = rotate_offsets(request.starts_m - request.starts_m[0], -request.heading_rad)
    offsets_m = before_m[:, None]
    last = len(route.points_m) - 1
    for pin, after_m in zip(route.pinned_indices, request.slot_offsets_m, strict=True):
        if (farthest_m := compute_formation_radius_m(after_m - before_m)) > 1e-6:
            knots = max(1.5 * compute_transition_length_m(context, farthest_m) / leg_m, 6)
            first = min(pin, max(last - knots, 0))
            change = apply_smoothstep((np.arange(last + 1) - first) / min(knots, last))
            offsets_m = offsets_m + (after_m - before_m)[:, None] * change[:, None]
            before_m = after_m
    return np.ascontiguousarray(offsets_m)


def _compute_anchors_m(
    points_m: FloatArray, headings_rad: FloatArray, forward_m: FloatArray, leg_m: float
) -> FloatArray:
    """Return the anchors, extending the route straight and level beyond its ends."""
    extra = math.ceil(abs(forward_m).max() / leg_m) + 1
    ahead_m = np.outer(np.arange(1, extra + 1), (leg_m, 0, 0))
    before_m = points_m[0] - rotate_offsets(ahead_m[::-1], headings_rad[0])
    after_m = points_m[-1] + rotate_offsets(ahead_m, headings_rad[-1])
    extended = fit_splines(np.vstack([before_m, points_m, after_m])[None])
    return evaluate_splines(extended, extra + np.arange(len(points_m)) + forward_m / leg_m)


@kernel
def _compute_slots(
    world: CollisionWorld,
    points_m: FloatArray,
    headings_rad: FloatArray,
    offsets_m: FloatArray,
    required_m: float,
) -> tuple[FloatArray, np.ndarray]:
    """Return the slots by vehicle and knot, and for each knot whether one may be obstructed."""
    slots_m = np.empty((len(offsets_m), len(points_m), 3))
    is_obstructed = np.zeros(len(points_m), np.bool_)
    for knot, heading_rad in enumerate(headings_rad):
        cos, sin, leader_m = math.cos(heading_rad), math.sin(heading_rad), get_row(points_m, knot)
        formation_radius_m = 0.0
        for vehicle in range(len(offsets_m)):
            offset_m = get_row(offsets_m[vehicle], knot % offsets_m.shape[1])
            slot_m = compute_slot_position(leader_m, offset_m, cos, sin)
            set_row(slots_m[vehicle], knot, slot_m)
            formation_radius_m = max(formation_radius_m, norm(offset_m))
            is_obstructed[knot] |= norm(sub(slot_m, clamp_to_bounds(world, slot_m))) > 1e-6
        cutoff_m = formation_radius_m + required_m
        is_obstructed[knot] |= compute_point_clearance(world, leader_m, cutoff_m)[1] >= 0
    return slots_m, is_obstructed


@leaf_kernel
def _is_reachable(
    world: CollisionWorld, anchor_m: Vector, position_m: Vector, required_m: float
) -> bool:
    is_inside = norm(sub(position_m, clamp_to_bounds(world, position_m))) <= 1e-6
    return is_inside and is_segment_clear(world, anchor_m, position_m, required_m)


@kernel
def _compute_contractions(
    world: CollisionWorld,
    anchors_m: FloatArray,
    slots_m: FloatArray,
    is_obstructed: np.ndarray,
    required_m: float,
) -> FloatArray:
    """Return the contraction by vehicle and knot: from 0 (in the slot) to 1 (at the anchor)."""
    contractions = np.zeros(slots_m.shape[:2])
    for vehicle in range(1, len(slots_m)):
        for knot in range(len(is_obstructed)):
            anchor_m, slot_m = get_row(anchors_m[vehicle], knot), get_row(slots_m[vehicle], knot)
            if not is_obstructed[knot] or _is_reachable(world, anchor_m, slot_m, required_m):
                continue
            # An anchor beyond the route's end may be inside an obstacle, and is then unusable.
            if compute_point_clearance(world, anchor_m, required_m / 2)[1] >= 0:
                continue
            low, high = 0.0, 1.0
            for _ in range(5):
                contraction = (low + high) / 2
                if _is_reachable(world, anchor_m, lerp(slot_m, anchor_m, contraction), required_m):
                    high = contraction
                else:
                    low = contraction
            contractions[vehicle, knot] = high
    return contractions
