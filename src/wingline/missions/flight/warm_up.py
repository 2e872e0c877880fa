"""The search planner's warm-up, for image builds."""

import shapely

from wingline.missions.flight.planner import plan_flight
from wingline.missions.model import DrawnArea, FileContents


def compile_search_kernels() -> None:
    """Plan a small search, which stores every kernel in numba's cache."""
    area = FileContents(
        "area", "generated", areas=[DrawnArea("area", shapely.box(0, 0, 1e-3, 1e-3))]
    )
    pads = [{"latitude_deg": -5e-4, "longitude_deg": 5e-4}]
    plan_flight([area], pads=pads, drones=2, altitude_m=50, ground_elevation_m=0, formats=["csv"])
