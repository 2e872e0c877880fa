"""Plan formations of 3 to 10 drones along random routes and sweeps over real maps.

    python benchmarks/missions.py [--routes 24] [--seed 1000]

For each map: how many flights are planned, how many pass `check` in every format, their CPU time,
and the minimum distance between any two vehicles' entire paths. That distance is sampled from
the WPL files by code that shares nothing with Wingline.
"""

import argparse
import gc
import itertools
import os
import statistics
import time
from pathlib import Path

import numpy as np
import pyproj
import shapely

from wingline.errors import WinglineError
from wingline.geo.geodesy import LocalFrame
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.missions.checking.check import check_missions
from wingline.missions.checking.constraints import BuildingIndex
from wingline.missions.flight.planner import plan_flight
from wingline.missions.formats import parse_file, read_file
from wingline.missions.model import CanonicalItem, DrawnArea, FileContents, Mission
from wingline.planning.warm_up import load_kernels

DATA = Path(os.environ.get("WINGLINE_TEST_DATA", Path(__file__).parents[2] / "shared")) / "data"
# Each map, and the middle and half width in metres of the square that routes are drawn in.
MAPS = {
    "buildings/helsinki_osm.geojson": (GeoPoint(60.1715, 24.944), 450),
    "buildings/utrecht_overture.geojson": (GeoPoint(52.108, 5.125), 600),
    "buildings/suzhou.geojson": (GeoPoint(31.30, 120.607), 800),
    "terrain/rome_srtm30.tif": (GeoPoint(41.93, 12.445), 1200),
}
GROUND_ELEVATION_M = 5  # Under the cities.
SAMPLE_M = 0.5


def generate_route(seed, site, frame, index, half_width_m):
    """Return a home and three waypoints, 25 to 70 m up, clear of buildings, and no settings."""
    random = np.random.default_rng(seed)

    def draw_position(clearance_m):
        while True:
            point_m = random.uniform(-half_width_m, half_width_m, 2)
            if not index.query(shapely.Point(point_m), "dwithin", clearance_m).size:
                return frame.to_geo_point(point_m)

    height = Altitude(
        random.uniform(25, 70), AltitudeFrame.TERRAIN if site.terrain else AltitudeFrame.HOME
    )
    items = [
        CanonicalItem.from_geo_point(draw_position(12)._replace(altitude=height)) for _ in range(3)
    ]
    return FileContents("route", "generated", [Mission("route", items, draw_position(25))]), {}


def generate_sweep(seed, site, frame, index, half_width_m):
    """Return a convex area up to 1.2 km across, and the settings to sweep it 40 to 80 m up."""
    random = np.random.default_rng(seed)
    centre_m = random.uniform(-half_width_m, half_width_m, 2) / 2
    corners_m = centre_m + random.uniform(-1, 1, (7, 2)) * random.uniform(200, 600, 2)
    area = DrawnArea("area", shapely.multipoints(frame.to_degrees(corners_m)).convex_hull)
    latitude_deg, longitude_deg, _ = frame.to_geo_point(centre_m + random.uniform(-600, 600, 2))
    pad = {"latitude_deg": latitude_deg, "longitude_deg": longitude_deg}
    settings = {"altitude_m": random.uniform(40, 80), "pads": [pad], "search_pattern": "abreast"}
    return FileContents("area", "generated", areas=[area]), settings


def measure_path_distance_m(flight, origin):
    """Return the minimum distance from a point of one vehicle's legs to another vehicle's legs."""
    project = pyproj.Proj(proj="aeqd", lat_0=origin[0], lon_0=origin[1], ellps="WGS84")
    paths_m = []
    for name, content in flight.files.items():
        if name.endswith(".waypoints"):
            rows = np.loadtxt(content.decode().splitlines(), skiprows=1)
            rows = rows[np.isin(rows[:, 3], [16, 21])]
            altitudes_m = np.append(0, rows[1:, 10]) + rows[0, 10]
            paths_m.append(np.column_stack([*project(rows[:, 9], rows[:, 8]), altitudes_m]))
    min_m = np.inf
    for first_m, second_m in itertools.combinations(paths_m, 2):
        along_m = np.append(0, np.linalg.norm(np.diff(first_m, axis=0), axis=1).cumsum())
        samples_m = np.arange(0, along_m[-1], SAMPLE_M)
        points_m = np.column_stack([np.interp(samples_m, along_m, axis) for axis in first_m.T])
        for start_m, end_m in itertools.pairwise(second_m):
            move_m, offsets_m = end_m - start_m, points_m - start_m
            fractions = np.clip(offsets_m @ move_m / (move_m @ move_m), 0, 1)
            offsets_m -= np.outer(fractions, move_m)
            min_m = min(min_m, np.einsum("ij,ij->i", offsets_m, offsets_m).min() ** 0.5)
    return min_m


def check_all_formats(flight, site, rules):
    for suffix in (".plan", ".waypoints", ".kmz", ".csv"):
        files = [parse_file(*file) for file in flight.files.items() if file[0].endswith(suffix)]
        if not check_missions([*files, site], **rules).is_safe:
            return False
    return True


def measure_map(name, generate, seeds):
    (origin, half_width_m), site = MAPS[name], read_file(DATA / name)
    frame = LocalFrame(origin)
    index = BuildingIndex([site], frame).tree
    rules = {} if site.terrain else {"ground_elevation_m": GROUND_ELEVATION_M}
    times_s, distances_m, open_fractions, passed_count = [], [], [], 0
    for seed in seeds:
        source, settings = generate(seed, site, frame, index, half_width_m)
        gc.collect()
        gc.freeze()  # Exclude the collection of the loaded libraries' objects from the time.
        started_s = time.process_time()
        try:
            flight = plan_flight(
                [source, site], drones=3 + seed % 8, speed_mps=8, **rules, **settings
            )
        except WinglineError as error:
            print(f"  seed {seed}: {error}")
            continue
        times_s.append(time.process_time() - started_s)
        passed_count += check_all_formats(flight, site, rules)
        distances_m.append(measure_path_distance_m(flight, origin))
        open_fractions.append(flight.report["formation_share"])
    print(
        f"{name}, {generate.__name__}: {len(times_s)} of {len(seeds)} planned, {passed_count} "
        f"pass; median {statistics.median(times_s):.2f} s; paths at least {min(distances_m):.1f} m "
        f"apart; in lanes for {statistics.mean(open_fractions):.0%}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--routes", type=int, default=24)
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    load_kernels()
    all_seeds = range(options.seed, options.seed + options.routes)
    for map_name in MAPS:
        measure_map(map_name, generate_route, all_seeds)
    measure_map("terrain/rome_srtm30.tif", generate_sweep, all_seeds)
