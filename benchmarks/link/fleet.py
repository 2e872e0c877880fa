"""Three streamers, each with its own clip, on one 500 kbit/s radio with a 60 ms round trip.

As root: python -m benchmarks.link.fleet [--viewer ffmpeg]
"""

import threading
import time
from contextlib import ExitStack

import click
import numpy as np

from benchmarks.link.testbed import DRONE_HOST, open_testbed
from benchmarks.link.viewers import run_viewer
from benchmarks.video.harness import CLIP_PATH, format_percentiles_ms
from wingline.client.streamer import StreamerClient
from wingline.link.fleet_budget import VideoPriority

CLIP_NAMES = ("hover_dense", "moving_people", "night_nadir")
RTSP_PORTS, GRPC_PORTS = range(8554, 8557), range(50153, 50156)
IDLE, NEW_SIGHTING, WATCHED = VideoPriority
SCHEDULE = [
    (WATCHED, IDLE, IDLE),
    (IDLE, WATCHED, IDLE),
    (IDLE, IDLE, NEW_SIGHTING),
    (WATCHED, IDLE, NEW_SIGHTING),
]
SETTLE_S, PHASE_S, COMMAND_PERIOD_S = 6, 7, 0.2


def start_streamers(testbed):
    for name, rtsp_port, grpc_port in zip(CLIP_NAMES, RTSP_PORTS, GRPC_PORTS, strict=True):
        testbed.start_service(
            "roi-streamer",
            source=CLIP_PATH.with_stem(name),
            redis_url=f"unix://{testbed.temp_directory}/none",
            frame_ring=testbed.temp_directory / name,
            sightings_directory=testbed.temp_directory / f"{name}-sightings",
            rtsp_port=rtsp_port,
            streamer_port=grpc_port,
            http_port=rtsp_port + 1000,
        )


def time_commands(round_trips, stop_event):
    with StreamerClient(f"{DRONE_HOST}:{GRPC_PORTS[0]}") as streamer:
        streamer.status()
        while not stop_event.wait(COMMAND_PERIOD_S):
            start_s = time.time()
            streamer.status()
            round_trips.append((start_s, time.time() - start_s))


def compute_rates_kbps(packets, start_s, end_s):
    video = [p for p in packets if p.is_downlink and start_s <= p.time_s < end_s]
    sizes_bytes = [sum(p.size_bytes for p in video if p.drone_port == port) for port in RTSP_PORTS]
    return np.array(sizes_bytes) * 8e-3 / (end_s - start_s)


def format_rates(rates_kbps):
    return ", ".join(f"{rate:.0f} ({rate / rates_kbps.sum():.0%})" for rate in rates_kbps)


def measure_shares(testbed, viewers, idle_s):
    """Print each drone's rate on the radio, in kbit/s, and return all packets."""
    testbed.configure_radio()
    time.sleep(idle_s)
    packets = testbed.configure_radio()
    rates_kbps = compute_rates_kbps(packets, time.time() - idle_s, time.time())
    print(f"idle: {format_rates(rates_kbps)}; spread {1 - min(rates_kbps) / max(rates_kbps):.0%}")
    for priorities in SCHEDULE if viewers[0].viewer_type != "ffmpeg" else []:
        start_s = time.time()
        for viewer, priority in zip(viewers, priorities, strict=True):
            viewer.priority = priority
        time.sleep(PHASE_S)
        packets += testbed.configure_radio()
        early, late = (
            format_rates(compute_rates_kbps(packets, start_s + begin_s, start_s + end_s))
            for begin_s, end_s in ((1, 2), (2, PHASE_S))
        )
        print(*(priority.name for priority in priorities), f"- 1 to 2 s: {early}; then {late}")
    return packets


@click.command(context_settings={"show_default": True})
@click.option(
    "--viewer",
    "viewer_types",
    type=click.Choice(["station", "station-tcp", "ffmpeg"]),
    multiple=True,
    default=["station", "ffmpeg"],
)
@click.option("--idle-seconds", default=20.0)
@click.option("--loss", "loss_fraction", default=0.0)
def main(viewer_types, idle_seconds, loss_fraction):
    with open_testbed() as testbed:
        testbed.start_modelled_radio(rate_bps=500e3, loss_fraction=loss_fraction)
        start_streamers(testbed)
        round_trips, stop_event = [], threading.Event()
        thread = testbed.start_thread("ground", time_commands, round_trips, stop_event)
        testbed.exit_stack.callback(thread.join)
        testbed.exit_stack.callback(stop_event.set)
        time.sleep(SETTLE_S)
        print(f"a command with no video: {format_percentiles_ms([s for _, s in round_trips])}")
        for viewer_type in viewer_types:
            print(f"{viewer_type}:")
            with ExitStack() as stack:
                viewers = [
                    stack.enter_context(run_viewer(testbed, viewer_type, port=port))
                    for port in RTSP_PORTS
                ]
                time.sleep(SETTLE_S)
                start_s = time.time()
                packets = measure_shares(testbed, viewers, idle_seconds)
            other_packets = [p for p in packets if p.is_downlink and p.drone_port in GRPC_PORTS]
            frames = [frame for v in viewers for frame in v.frames if frame.captured_s > start_s]
            for label, delays_s in {
                "other traffic's queue delay": [packet.queue_delay_s for packet in other_packets],
                "a command": [seconds for time_s, seconds in round_trips if time_s > start_s],
                "the video's delay": [frame.displayed_s - frame.captured_s for frame in frames],
            }.items():
                print(f"{label}: {format_percentiles_ms(delays_s)}", flush=True)


if __name__ == "__main__":
    main()
