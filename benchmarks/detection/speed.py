"""The detector's speed beside ultralytics', in one run on one machine.

python -m benchmarks.detection.speed [frame] [gpu] [video] [table] [live]

Needs the `export` extra, and `lap` for ultralytics' tracker.
"""

import argparse
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np

from benchmarks.detection.accuracy import DATA_DIRECTORY, MODEL, WEIGHTS, load_clip
from benchmarks.video.harness import run_wingline_up
from wingline.client.detector import DetectorClient
from wingline.video.sei import InfoReader
from wingline.vision.backends import BACKEND_NAMES, find_unavailability_reason
from wingline.vision.backends.openvino_runtime import import_openvino
from wingline.vision.detector import Detector
from wingline.vision.export import import_ultralytics, load_weights
from wingline.vision.inference import DetectionNetwork
from wingline.vision.pipeline import Pipeline
from wingline.vision.sources import Source

DENSE_CLIP = DATA_DIRECTORY / "clips" / "hover_dense.mp4"


def measure_interleaved_ms(detectors, images, round_count=5):
    """Return each detector's median ms per image. Interleaving distributes other load evenly."""
    times_ms = {name: [] for name in detectors}
    for _ in range(round_count):
        for name, run in detectors.items():
            time.sleep(0.1)  # Let the previous detector's threads stop spinning.
            run(images[0])
            for image in images:
                started_s = time.perf_counter()
                run(image)
                times_ms[name].append((time.perf_counter() - started_s) * 1e3)
    return {name: median(times) for name, times in times_ms.items()}


def print_ratios(title, times_ms):
    own_ms = times_ms["Wingline"]
    cells = [f"{name} {ms:.1f} ms ({ms / own_ms:.2f}x)" for name, ms in times_ms.items()]
    print(f"{title}:", ", ".join(cells))


def export_openvino_model(directory):
    """Write the files of ultralytics' OpenVINO export, without the converter and its telemetry."""
    import onnx
    import yaml

    openvino, path = import_openvino(), Path(directory) / "yolov10n_openvino_model"
    openvino.save_model(openvino.Core().read_model(MODEL), path / "yolov10n.xml", False)
    metadata = {entry.key: entry.value for entry in onnx.load(MODEL).metadata_props}
    (path / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    return path


def measure_frame():
    """Time one 720p frame, with no tiles."""
    yolo, pytorch = import_ultralytics().YOLO, load_weights(WEIGHTS)
    import torch

    images = load_clip("moving_people.mp4")[1][:20]
    with TemporaryDirectory() as directory:
        exports = {"ONNX Runtime": yolo(MODEL), "OpenVINO": yolo(export_openvino_model(directory))}
        for threads in (1, 2):

            def detect_with_pytorch(image, threads=threads):
                torch.set_num_threads(threads)  # Loading an ultralytics model resets it.
                pytorch(image)

            detectors = {"Wingline": Detector(MODEL, tiles=False, threads=threads).detect}
            detectors |= {"PyTorch": detect_with_pytorch, **(exports if threads == 2 else {})}
            print_ratios(f"{threads} threads", measure_interleaved_ms(detectors, images))


def measure_gpu():
    """Time one pass, and a search of the frame in tiles, beside ultralytics in FP16."""
    if reason := find_unavailability_reason("cuda"):
        print(f"cuda: not measured: {reason}")
        return
    network, peer = DetectionNetwork(MODEL, "cuda"), load_weights(WEIGHTS)
    detector = Detector(MODEL, tiles=False, backend="cuda")

    def detect_with_peer(images):
        return [result.boxes.data.cpu() for result in peer(images, device=0, quantize=16)]

    for clip in ("moving_people.mp4", DENSE_CLIP.name):
        images = load_clip(clip)[1][:20]
        detectors = {"Wingline": detector.detect, "ultralytics": detect_with_peer}
        print_ratios(f"{clip}, one pass", measure_interleaved_ms(detectors, images, 15))
        regions = [tile.region for tile in network.plan_levels(images[0].shape, 2.0, 16)[-1]]
        detectors = {
            "Wingline": partial(
                network.infer_regions, regions=regions, min_score=0.25, class_ids=range(80)
            ),
            "ultralytics": lambda image, regions=regions: detect_with_peer(
                [image[top:bottom, left:right] for left, top, right, bottom in regions]
            ),
        }
        print_ratios(f"{clip}, {len(regions)} tiles", measure_interleaved_ms(detectors, images))


def measure_video():
    """Measure the CPU time per second of 30 fps video, with decoding and without start-up."""
    cv2.setNumThreads(1)
    for clip in (DENSE_CLIP, DATA_DIRECTORY / "clips" / "night_nadir.mp4"):
        pipeline, peer = Pipeline(MODEL), load_weights(WEIGHTS)
        peer.track(np.zeros((540, 960, 3), np.uint8))
        started_s = time.process_time()
        with Source(clip) as source:
            count = len([pipeline.process(each.to_bgr(), each.time_s) for each in source])
        wingline_s = (time.process_time() - started_s) / count * 30
        started_s = time.process_time()
        count = sum(1 for _ in peer.track(clip, stream=True))
        peer_s = (time.process_time() - started_s) / count * 30
        print(
            f"{clip.name}: Wingline {wingline_s:.2f} s "
            f"({pipeline.inference_count / count * 30:.0f} passes), "
            f"ultralytics track {peer_s:.2f} s: {wingline_s / peer_s:.0%}"
        )


def measure_table():
    """Reproduce the paper's table: 300 frames of a sparse and a dense scene, on each back end."""
    for backend in BACKEND_NAMES[1:]:
        if reason := find_unavailability_reason(backend):
            print(f"{backend}: not measured: {reason}")
            continue
        detector = Detector(MODEL, tiles=False, backend=backend)
        for scene, clip in (("sparse", "moving_people.mp4"), ("dense", DENSE_CLIP.name)):
            images, times_s = load_clip(clip)[1], []
            for image in islice(cycle(images), 300):
                started_s = time.perf_counter()
                detector.detect(image)
                times_s.append(time.perf_counter() - started_s)
            mean_s = np.mean(times_s)
            print(f"{detector.backend}, {scene}: {mean_s * 1e3:.1f} ms, {1 / mean_s:.0f} fps")


def measure_live(duration_s=15):
    """Measure the RTSP frame rate of `wingline up`, and the fraction of frames with boxes."""
    with (
        run_wingline_up() as up,
        DetectorClient(f"127.0.0.1:{up.detector_port}") as detector,
        av.open(up.rtsp, options={"rtsp_transport": "tcp"}) as stream,
    ):
        reader, infos = InfoReader(), []
        for image in stream.decode(video=0):
            info = reader.read(image)
            if image.time is not None and image.time > 5:
                infos.append(info)
                if image.time > 5 + duration_s:
                    break
        status = detector.status()
    boxed_fraction = np.mean([len(info.detections) > 0 and not info.stale for info in infos])
    rate = (len(infos) - 1) / (infos[-1].captured_s - infos[0].captured_s)
    print(
        f"video {rate:.1f} fps, {boxed_fraction:.1%} of frames with boxes; detector "
        f"{status.frames_per_s:.1f} fps, {status.passes_per_s:.0f} passes a second, "
        f"boxes {status.frame_age_ms:.0f} ms after capture"
    )


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("measure_"): part
        for part in (measure_frame, measure_gpu, measure_video, measure_table, measure_live)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for part in parser.parse_args().parts:
        parts[part]()
