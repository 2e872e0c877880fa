"""End-to-end test harness: the services on unused ports, and a reconnecting RTSP player."""

import os
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from typing import NamedTuple

import av
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support import WINGLINE_COMMAND, allocate_tcp_port, run_wingline, wait_until
from wingline.client.detector import DetectorClient
from wingline.client.streamer import StreamerClient
from wingline.client.video import playable_url
from wingline.errors import WinglineError
from wingline.registry import PORTS
from wingline.video.frame_metadata import FrameInfo
from wingline.video.sei import InfoReader


class WinglineProcess:
    """A `wingline up` or `serve` process, with `settings` passed as environment variables."""

    def __init__(self, *arguments, prefix=(), **settings):
        self.ports = {name: allocate_tcp_port() for name in (*PORTS, "metrics_port")}
        self.ports |= {name: settings[name] for name in self.ports.keys() & settings.keys()}
        settings = {**self.ports, "model": "motion", **settings}
        variables = {f"WINGLINE_{name.upper()}": str(value) for name, value in settings.items()}
        self.environment = os.environ | variables
        self.rtsp_url = f"rtsp://{self.get_address('rtsp')}/roi"
        self._command = [*prefix, *WINGLINE_COMMAND, *arguments]
        self.start()

    def start(self):
        self.log_lines = []
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.process = psutil.Popen(self._command, env=self.environment, **options)
        self._reader = threading.Thread(target=self._read_log, args=(self.process, self.log_lines))
        self._reader.start()

    def _read_log(self, process, log_lines):
        with process.stdout:
            for line in process.stdout:
                log_lines.append(line)

    def has_output(self, text):
        return any(text in line for line in self.log_lines)

    def wait_for_output(self, text):
        wait_until(lambda: self.has_output(text) or not self._reader.is_alive(), 240)
        assert self.has_output(text), "".join(self.log_lines)

    def get_address(self, name):
        return f"127.0.0.1:{self.ports[f'{name}_port']}"

    def find_service_process(self, name):
        """Wait for the child process that runs the service `name`, and return it."""

        def find_child():
            with suppress(psutil.NoSuchProcess):
                return next((c for c in self.process.children() if name in c.cmdline()), None)

        return wait_until(find_child)

    def run_status_command(self, *arguments):
        return run_wingline("status", *arguments, env=self.environment)

    def fetch_live_settings(self):
        """Return the streamer's and the detector's settings, or None if either is unreachable."""
        with (
            StreamerClient(self.get_address("streamer")) as streamer,
            DetectorClient(self.get_address("detector")) as detector,
            suppress(WinglineError),
        ):
            return streamer.status().settings, detector.status().settings

    def fetch_metric_families(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.get_address('metrics')}/metrics", timeout=30) as response:
            return list(text_string_to_metric_families(response.read().decode()))

    def fetch_metric_value(self, name, **labels):
        """Return the sum of the samples of metric `name` that have `labels`."""
        samples = [sample for family in self.fetch_metric_families() for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        with suppress(psutil.NoSuchProcess):
            self.process.terminate()
        status = self.process.wait(30)
        self._reader.join()
        return status

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()


class PlayedFrame(NamedTuple):
    time_s: float
    connection_number: int
    height_px: int
    metadata: FrameInfo


class ReconnectingPlayer:
    """An FFmpeg player that reconnects after any failure, and records each frame in `frames`."""

    def __init__(self, url):
        self.frames = []
        self._url, self._stop_event = url, threading.Event()

    def wait_for_frame(self, condition=lambda frame: True, timeout_s=60):
        """Return the first frame decoded after this call that satisfies `condition`."""
        start_index = len(self.frames)
        return wait_until(
            lambda: next(filter(condition, self.frames[start_index:]), None), timeout_s
        )

    def _play_until_stopped(self):
        options = {"rtsp_transport": "tcp", "probesize": "32", "analyzeduration": "1"}
        connection_number = 0
        while not self._stop_event.wait(0.1):
            connection_number, reader = connection_number + 1, InfoReader()
            with (
                suppress(av.FFmpegError, OSError, WinglineError),
                av.open(playable_url(self._url), options=options, timeout=60) as container,
            ):
                container.streams.video[0].codec_context.thread_count = 1
                for frame in container.decode(video=0):
                    if metadata := reader.read(frame):
                        self.frames.append(
                            PlayedFrame(time.time(), connection_number, frame.height, metadata)
                        )
                    if self._stop_event.is_set():
                        return


@contextmanager
def play_stream(url):
    player = ReconnectingPlayer(url)
    threading.Thread(target=player._play_until_stopped, daemon=True).start()
    try:
        yield player
    finally:
        player._stop_event.set()
