"""Drop every packet between a drone and four types of client for 30 s, and time their recovery.

python -m benchmarks.operation.link_cut      (as root, for the network namespaces)
"""

import os
import shutil
import threading
import time
from contextlib import ExitStack, closing, suppress

import click
import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.link.testbed import DRONE_HOST, open_testbed
from benchmarks.video.harness import FRAME_TIMING_SCRIPT
from tests.e2e.harness import WinglineProcess, play_stream
from tests.support import WINGLINE_COMMAND, allocate_tcp_port
from wingline.client.probe import ProbeClient
from wingline.client.streamer import StreamerClient
from wingline.errors import WinglineError
from wingline.station.video_receiver import VideoReceiver
from wingline.transport.credentials import ensure_local_credentials

MAX_FRESH_AGE_S = 1.0
SETTLE_S = 20


def poll_responses(fetch_responses, log, stop_event):
    """Record the time of each response, and retry with the same client after an error."""
    while not stop_event.wait(0.2):
        with suppress(WinglineError):
            for _ in fetch_responses():
                log.append((time.time(), time.time()))


def open_page(stack, url):
    browser = stack.enter_context(sync_playwright()).chromium.launch(
        executable_path=shutil.which("chromium"), args=["--no-proxy-server"]
    )
    viewer = {"username": "viewer", "password": ensure_local_credentials().viewer_password}
    page = browser.new_page(ignore_https_errors=True, http_credentials=viewer)
    page.add_init_script(FRAME_TIMING_SCRIPT)
    page.goto(url)
    page.wait_for_function("() => presentedFrames.length > 5", timeout=60_000)
    return page


def run_ground_clients(testbed, up, cut_s, transport):
    def get_address(name):
        return f"{DRONE_HOST}:{up.ports[f'{name}_port']}"

    url = f"rtsp://{get_address('rtsp')}/roi"
    relay_port, stop_event = allocate_tcp_port(), threading.Event()
    logs = {"The station's video": (received := [])}  # (arrival time, capture time)
    with ExitStack() as stack:
        stack.callback(stop_event.set)
        receiver = VideoReceiver(
            lambda: (url, transport),
            lambda _, metadata: received.append((time.time(), metadata.captured_s)),
        )
        stack.enter_context(closing(receiver))
        fuse = [*WINGLINE_COMMAND, "fuse", url, "--rtsp-port", relay_port, "--http-port", 0]
        testbed.start_process("ground", fuse, "Relaying")
        player = stack.enter_context(play_stream(f"rtsp://127.0.0.1:{relay_port}/fused"))
        streamer, probe = StreamerClient(get_address("streamer")), ProbeClient(get_address("probe"))
        for name, fetch_responses in {
            "gRPC calls": lambda: [streamer.status()],
            "A gRPC stream": StreamerClient(get_address("streamer")).watch,
            "The link's estimates": probe.watch,
        }.items():
            arguments = (fetch_responses, logs.setdefault(name, []), stop_event)
            threading.Thread(target=poll_responses, args=arguments, daemon=True).start()
        page = open_page(stack, f"https://{get_address('http')}")
        player.wait_for_frame()
        page.wait_for_timeout(5000)
        testbed.run_command("radio", "sysctl -qw net.ipv4.ip_forward=0")
        page.wait_for_timeout(1000 * cut_s)
        testbed.run_command("radio", "sysctl -qw net.ipv4.ip_forward=1")
        restored_s = time.time()
        page.wait_for_timeout(1000 * SETTLE_S)
        logs["A player on wingline fuse"] = [
            (frame.time_s, frame.metadata.captured_s) for frame in player.frames
        ]
        origin_s = page.evaluate("performance.timeOrigin") / 1000
        logs["The web page"] = np.array(page.evaluate("presentedFrames"), float) + origin_s
        status = streamer.status()
    for name, log in logs.items():
        report_recovery(name, np.array(log) - restored_s, cut_s)
    print(f"Then: {status.sent_fps:.0f} fps, degradation level: {status.rung}; viewers:", end=" ")
    print(*(viewer.protocol for viewer in status.viewers))


def report_recovery(name, log, cut_s):
    arrival_s, captured_s = log.T
    assert (arrival_s < -cut_s).any(), f"{name} received nothing before the cut"
    is_during_cut = (captured_s > MAX_FRESH_AGE_S - cut_s) & (arrival_s < -0.5)
    assert not is_during_cut.any(), f"{name} was not cut off"
    ages_s = (arrival_s - captured_s)[arrival_s > -0.5]
    fresh_s = arrival_s[arrival_s > -0.5][ages_s < MAX_FRESH_AGE_S]
    outcome = f"fresh after {fresh_s[0]:.1f} s" if len(fresh_s) else "NOT RECOVERED"
    print(f"{name}: {outcome}; {(ages_s >= MAX_FRESH_AGE_S).sum()} stale frames of {len(ages_s)}")


@click.command()
@click.option("--seconds", default=30.0)
@click.option(
    "--transport",
    type=click.Choice(["tcp", "udp"]),
    default="udp",
    help="The station's RTSP transport.",
)
def main(seconds, transport):
    with open_testbed() as testbed:
        os.environ["XDG_DATA_HOME"] = str(testbed.temp_directory)
        with WinglineProcess(
            "up", prefix=testbed.build_command("drone", []), host="0.0.0.0", planner_workers=1
        ) as up:
            up.wait_for_output("is ready")
            testbed.start_thread("ground", limit_video, up).join()
            testbed.start_thread(
                "ground", run_ground_clients, testbed, up, seconds, transport
            ).join()
            assert not up.has_output("Traceback"), "".join(up.log_lines)


def limit_video(up):
    """Reduce the video's cost, since four viewers and a browser share the drone's CPUs."""
    with StreamerClient(f"{DRONE_HOST}:{up.ports['streamer_port']}") as streamer:
        streamer.configure(max_height_px=360, max_fps=15)


if __name__ == "__main__":
    main()
