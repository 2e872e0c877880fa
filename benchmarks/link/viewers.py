"""Viewers for the link's benchmarks. All hosts share one clock, so each delay is exact."""

import json
import ssl
import threading
import time
import zlib
from contextlib import closing, contextmanager
from http.client import HTTPSConnection
from typing import NamedTuple

import av
import numpy as np

from benchmarks.link.testbed import DRONE_HOST
from benchmarks.video.harness import get_inbound_rtp_stats, open_chromium_page
from tests.support import wait_until
from wingline.client.video import playable_url
from wingline.client.video_receiver import open_video
from wingline.link.fleet_budget import VideoPriority
from wingline.transport.credentials import ensure_local_credentials
from wingline.video.sei import InfoReader

VIEWER_TYPES = ("station", "station-tcp", "ffmpeg", "chromium")


class DisplayedFrame(NamedTuple):
    displayed_s: float
    captured_s: float
    checksum: int


class RecordingViewer:
    """Records when each frame is decoded, or in Chromium presented."""

    def __init__(self, viewer_type, host, port):
        self.viewer_type, self.host, self.url = viewer_type, host, f"rtsps://{host}:{port}/roi"
        self.stop_event, self.frames = threading.Event(), []
        self.packet_sizes = []
        """The time and size of each access unit that FFmpeg reads."""
        self.decoded_counts = []
        """Chromium's count of decoded frames, with its time. It does not present them all."""
        self.priority = VideoPriority.IDLE

    def record_frame(self, frame, info):
        if info:
            checksum = zlib.crc32(frame.to_ndarray())
            self.frames.append(DisplayedFrame(time.time(), info.captured_s, checksum))

    def play(self):
        players = {"chromium": self.play_page, "ffmpeg": self.play_with_ffmpeg}
        players.get(self.viewer_type, self.play_as_station)()

    def play_as_station(self):
        transport = "tcp" if self.viewer_type == "station-tcp" else "udp"
        with open_video(self.url, transport, lambda: self.priority) as video:
            for frame in video.iter_frames():
                self.record_frame(frame.image, frame.info)
                if self.stop_event.is_set():
                    return

    def play_with_ffmpeg(self):
        options = {"rtsp_transport": "tcp", "probesize": "32", "analyzeduration": "1"}
        reader = InfoReader()
        with av.open(playable_url(self.url), options=options, timeout=60) as container:
            container.streams.video[0].codec_context.thread_count = 1
            for packet in container.demux(video=0):
                self.packet_sizes.append((time.time(), packet.size))
                for frame in packet.decode():
                    self.record_frame(frame, reader.read(frame))
                if self.stop_event.is_set():
                    return

    def play_page(self):
        with open_chromium_page(ensure_local_credentials().viewer_password) as page:
            page.goto(f"https://{self.host}:8080")
            origin_s = page.evaluate("performance.timeOrigin") / 1000
            while not self.stop_event.wait(0.5):
                for displayed_s, captured_s in page.evaluate("presentedFrames.splice(0)"):
                    if np.isfinite(captured_s):
                        self.frames.append(
                            DisplayedFrame(origin_s + displayed_s, origin_s + captured_s, 0)
                        )
                if self.frames and (stats := get_inbound_rtp_stats(page)):
                    self.decoded_counts.append((time.time(), stats.get("framesDecoded", 0)))


@contextmanager
def run_viewer(testbed, viewer_type, namespace="ground", port=8554):
    """Play the drone's stream from `namespace`, and yield the viewer once it has a frame."""
    viewer = RecordingViewer(viewer_type, DRONE_HOST, port)
    thread = testbed.start_thread(namespace, viewer.play)
    try:
        wait_until(lambda: viewer.frames, 90)
        yield viewer
    finally:
        viewer.stop_event.set()
        thread.join(10)


@contextmanager
def poll_statuses(testbed, mode="live"):
    """Set the streamer's mode, and yield a growing list of its statuses, each with its time."""
    statuses, stop_event = [], threading.Event()
    credentials = ensure_local_credentials()
    tls = ssl.create_default_context(cadata=credentials.certificate)
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {credentials.token}"}

    def poll_status():
        with closing(HTTPSConnection("127.0.0.1", 8080, context=tls)) as connection:
            settings = json.dumps({"mode": f"VIDEO_MODE_{mode.upper()}"})
            connection.request("PATCH", "/api/settings", settings, headers)
            connection.getresponse().read()
            while not stop_event.wait(0.3):
                connection.request("GET", "/api/status", headers=headers)
                statuses.append((time.time(), json.load(connection.getresponse())))

    thread = testbed.start_thread("drone", poll_status)
    try:
        yield statuses
    finally:
        stop_event.set()
        thread.join(5)
