"""Soak test of `wingline up`: each process's memory and file descriptors, and the video's delay.

python -m benchmarks.operation.soak [--minutes 30]
"""

import asyncio
import os
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import click
import numpy as np
from aiortc import RTCConfiguration, RTCPeerConnection, RTCSessionDescription

from benchmarks.video.harness import CLIP_PATH, MODEL_PATH
from tests.e2e.harness import WinglineProcess, play_stream
from tests.streaming.rtsp_client import RtspClient
from wingline.client.health import list_service_statuses
from wingline.client.planner import PlannerClient
from wingline.client.probe import ProbeClient
from wingline.client.streamer import StreamerClient
from wingline.planning.scene import load_demo_scene
from wingline.registry import SERVICES

REPORT_COUNT = 10


def join_rtsp(up, iteration):
    with RtspClient(up.ports["rtsp_port"], ("roi", "roi", "fused")[iteration % 3]) as client:
        client.play(udp=iteration % 2)
        for _ in range(10):
            client.read_frame()


def join_webrtc(up, iteration):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    async def receive_frame():
        peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
        video = peer.addTransceiver("video", "recvonly")
        await peer.setLocalDescription(await peer.createOffer())
        url, offer = f"http://{up.get_address('http')}/whep/roi", peer.localDescription.sdp.encode()
        request = urllib.request.Request(url, offer, {"Content-Type": "application/sdp"})
        with opener.open(request, timeout=30) as response:
            await peer.setRemoteDescription(
                RTCSessionDescription(response.read().decode(), "answer")
            )
        await asyncio.wait_for(video.receiver.track.recv(), 30)
        await peer.close()

    asyncio.run(receive_frame())


def request_plans(up, iteration):
    with PlannerClient(up.get_address("planner")) as planner, ThreadPoolExecutor(3) as pool:
        list(pool.map(planner.plan, [load_demo_scene()] * 3))
        flight = planner.replanner(load_demo_scene())
        flight.replan(5)
        flight.close()


def update_settings(up, iteration):
    with StreamerClient(up.get_address("streamer")) as streamer:
        streamer.configure(
            mode=("live", "fusion", "full")[iteration % 3], recording=bool(iteration % 2)
        )
        streamer.status(compare=True)


def watch_link(up, iteration):
    with ProbeClient(up.get_address("probe")) as probe:
        next(probe.watch())


def check_health(up, iteration):
    assert {status.state for status in list_service_statuses("127.0.0.1", up.ports)} == {"up"}
    assert up.fetch_metric_value("wingline_service_up") == len(SERVICES)


JOB_INTERVALS_S = {
    join_rtsp: 4,
    join_webrtc: 15,
    request_plans: 2,
    update_settings: 10,
    watch_link: 10,
    check_health: 5,
}


def run_job(job, up, stop_event, stats):
    for iteration in count():
        try:
            job(up, iteration)
            stats[job.__name__] += 1
        except Exception as error:
            stats[f"FAILED {job.__name__}: {error!r}"] += 1
        if stop_event.wait(JOB_INTERVALS_S[job]):
            return


def get_private_memory_mb(process):
    """Return the RSS without shared pages, which the kernel can evict at any time."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e6


def measure_usage(up):
    """Return each service's MB and descriptors: the minimum of 10 samples, to exclude calls."""
    groups = {name: [p := up.find_service_process(name), *p.children()] for name in SERVICES} | {
        "up": [up.process]
    }
    samples = []
    for _ in range(10):
        time.sleep(0.5)
        samples.append(
            [
                np.sum([(get_private_memory_mb(p), p.num_fds()) for p in group], axis=0)
                for group in groups.values()
            ]
        )
    return zip(groups, np.min(samples, axis=0), strict=True)


@click.command()
@click.option("--minutes", default=30.0)
def main(minutes):
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_DATA_HOME"], clip = directory, Path(directory, "clip.mp4")
        shrink = ["ffmpeg", "-v", "error", "-i", CLIP_PATH, "-vf", "scale=640:360,fps=15", clip]
        subprocess.run(shrink, check=True)
        settings = {"source": clip, "model": MODEL_PATH, "detector_budget": 0.05}
        with (
            WinglineProcess("up", **settings) as up,
            play_stream(up.rtsp_url) as player,
            ThreadPoolExecutor(8) as pool,
        ):
            up.wait_for_output("is ready")
            stop_event, stats, start_s = threading.Event(), Counter(), time.monotonic()
            for job in JOB_INTERVALS_S:
                pool.submit(run_job, job, up, stop_event, stats)
            try:
                for period in range(1, REPORT_COUNT + 1):
                    player.frames.clear()
                    time.sleep(
                        max(start_s + 60 * minutes * period / REPORT_COUNT - time.monotonic(), 1)
                    )
                    print_report(period * minutes / REPORT_COUNT, measure_usage(up), player.frames)
            finally:
                stop_event.set()
            print(
                dict(stats),
                f"restarts: {up.fetch_metric_value('wingline_service_restarts_total'):.0f}",
            )
            print(*(line for line in up.log_lines if " INFO " not in line), sep="")


def print_report(minute, usages, frames):
    delays_ms = np.percentile(
        [1000 * (frame.time_s - frame.metadata.captured_s) for frame in frames], [5, 50, 95]
    )
    rate_fps = (len(frames) - 1) / (frames[-1].time_s - frames[0].time_s)
    print(
        f"{minute:4.1f} min: {rate_fps:.1f} fps; delay {delays_ms.round()} ms at the 5th, 50th "
        "and 95th percentiles; MB/descriptors",
        *(f"{name} {mb:.0f}/{descriptors:.0f}" for name, (mb, descriptors) in usages),
        flush=True,
    )


if __name__ == "__main__":
    main()
