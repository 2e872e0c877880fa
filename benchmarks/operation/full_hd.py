"""1080p at 30 fps end to end through `wingline up`, with YOLOv10n and one viewer.

python -m benchmarks.operation.full_hd
"""

import subprocess
import tempfile
import time
from pathlib import Path

import click
import numpy as np

from benchmarks.video.harness import CLIP_PATH, MODEL_PATH
from benchmarks.video.streaming import count_frames
from tests.e2e.harness import WinglineProcess

SERVICES = ("roi-streamer", "detector")


def read_counters(up):
    """Return each service's frame count, total delay and CPU time."""
    rows = []
    for name, service in zip(("video", "detector"), SERVICES, strict=True):
        frame_count = up.fetch_metric_value(f"wingline_{name}_delay_seconds_count")
        delay_s = up.fetch_metric_value(f"wingline_{name}_delay_seconds_sum")
        rows.append((frame_count, delay_s, sum(up.find_service_process(service).cpu_times()[:2])))
    return np.array(rows)


@click.command()
@click.option(
    "--clip", type=click.Path(exists=True), default=CLIP_PATH, help="Input video, scaled to 1080p."
)
@click.option("--seconds", default=20.0)
def main(clip, seconds):
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "clip.mp4")
        encoder_options = [
            "-vf",
            "scale=1920:1080,fps=30",
            "-preset",
            "veryfast",
            "-b:v",
            "8M",
            "-bf",
            "0",
        ]
        subprocess.run(
            ["ffmpeg", "-v", "error", "-i", clip, "-t", "6", *encoder_options, source], check=True
        )
        with WinglineProcess("up", source=source, model=MODEL_PATH, planner_workers=1) as up:
            up.wait_for_output("is ready")
            time.sleep(3)
            before, start_s = read_counters(up), time.monotonic()
            frames, _ = count_frames(up.ports["rtsp_port"], False, seconds)
            deltas, elapsed_s = read_counters(up) - before, time.monotonic() - start_s
    print(f"The viewer: {frames / seconds:.1f} fps")
    for service, (frame_count, delay_s, cpu_s) in zip(SERVICES, deltas, strict=True):
        print(
            f"{service}: {frame_count / elapsed_s:.1f} fps, "
            f"{1000 * delay_s / frame_count:.0f} ms of delay; "
            f"{1000 * cpu_s / frame_count:.1f} ms of CPU a frame, {cpu_s / elapsed_s:.0%} of a core"
        )


if __name__ == "__main__":
    main()
