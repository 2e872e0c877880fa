"""Generate input files of a given size."""

import json
import math
import tempfile
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np

import wingline
from benchmarks.video.harness import CLIP_PATH
from tests.planning.families import generate_forest


@dataclass
class InputGenerator:
    directory: Path
    rng: np.random.Generator

    def create_temp_directory(self):
        return Path(tempfile.mkdtemp(dir=self.directory))

    def write_forest_scene(self, trunk_count):
        return self._write_text("scene.json", json.dumps(generate_forest(self.rng, trunk_count)))

    def write_building_map(self, building_count):
        side = math.isqrt(building_count) + 1
        features = []
        for index in range(building_count):
            center = np.array([10 + 8e-4 * (index % side), 54 + 5e-4 * (index // side)])
            angles = np.linspace(0, 2 * np.pi, self.rng.integers(4, 12), endpoint=False)
            ring = (center + 2e-4 * np.c_[np.cos(angles), np.sin(angles)]).round(7).tolist()
            geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
            properties = {"height": round(self.rng.uniform(5, 40), 1)}
            features.append({"type": "Feature", "properties": properties, "geometry": geometry})
        collection = {"type": "FeatureCollection", "features": features}
        return self._write_text("map.geojson", json.dumps(collection))

    def write_route(self, waypoint_count):
        """Write a WPL 110 route that zigzags eastward, with legs of about 150 m."""
        rows = ["QGC WPL 110", "0\t1\t0\t16\t0\t0\t0\t0\t54\t10\t0\t1"]
        for index in range(1, waypoint_count + 1):
            coordinates = f"{54 + self.rng.uniform(-3e-4, 3e-4):.7f}\t{10 + 2e-3 * index:.7f}"
            height_m = self.rng.uniform(40, 50)
            rows.append(f"{index}\t0\t3\t16\t0\t0\t0\t0\t{coordinates}\t{height_m:.1f}\t1")
        return self._write_text("route.waypoints", "\n".join(rows))

    def write_missions(self, route):
        """Plan `route` for five drones, and return the paths of their missions."""
        directory = self.create_temp_directory()
        wingline.plan_flight(wingline.read_files([route]), drones=5).save(directory)
        return sorted(directory.glob("*.plan"))

    def write_clip(self, frame_count):
        """Write real footage, played forward and backward to `frame_count`, and its boxes."""
        with av.open(CLIP_PATH) as source:
            images = list(source.decode(video=0))
        forwards = range(len(images))
        order = list(islice(cycle([*forwards, *reversed(forwards)]), frame_count))
        write_x264((images[index] for index in order), self.directory / "clip.mp4")
        box_lines = CLIP_PATH.with_suffix(".boxes.txt").read_text().splitlines()
        rows = [line.split(",", 1) for line in box_lines]
        lines = [
            f"{frame_number},{rest}"
            for frame_number, i in enumerate(order, 1)
            for n, rest in rows
            if int(n) == i + 1
        ]
        return self.directory / "clip.mp4", self._write_text("boxes.txt", "\n".join(lines))

    def _write_text(self, name, text):
        (self.directory / name).write_text(text)
        return self.directory / name


def write_x264(images, file):
    with av.open(file, "w") as output:
        stream = output.add_stream("libx264", 30, {"preset": "veryfast", "tune": "zerolatency"})
        stream.thread_count = 1
        for index, image in enumerate(images):
            if not index:
                stream.width, stream.height = image.width, image.height
            image.pts, image.time_base, image.pict_type = index, 1 / stream.average_rate, 0
            output.mux(stream.encode(image))
        output.mux(stream.encode())
