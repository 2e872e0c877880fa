"""Anomaly detection on the public stills.

python -m benchmarks.detection.anomalies [CONFIDENCE]

No public set here has people lying in open country. So beside the real persons of `thermal/` and
`aerial/`, it draws figures in several jacket colors onto the vegetation in `aerial/`.
"""

import sys
import time
from collections import Counter

import cv2
import numpy as np

from benchmarks.detection.accuracy import DATA_DIRECTORY
from wingline.vision.anomalies import detect_anomalies
from wingline.vision.detections import Detections, compute_box_centers, compute_containment_ratios
from wingline.vision.finetuning.evaluation import match_labels

CONFIDENCE = float(sys.argv[1]) if sys.argv[1:] else 0.25
PERSON_CLASSES = (1, 2)
MIN_SIDE_PX = 12
JACKETS_BGR = {
    "red": (50, 45, 170),
    "orange": (50, 120, 225),
    "yellow": (70, 200, 215),
    "blue": (160, 90, 50),
    "white": (220, 220, 220),
    "olive": (60, 95, 95),
    "black": (35, 35, 35),
}


def find_confident_anomalies(bgr):
    detections = detect_anomalies(bgr)
    return detections[detections.confidences >= CONFIDENCE]


def iter_labelled_images(directory):
    """Yield each image, its persons, and all of its labelled boxes."""
    for path in sorted(directory.glob("*.jpg")):
        rows = np.loadtxt(path.with_suffix(".txt"), delimiter=",", usecols=range(6), ndmin=2)
        labels = Detections.from_arrays(np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]]))
        is_person = np.isin(rows[:, 5], PERSON_CLASSES) & (rows[:, 2:4].max(axis=1) >= MIN_SIDE_PX)
        yield cv2.imread(path), labels[is_person], labels


def measure_persons(images):
    """A box on any labelled object is not false."""
    found_count = person_count = false_count = cpu_time_s = 0
    for bgr, persons, labels in images:
        start_s = time.process_time()
        detections = find_confident_anomalies(bgr)
        cpu_time_s += time.process_time() - start_s
        found_count += (match_labels(detections, persons) >= 0).sum()
        person_count += len(persons)
        overlaps = compute_containment_ratios(detections.boxes, labels.boxes)
        false_count += (overlaps <= 0.5).all(axis=1).sum()
    return (
        f"{found_count / person_count:.0%} of {person_count} persons, "
        f"{false_count / len(images):.1f} false boxes and "
        f"{1000 * cpu_time_s / len(images):.0f} ms an image"
    )


def find_vegetation(bgr):
    """Return where at least 70% of the surrounding 61x61 pixels are green."""
    blue, green, red = cv2.split(bgr.astype(np.float32))
    return cv2.blur(((green > red) & (green > 1.1 * blue)).astype(np.float32), (61, 61)) > 0.7


def draw_figure(bgr, center, jacket_bgr, rng):
    """Draw a lying figure of 20 to 45 pixels, with a head, a jacket and dark trousers."""
    length_px, angle = rng.uniform(20, 45), rng.uniform(0, 2 * np.pi)
    axis, gain = length_px * np.array([np.cos(angle), np.sin(angle)]), rng.uniform(0.7, 1)
    parts = [(-0.45, -0.1, 0.16, (70, 55, 50)), (0.4, 0.44, 0.13, (90, 110, 140))]
    for start, end, width, color in [*parts, (0.03, 0.22, 0.26, jacket_bgr)]:
        ends = [(center + axis * each).round().astype(int).tolist() for each in (start, end)]
        color = [gain * value for value in color]
        cv2.line(bgr, *ends, color, round(width * length_px), cv2.LINE_AA)
    return [*(center - np.abs(axis) / 2 - 3), *(center + np.abs(axis) / 2 + 3)]


def measure_figures(images):
    """One figure of each color goes into each image. A box must have its center on the figure."""
    rng, found_counts, image_count = np.random.default_rng(0), Counter(), 0
    false_count = vegetation_area_px = 0
    for original, *_ in images:
        if (is_vegetation := find_vegetation(original)).mean() < 0.1:
            continue
        bgr, centers = original.copy(), np.argwhere(is_vegetation)[:, ::-1]
        boxes = [draw_figure(bgr, rng.choice(centers), each, rng) for each in JACKETS_BGR.values()]
        bgr = cv2.imdecode(cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 80])[1], 1)
        points = compute_box_centers(find_confident_anomalies(bgr).boxes)[:, None]
        is_inside = ((np.array(boxes)[:, :2] < points) & (points < np.array(boxes)[:, 2:])).all(2)
        found_counts.update(dict(zip(JACKETS_BGR, is_inside.any(axis=0).tolist(), strict=True)))
        xs, ys = points[~is_inside.any(axis=1), 0].astype(int).T
        false_count += is_vegetation[ys, xs].sum()
        image_count, vegetation_area_px = image_count + 1, vegetation_area_px + len(centers)
    recalls = ", ".join(f"{name} {count / image_count:.0%}" for name, count in found_counts.items())
    false_rate = 1e6 * false_count / vegetation_area_px
    return f"{recalls} of {image_count} each; {false_rate:.1f} false boxes a vegetation megapixel"


if __name__ == "__main__":
    cv2.setNumThreads(1)
    print("thermal:", measure_persons([*iter_labelled_images(DATA_DIRECTORY / "thermal")]))
    aerial_images = [*iter_labelled_images(DATA_DIRECTORY / "aerial")]
    print("aerial:", measure_persons(aerial_images))
    print("drawn figures:", measure_figures(aerial_images))
