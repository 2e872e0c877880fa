"""Step the clock of every service back and forward, while the station's receiver plays.

python -m benchmarks.operation.clock_step
"""

import tempfile
import time
from contextlib import closing

import click

from benchmarks.operation.hangs import run_customized_wingline
from tests.support import wait_until
from wingline.client.detector import DetectorClient
from wingline.client.fleet import FleetClient
from wingline.station.video_receiver import VideoReceiver

OBSERVATION_S = 3
# The offset is in shared memory, so that it steps in every process at the same instant.
SITE_CUSTOMIZATION = """
import mmap, sys, time
with open({path!r}, "r+b") as file:
    offset = mmap.mmap(file.fileno(), 8)
read_time_ns, read_time_s = time.time_ns, time.time
time.time_ns = lambda: read_time_ns() + 10**9 * int.from_bytes(offset[:], signed=True)
# gRPC passes `time.time()` to its C core, whose clock does not step here.
is_grpc = lambda: sys._getframe(2).f_globals["__name__"].startswith("grpc")
time.time = lambda: read_time_s() if is_grpc() else time.time_ns() / 1e9
"""


def observe_system(up, receiver, infos):
    """Print the extremes of what the station and the status show, over `OBSERVATION_S`."""
    previous_ids, ages_s, detector_ages_ms = set(infos[-1].detections.track_ids.tolist()), [], []
    start_index, deadline_s = len(infos), time.monotonic() + OBSERVATION_S
    with DetectorClient(up.get_address("detector")) as detector:
        while time.monotonic() < deadline_s:
            time.sleep(0.1)
            ages_s.append(time.monotonic() - receiver.latest_frame.expected_arrival_s)
            detector_ages_ms.append(detector.status().frame_age_ms)
    with FleetClient(up.get_address("fleet")) as fleet:
        uptime_s = max(service.uptime_s for service in fleet.status().services)
    frames = infos[start_index:]
    kept_ids = previous_ids & set(frames[len(frames) // 6].detections.track_ids.tolist())
    print(
        f"{len(frames)} frames, {sum(info.stale for info in frames)} stale; "
        f"{len(kept_ids)} of {len(previous_ids)} tracks kept; "
        f"ages up to {1000 * max(ages_s):.0f} ms (video) "
        f"and {max(map(abs, detector_ages_ms)):.0f} ms (boxes); uptime {uptime_s:.0f} s; "
        f"SEI {frames[-1].captured_s - time.time():+.0f} s"
    )


@click.command()
def main():
    infos = []
    with tempfile.NamedTemporaryFile(buffering=0) as offset_file:
        offset_file.write(bytes(8))
        site_customization = SITE_CUSTOMIZATION.format(path=offset_file.name)
        with (
            run_customized_wingline(site_customization, "up", planner_workers=1) as up,
            closing(
                VideoReceiver(lambda: (up.rtsp_url, "udp"), lambda _, info: infos.append(info))
            ) as receiver,
        ):
            wait_until(lambda: len(infos) > 60 and len(infos[-1].detections))
            for offset_s in (0, -3600, 3600):
                offset_file.seek(0)
                offset_file.write(offset_s.to_bytes(8, signed=True))
                print(f"{offset_s:+5} s: ", end="")
                observe_system(up, receiver, infos)
            print(f"Restarts: {up.fetch_metric_value('wingline_service_restarts_total'):.0f}")


if __name__ == "__main__":
    main()
