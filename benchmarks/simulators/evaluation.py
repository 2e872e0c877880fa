"""Plan one route with `wingline mission`, fly it, and judge the flown tracks."""

import hashlib
import json
import math
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import shapely

from benchmarks.simulators import metrics
from benchmarks.simulators.maps import load_site
from tests.simulators.flight import fly_mission_file
from tests.support import run_wingline

REFUSED_STATUS = 3


def plan_route(route, autopilot, directory):
    """Return the report of `wingline mission`, or None if it refuses the route."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    scene_path = directory / "scene.json"
    scene_path.write_text(json.dumps(route.scene, indent=1))
    result = run_wingline(
        *("mission", scene_path, "--map", load_site(route.site_name).path),
        *("--autopilot", autopilot, "--formats", "plan,csv", "-o", directory / "missions"),
        timeout_s=900,
    )
    if result.returncode == REFUSED_STATUS:
        print(f"seed {route.seed}, {autopilot}: {result.stderr.strip()}", flush=True)
        return None
    if result.returncode:
        raise subprocess.SubprocessError(f"seed {route.seed}, {autopilot}: {result.stderr}")
    return json.loads((directory / "missions/report.json").read_text())


def fly_with_cache(autopilot, wind, cache_directory, mission_path):
    key = hashlib.sha256(f"{autopilot} {wind}".encode() + mission_path.read_bytes()).hexdigest()
    cache_path = cache_directory / f"{key[:20]}.csv"
    if not cache_path.exists():
        cache_directory.mkdir(exist_ok=True)
        record = fly_mission_file(autopilot, mission_path, wind)
        cache_path.with_suffix(".json").write_text(json.dumps(record.status_texts))
        record.save_track(cache_path.with_suffix(".partial"))
        cache_path.with_suffix(".partial").rename(cache_path)
    return cache_path.copy(mission_path.with_suffix(".flown.csv"))


def measure_flight(route, report, mission_paths, track_paths):
    site, scene = load_site(route.site_name), route.scene
    tracks = [metrics.load_track(path, site) for path in track_paths]
    predictions = [metrics.load_track(path.with_suffix(".csv"), site) for path in mission_paths]
    unknown_height_m = scene.get("building_height_m", math.inf)
    fence_margins_m = [
        metrics.compute_fence_margin(track, _project_fence(fence, site), fence["keep_in"])
        for fence in scene.get("fences", [])
        for track in tracks
    ]
    return {
        "tolerable_delay_s": report["tolerable_delay_s"],
        "separation_m": metrics.compute_min_separation(tracks, report["tolerable_delay_s"]),
        "any_delay_separation_m": metrics.compute_min_separation(tracks, math.inf),
        "clearance_m": np.min(
            [metrics.compute_min_clearance(track, site, unknown_height_m) for track in tracks]
        ),
        "fence_margin_m": min(fence_margins_m, default=math.inf),
        "height_m": np.max([metrics.compute_heights(track, site).max() for track in tracks]),
        "deviation_m": max(map(metrics.compute_max_deviation, tracks, predictions, strict=True)),
        "landing_error_m": max(math.dist(track[0, 1:], track[-1, 1:]) for track in tracks),
        "time_errors": [
            vehicle["duration_s"] / metrics.find_touchdown_time(track) - 1
            for vehicle, track in zip(report["vehicles"], tracks, strict=True)
        ],
    }


def _project_fence(fence, site):
    corners_deg = [(corner["latitude_deg"], corner["longitude_deg"]) for corner in fence["corners"]]
    return shapely.Polygon(site.project(*np.transpose(corners_deg)))


def find_violations(result, scene):
    passed = {
        "separation": result["separation_m"] >= scene["separation_m"],
        "clearance": result["clearance_m"] >= scene["clearance_m"],
        "fence": result["fence_margin_m"] >= 0,
        "ceiling": result["height_m"] <= scene["ceiling_m"],
        "landing": result["landing_error_m"] <= metrics.PAD_RADIUS_M,
    }
    return [rule for rule, has_passed in passed.items() if not has_passed]


def run_route(route, autopilot, output_directory, jobs=1):
    directory = output_directory / f"{route.seed}-{autopilot}"
    if not (report := plan_route(route, autopilot, directory)):
        return None
    paths = [directory / f"missions/{vehicle['name']}.plan" for vehicle in report["vehicles"]]
    fly = partial(fly_with_cache, autopilot, route.wind, output_directory / "cache")
    with ThreadPoolExecutor(jobs) as executor:
        result = measure_flight(route, report, paths, list(executor.map(fly, paths)))
    result |= {"violations": find_violations(result, route.scene), "wind_mps": route.wind.speed_mps}
    (directory / "result.json").write_text(json.dumps(result, indent=1))
    print(
        f"seed {route.seed}, {autopilot}, {route.scenario} in {route.site_name}, "
        f"wind {route.wind.speed_mps} m/s: {format_results([result])}",
        flush=True,
    )
    return result


def format_results(results):
    def collect(key):
        return np.hstack([result[key] for result in results])

    errors = np.abs(collect("time_errors"))
    return (
        f"{len(errors)} flights; tolerable delay {collect('tolerable_delay_s').min():g} s, "
        f"separation {collect('separation_m').min():.1f} m "
        f"({collect('any_delay_separation_m').min():.1f} m at any delay), "
        f"clearance {collect('clearance_m').min():.1f} m, "
        f"fence margin {collect('fence_margin_m').min():.1f} m, "
        f"height {collect('height_m').max():.1f} m, "
        f"deviation {collect('deviation_m').max():.1f} m; "
        f"time error {np.median(errors):.1%} median, {errors.max():.1%} worst; "
        f"violations: {', '.join(collect('violations')) or 'none'}"
    )
