"""Latency, time to first frame and a soak test of `wingline up`, with a real clip and YOLOv10n.

python -m benchmarks.video.streaming {latency,join,viewers}
"""

import json
import random
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import numpy as np

from benchmarks.video.harness import (
    CLIP_PATH,
    RtpH264Decoder,
    format_percentiles_ms,
    get_inbound_rtp_stats,
    open_chromium_page,
    run_wingline_up,
)
from tests.services.roi_streamer.harness import open_decoded_stream
from tests.streaming.rtsp_client import RtspClient
from tests.support import allocate_tcp_port
from wingline.client.streamer import StreamerClient
from wingline.video.sei import InfoReader

WARMUP_S = 2
FFMPEG_X264_COMMAND = [
    *("ffmpeg", "-v", "error", "-nostdin", "-re", "-stream_loop", "-1", "-i", str(CLIP_PATH)),
    *("-c:v", "libx264", "-preset", "veryfast", "-tune", "zerolatency"),
]


@click.group(context_settings={"show_default": True})
def main():
    pass


def measure_delays_s(infos, seconds):
    """Return the delays of `infos`, which yields each frame's SEI as soon as it is decoded."""
    delays_s, start_s = [], time.time() + 1  # A player's first second is spent catching up.
    for info in infos:
        if info.captured_s > start_s + seconds:
            break
        if info.captured_s > start_s:
            delays_s.append(time.time() - info.captured_s)
    return delays_s


def report_delays(name, infos, seconds):
    delays_s = measure_delays_s(infos, seconds)
    print(f"{name}: {len(delays_s) / seconds:.1f} fps; {format_percentiles_ms(delays_s)}")


@main.command("latency")
@click.option("--seconds", default=15, help="For each player.")
def measure_latency(seconds):
    """Measure the delay from capture to the decoded frame."""
    with run_wingline_up() as up:
        time.sleep(WARMUP_S)
        with RtspClient(up.rtsp_port).play() as client:
            decoder, reader = RtpH264Decoder(), InfoReader()
            infos = (
                reader.read(decoder.decode(packets)) for packets in iter(client.read_frame, None)
            )
            report_delays("RTSP, decoded at the marker bit", infos, seconds)
        with open_decoded_stream(up.rtsp) as frames:
            report_delays("RTSP, FFmpeg's libraries", (info for _, info in frames), seconds)
        with open_chromium_page() as page:
            page.goto(up.page)
            page.wait_for_function("() => presentedFrames.length > 60")
            page.evaluate("presentedFrames.length = 0")
            before = get_inbound_rtp_stats(page)
            page.wait_for_timeout(1000 * seconds)
            after = get_inbound_rtp_stats(page)
            presented_s, captured_s = np.transpose(page.evaluate("presentedFrames"))
        is_timed = np.isfinite(captured_s)  # The page can show a frame before it has the SEI.
        frames, elapsed_ms = (after[key] - before[key] for key in ("framesDecoded", "timestamp"))
        print(
            f"WebRTC, presented by Chromium: {1000 * frames / elapsed_ms:.1f} fps; "
            f"{format_percentiles_ms((presented_s - captured_s)[is_timed])}; "
            f"{np.sum(~is_timed)} of {len(is_timed)} frames were presented without their SEI"
        )


@contextmanager
def run_ffmpeg_with_mediamtx(mediamtx):
    """Run the baseline: x264 with a keyframe every 2 s, served by MediaMTX."""
    address = f"127.0.0.1:{allocate_tcp_port()}"
    settings = {
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        "logLevel": "error",
        "rtspAddress": address,
        "rtspTransports": ["tcp"],
        "paths": {"peer": {}},
    }
    url = f"rtsp://{address}/peer"
    publish = [*FFMPEG_X264_COMMAND, "-g", "60", "-f", "rtsp", "-rtsp_transport", "tcp", url]
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "mediamtx.yml"
        path.write_text(json.dumps(settings))
        for command in ([mediamtx, path], publish):
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
            time.sleep(1)
        yield url


def report_joins(name, join, count):
    rng, durations_s = random.Random(0), []
    for _ in range(count):
        time.sleep(rng.random() / 2)
        durations_s.append(join())
    print(f"{name}: {format_percentiles_ms(durations_s)}")


def measure_first_frame_s(url):
    start_s = time.monotonic()
    with open_decoded_stream(url) as frames:
        next(frames)
        return time.monotonic() - start_s


def measure_ffmpeg_run_s(url):
    start_s = time.monotonic()
    command = ["ffmpeg", "-v", "error", "-nostdin", "-i", url, "-frames:v", "1", "-f", "null", "-"]
    subprocess.run(command, check=True)
    return time.monotonic() - start_s


@main.command("join")
@click.option("--joins", default=10)
@click.option("--mediamtx", default=shutil.which("mediamtx"), help="The peer's program, if any.")
def measure_join(joins, mediamtx):
    """Measure the time from connecting to the first decoded frame."""
    with run_wingline_up() as up:
        time.sleep(WARMUP_S)
        report_joins("RTSP, FFmpeg with probing off", lambda: measure_first_frame_s(up.rtsp), joins)
        report_joins(
            "RTSP, the ffmpeg command's complete run", lambda: measure_ffmpeg_run_s(up.rtsp), joins
        )
        with open_chromium_page() as page:

            def load_page():
                page.goto(up.page)
                page.wait_for_function("() => presentedFrames.length")
                return page.evaluate("presentedFrames[0][0]")

            report_joins("WebRTC, from the page's request", load_page, joins)
    if mediamtx:
        with run_ffmpeg_with_mediamtx(mediamtx) as url:
            report_joins(
                "x264 and MediaMTX, probing off", lambda: measure_first_frame_s(url), joins
            )


def count_frames(port, udp, seconds):
    """Return the counts of received frames and lost packets."""
    frames = lost = 0
    with RtspClient(port).play(udp) as client:
        last = client.read_frame()[-1]
        start_s = last_keepalive_s = time.monotonic()
        while (now_s := time.monotonic()) < start_s + seconds:
            packet = client.read_packet()
            frames += packet.ends_frame
            lost += (packet.sequence_number - last.sequence_number - 1) % 2**16
            last = packet
            if udp and now_s > last_keepalive_s + 20:
                client.send_request("GET_PARAMETER")
                last_keepalive_s = now_s
    return frames, lost


@main.command("viewers")
@click.option("--count", default=20, help="Half over TCP and half over UDP.")
@click.option("--minutes", default=10.0)
def run_viewer_soak_test(count, minutes):
    """Run a soak test with many viewers, which count frames without decoding them."""
    seconds = 60 * minutes
    with run_wingline_up() as up, ThreadPoolExecutor(count) as pool:
        time.sleep(WARMUP_S)
        counts = [pool.submit(count_frames, up.rtsp_port, n % 2, seconds) for n in range(count)]
        up.streamer.cpu_percent()
        for tenth in range(1, 11):
            time.sleep(0.99 * seconds / 10)
            print(
                f"{tenth * minutes / 10:4.1f} min: {up.streamer.memory_info().rss / 1e6:.1f} MB, "
                f"{up.streamer.num_fds()} descriptors, {up.streamer.cpu_percent():.0f}% of a core",
                flush=True,
            )
        with StreamerClient(f"127.0.0.1:{up.streamer_port}") as streamer:
            skipped = sum(viewer.frames_skipped for viewer in streamer.status().viewers)
        frames, lost = np.transpose([future.result() for future in counts])
    rates = f"{frames.min() / seconds:.2f} to {frames.max() / seconds:.2f} fps"
    print(f"{count} viewers: {rates}; {skipped} frames skipped, {lost.sum()} packets lost")


if __name__ == "__main__":
    main()
