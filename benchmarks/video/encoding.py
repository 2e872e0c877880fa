"""The encoding figures in docs/measurements.md: python -m benchmarks.video.encoding --help"""

import itertools
import os
import sys
import tempfile
import time
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import click
import cv2
import numpy as np

from benchmarks.video.pans import generate_pans, render_pan
from tests.support import run_wingline
from wingline.video import block_coder
from wingline.video.comparison import FullFrameBitrateMeter
from wingline.video.encoder import RoiEncoder
from wingline.video.recording import Recorder
from wingline.vision.detections import Detections
from wingline.vision.mot import read_mot_file

TEST_DATA_DIRECTORY = Path(
    os.environ.get("WINGLINE_TEST_DATA", Path(__file__).parents[3] / "shared")
)
MODEL = TEST_DATA_DIRECTORY / "data/models/yolov10n_384x640.onnx"
CLIPS = {
    path.stem: path
    for path in sorted((TEST_DATA_DIRECTORY / "data/clips").iterdir())
    if path.suffix in (".avi", ".mp4")
}
VARIANTS = {
    "live": [],
    "refresh": ["--refresh"],
    "h265": ["--codec", "h265"],
    "fusion": ["--mode", "fusion"],
    "detector": None,
    "addroi": None,
}
METRICS_FORMAT = (
    "saving {saving:.1%}, tuned {saving_tuned:.1%}, {kbit_per_s:.0f} kbit/s, targets "
    "{roi_psnr_db:.1f} dB, full frame loses {whole_frame_loss_db:.2f} dB, faults {faults}"
)
EFFORT_INDICES = list(range(len(block_coder.EFFORT_LEVELS["h264"])))
EFFORT_OPTION = click.option("--effort", "effort_indices", multiple=True, default=EFFORT_INDICES)

sys.path.append(str(TEST_DATA_DIRECTORY / "judge"))
import judge_video  # noqa: E402


@cache
def load_clip(name):
    """Return the clip's frames, frame rate and detections."""
    with av.open(CLIPS[name]) as container:
        rate = container.streams.video[0].average_rate
        images = [frame.reformat(format="yuv420p") for frame in container.decode(video=0)]
    mot_frames = read_mot_file(CLIPS[name].with_suffix(".boxes.txt"))
    return images, rate, [mot_frames.get(n, Detections.create_empty()) for n in range(len(images))]


def encode_with_addroi(images, rate, detections):
    """Yield the baseline's packets: FFmpeg's addroi at CRF 23, with the background at +12 QP."""
    options = {"preset": "veryfast", "crf": "23", "g": str(round(2 * rate)), "sc_threshold": "0"}
    encoder = block_coder.open_encoder(
        "libx264", images[0].width, images[0].height, 2, rate, options
    )
    for index, (image, targets) in enumerate(zip(images, detections, strict=True)):
        boxes = targets.clip_to_frame(image.width, image.height).boxes.astype(int)
        regions = [f"{x}:{y}:{right - x}:{bottom - y}:0" for x, y, right, bottom in boxes]
        graph = av.filter.Graph()
        source = graph.add_buffer(
            width=image.width, height=image.height, format="yuv420p", time_base=1 / rate
        )
        filters = [graph.add("addroi", region) for region in [*regions, "0:0:iw:ih:12/51"]]
        graph.link_nodes(source, *filters, graph.add("buffersink")).configure()
        graph.push(image)
        image_with_regions = graph.pull()
        image_with_regions.pts, image_with_regions.time_base, image_with_regions.pict_type = (
            index,
            1 / rate,
            0,
        )
        yield from encoder.encode(image_with_regions)


def encode_variant(name, variant, directory):
    """Encode a clip, and return the paths of the boxes to judge it by and of the stream."""
    clip, boxes = CLIPS[name], CLIPS[name].with_suffix(".boxes.txt")
    if variant == "addroi":
        stream = directory / "addroi.h264"
        stream.write_bytes(b"".join(map(bytes, encode_with_addroi(*load_clip(name)))))
        return boxes, stream
    if variant == "detector":
        boxes = directory / "detected.txt"
        run_wingline("detect", clip, "--model", MODEL, "-o", boxes, timeout_s=900, check=True)
    stream, options = directory / "roi.mkv", ["--max-effort", *(VARIANTS[variant] or [])]
    run_wingline(
        "encode", clip, "--boxes", boxes, *options, "-o", stream, timeout_s=900, check=True
    )
    return boxes, stream


def create_encoder(rate, codec="h264", effort_index=0):
    encoder = RoiEncoder(float(rate), codec)
    encoder.fixed_effort_index = effort_index
    return encoder


def judge_frames(images, rate, detections, effort_index):
    """Encode the frames, and return the judge's figures with the CPU time for a frame."""
    encoder, start_s = create_encoder(rate, effort_index=effort_index), time.process_time()
    times_s = np.arange(len(images)) / float(rate)
    frames = list(map(encoder.encode, images, times_s, detections, strict=True))
    cpu_ms = 1000 * (time.process_time() - start_s) / len(images)
    with tempfile.TemporaryDirectory() as directory:
        source, boxes, stream = (Path(directory, name) for name in ("a.y4m", "b.txt", "c.mkv"))
        write_uncompressed_clip(source, images, rate)
        rows = [
            (number, 0, left, top, right - left, bottom - top)
            for number, each in enumerate(detections, 1)
            for left, top, right, bottom in each.boxes
        ]
        np.savetxt(boxes, rows, "%g", ",")
        with Recorder(stream) as recorder:
            for frame in frames:
                recorder.write(frame)
        return judge_video.judge(source, boxes, stream) | {"cpu_ms": cpu_ms}


def write_uncompressed_clip(path, images, rate):
    header = (
        f"YUV4MPEG2 W{images[0].width} H{images[0].height} F{rate.numerator}:{rate.denominator}"
    )
    with path.open("wb") as file:
        file.write(f"{header} C420mpeg2\n".encode())
        file.writelines(b"FRAME\n" + image.to_ndarray().tobytes() for image in images)


@click.group(chain=True)
def main():
    cv2.setNumThreads(1)
    curves, measure_curve = {}, judge_video.x264_curve

    def get_cached_curve(source, boxes, rate, params):
        key = repr(boxes), params, source[-1].to_ndarray().tobytes()
        if key not in curves:
            curves[key] = measure_curve(source, boxes, rate, params)
        return curves[key]

    judge_video.x264_curve = get_cached_curve


@main.command("savings")
@click.option("--variant", "variants", multiple=True, type=click.Choice(list(VARIANTS)))
def measure_savings(variants):
    """Judge each variant on each clip. `detector` is judged inside the detector's own boxes."""
    for variant in variants or VARIANTS:
        rows = []
        for name, clip in CLIPS.items():
            with tempfile.TemporaryDirectory() as directory:
                metrics = judge_video.judge(clip, *encode_variant(name, variant, Path(directory)))
            rows.append([metrics["saving"], metrics["saving_tuned"]])
            click.echo(f"{variant:9}{name:14} {METRICS_FORMAT.format(**metrics)}")
        click.echo(
            "{:9}{:14} saving {:.1%}, tuned {:.1%}".format(variant, "mean", *np.mean(rows, 0))
        )


@main.command("pans")
@click.option("--seed", default=1)
@click.option("--count", default=12)
@EFFORT_OPTION
def measure_pans(seed, count, effort_indices):
    """Judge generated pans over the aerial stills."""
    still_paths = sorted((TEST_DATA_DIRECTORY / "data/aerial").glob("*.jpg"))
    for pan in generate_pans(seed, count, len(still_paths)):
        images, detections = zip(*render_pan(pan, still_paths), strict=True)
        click.echo(pan)
        for index in effort_indices:
            metrics = judge_frames(images, Fraction(pan.rate_fps), detections, index)
            click.echo(f"  effort {index}: {METRICS_FORMAT.format(**metrics)}")


@main.command("efforts")
@EFFORT_OPTION
def measure_efforts(effort_indices):
    """Measure the mean CPU time and saving of each x264 effort level, at the clips' own size."""
    for index in effort_indices:
        rows = [judge_frames(*load_clip(name), index) for name in CLIPS]
        cpu_ms, saving = np.mean([(row["cpu_ms"], row["saving"]) for row in rows], 0)
        loss_db = max(row["whole_frame_loss_db"] for row in rows)
        faults = [fault for row in rows for fault in row["faults"]]
        click.echo(f"effort {index}: {cpu_ms:.1f} ms, {saving=:.1%}, {loss_db=:.2f}, {faults=}")


@main.command("speed")
def measure_speed():
    """Measure the CPU time per frame of hover_dense at three sizes, against x264 and addroi."""
    originals, rate, boxes_by_frame = load_clip("hover_dense")
    for width, height in (1024, 540), (1280, 720), (1920, 1080):
        images = [image.reformat(width, height) for image in originals]
        scale = np.tile([width / originals[0].width, height / originals[0].height], 2)
        detections = [Detections.from_arrays(each.boxes * scale) for each in boxes_by_frame]
        times_s = np.arange(len(images)) / float(rate)
        runs = {
            "h264": map(create_encoder(rate).encode, images, times_s, detections, strict=False),
            "h265": map(
                create_encoder(rate, "h265").encode, images, times_s, detections, strict=False
            ),
            "stock x264": map(FullFrameBitrateMeter(float(rate)).measure_frame_bytes, images),
            "addroi": encode_with_addroi(images, rate, detections),
        }
        for name, run in runs.items():
            ms = 1000 * np.diff([time.process_time() for _ in run])
            click.echo(
                f"{width}x{height} {name:11}{ms.mean():5.1f} ms, 95th percentile "
                f"{np.percentile(ms, 95):5.1f} ms, {ms.mean() * rate / 1000:.0%} of a core"
            )


@main.command("degradation")
def measure_degradation():
    """Send hover_dense through a modelled queue whose known rate drops from 4 to 0.4 Mbit/s."""
    images, rate, boxes_by_frame = load_clip("hover_dense")
    frame_indices = itertools.cycle([*range(len(images)), *range(len(images) - 2, 0, -1)])
    encoder, fps, queued_bits = create_encoder(rate), round(float(rate)), 0
    for second in range(18):
        link_bps = 4e5 if 3 <= second < 13 else 4e6
        encoder.target_bps = 0.9 * link_bps
        sizes_bits, delays_s = [], []
        for step, index in zip(range(fps), frame_indices, strict=False):
            sent = encoder.encode(images[index], second + step / fps, boxes_by_frame[index])
            sizes_bits.append(8 * len(sent.data) if sent else 0)
            queued_bits = max(0, queued_bits - link_bps / fps) + sizes_bits[-1]
            delays_s.append(queued_bits / link_bps)
        click.echo(
            f"{second:2} s: link {link_bps / 1e3:4.0f}, sent {sum(sizes_bits) / 1e3:4.0f} kbit/s, "
            f"{np.count_nonzero(sizes_bits):2} fps, delay {1000 * max(delays_s):3.0f} ms, "
            f"{encoder.degradation_level}"
        )


if __name__ == "__main__":
    main()
