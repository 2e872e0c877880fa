"""Measure the live stream of `wingline up`, with YOLOv10n, for 2 and for 20 viewers."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from benchmarks.suite.measurement import print_table_header, print_table_row
from benchmarks.video.harness import run_wingline_up
from benchmarks.video.streaming import FFMPEG_X264_COMMAND, WARMUP_S, count_frames, measure_delays_s
from tests.services.roi_streamer.harness import open_decoded_stream

_DURATION_S = 10


def _format_load(process):
    """Format the CPU load since the last call, and the current memory."""
    return f"{process.cpu_percent():.0f}% of a core, {process.memory_info().rss / 2**20:.0f} MB"


def _measure_stream_delays_s(url):
    with open_decoded_stream(url) as frames:
        return measure_delays_s((info for _, info in frames), _DURATION_S - 1)


def _measure_stock_x264():
    with psutil.Popen([*FFMPEG_X264_COMMAND, "-f", "null", "-"]) as ffmpeg:
        time.sleep(WARMUP_S)
        _format_load(ffmpeg)
        time.sleep(_DURATION_S)
        load = _format_load(ffmpeg)
        ffmpeg.terminate()
    return load


def run_stream_benchmark():
    """One viewer decodes. The others count frames, half over TCP and half over UDP."""
    print_table_header("Stream", "Slowest viewer", "Delay, 95th percentile", "Sender")
    with run_wingline_up() as up:
        time.sleep(WARMUP_S)
        for viewers in (2, 20):
            with ThreadPoolExecutor(viewers) as pool:
                futures = [
                    pool.submit(count_frames, up.rtsp_port, n % 2, _DURATION_S)
                    for n in range(viewers - 1)
                ]
                _format_load(up.streamer)
                delay_ms = 1000 * np.percentile(_measure_stream_delays_s(up.rtsp), 95)
                load = _format_load(up.streamer)
            rate_fps = min(future.result()[0] for future in futures) / _DURATION_S
            print_table_row(f"{viewers} viewers", f"{rate_fps:.1f} fps", f"{delay_ms:.0f} ms", load)
    print_table_row("FFmpeg's stock x264, with no viewer", None, None, _measure_stock_x264())
