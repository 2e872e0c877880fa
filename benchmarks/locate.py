"""Measure `locate`'s position error, and its radius's coverage, on synthetic footage.

python -m benchmarks.locate [--flights 40] [--first-seed 100]
"""

import argparse
import logging
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from tests.fleet.locate import footage
from tests.fleet.scenes import measure_error_m
from tests.vision.models import write_model
from wingline.fleet.locate import CameraSettings, LocateOptions, locate_sightings
from wingline.simulation.sensors import SensorErrorModel

write_phantom_video = partial(
    footage.write_dji_video, format_cue=footage.format_phantom_cue, rate_hz=1
)
SOURCES = {
    "DJI, every frame": footage.write_dji_video,
    "DJI, 1 Hz, no focal length": write_phantom_video,
    "DJI, 1 Hz, no angles": partial(write_phantom_video, has_angles=False),
    "MISB KLV": footage.write_klv_video,
    "Wingline recording": footage.write_recording,
    "Photos": footage.write_photos,
    "Photos, no angles": partial(footage.write_photos, has_angles=False),
}


def generate_flight(seed: int) -> footage.Flight:
    """The sensors drift, and the lens differs from the recorded one by 2% (standard deviation)."""
    rng = np.random.default_rng(seed)
    half_width = np.tan(np.radians(footage.FOV_DEG / 2)) * rng.normal(1, 0.02)
    return footage.Flight(
        height_m=rng.uniform(25, 45),
        yaw_deg=rng.uniform(-180, 180),
        pitch_deg=rng.uniform(-88, -50),
        speed_mps=rng.uniform(0, 6),
        duration_s=1.5,
        true_fov_deg=float(np.degrees(2 * np.arctan(half_width))),
        target_pixels=tuple(rng.uniform([(60, 80), (270, 80)], [(210, 200), (420, 200)])),
        get_errors=SensorErrorModel(seed).sample_errors,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flights", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=100)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    rows = defaultdict(list)
    with tempfile.TemporaryDirectory() as root:
        model = write_model(Path(root, "model.onnx"), size=footage.SIZE_PX[::-1])
        camera = CameraSettings(timezone="UTC")
        options = LocateOptions(model=str(model), threads=1, budget=0.05, camera=camera)
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.flights):
            for name, write_source in SOURCES.items():
                flight = generate_flight(seed)
                source = write_source(Path(tempfile.mkdtemp(dir=root)), flight)
                for each in locate_sightings(source, options).sightings:
                    if each.position and each.class_name in flight.targets_m:
                        error_m = measure_error_m(each, flight.targets_m[each.class_name])
                        rows[name].append((error_m, each.position.radius_m))
    print(f"{2 * arguments.flights} targets for each source")
    for name, values in rows.items():
        errors_m, radii_m = np.transpose(values)
        print(
            f"{name}: {(errors_m <= radii_m).sum()} of {len(values)} within the radius; error "
            f"median {np.median(errors_m):.1f} m, max {errors_m.max():.1f} m; "
            f"median radius {np.median(radii_m):.1f} m"
        )


if __name__ == "__main__":
    main()
