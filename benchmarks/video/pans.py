"""Test footage from labelled aerial stills: a camera pans, stops, zooms, defocuses and cuts."""

from typing import NamedTuple

import av
import cv2
import numpy as np

from wingline.vision.detections import Detections

SPEEDS_PX = 0, 0.4, 2.1, 5.3, 12.5, 25.2


class Pan(NamedTuple):
    """A clip in two segments. Each pair holds the first segment's value, then the second's."""

    still_indices: tuple[int, int]
    speeds_px: tuple[float, float]
    """Per frame."""
    blur_sigmas_px: tuple[float, float]
    first_segment_fraction: float
    noise_sigma: float
    max_box_count: int
    zoom_per_frame: float
    rate_fps: int
    frame_count: int


def generate_pans(seed, count, still_count):
    """Return `count` random pans. Their speeds cover the range from a hover to a fast pan."""
    rng, pans = np.random.default_rng(seed), []
    for speed_px in np.resize(SPEEDS_PX, count):
        rate_fps, (first_index, other_index) = (
            rng.choice([10, 30, 30, 30]),
            rng.choice(still_count, 2),
        )
        change = rng.choice(["none", "cut", "speed", "speed", "focus"])
        other_speed_px = rng.choice([0, *SPEEDS_PX]) if change in ("cut", "speed") else speed_px
        pans.append(
            Pan(
                (int(first_index), int(other_index if change == "cut" else first_index)),
                (float(speed_px), float(other_speed_px)),
                tuple(rng.permutation([0, 2 * (change == "focus")]).tolist()),
                round(rng.uniform(0.15, 0.85), 2),
                float(rng.choice([0, 0, 1, 3])),
                int(rng.choice([1, 4, 1000])),
                float(rng.choice([0, 0, 0.002])),
                int(rate_fps),
                int(rate_fps * rng.choice([2, 3, 5])),
            )
        )
    return pans


def render_pan(pan, still_paths, width_px=768, height_px=432):
    """Yield each yuv420p frame, with its detections."""
    rng, size_px = np.random.default_rng(0), np.array([width_px, height_px])
    segments = np.split(range(pan.frame_count), [int(pan.first_segment_fraction * pan.frame_count)])
    distance_px = 0.0
    for still_index, speed_px, blur_sigma_px, indices in zip(*pan[:3], segments, strict=True):
        bgr, boxes = _load_still(still_paths[still_index], 1.6 * size_px)
        bgr = cv2.GaussianBlur(bgr, (0, 0), blur_sigma_px) if blur_sigma_px else bgr
        still_size_px = np.array(bgr.shape[1::-1])
        distances_px = np.linalg.norm(boxes[:, :2] + boxes[:, 2:] - still_size_px, axis=1)
        boxes = boxes[np.argsort(distances_px)[: pan.max_box_count]]
        range_px = still_size_px - size_px
        for index in indices:
            # The camera reverses at the still's edges.
            distance_px += speed_px
            travel_px = range_px / 2 + distance_px * np.array([0.92, 0.39])
            corner_px = range_px - abs(travel_px % (2 * range_px) - range_px)
            scale = 1 + pan.zoom_per_frame * index
            shift_px = size_px / 2 - scale * (corner_px + size_px / 2)
            matrix = np.column_stack([scale * np.eye(2), shift_px])
            view = cv2.warpAffine(bgr, matrix, (width_px, height_px))
            pixels = cv2.cvtColor(view, cv2.COLOR_BGR2YUV_I420)
            if pan.noise_sigma:
                noise = pan.noise_sigma * rng.standard_normal((height_px, width_px), np.float32)
                pixels[:height_px] = np.rint(pixels[:height_px] + noise).clip(16, 235)
            detections = Detections.from_arrays(np.rint(scale * boxes + np.tile(shift_px, 2)))
            yield (
                av.VideoFrame.from_ndarray(pixels, format="yuv420p"),
                detections.clip_to_frame(width_px, height_px),
            )


def _load_still(path, min_size_px):
    """Return the image, enlarged to at least `min_size_px`, and its labelled boxes."""
    bgr = cv2.imread(path)
    scale = max(1, *(min_size_px / bgr.shape[1::-1]))
    labels = np.loadtxt(path.with_suffix(".txt"), delimiter=",", usecols=range(6), ndmin=2)
    corners, sizes = np.hsplit(labels[labels[:, 5] > 0, :4], 2)
    enlarged = cv2.resize(bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    return enlarged, scale * np.hstack([corners, corners + sizes])
