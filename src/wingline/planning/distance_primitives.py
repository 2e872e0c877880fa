"""Exact distances from a point or a segment to one primitive.

Distances are signed, negative inside. A normal is the unit gradient of the distance. A convex part
is a sphere, cylinder or cone (`wall` is `ENTIRE_PRIMITIVE`), or one wall of a prism.
"""

import math

import numpy as np

from wingline.planning.collision_world import (
    CONE,
    CYLINDER,
    END_WALL,
    FIRST_WALL,
    HEIGHT,
    PRIMITIVE_TYPE,
    PRISM,
    RADIUS,
    SPHERE,
    WALLS_PER_GROUP,
    CollisionWorld,
    X,
    Y,
    Z,
)
from wingline.planning.jit import ZERO, leaf_kernel
from wingline.planning.vector3 import (
    Vector,
    clamp,
    compute_nearest_fraction,
    dot,
    lerp,
    norm,
    normalize,
    scale,
    sub,
)

ENTIRE_PRIMITIVE = ZERO - 1
TOLERANCE_M = 1e-7


@leaf_kernel
def get_wall_range(world: CollisionWorld, primitive: int) -> tuple[int, int]:
    return int(world.primitives[primitive, FIRST_WALL]), int(world.primitives[primitive, END_WALL])


@leaf_kernel
def get_height_range(world: CollisionWorld, primitive: int) -> tuple[float, float]:
    """Return the base and top heights of a primitive other than a sphere."""
    base_m = world.primitives[primitive, Z]
    return base_m, base_m + world.primitives[primitive, HEIGHT]


@leaf_kernel
def _get_center(world: CollisionWorld, primitive: int) -> Vector:
    rows = world.primitives
    return rows[primitive, X], rows[primitive, Y], rows[primitive, Z]


@leaf_kernel
def _project_xy(a: Vector) -> Vector:
    return a[0], a[1], 0.0


@leaf_kernel
def _compute_wall_offset(world: CollisionWorld, wall: int, point: Vector) -> Vector:
    """Return the horizontal offset of `point` from the nearest point of `wall`."""
    a = (point[0] - world.walls[wall, 0], point[1] - world.walls[wall, 1], 0.0)
    b = (point[0] - world.walls[wall, 2], point[1] - world.walls[wall, 3], 0.0)
    return lerp(a, b, compute_nearest_fraction(a, b))


@leaf_kernel
def _extrude_distance(
    world: CollisionWorld, primitive: int, z_m: float, horizontal_m: float, outward: Vector
) -> tuple[float, Vector]:
    """Return the distance and normal of an extruded primitive, given those of its footprint."""
    base_m, top_m = get_height_range(world, primitive)
    above_m, up = (z_m - top_m, 1.0) if z_m - top_m > base_m - z_m else (base_m - z_m, -1.0)
    if horizontal_m > 0 and above_m > 0:
        offset = (outward[0] * horizontal_m, outward[1] * horizontal_m, up * above_m)
        return norm(offset), normalize(offset)
    return (horizontal_m, outward) if horizontal_m >= above_m else (above_m, (0.0, 0.0, up))


@leaf_kernel
def _compute_box_gap_m(world: CollisionWorld, wall: int, a: Vector, b: Vector) -> float:
    """Return a lower bound on the horizontal distance from the segment to the box of `wall`."""
    east_m = max(world.walls[wall, 4] - max(a[0], b[0]), min(a[0], b[0]) - world.walls[wall, 6])
    north_m = max(world.walls[wall, 5] - max(a[1], b[1]), min(a[1], b[1]) - world.walls[wall, 7])
    return max(east_m, north_m, 0.0)


@leaf_kernel
def compute_footprint_distance(
    world: CollisionWorld, primitive: int, point: Vector
) -> tuple[float, Vector]:
    """Return the horizontal distance and normal of a prism's footprint."""
    min_squared, nearest, is_inside = np.inf, (0.0, 0.0, 0.0), False
    wall, end = get_wall_range(world, primitive)
    while wall < end:
        spans_y = world.walls[wall, 5] <= point[1] <= world.walls[wall, 7]
        if not spans_y and _compute_box_gap_m(world, wall, point, point) ** 2 > min_squared:
            wall += 1 if wall % WALLS_PER_GROUP else WALLS_PER_GROUP
            continue
        offset = _compute_wall_offset(world, wall, point)
        if dot(offset, offset) < min_squared:
            min_squared, nearest = dot(offset, offset), offset
        x0, y0 = world.walls[wall, 0], world.walls[wall, 1]
        x1, y1 = world.walls[wall, 2], world.walls[wall, 3]
        if (y0 > point[1]) != (y1 > point[1]):
            is_inside ^= point[0] < x0 + (point[1] - y0) * (x1 - x0) / (y1 - y0)
        wall += 1
    sign = -1.0 if is_inside else 1.0
    return sign * math.sqrt(min_squared), scale(normalize(nearest), sign)


@leaf_kernel
def _compute_cone_section_distance(
    radius_m: float, height_m: float, radial_m: float, up_m: float
) -> tuple[float, Vector]:
    """Return the distance and normal (radial, up, 0) in the plane through a cone's axis."""
    slant = normalize((height_m, radius_m, 0.0))
    from_rim, from_apex = (radial_m - radius_m, up_m, 0.0), (radial_m, up_m - height_m, 0.0)
    side_distance_m = dot(from_rim, slant)
    if radial_m <= radius_m and -up_m >= min(side_distance_m, 0.0):
        return -up_m, (0.0, -1.0, 0.0)
    fraction = compute_nearest_fraction(from_rim, from_apex)
    offset = lerp(from_rim, from_apex, fraction)
    if 0 < fraction < 1 or norm(offset) == 0:
        return side_distance_m, slant
    return norm(offset), normalize(offset)


@leaf_kernel
def compute_primitive_distance(
    world: CollisionWorld, primitive: int, point: Vector
) -> tuple[float, Vector]:
    """Return the signed distance from `point` to `primitive`, and the normal."""
    primitive_type = world.primitives[primitive, PRIMITIVE_TYPE]
    radius_m = world.primitives[primitive, RADIUS]
    if primitive_type == PRISM:
        horizontal_m, outward = compute_footprint_distance(world, primitive, point)
        return _extrude_distance(world, primitive, point[2], horizontal_m, outward)
    offset = sub(point, _get_center(world, primitive))
    radial = offset if primitive_type == SPHERE else _project_xy(offset)
    radial_m = norm(radial)
    outward = scale(radial, 1 / radial_m) if radial_m > 0 else (1.0, 0.0, 0.0)
    if primitive_type == SPHERE:
        return radial_m - radius_m, outward
    if primitive_type == CYLINDER:
        return _extrude_distance(world, primitive, point[2], radial_m - radius_m, outward)
    height_m = world.primitives[primitive, HEIGHT]
    distance_m, normal = _compute_cone_section_distance(radius_m, height_m, radial_m, offset[2])
    return distance_m, (outward[0] * normal[0], outward[1] * normal[0], normal[1])


@leaf_kernel
def compute_convex_part_distance(
    world: CollisionWorld, primitive: int, wall: int, point: Vector
) -> tuple[float, Vector]:
    if wall == ENTIRE_PRIMITIVE:
        return compute_primitive_distance(world, primitive, point)
    offset = _compute_wall_offset(world, wall, point)
    return _extrude_distance(world, primitive, point[2], norm(offset), normalize(offset))


@leaf_kernel
def _find_nearest_fraction_xy(
    world: CollisionWorld, primitive: int, wall: int, a: Vector, b: Vector
) -> float:
    """Return the fraction of the segment that is horizontally nearest to a wall or an axis."""
    if wall == ENTIRE_PRIMITIVE:
        center = _get_center(world, primitive)
        return compute_nearest_fraction(_project_xy(sub(a, center)), _project_xy(sub(b, center)))
    from_a, from_b = _compute_wall_offset(world, wall, a), _compute_wall_offset(world, wall, b)
    min_squared = min(dot(from_a, from_a), dot(from_b, from_b))
    best_fraction = 0.0 if min_squared == dot(from_a, from_a) else 1.0
    sides = (0.0, 0.0)
    for column in (0, 2):
        corner = (world.walls[wall, column], world.walls[wall, column + 1], 0.0)
        near, far = sub(_project_xy(a), corner), sub(_project_xy(b), corner)
        fraction = compute_nearest_fraction(near, far)
        offset = lerp(near, far, fraction)
        if dot(offset, offset) < min_squared:
            min_squared, best_fraction = dot(offset, offset), fraction
        sides = (sides[1], near[0] * far[1] - near[1] * far[0])
    if sides[0] * sides[1] < 0:  # The segment's line runs between the wall's ends.
        walls = world.walls
        wall_normal = (walls[wall, 1] - walls[wall, 3], walls[wall, 2] - walls[wall, 0], 0.0)
        side_a, side_b = dot(from_a, wall_normal), dot(from_b, wall_normal)
        if side_a * side_b < 0:
            return side_a / (side_a - side_b)
    return best_fraction


@leaf_kernel
def compute_segment_convex_part_distance(
    world: CollisionWorld, primitive: int, wall: int, a: Vector, b: Vector, cutoff_m: float
) -> tuple[float, float]:
    """Return the segment's minimum distance to a convex part, and the fraction where it occurs.

    The distance is never overestimated. Beyond `cutoff_m` it is only a lower bound, itself at least
    `cutoff_m`.
    """
    primitive_type = world.primitives[primitive, PRIMITIVE_TYPE]
    if primitive_type == SPHERE:
        center = _get_center(world, primitive)
        fraction = compute_nearest_fraction(sub(a, center), sub(b, center))
        return compute_primitive_distance(world, primitive, lerp(a, b, fraction))[0], fraction
    if primitive_type != CONE:
        fraction = _find_nearest_fraction_xy(world, primitive, wall, a, b)
        point = lerp(a, b, fraction)
        distance_m, normal = compute_convex_part_distance(world, primitive, wall, point)
        if normal[2] == 0:
            return distance_m, fraction
    # The distance is convex along the segment, so two tangents bound it from below.
    step = sub(b, a)
    low, high = 0.0, 1.0
    low_m, normal = compute_convex_part_distance(world, primitive, wall, a)
    low_slope = dot(normal, step)
    if low_slope >= 0:
        return low_m, low
    high_m, normal = compute_convex_part_distance(world, primitive, wall, b)
    high_slope = dot(normal, step)
    if high_slope <= 0:
        return high_m, high
    fraction, bound_m = 0.0, 0.0
    for _ in range(80):
        fraction = (high_m - low_m + low_slope * low - high_slope * high) / (low_slope - high_slope)
        bound_m = low_m + low_slope * (fraction - low)
        if bound_m >= cutoff_m or min(low_m, high_m) - bound_m < TOLERANCE_M:
            break
        fraction = clamp(fraction, low + (high - low) / 64, high - (high - low) / 64)
        point = lerp(a, b, fraction)
        distance_m, normal = compute_convex_part_distance(world, primitive, wall, point)
        if dot(normal, step) < 0:
            low, low_m, low_slope = fraction, distance_m, dot(normal, step)
        else:
            high, high_m, high_slope = fraction, distance_m, dot(normal, step)
    return bound_m, clamp(fraction, low, high)


@leaf_kernel
def find_next_nearby_wall(
    world: CollisionWorld, wall: int, end: int, a: Vector, b: Vector, radius_m: float
) -> int:
    """Return the first wall from `wall` that may be within `radius_m`, or an index >= `end`."""
    while wall < end and _compute_box_gap_m(world, wall, a, b) > radius_m:
        wall += 1 if wall % WALLS_PER_GROUP else WALLS_PER_GROUP
    return wall


@leaf_kernel
def compute_segment_primitive_distance(
    world: CollisionWorld, primitive: int, a: Vector, b: Vector, cutoff_m: float
) -> float:
    """Return the segment's minimum distance, capped at `cutoff_m`; at most 0 if it intersects."""
    if world.primitives[primitive, PRIMITIVE_TYPE] != PRISM:
        part = ENTIRE_PRIMITIVE
        distance_m, _ = compute_segment_convex_part_distance(world, primitive, part, a, b, cutoff_m)
        return min(cutoff_m, distance_m)
    # Away from the walls, a segment is nearest where it comes closest to the prism's mid-height.
    base_m, top_m = get_height_range(world, primitive)
    middle_m = (base_m + top_m) / 2
    fraction = clamp((middle_m - a[2]) / (b[2] - a[2]), 0.0, 1.0) if a[2] != b[2] else 0.0
    min_m = min(cutoff_m, compute_primitive_distance(world, primitive, lerp(a, b, fraction))[0])
    first, end = get_wall_range(world, primitive)
    wall = find_next_nearby_wall(world, first, end, a, b, min_m)
    while wall < end and min_m > 0:
        distance_m, _ = compute_segment_convex_part_distance(world, primitive, wall, a, b, min_m)
        min_m = min(min_m, distance_m)
        wall = find_next_nearby_wall(world, wall + 1, end, a, b, min_m)
    return min_m
