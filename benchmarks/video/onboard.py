"""The cost of passing frames and boxes between services: `python -m benchmarks.video.onboard`."""

import argparse
import queue
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from wingline.runtime.service import SHARED_MEMORY_DIRECTORY
from wingline.simulation.camera import SimulatedCamera
from wingline.transport.bus import DETECTIONS_TOPIC, MessageBus
from wingline.transport.embedded_bus import run_embedded_bus
from wingline.transport.frame_ring import FrameRingReader, FrameRingWriter
from wingline.v1.bus_pb2 import Detection, Detections


def report_duration(name, operation, pause_s=0.0):
    times_ms = []
    for index in range(150):
        time.sleep(pause_s)
        start_s = time.perf_counter()
        operation(index)
        times_ms.append(1e3 * (time.perf_counter() - start_s))
    median_ms, p95_ms = np.percentile(times_ms, [50, 95])
    print(f"{name}: median {median_ms:.2f} ms, 95th percentile {p95_ms:.2f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--redis-url", help="Use this server instead of the embedded bus.")
    url = parser.parse_args().redis_url

    camera = SimulatedCamera()
    report_duration("A simulated 720p frame", lambda index: camera.render(index / 3))

    pixels = np.random.default_rng(0).integers(0, 256, (1620, 1920), np.uint8)
    with (
        tempfile.NamedTemporaryFile(dir=SHARED_MEMORY_DIRECTORY, delete=False) as file,
        FrameRingWriter(Path(file.name)) as writer,
    ):
        reader = FrameRingReader(Path(file.name))
        report_duration(
            "A 1080p frame into the ring and out",
            lambda _: (writer.write(pixels, 0), reader.read(0)),
        )

    boxes = Detections(detections=[Detection(right_px=9, class_name="car")] * 50)
    received = queue.Queue()
    with (
        nullcontext(url) if url else run_embedded_bus() as url,
        MessageBus(url, "benchmark") as bus,
    ):
        bus.subscribe(DETECTIONS_TOPIC, received.put)
        time.sleep(1)
        report_duration(
            "50 boxes across the bus",
            lambda _: (bus.publish(DETECTIONS_TOPIC, boxes), received.get(timeout=5)),
            1 / 30,
        )


if __name__ == "__main__":
    main()
