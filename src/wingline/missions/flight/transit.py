"""The vertices between the pads and either end of the route."""

import math
from dataclasses import replace

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.geo.geodesy import Floats
from wingline.missions.checking.swept_volume import build_segment_geometries
from wingline.missions.flight.detours import DetourPlanner
from wingline.missions.flight.offset_paths import FlightCircuit, build_circuit
from wingline.missions.flight.request import FlightRequest
from wingline.missions.flight.route import RouteVertex
from wingline.missions.flight.turns import compute_pad_row_axis

_GAP_MARGIN = 1.02
_HEADING_COUNT = 16
_GATE_LABEL = "the approach to the pads"


def plan_transit(
    request: FlightRequest, end: RouteVertex, detours: DetourPlanner
) -> list[RouteVertex]:
    """Return the vertices from above the first pad towards `end`, excluding `end`."""
    pad, end = request.create_vertex_above_pad(end), _derive_transit(end, end.point_m, end.label)
    return detours.insert_detours([pad, end], request.stack_height_m)[:-1]


def plan_circuit(
    request: FlightRequest,
    route: list[RouteVertex],
    transits: list[list[RouteVertex]],
    detours: DetourPlanner,
) -> FlightCircuit:
    """Join the route to its two `transits`, so that the lanes meet the pads squarely and in order.

    This may add a gate in front of the pads, and a sidestep after the route.
    """
    outward, inward = (list(transit) for transit in transits)
    circuit = build_circuit(outward, route, inward, request.pads_m, request.formation)
    for vertices, index in ((outward, 2), (inward, -3)):
        target = circuit.vertices[index]
        target = _derive_transit(target, target.point_m, "")
        gate = _find_gate(request, vertices[0], target.point_m[:2] + circuit.offsets_m[:, index])
        if gate and _is_clear([vertices[0], gate, target], request, detours):
            vertices.insert(1, gate)
    circuit = build_circuit(outward, route, inward, request.pads_m, request.formation)
    home_m = (inward[-1].point_m - route[-1].point_m)[:2]
    width_m = 2 * request.formation.half_width_m + request.layer_spacing_m
    if not circuit.is_lane_order_reversed or np.hypot(*home_m) < width_m:
        return circuit
    side_m = np.append(home_m[::-1] * [-1, 1] / np.hypot(*home_m) * width_m, 0)
    heading_m = route[-1].point_m - route[max(len(route) - 2, 0)].point_m
    for sign in (1, -1) if heading_m @ side_m >= 0 else (-1, 1):
        sidestep = _derive_transit(
            route[-1], route[-1].point_m + sign * side_m, "the turn for home"
        )
        if _is_clear([inward[-1], sidestep, route[-1]], request, detours):
            inward.append(sidestep)
            return build_circuit(outward, route, inward, request.pads_m, request.formation)
    return circuit


def plan_parallel_circuit(
    request: FlightRequest, route: list[RouteVertex], detours: DetourPlanner
) -> tuple[FlightCircuit, list[int]] | None:
    """Plan a circuit for pads in any layout, which all vehicles leave and reach on one heading.

    Also return the vehicles from front to back: each passes over only the pads ahead of it.
    """
    pads_m = request.pads_m[:, :2] - request.pads_m[0, :2]
    pad_hull_m = shapely.multipoints(request.pads_m[:, :2]).convex_hull
    pad_area_m = pad_hull_m.buffer(request.proximity_radius_m)
    if not (route := _drop_ends_within(route, pad_area_m)):
        return None
    pad = request.create_vertex_above_pad(route[0])
    ends = [_derive_transit(c, c.point_m, c.label) for c in (route[0], route[-1])]
    angles_rad = np.linspace(0, math.tau, _HEADING_COUNT, endpoint=False)
    headings = np.exp(1j * angles_rad).view(float).reshape(-1, 2)
    depths_m = headings @ pads_m.T
    gate_ranges_m = np.ptp(depths_m, axis=1) + 2 * request.layer_spacing_m
    gates_m = pad.point_m[:2] + headings * gate_ranges_m[:, None]
    paths_m = shapely.linestrings([[ends[0].point_m[:2], g, ends[1].point_m[:2]] for g in gates_m])
    for index in np.lexsort([shapely.length(paths_m), shapely.intersects(paths_m, pad_area_m)]):
        gate = pad.derive_vertex(np.append(gates_m[index], pad.point_m[2]), _GATE_LABEL)
        if _is_clear([pad, gate, pad], request, detours):
            outward, inward = (
                [pad, *detours.insert_detours([gate, end], request.stack_height_m)[:-1]]
                for end in ends
            )
            circuit = build_circuit(outward, route, inward, request.pads_m, request.formation)
            circuit.offsets_m[:, [2, -3]] = pads_m[:, None]
            return circuit, (-depths_m[index].round(2)).argsort(kind="stable").tolist()
    return None


def _drop_ends_within(route: list[RouteVertex], area_m: BaseGeometry) -> list[RouteVertex]:
    """Return `route` without its end vertices in `area_m`, but with their commands."""
    outside = [i for i, c in enumerate(route) if not shapely.contains_xy(area_m, *c.point_m[:2])]
    if not outside:
        return []
    trimmed = route[outside[0] : outside[-1] + 1]
    before = (item for vertex in route[: outside[0]] for item in vertex.camera_commands)
    trimmed[0] = replace(
        trimmed[0], camera_commands=(*before, *trimmed[0].camera_commands), is_coverage_leg=False
    )
    after = (item for vertex in route[outside[-1] + 1 :] for item in vertex.camera_commands)
    trimmed[-1] = replace(trimmed[-1], camera_commands=(*trimmed[-1].camera_commands, *after))
    return trimmed


def _derive_transit(vertex: RouteVertex, point_m: Floats, label: str) -> RouteVertex:
    return replace(vertex.derive_vertex(point_m, label), is_coverage_leg=False)


def _is_clear(vertices: list[RouteVertex], request: FlightRequest, detours: DetourPlanner) -> bool:
    """Return whether the legs through the second of three `vertices` are mapped and unblocked."""
    is_mapped = not np.isnan(request.ground.sample_elevations_m(vertices[1].point_m))
    return is_mapped and not detours.find_blocked_legs(vertices, request.stack_height_m)


def _find_gate(request: FlightRequest, pad: RouteVertex, targets_m: Floats) -> RouteVertex | None:
    """Return a vertex in front of the pad row, if direct paths to `targets_m` cross other pads."""
    pads_m = request.pads_m[:, :2]
    lines = build_segment_geometries(pads_m, targets_m)
    gaps_m = shapely.distance(lines[:, None], shapely.points(pads_m))
    np.fill_diagonal(gaps_m, np.inf)
    axis = compute_pad_row_axis(pads_m - pads_m[0], request.formation)
    normal, moves_m = axis[::-1] * [-1, 1], targets_m - pads_m
    if (
        gaps_m.min() > _GAP_MARGIN * request.proximity_radius_m
        or np.diff(np.sort(pads_m @ axis)).min() < request.proximity_radius_m  # Not a row.
        or np.hypot(*moves_m.mean(axis=0)) < np.ptp(pads_m @ axis) / 2 + request.layer_spacing_m
    ):
        return None
    offset_m = np.copysign(request.layer_spacing_m, moves_m.mean(axis=0) @ normal)
    move_m = np.append(offset_m * normal, 0)
    return replace(pad.derive_vertex(pad.point_m + move_m, _GATE_LABEL), is_approach_gate=True)
