"""The real services over a radio with a 60 ms round trip that loses packets in both directions.

As root: python -m benchmarks.link.loss [--viewer station --viewer chromium]
"""

import time

import click
import numpy as np

from benchmarks.link.testbed import open_testbed
from benchmarks.link.viewers import VIEWER_TYPES, poll_statuses, run_viewer
from benchmarks.video.harness import CLIP_PATH, MODEL_PATH
from wingline.streaming.rtp import MAX_PAYLOAD_BYTES

CONDITIONS = {
    "clean": {},
    "10%": {"loss_fraction": 0.1},
    "20%": {"loss_fraction": 0.2},
    "outages": {"outage_s": 0.3, "outage_period_s": 3},
}
CLEAN_LINK = {"loss_fraction": 0, "outage_s": 0}
PLAIN_HEADER_BYTES = 20 + 8 + 12  # IP, UDP and RTP.
SETTLE_S, DRAIN_S = 5, 2
DETECTOR_BUDGET = 0.15  # Leaves the two cores to the streamer and the viewers.


def measure_condition(testbed, viewer, reference, statuses, condition, seconds):
    """A frame is intact if it is bit-identical to the one that `reference` decodes on the drone."""
    time.sleep(SETTLE_S)
    testbed.configure_radio(**CONDITIONS[condition])
    start_s, end_s = time.time(), time.time() + seconds
    time.sleep(seconds + DRAIN_S)
    packets = [p for p in testbed.configure_radio(**CLEAN_LINK) if p.time_s < end_s]
    sent = {frame[1:] for frame in reference.frames if start_s < frame.captured_s < end_s}
    displayed = [frame for frame in viewer.frames if start_s < frame.captured_s < end_s]
    intact_count = sum(frame[1:] in sent for frame in displayed)
    if viewer.decoded_counts:  # Chromium decodes only intact frames, but hides their pixels.
        times_s, counts = np.transpose(viewer.decoded_counts)
        decoded = np.interp([start_s, end_s], times_s, np.diff(counts, prepend=0).clip(0).cumsum())
        intact_count = min(round(decoded[1] - decoded[0]), len(sent))
    delays_ms = [1e3 * (frame.displayed_s - frame.captured_s) for frame in displayed] or [np.nan]
    sizes_bytes = np.array(
        [size for at_s, size in reference.packet_sizes if start_s < at_s < end_s]
    )
    video_bytes, wire_bytes = sizes_bytes.sum(), sum(packet.size_bytes for packet in packets)
    rtp_bytes = video_bytes + PLAIN_HEADER_BYTES * np.ceil(sizes_bytes / MAX_PAYLOAD_BYTES).sum()
    is_degraded = [status["rung"] != "full" for at_s, status in statuses if start_s < at_s < end_s]
    print(
        f"{viewer.viewer_type}, {condition}: {intact_count} of {len(sent)} frames intact "
        f"({intact_count / len(sent):.1%}) at {len(sent) / seconds:.1f} fps and "
        f"{8e-3 * video_bytes / seconds:.0f} kbit/s, "
        f"degraded {np.mean(is_degraded):.0%} of the time; "
        f"delay: median {np.median(delays_ms):.0f} ms, "
        f"95th percentile {np.percentile(delays_ms, 95):.0f} ms; overhead in both directions "
        f"{wire_bytes / video_bytes - 1:.1%}, or {wire_bytes / rtp_bytes - 1:.1%} over plain RTP; "
        f"{sum(packet.has_readable_sei for packet in packets)} packets with readable SEI",
        flush=True,
    )


@click.command(context_settings={"show_default": True})
@click.option(
    "--viewer",
    "viewer_types",
    type=click.Choice(VIEWER_TYPES),
    multiple=True,
    default=["station", "chromium"],
)
@click.option(
    "--condition", "conditions", type=click.Choice(CONDITIONS), multiple=True, default=[*CONDITIONS]
)
@click.option("--seconds", default=21.0, help="For each viewer and condition.")
@click.option("--rate-bps", default=4e6)
@click.option("--source", default=CLIP_PATH)
@click.option("--model", default=MODEL_PATH)
def main(viewer_types, conditions, seconds, rate_bps, source, model):
    with open_testbed() as testbed:
        testbed.start_modelled_radio(rate_bps=rate_bps)
        testbed.start_services(
            "detector", "roi-streamer", source=source, model=model, detector_budget=DETECTOR_BUDGET
        )
        with (
            run_viewer(testbed, "ffmpeg", "drone") as reference,
            poll_statuses(testbed) as statuses,
        ):
            for viewer_type in viewer_types:
                with run_viewer(testbed, viewer_type) as viewer:
                    for condition in conditions:
                        measure_condition(testbed, viewer, reference, statuses, condition, seconds)


if __name__ == "__main__":
    main()
