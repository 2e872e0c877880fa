"""Training batches: mosaics of augmented patches, most of which contain a target."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, get_worker_info

from wingline.errors import InputError
from wingline.vision.detections import Detections, Image, compute_box_areas, compute_box_centers
from wingline.vision.finetuning.dataset import LabelledImage
from wingline.vision.images import load_image
from wingline.vision.inference import PADDING_VALUE

Batch = dict[str, torch.Tensor]
"""The keys that ultralytics' loss reads: `img`, `batch_idx`, `cls` and `bboxes`."""

_ROW_COUNT, _COLUMN_COUNT = 2, 4
_TARGET_PATCH_FRACTION = 0.8
_MAX_SCALE_JITTER = 1.3
_MIN_VISIBLE_FRACTION = 0.35
_MIN_SIDE_PX = 2
_POOL_SIZE_BYTES = 400 * 2**20
_INITIAL_POOL_LENGTH = 16
_DECODED_IMAGES_PER_MOSAIC = 2

_log = logging.getLogger(__name__)


class MosaicBatches(IterableDataset[Batch]):
    """An endless stream of batches, whose images are magnified by about `scale`.

    Aerial images are mostly background, so patches around targets give several times the labels
    per pixel. Patches come from a pool of recent images, so that each decoding serves several.
    """

    def __init__(
        self,
        image_sets: Sequence[Sequence[LabelledImage]],
        scale: float,
        input_size: tuple[int, int],
        batch_size: int,
        seed: int,
    ) -> None:
        self._image_sets, self._scale, self._input_size = image_sets, scale, input_size
        self._batch_size, self._seed = batch_size, seed

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        rng = np.random.default_rng([self._seed, worker.id if worker else 0])
        pools = [_ImagePool(images, self._scale, rng) for images in self._image_sets]
        # By the square root, a few sightings beside a large data set still get a useful share.
        weights = np.sqrt([len(images) for images in self._image_sets])

        def sample_pool() -> _ImagePool:
            return pools[rng.choice(len(pools), p=weights / weights.sum())]

        height, width = self._input_size
        while True:
            for pool in pools:
                pool.load_images(_DECODED_IMAGES_PER_MOSAIC * self._batch_size)
            bgr = np.empty((self._batch_size, height, width, 3), np.uint8)
            labels = [_draw_mosaic(canvas, sample_pool, rng) for canvas in bgr]
            merged = Detections.merge(labels)
            corners = (merged.boxes / [width, height, width, height]).astype(np.float32)
            boxes = np.hstack([compute_box_centers(corners), corners[:, 2:] - corners[:, :2]])
            indices = np.repeat(np.arange(len(labels)), [len(part) for part in labels])
            yield {
                "img": torch.from_numpy(bgr[..., ::-1].copy()),
                "batch_idx": torch.from_numpy(indices).float(),
                "cls": torch.from_numpy(merged.class_ids).float(),
                "bboxes": torch.from_numpy(boxes),
            }


class _ImagePool:
    """The most recently decoded images, which are read in a random order."""

    def __init__(
        self, images: Sequence[LabelledImage], scale: float, rng: np.random.Generator
    ) -> None:
        self._rng, self._reduction = rng, min(1.0, scale * _MAX_SCALE_JITTER)
        self._pending = deque(images[index] for index in rng.permutation(len(images)))
        self._entries: deque[tuple[LabelledImage, Image, Detections]] = deque()
        self.scale = scale / self._reduction
        """The magnification that remains after large images were reduced to save memory."""
        self.load_images(_INITIAL_POOL_LENGTH)

    def load_images(self, count: int) -> None:
        for _ in range(min(count, len(self._pending))):
            image = self._pending.popleft()
            try:
                bgr = load_image(image.path)
            except InputError as error:
                _log.warning("%s; skipping it", error)
                continue
            if self._reduction < 1:
                size = np.ceil(np.multiply(bgr.shape[1::-1], self._reduction)).astype(int)
                bgr = cv2.resize(bgr, size.tolist(), interpolation=cv2.INTER_AREA)
            self._entries.append((image, bgr, image.to_detections(bgr.shape)))
        if not self._entries:
            raise InputError("the training images cannot be decoded")
        while sum(entry[1].nbytes for entry in self._entries) > _POOL_SIZE_BYTES:
            if len(self._entries) == 1:
                break
            self._pending.append(self._entries.popleft()[0])

    def sample_image(self, needs_target: bool) -> tuple[Image, Detections]:
        weights = np.array([len(labels) for _, _, labels in self._entries]) ** 0.5
        probabilities = weights / weights.sum() if needs_target and weights.any() else None
        return self._entries[self._rng.choice(len(weights), p=probabilities)][1:]


def _draw_mosaic(
    canvas: Image, sample_pool: Callable[[], _ImagePool], rng: np.random.Generator
) -> Detections:
    parts = []
    for top, bottom in _split_randomly(canvas.shape[0], _ROW_COUNT, rng):
        for left, right in _split_randomly(canvas.shape[1], _COLUMN_COUNT, rng):
            labels = _draw_patch(canvas[top:bottom, left:right], sample_pool(), rng)
            labels.boxes[:] += np.array([left, top] * 2, np.float32)
            parts.append(labels)
    return Detections.merge(parts)


def _split_randomly(length: int, count: int, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
    borders = (np.arange(1, count) + rng.uniform(-0.3, 0.3, count - 1)) * length / count
    return pairwise([0, *borders.astype(int).tolist(), length])


def _draw_patch(patch: Image, pool: _ImagePool, rng: np.random.Generator) -> Detections:
    """Fill `patch` with a random part of an image, and return the labels in its coordinates."""
    needs_target = rng.random() < _TARGET_PATCH_FRACTION
    bgr, labels = pool.sample_image(needs_target)
    height, width = patch.shape[:2]
    scale = pool.scale * _MAX_SCALE_JITTER ** rng.uniform(-1, 1)
    size, image_size = np.array([width, height]), np.array(bgr.shape[1::-1]) * scale
    slack = image_size - size
    if needs_target and len(labels):
        center = rng.choice(compute_box_centers(labels.boxes)) * scale
        origin = center - size * rng.uniform(0.1, 0.9, 2)
    else:
        origin = slack * rng.random(2)
    origin = origin.clip(np.minimum(slack, 0), np.maximum(slack, 0))
    # OpenCV's coordinates are those of pixel centers, and the labels' those of pixel corners.
    transform = np.column_stack([np.eye(2) * scale, (scale - 1) / 2 - origin])
    pixels = cv2.warpAffine(bgr, transform, (width, height), borderValue=(PADDING_VALUE,) * 3)
    boxes = (labels.boxes * scale - np.tile(origin, 2)).astype(np.float32)
    if rng.random() < 0.5:
        pixels, boxes[:, [0, 2]] = cv2.flip(pixels, 1), width - boxes[:, [2, 0]]
    patch[:] = cv2.transform(pixels, _sample_color_transform(rng))
    clipped = boxes.clip(0, np.tile(size, 2)).astype(np.float32)
    is_visible = compute_box_areas(clipped) >= _MIN_VISIBLE_FRACTION * compute_box_areas(boxes)
    is_visible &= (clipped[:, 2:] - clipped[:, :2] >= _MIN_SIDE_PX).all(axis=1)
    return Detections.from_arrays(clipped[is_visible], 1, labels.class_ids[is_visible])


def _sample_color_transform(rng: np.random.Generator) -> NDArray[np.float64]:
    """Return a 3x4 affine transform that changes saturation, contrast and brightness."""
    saturation, gain = rng.uniform([0.7, 0.75], [1.3, 1.25])
    matrix = gain * (saturation * np.eye(3) + (1 - saturation) / 3)
    return np.column_stack([matrix, np.full(3, rng.uniform(-15, 15))])
