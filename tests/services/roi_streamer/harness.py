"""A real streamer on free ports, with a small clip as its camera and detections on a real bus."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from types import SimpleNamespace

import av
import numpy as np

from tests.support import wait_until
from wingline.client.streamer import StreamerClient
from wingline.runtime.service import ServiceLifetime
from wingline.services import roi_streamer
from wingline.transport.bus import DETECTIONS_TOPIC, MessageBus
from wingline.transport.frame_ring import FrameRingReader
from wingline.v1 import bus_pb2
from wingline.video.sei import InfoReader

CLIP_WIDTH_PX, CLIP_HEIGHT_PX, SQUARE_PX = 320, 180, 24


def write_clip(path):
    """Write 2 s of a white square that crosses a dark, noisy background."""
    background = np.random.default_rng(0).integers(
        30, 110, (CLIP_HEIGHT_PX, CLIP_WIDTH_PX), np.uint8
    )
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, width=CLIP_WIDTH_PX, height=CLIP_HEIGHT_PX)
        for index in range(60):
            pixels = background.copy()
            pixels[80 : 80 + SQUARE_PX, 20 + 4 * index :][:, :SQUARE_PX] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="gray")))
        container.mux(stream.encode())
    return path


@contextmanager
def run_service_in_thread(service, **settings):
    """Run a service on a thread, and yield its ports."""
    ports = {}
    lifetime = ServiceLifetime(ports.update)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(service.run, service.Settings(**settings), lifetime)
        try:
            wait_until(lambda: ports or future.done(), 120)
            if not future.done():
                yield ports
        finally:
            lifetime.stop.set()
        future.result()


@contextmanager
def run_streamer(directory, **settings):
    settings = {
        **dict.fromkeys(("streamer_port", "rtsp_port", "http_port", "detector_port"), 0),
        "frame_ring": directory / "ring",
        "recordings": directory / "recordings",
        "sightings_directory": directory / "sightings",
        **settings,
    }
    with (
        run_service_in_thread(roi_streamer, **settings) as ports,
        StreamerClient(f"127.0.0.1:{ports['streamer_port']}") as client,
    ):
        yield SimpleNamespace(
            **{**settings, **ports},
            client=client,
            rtsp=f"rtsp://127.0.0.1:{ports['rtsp_port']}",
            http=f"http://127.0.0.1:{ports['http_port']}",
        )


@contextmanager
def run_fake_detector(streamer, class_name="square"):
    """Read the frame ring, and publish the square's box as the detector would."""
    stop_event = threading.Event()

    def publish_boxes(bus):
        ring = FrameRingReader(streamer.frame_ring)
        while not stop_event.is_set():
            if frame := ring.read(0.1):
                left = int(np.argmax(frame.gray[90] > 200))
                box = bus_pb2.Detection(
                    left_px=left,
                    top_px=80,
                    right_px=left + SQUARE_PX,
                    bottom_px=80 + SQUARE_PX,
                    confidence=1,
                    class_name=class_name,
                    track_id=7,
                    velocity_x_px_per_s=120,
                )
                detections = bus_pb2.Detections(
                    capture_time_ns=frame.capture_time_ns,
                    frame_width_px=frame.width_px,
                    frame_height_px=frame.height_px,
                    detections=[box],
                    searched_regions=[
                        {"right_px": frame.width_px, "bottom_px": frame.height_px, "scale": 1}
                    ],
                )
                time.sleep(0.1)  # Simulate an inference latency of a few frames.
                bus.publish(DETECTIONS_TOPIC, detections)

    with MessageBus(streamer.redis_url, "detector") as bus, ThreadPoolExecutor(1) as pool:
        future = pool.submit(publish_boxes, bus)
        try:
            wait_until(lambda: streamer.client.status().targets)
            yield
        finally:
            stop_event.set()
        future.result()


@contextmanager
def open_decoded_stream(url):
    """Yield an iterator of at most 900 decoded frames, each with its SEI."""
    options = {"rtsp_transport": "tcp", "probesize": "32", "analyzeduration": "1"}
    with av.open(url, options=options, timeout=30) as container:
        reader = InfoReader()
        yield islice(((frame, reader.read(frame)) for frame in container.decode(video=0)), 900)


def find_first_frame(frames, condition):
    """Return the first frame and its SEI for which `condition(frame, info)` is true."""
    return next(pair for pair in frames if condition(*pair))
