"""The range scan of known shapes: for simulation, and for adding mapped obstacles to a scan."""

import math

from wingline.avoidance.state import SECTOR_COUNT, SECTOR_WIDTH_RAD
from wingline.planning.jit import FloatArray, leaf_kernel
from wingline.planning.vector3 import compute_nearest_fraction, lerp, norm


@leaf_kernel
def _scan_circle(ranges_m: FloatArray, x_m: float, y_m: float, radius_m: float) -> None:
    distance_m, bearing_rad = math.hypot(x_m, y_m), math.atan2(y_m, x_m)
    half_angle_rad = math.asin(radius_m / distance_m) if distance_m > radius_m else math.pi
    first = round((bearing_rad - half_angle_rad) / SECTOR_WIDTH_RAD)
    for sector in range(first, round((bearing_rad + half_angle_rad) / SECTOR_WIDTH_RAD) + 1):
        # The nearest return lies on the sector's edge that is nearest to the center.
        angle_rad = max(abs(sector * SECTOR_WIDTH_RAD - bearing_rad) - SECTOR_WIDTH_RAD / 2, 0.0)
        half_chord_m = math.sqrt(max(radius_m**2 - (distance_m * math.sin(angle_rad)) ** 2, 0.0))
        range_m = max(distance_m * math.cos(angle_rad) - half_chord_m, 0.0)
        ranges_m[sector % SECTOR_COUNT] = min(ranges_m[sector % SECTOR_COUNT], range_m)


@leaf_kernel
def _scan_segment(ranges_m: FloatArray, x0: float, y0: float, x1: float, y1: float) -> None:
    cross_m2 = x0 * y1 - y0 * x1
    if cross_m2 < 0:
        x0, y0, x1, y1, cross_m2 = x1, y1, x0, y0, -cross_m2
    start_rad = math.atan2(y0, x0)
    end_rad = start_rad + math.atan2(cross_m2, x0 * x1 + y0 * y1)
    start, end = (x0, y0, 0.0), (x1, y1, 0.0)
    nearest = lerp(start, end, compute_nearest_fraction(start, end))
    nearest_rad = start_rad + math.atan2(
        x0 * nearest[1] - y0 * nearest[0], x0 * nearest[0] + y0 * nearest[1]
    )
    for sector in range(round(start_rad / SECTOR_WIDTH_RAD), round(end_rad / SECTOR_WIDTH_RAD) + 1):
        offset_rad, range_m = sector * SECTOR_WIDTH_RAD - nearest_rad, norm(nearest)
        if abs(offset_rad) > SECTOR_WIDTH_RAD / 2:
            ray_rad = sector * SECTOR_WIDTH_RAD - math.copysign(SECTOR_WIDTH_RAD / 2, offset_rad)
            range_m = cross_m2 / (math.cos(ray_rad) * (y1 - y0) - math.sin(ray_rad) * (x1 - x0))
        ranges_m[sector % SECTOR_COUNT] = min(ranges_m[sector % SECTOR_COUNT], range_m)


@leaf_kernel
def compute_segment_distance_m(segments: FloatArray, index: int, x_m: float, y_m: float) -> float:
    start = segments[index, 0] - x_m, segments[index, 1] - y_m, 0.0
    end = segments[index, 2] - x_m, segments[index, 3] - y_m, 0.0
    return norm(lerp(start, end, compute_nearest_fraction(start, end)))


@leaf_kernel
def scan_shapes(
    ranges_m: FloatArray,
    x_m: float,
    y_m: float,
    circles: FloatArray,
    segments: FloatArray,
    max_range_m: float,
) -> None:
    """Lower each sector of `ranges_m` to the nearest shape within `max_range_m` of (x_m, y_m).

    `circles` has rows of x, y and radius, and `segments` rows of x0, y0, x1 and y1. A sector that
    is NaN stays unknown. Sectors that a near shape crosses beyond `max_range_m` get that range too.
    """
    for index in range(len(circles)):
        dx, dy, radius_m = circles[index, 0] - x_m, circles[index, 1] - y_m, circles[index, 2]
        if dx * dx + dy * dy < (max_range_m + radius_m) ** 2:
            _scan_circle(ranges_m, dx, dy, radius_m)
    for index in range(len(segments)):
        if compute_segment_distance_m(segments, index, x_m, y_m) < max_range_m:
            x0, y0, x1, y1 = segments[index]
            _scan_segment(ranges_m, x0 - x_m, y0 - y_m, x1 - x_m, y1 - y_m)
