"""Plan one scenario, fly it unless it is cached, and measure the flown tracks."""

import json
import shutil
import subprocess

import numpy as np

from benchmarks.simulators.evaluation import fly_with_cache
from benchmarks.simulators.executor import tracking
from benchmarks.simulators.executor.flight import fly_plan
from benchmarks.simulators.metrics import STEP_S
from tests.simulators.namespace import run_in_namespace
from tests.support import run_wingline
from wingline.execution.flight_plan import parse_flight_plan
from wingline.execution.plans.sortie import load_sortie_plan


def plan_scenario(scenario, autopilot, directory):
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    (route_path := directory / "route.yaml").write_text(scenario.route_text)
    map_options = ("--map", scenario.map_path) if scenario.map_path else ()
    result = run_wingline(
        *("mission", route_path, *map_options, "--autopilot", autopilot, "--formats", "plan,csv"),
        *("-o", directory / "missions"),
        timeout_s=900,
    )
    if result.returncode:
        raise subprocess.SubprocessError(f"{scenario.name}, {autopilot}: {result.stderr}")
    (directory / "plan.bin").write_bytes(load_sortie_plan(directory / "missions").to_bytes())


def run_scenario(scenario, autopilot, output_directory, has_baseline=True):
    directory = (output_directory / f"{scenario.name}-{autopilot}").resolve()
    if not (directory / "record.json").exists():
        plan_scenario(scenario, autopilot, directory)
        content = (directory / "plan.bin").read_bytes()
        run_in_namespace(
            fly_plan, autopilot, content, scenario.wind, scenario.injections, directory
        )
    plan = parse_flight_plan((directory / "plan.bin").read_bytes())
    result = measure_flight(plan, directory, is_on_path=not scenario.injections)
    if scenario.has_baseline and has_baseline:
        paths = [directory / f"missions/{name}.plan" for name in plan.vehicle_names]
        cache_directory = output_directory / "cache"
        flown_paths = [fly_with_cache(autopilot, scenario.wind, cache_directory, p) for p in paths]
        result["missions"] = measure_missions(plan, flown_paths)
    (directory / "result.json").write_text(json.dumps(result, indent=1))
    return result


def measure_flight(plan, directory, is_on_path):
    record = json.loads((directory / "record.json").read_text())
    with np.load(directory / "tracks.npz") as tracks:
        positions_m = _project_tracks(plan, tracks.values(), record["start_s"])
    vehicles = record["vehicles"]
    result = {
        "faults": [description for _, description in record["faults"]],
        "separation_m": tracking.compute_min_distances(positions_m).min(),
        "required_separation_m": plan.limits.separation_m,
        "vehicle_count": len(vehicles),
        "landed_count": sum(not vehicle["is_armed"] for vehicle in vehicles),
        "complete_count": sum(bool(vehicle["is_complete"]) for vehicle in vehicles),
        "flight_time_s": _measure_flight_time_s(positions_m),
        "planned_time_s": plan.duration_s,
        "cpu_percent": np.nanmax([vehicle["cpu_percent"] for vehicle in vehicles]),
        "radio_rate_bps": max(vehicle["radio_rate_bps"] or 0 for vehicle in vehicles),
    }
    if is_on_path:
        pairs_m = zip(positions_m, plan.positions_m, strict=True)
        errors_m = np.hstack([tracking.compute_path_errors(*pair_m) for pair_m in pairs_m])
        result |= {
            "path_rms_m": tracking.compute_rms(errors_m),
            "path_max_m": errors_m.max(),
            "position_error_m": plan.limits.position_error_m,
            "offset_rms_m": tracking.compute_rms(tracking.compute_offset_errors(positions_m, plan)),
            **_measure_formation(plan, positions_m),
        }
    return result


def measure_missions(plan, flown_paths):
    """Measure uploaded missions that all start at the same instant."""
    tracks = [np.loadtxt(path, delimiter=",", skiprows=1) for path in flown_paths]
    positions_m = _project_tracks(plan, tracks, 0)
    flight_time_s = _measure_flight_time_s(positions_m)
    return {"flight_time_s": flight_time_s, **_measure_formation(plan, positions_m)}


def find_violations(result):
    passed = {
        "separation": result["separation_m"] >= result["required_separation_m"],
        "landing": result["landed_count"] == result["vehicle_count"],
        "path": result.get("path_max_m", 0) <= result.get("position_error_m", 0),
    }
    return [rule for rule, has_passed in passed.items() if not has_passed]


def _project_tracks(plan, tracks, start_s):
    """Convert rows of time, latitude, longitude and altitude to positions in the plan's frame."""
    projected = [
        np.column_stack([track[:, 0], plan.local_frame.to_meters(track[:, [2, 1]]), track[:, 3]])
        for track in tracks
    ]
    positions_m = tracking.resample_tracks(projected, start_s)
    positions_m[..., 2] += (plan.pads_m[:, 2] - positions_m[:, 0, 2])[:, None]
    return positions_m


def _measure_flight_time_s(positions_m):
    return STEP_S * max(tracking.find_airborne_slice(track_m).stop for track_m in positions_m)


def _measure_formation(plan, positions_m):
    if plan.slots_m is None:
        return {}
    errors_m = tracking.compute_cruise_errors(positions_m, plan)
    return {
        "formation_rms_m": tracking.compute_rms(errors_m),
        "cruise_s": STEP_S * errors_m.shape[1],
    }
