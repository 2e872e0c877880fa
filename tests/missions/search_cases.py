"""Seeded search requests, and a measurement of their plans that shares no code with the planner."""

import csv
import itertools
import math
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.spatial import KDTree
from shapely.affinity import rotate

from tests.missions import builders as b
from wingline.missions.model import DrawnArea, FileContents


@dataclass
class SearchCase:
    """Shapes are in metres. `keep_outs_m` are those of the map, and not the area's holes."""

    area_m: shapely.Geometry
    settings: dict
    keep_outs_m: tuple = ()
    terrain: FileContents | None = None

    @property
    def files(self):
        source = FileContents(
            "area", "generated", areas=[DrawnArea("area", to_degrees(self.area_m))]
        )
        areas = [DrawnArea(f"lake {n}", to_degrees(s)) for n, s in enumerate(self.keep_outs_m)]
        return [
            source,
            FileContents("map", "generated", areas=areas),
            *filter(None, [self.terrain]),
        ]

    @property
    def closed_m(self):
        """The keep-outs and the holes."""
        rings = [ring for part in shapely.get_parts(self.area_m) for ring in part.interiors]
        return shapely.union_all([*self.keep_outs_m, *map(shapely.Polygon, rings)])


def to_degrees(shape_m):
    return shapely.transform(shape_m, lambda x, y: b.to_lat_lon(x, y)[::-1], interleaved=False)


def make_blob(random, center_m, radius_m, corner_count):
    """Return a star-shaped polygon."""
    angles_rad = (np.arange(corner_count) + random.uniform(0, 0.7, corner_count)) / corner_count
    corners_m = radius_m * random.uniform(0.45, 1, corner_count) * np.exp(2j * np.pi * angles_rad)
    return shapely.Polygon(center_m + corners_m.view(float).reshape(-1, 2))


def make_area(random, shape_type, radius_m):
    if shape_type == "arms":
        arms = [
            rotate(shapely.box(0, -half_m, radius_m, half_m), random.uniform(0, 360), (0, 0))
            for half_m in random.uniform(0.04, 0.12, 4) * radius_m
        ]
        return shapely.union_all(arms)
    if shape_type == "parts":
        centers_m = 0.65 * radius_m * np.array([[1, 0], [-0.5, 0.87], [-0.5, -0.87]])
        return shapely.union_all([make_blob(random, c, 0.45 * radius_m, 7) for c in centers_m])
    area_m = make_blob(random, np.zeros(2), radius_m, 14)
    for _ in range(4 * (shape_type == "holes")):
        area_m -= make_blob(random, random.uniform(-0.4, 0.4, 2) * radius_m, 0.15 * radius_m, 6)
    return area_m


def make_hills(height_m, east_m, north_m, half_size_m=2000):
    """Return a terrain map in transverse Mercator, as most national maps are."""
    return b.make_terrain_file(
        lambda east, north: 200 + height_m * (np.sin(east / east_m) + np.cos(north / north_m)),
        half_size_m,
        "+proj=tmerc +lat_0=54 +lon_0=10 +ellps=WGS84",
    )


def generate_case(seed, radius_m):
    """Return a request within about `radius_m` of the site. Its type cycles with `seed`."""
    random = np.random.default_rng(seed)
    area_m = make_area(random, ["concave", "holes", "arms", "parts"][seed % 4], radius_m)
    keep_outs_m = [
        make_blob(random, random.uniform(-0.6, 0.6, 2) * radius_m, 0.18 * radius_m, 9)
        for _ in range(random.integers(3))
    ]
    settings = {
        "drones": int(random.integers(1, 11)),
        "altitude_m": float(random.integers(35, 90)),
        "speed_mps": float(random.integers(6, 13)),
    }
    # Long enough to reach the far side, and often too short for one sortie.
    settings["endurance_min"] = 5 + random.uniform(7, 12) * radius_m / settings["speed_mps"] / 60
    case = SearchCase(area_m, settings, tuple(keep_outs_m))
    while case.closed_m.dwithin(
        shapely.Point(pad_m := random.uniform(-0.8, 0.8, 2) * radius_m), 95
    ):
        pass
    settings["pads"] = [b.make_pad(*pad_m)]
    if seed % 3:
        height_m, (east_m, north_m) = random.uniform(10, 40), random.uniform(120, 400, 2)
        case.terrain = make_hills(height_m, east_m, north_m)
    else:
        settings["ground_elevation_m"] = 200
    return case


def read_tracks(sortie):
    """Return each vehicle's rows of time, east, north and altitude, from its timed CSV."""
    tracks = []
    for number in range(1, len(sortie.report["vehicles"]) + 1):
        rows = list(csv.reader(sortie.files[f"drone-{number}.csv"].decode().splitlines()))[1:]
        time_s, latitude, longitude, up_m = np.array([row[:4] for row in rows], float).T
        tracks.append(np.column_stack([time_s, *b.LOCAL_PROJECTION(longitude, latitude), up_m]))
    return tracks


def sample_track(track, step_m):
    along_m = np.append(0, np.linalg.norm(np.diff(track[:, 1:], axis=0), axis=1).cumsum())
    samples_m = np.arange(0, along_m[-1], step_m)
    return np.column_stack([np.interp(samples_m, along_m, axis) for axis in track[:, 1:].T])


def measure_search(case, flight):
    """Return the plan's metrics. Coverage is of the land, at the nominal footprint."""
    sorties = list(map(read_tracks, flight.sorties))
    lines = [shapely.LineString(track[:, 1:3]) for tracks in sorties for track in tracks]
    width_m = 2 * case.settings["altitude_m"] * math.tan(math.radians(30))
    land_m = case.area_m - case.closed_m
    seen_m = shapely.union_all(shapely.buffer(shapely.simplify(lines, 0.05), width_m / 2))
    gaps_m = [math.inf]
    for tracks in sorties:
        trees = [KDTree(sample_track(track, 2)) for track in tracks]
        for first, second in itertools.combinations(trees, 2):
            gaps_m.append(first.query(second.data, distance_upper_bound=30)[0].min())
    return {
        "coverage": (seen_m & land_m).area / land_m.area,
        "efficiency": land_m.area / (0.8 * width_m) / shapely.length(lines).sum(),
        "closed_m": shapely.length(shapely.intersection(lines, case.closed_m)).sum(),
        "durations_min": [max(track[-1, 0] for track in tracks) / 60 for tracks in sorties],
        "path_gap_m": min(gaps_m),
    }
