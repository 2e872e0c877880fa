"""The real services over a radio that fades.

As root: python -m benchmarks.link.video [--viewer station|station-tcp|ffmpeg|chromium]
"""

import argparse
import time
from itertools import pairwise

import numpy as np

from benchmarks.link.testbed import DRONE_HOST, WINGLINE_COMMAND, open_testbed
from benchmarks.link.viewers import VIEWER_TYPES, poll_statuses, run_viewer
from benchmarks.video.harness import CLIP_PATH, MODEL_PATH

HIGH_BPS, LOW_BPS = 4e6, 0.4e6
SETTLE_S, RETURN_S = 6, 12
DELAY_LIMIT_S = 0.5


def compute_frame_ages(frames, start_s, end_s):
    """Return each displayed frame's time, its delay, and the age of the frame that it replaced."""
    return (
        np.array(
            [
                (
                    later.displayed_s - start_s,
                    later.displayed_s - later.captured_s,
                    later.displayed_s - earlier.captured_s,
                )
                for earlier, later in pairwise(frames)
                if start_s <= later.displayed_s < end_s
            ]
        )
        .reshape(-1, 3)
        .T
    )


def compute_mean_kbps(statuses, start_s, end_s):
    return (
        np.mean([each["bitrate_bps"] for time_s, each in statuses if start_s < time_s < end_s])
        / 1e3
    )


def measure_fade(testbed, viewer, statuses, seconds):
    fade_s = time.time()
    testbed.set_rate_limit(LOW_BPS)
    time.sleep(seconds)
    recovery_s = time.time()
    testbed.set_rate_limit(HIGH_BPS)
    time.sleep(RETURN_S)
    times_s, delays_s, ages_s = compute_frame_ages(viewer.frames, fade_s, recovery_s)
    late = np.flatnonzero(delays_s > DELAY_LIMIT_S)
    settling_s = np.append(times_s, np.inf)[late[-1] + 1] if len(late) else 0
    settled = times_s > 3
    settled_delays_s = delays_s[settled]
    reduced_s = [time_s - recovery_s for time_s, status in statuses if status["rung"] != "full"]
    print(
        f"{compute_mean_kbps(statuses, fade_s - 3, fade_s):.0f} kbit/s before the fall; "
        f"delay under 500 ms permanently after {settling_s:.1f} s (peak {delays_s.max():.2f} s)\n"
        f"from 3 s on: {compute_mean_kbps(statuses, fade_s + 3, recovery_s):.0f} kbit/s, "
        f"{settled.sum() / (seconds - 3):.0f} fps, "
        f"median delay {np.median(settled_delays_s):.2f} s, "
        f"worst {settled_delays_s.max():.2f} s, oldest frame {ages_s[settled].max():.2f} s\n"
        f"full quality {max([0, *reduced_s]):.1f} s after the link's return"
    )


def print_trace(viewer, statuses):
    for (before_s, _), (time_s, status) in pairwise(statuses):
        _, delays_s, _ = compute_frame_ages(viewer.frames, before_s, time_s)
        target_kbps = status.get("target_bps", np.inf) / 1e3
        queue_ms = max([0, *(each.get("queue_delay_ms", 0) for each in status["viewers"])])
        print(
            f"{time_s - statuses[0][0]:5.2f} s  target {target_kbps:5.0f}  "
            f"sent {status['bitrate_bps'] / 1e3:4.0f}  queue {queue_ms:4.0f} ms  "
            f"{len(delays_s):2} frames  delay {1e3 * delays_s.max(initial=0):4.0f} ms  "
            f"{status['rung']}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--viewer", choices=VIEWER_TYPES, default="station")
    parser.add_argument("--watch", action="store_true", help="run `wingline probe --watch` too")
    parser.add_argument("--queue-on", choices=["radio", "drone"], default="radio")
    parser.add_argument("--mode", choices=["live", "fusion", "full"], default="live")
    parser.add_argument("--source", default=CLIP_PATH)
    parser.add_argument("--model", default=MODEL_PATH)
    parser.add_argument("--seconds", type=float, default=15, help="of the fall")
    parser.add_argument("--trace", action="store_true")
    arguments = parser.parse_args()
    with open_testbed(arguments.queue_on) as testbed:
        testbed.set_rate_limit(HIGH_BPS)
        services = ("detector", "roi-streamer", "bandwidth-probe")
        testbed.start_services(*services, source=arguments.source, model=arguments.model)
        if arguments.watch:
            testbed.start_process("ground", [*WINGLINE_COMMAND, "probe", DRONE_HOST, "--watch"])
        with (
            poll_statuses(testbed, arguments.mode) as statuses,
            run_viewer(testbed, arguments.viewer) as viewer,
        ):
            time.sleep(SETTLE_S)
            measure_fade(testbed, viewer, statuses, arguments.seconds)
    if arguments.trace:
        print_trace(viewer, statuses)


if __name__ == "__main__":
    main()
