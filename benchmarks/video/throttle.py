"""Stream 720p at 30 fps while each core runs for only a fraction of the time.

python -m benchmarks.video.throttle
"""

import itertools
import multiprocessing
import os
import signal
import time
from contextlib import suppress

import click
import cv2
import numpy as np

from benchmarks.video.encoding import load_clip
from wingline.video.encoder import RoiEncoder
from wingline.vision.detections import Detections

WIDTH_PX, HEIGHT_PX, RATE_FPS = 1280, 720, 30
THROTTLE_PERIOD_S = 0.03
QUEUE_LENGTH = 4  # As the camera's.


def set_realtime_priority(priority):
    """Keep other work from using the running time. Later threads inherit the priority."""
    try:
        os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(priority))
    except PermissionError:
        print("No real-time priority without root: the result holds only on an idle machine.")


def stream_clip(name, duration_s, ready):
    """Encode at the camera's pace, and print the frame rate, delay and effort of each second."""
    cv2.setNumThreads(1)
    originals, _, boxes_by_frame = load_clip(name)
    images = [image.reformat(WIDTH_PX, HEIGHT_PX) for image in originals]
    scale = np.tile([WIDTH_PX / originals[0].width, HEIGHT_PX / originals[0].height], 2)
    detections = [Detections.from_arrays(each.boxes * scale) for each in boxes_by_frame]
    encoder, rows = RoiEncoder(RATE_FPS), []
    indices = itertools.cycle([*range(len(images)), *range(len(images) - 2, 0, -1)])
    set_realtime_priority(1)
    ready.set()
    start_s, start_cpu_s = time.monotonic(), time.process_time()
    for number, index in zip(range(duration_s * RATE_FPS), indices, strict=False):
        time_s = number / RATE_FPS
        time.sleep(max(0, start_s + time_s - time.monotonic()))
        if time.monotonic() - start_s - time_s < QUEUE_LENGTH / RATE_FPS:
            encoder.encode(images[index], time_s, detections[index])
            rows.append((int(time_s), time.monotonic() - start_s - time_s, encoder.effort_index))
    for second, group in itertools.groupby(rows, lambda row: row[0]):
        _, delays_s, efforts = zip(*group, strict=True)
        delay_ms = 1000 * np.median(delays_s)
        print(f"{second:2} s: {len(efforts)} fps, delay {delay_ms:3.0f} ms, effort {efforts[-1]}")
    print(f"{1000 * (time.process_time() - start_cpu_s) / len(rows):.1f} ms of CPU a frame")


@click.command()
@click.option("--clip", default="hover_dense")
@click.option("--seconds", default=10)
@click.option("--fraction", default=1 / 3)
def main(clip, seconds, fraction):
    """Throttle every thread at once with SIGSTOP, as slower cores would."""
    ready = multiprocessing.Event()
    process = multiprocessing.Process(target=stream_clip, args=(clip, seconds, ready))
    process.start()
    ready.wait(600)
    set_realtime_priority(2)
    start_s, running_s = time.monotonic(), 0.0
    with suppress(ProcessLookupError):
        while process.is_alive():
            resumed_s = time.monotonic()
            os.kill(process.pid, signal.SIGCONT)
            time.sleep(fraction * THROTTLE_PERIOD_S)
            os.kill(process.pid, signal.SIGSTOP)
            running_s += time.monotonic() - resumed_s
            time.sleep(max(0, start_s + running_s / fraction - time.monotonic()))


if __name__ == "__main__":
    main()
