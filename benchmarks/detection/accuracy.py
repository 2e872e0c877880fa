"""The detector's accuracy on the public clips and COCO images.

python -m benchmarks.detection.accuracy [clips] [variants] [coco] [--model FILE]

`clips` runs `wingline detect` at its defaults. `variants` plays each clip mirrored and
backwards, and at 70% of its size. Needs the `export` extra, for ultralytics as the peer.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from wingline.vision.capture import list_image_paths
from wingline.vision.detections import (
    Detections,
    compute_iou,
)
from wingline.vision.detector import Detector
from wingline.vision.export import import_ultralytics
from wingline.vision.mot import read_mot_file
from wingline.vision.pipeline import DetectionFilter, Pipeline
from wingline.vision.sources import Source

DATA_DIRECTORY = (
    Path(os.environ.get("WINGLINE_TEST_DATA", Path(__file__).parents[3] / "shared")) / "data"
)
MODEL = DATA_DIRECTORY / "models" / "yolov10n_384x640.onnx"
WEIGHTS = str(DATA_DIRECTORY / "models" / "yolov10n.safetensors")
CLIP_NAMES = ("fixed_pets.avi", "hover_dense.mp4", "moving_people.mp4", "night_nadir.mp4")
NO_DETECTIONS = Detections.create_empty()


def match_boxes(truth, detections):
    """Return the matched rows of a one-to-one assignment at IoU 0.3."""
    overlap = compute_iou(truth.boxes, detections.boxes)
    rows, columns = linear_sum_assignment(overlap * (overlap >= 0.3), maximize=True)
    is_match = overlap[rows, columns] >= 0.3
    return rows[is_match], columns[is_match]


def run_detect_command(source, model, *options):
    with TemporaryDirectory() as directory:
        output = Path(directory) / "boxes.txt"
        command = ["-m", "wingline", "detect", source, "--model", model, "-o", output, *options]
        subprocess.run([sys.executable, *command], check=True, capture_output=True)
        return read_mot_file(output)


def load_baseline_yolo(model):
    """Return a function that runs ultralytics on an image, with the same model file."""
    peer = import_ultralytics().YOLO(model, task="detect")

    def predict(bgr, **options):
        boxes = peer.predict(bgr, **options)[0].boxes.numpy()
        return Detections.from_arrays(boxes.xyxy, boxes.conf, boxes.cls)

    return predict


def report_clip(name, truth, detections, shape, frame_count):
    """Print one row, and return its recall."""
    hit_count = label_count = box_count = id_switch_count = 0
    area_fraction, track_ids_by_target = 0.0, {}
    for index in range(frame_count):
        expected, actual = truth.get(index, NO_DETECTIONS), detections.get(index, NO_DETECTIONS)
        rows, columns = match_boxes(expected, actual)
        hit_count += len(rows)
        label_count += len(expected)
        box_count += len(actual)
        for target, track in zip(expected.track_ids[rows], actual.track_ids[columns], strict=True):
            id_switch_count += track_ids_by_target.get(target, track) != track
            track_ids_by_target[target] = track
        covered = np.zeros(shape[:2], bool)
        for left, top, right, bottom in actual.boxes.round().astype(int):
            covered[top:bottom, left:right] = True
        area_fraction += covered.mean() / frame_count
    # Only fixed_pets labels more than one target.
    precision = f", precision {hit_count / box_count:.1%}" if "person" in name else ""
    print(
        f"{name:44} boxed {hit_count / label_count:.1%}, {box_count / frame_count:.1f} boxes over "
        f"{area_fraction:.1%} of a frame, {id_switch_count} id changes{precision}",
        flush=True,
    )
    return hit_count / label_count


def load_clip(name):
    path = DATA_DIRECTORY / "clips" / name
    with Source(path) as source:
        frames = [frame.to_bgr() for frame in source]
    return path, frames, source.rate_fps, read_mot_file(path.with_suffix(".truth.txt"))


def measure_clips(model):
    recalls, peer = [], load_baseline_yolo(model)
    for name in CLIP_NAMES:
        path, frames, _, truth = load_clip(name)
        runs = {
            "": run_detect_command(path, model),
            " plain YOLO": dict(enumerate(map(peer, frames))),
        }
        if "pets" in name:
            runs[" --classes person"] = run_detect_command(path, model, "--classes", "person")
        runs[" --model motion"] = run_detect_command(path, "motion")
        size = frames[0].shape, len(frames)
        recalls.append([report_clip(name + k, truth, run, *size) for k, run in runs.items()][:2])
    print("mean boxed: {:.1%}; plain YOLO {:.1%}".format(*np.mean(recalls, axis=0)))


def measure_variants(model):
    for variant in ("mirrored, backwards", "at 70%"):
        recalls = []
        for name in CLIP_NAMES:
            _, frames, rate_fps, truth = load_clip(name)
            boxes = [truth.get(index, NO_DETECTIONS) for index in range(len(frames))]
            if variant == "at 70%":
                resize_options = {"fx": 0.7, "fy": 0.7, "interpolation": cv2.INTER_AREA}
                frames = [cv2.resize(frame, None, **resize_options) for frame in frames]
                for expected in boxes:
                    expected.boxes[:] *= 0.7
            else:
                frames, boxes = [cv2.flip(frame, 1) for frame in frames[::-1]], boxes[::-1]
                for expected in boxes:
                    expected.boxes[:, [0, 2]] = frames[0].shape[1] - expected.boxes[:, [2, 0]]
            classes = ("person",) if "pets" in name else ()
            pipeline = Pipeline(model, DetectionFilter(classes=classes))
            detections = {
                i: pipeline.process(frame, i / rate_fps) for i, frame in enumerate(frames)
            }
            label = " ".join([name, *classes, variant])
            size = frames[0].shape, len(frames)
            recalls.append(report_clip(label, dict(enumerate(boxes)), detections, *size))
        print(f"mean boxed {variant}: {np.mean(recalls):.1%}")


def compute_map(predict):
    """Return mAP50-95, computed by ultralytics' own function."""
    import_ultralytics()
    from ultralytics.utils.metrics import ap_per_class

    columns = []
    for path in list_image_paths(str(DATA_DIRECTORY / "coco" / "images")):
        bgr, label_file = cv2.imread(path), path.parents[1] / "labels" / f"{path.stem}.txt"
        text = label_file.read_text() if label_file.exists() else ""
        labels = np.array(text.split(), float).reshape(-1, 5)
        centers, half_sizes = (
            labels[:, 1:3] * bgr.shape[1::-1],
            labels[:, 3:] * bgr.shape[1::-1] / 2,
        )
        detections = predict(bgr)
        overlap = compute_iou(
            detections.boxes, np.hstack([centers - half_sizes, centers + half_sizes])
        )
        overlap *= detections.class_ids[:, None] == labels[:, 0]
        correct = np.zeros((len(detections), 10), bool)
        for column, threshold in enumerate(np.linspace(0.5, 0.95, 10)):
            unmatched_ious = overlap * (overlap >= threshold)
            for row in np.flatnonzero(unmatched_ious.any(axis=1)):
                if unmatched_ious[row].any():
                    correct[row, column] = True
                    unmatched_ious[:, unmatched_ious[row].argmax()] = 0
        columns.append((correct, detections.confidences, detections.class_ids, labels[:, 0]))
    return ap_per_class(*map(np.concatenate, zip(*columns, strict=True)))[5].mean()


def measure_coco(model):
    detector, peer = Detector(model, tiles=False, confidence=0.001), load_baseline_yolo(model)
    wingline_map = compute_map(detector.detect)
    peer_map = compute_map(lambda bgr: peer(bgr, conf=0.001))
    print(f"mAP50-95: {wingline_map:.4f} on {detector.backend}; ultralytics {peer_map:.4f}")


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("measure_"): part
        for part in (measure_clips, measure_variants, measure_coco)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--model", default=str(MODEL))
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    for part in arguments.parts:
        parts[part](arguments.model)
