"""Seeded route requests: through cities, over hills, and sweeps of an area."""

import itertools
from typing import NamedTuple

import numpy as np
import shapely

from benchmarks.simulators.maps import load_site
from tests.simulators.process import NO_WIND, Wind

# The lengths are coprime, so consecutive seeds combine these in different ways.
_SCENARIOS = [
    ("city", "helsinki"),
    ("hills", "rome"),
    ("sweep", "suzhou"),
    ("city", "suzhou"),
    ("hills", "rome"),
    ("city", "utrecht"),
    ("sweep", "rome"),
]
_DRONE_COUNTS = [3, 4, 3, 5, 3, 8, 3, 4, 6, 3, 4, 3, 7]
_WIND_PERIOD = 3
_FORMATIONS = ["vee", "line", "column", "grid", "ring"]
_MIN_RELIEF_M = 20


class Route(NamedTuple):
    seed: int
    scenario: str
    site_name: str
    scene: dict
    wind: Wind


def generate_route(seed, drone_count=None):
    random = np.random.default_rng(seed)
    scenario, site_name = _SCENARIOS[seed % len(_SCENARIOS)]
    site = load_site(site_name)
    drone_count = drone_count or _DRONE_COUNTS[seed % len(_DRONE_COUNTS)]
    pad_m, *waypoints_m = points_m = _sample_points(random, site, drone_count)
    elevation_m = round(float(site.get_elevations([pad_m])[0]), 1)
    scene = {
        "drones": drone_count,
        "speed_mps": int(random.choice([5, 8, 10])),
        "separation_m": 6,
        "clearance_m": 5,
        "ceiling_m": 120,
        "pads": [site.unproject(pad_m) | {"elevation_m": elevation_m}],
    }
    if not site.has_terrain:
        scene["ground_elevation_m"] = elevation_m
    if site_name == "utrecht":  # It states almost no heights.
        scene["building_height_m"] = 15
    if scenario == "sweep":
        area = shapely.MultiPoint(waypoints_m).convex_hull.buffer(25, join_style="bevel")
        scene["area"] = _describe_outline(site, area)
        scene["search_pattern"] = "abreast"
        scene["altitude_m"] = int(random.integers(35, 55))
    else:
        scene["formation"] = str(random.choice(_FORMATIONS))
        scene["route"] = [_sample_waypoint(random, site, point_m) for point_m in waypoints_m]
        scene["fences"] = _create_fences(site, points_m)
    has_wind = seed % _WIND_PERIOD == 0
    wind = Wind(5, int(random.integers(360))) if has_wind else NO_WIND
    return Route(seed, scenario, site_name, scene, wind)


def _sample_points(random, site, drone_count):
    """Return a pad with clearance for its row, and three waypoints outside buildings."""
    while True:
        pad_m = random.uniform(-site.half_width_m, site.half_width_m, 2)
        lengths_m = random.uniform([60, 150, 100], [120, 250, 200])
        headings = random.uniform([0, -1.2, 1], [2 * np.pi, 1.2, 2.6]).cumsum()
        legs_m = lengths_m[:, None] * np.column_stack([np.sin(headings), np.cos(headings)])
        points_m = np.vstack([pad_m, pad_m + legs_m.cumsum(axis=0)])
        radii_m = [10 + 8 * drone_count, 15, 15, 15]
        if site.footprints.query(shapely.points(points_m), "dwithin", radii_m).size:
            continue
        if _is_suitable(site, points_m):
            return points_m


def _is_suitable(site, points_m):
    """Return whether the route crosses a building, or climbs a hill from near its lowest point.

    A simulator's ground is level with the pad, so it cannot fly a route that descends below that.
    """
    if not site.has_terrain:
        return site.footprints.query(shapely.LineString(points_m[1:]), "intersects").size > 0
    legs_m = [np.linspace(*ends_m, 20) for ends_m in itertools.pairwise([*points_m, points_m[0]])]
    elevations_m = site.get_elevations(np.vstack(legs_m))
    rises_m = elevations_m - elevations_m[0]
    return rises_m.min() > -5 and rises_m.max() > _MIN_RELIEF_M


def _sample_waypoint(random, site, point_m):
    return site.unproject(point_m) | {
        "altitude_m": int(random.integers(22, 60)),
        "altitude_frame": "terrain" if site.has_terrain else "home",
        "hold_s": int(random.choice([0, 0, 0, 5])),
    }


def _create_fences(site, points_m):
    """Return a keep-out square on the longest leg, and a keep-in polygon around the route."""
    keep_out = shapely.Point(points_m[1:3].mean(axis=0)).buffer(12, cap_style="square")
    keep_in = shapely.MultiPoint(points_m).convex_hull.buffer(120, quad_segs=2)
    return [
        _describe_outline(site, keep_out) | {"keep_in": False},
        _describe_outline(site, keep_in) | {"keep_in": True},
    ]


def _describe_outline(site, polygon):
    return {"corners": [site.unproject(corner_m) for corner_m in polygon.exterior.coords[:-1]]}
