"""F1 on aerial images in which every person and vehicle is labelled, by the independent judge.

python -m benchmarks.detection.aerial [stills] [flyovers] [peer] [--directory DIR] [--model FILE]

`stills` runs `wingline.Detector`, and `flyovers` runs `wingline detect` on a pan over each image.
`peer` runs ultralytics in one pass at each of `--peer-sizes`, and reports its best threshold too.
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path

import cv2
import numpy as np

from benchmarks.detection.accuracy import DATA_DIRECTORY, MODEL, WEIGHTS
from wingline.vision.export import load_weights

sys.path.append(str(DATA_DIRECTORY.parent / "judge"))
judge = import_module("judge_detection")

PEER_THRESHOLDS = (0.01, 0.02, 0.03, 0.04, 0.05, 0.07, 0.1, 0.15, 0.25)


def measure_stills(paths, arguments):
    print("stills:", judge.score_frames(judge.detect_stills(paths, arguments.model)), flush=True)


def measure_flyovers(paths, arguments):
    """Print the cumulative score after each clip, since all of them take minutes."""
    frames = []
    for count, path in enumerate(np.random.default_rng(0).permutation(paths), 1):
        frames += judge.detect_flyovers([path], arguments.model)
        print(f"flyovers, {count} of {len(paths)}:", judge.score_frames(frames), flush=True)


def measure_peer(paths, arguments):
    peer = load_weights(WEIGHTS)
    class_ids = [index for index, name in peer.names.items() if name in judge.TARGET_CLASSES]
    labels = [judge.read_labels(path) for path in paths]
    for size_px in arguments.peer_sizes:
        options = {"imgsz": size_px, "conf": PEER_THRESHOLDS[0], "classes": class_ids}
        results = [peer(cv2.imread(path), max_det=1000, **options)[0].boxes for path in paths]
        for threshold in PEER_THRESHOLDS:
            boxes = [each.xyxy[each.conf >= threshold].numpy() for each in results]
            score = judge.score_frames((b, *pair) for b, pair in zip(boxes, labels, strict=True))
            print(f"ultralytics at {size_px} px, threshold {threshold}:", score, flush=True)


if __name__ == "__main__":
    parts = {"stills": measure_stills, "flyovers": measure_flyovers, "peer": measure_peer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--directory", type=Path, default=DATA_DIRECTORY / "aerial")
    parser.add_argument("--model", type=Path, default=MODEL)
    parser.add_argument("--peer-sizes", type=int, nargs="+", default=[640, 1280, 1920, 2560])
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](sorted(arguments.directory.glob("*.jpg")), arguments)
