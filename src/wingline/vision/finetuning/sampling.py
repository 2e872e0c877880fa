"""What a sample of a data set's images determines: the training scale, and the images to score."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from math import prod

import numpy as np

from wingline.errors import InputError
from wingline.vision.detections import Detections, compute_box_sizes
from wingline.vision.finetuning.dataset import LabelledImage
from wingline.vision.images import decode_image

_SCALE_SAMPLE_COUNT = 64
# The network's finest grid has cells of 8 pixels. A larger size costs more in training and in use.
_SMALL_TARGET_SIZE_PX, _SMALL_TARGET_PERCENTILE = 20, 25
_MAX_LARGE_TARGET_SIZE_PX, _LARGE_TARGET_PERCENTILE = 160, 90
_MAX_SCALE = 2.0
_MIN_VALIDATION_IMAGE_COUNT = 4

_log = logging.getLogger(__name__)


def select_scale(images: Sequence[LabelledImage]) -> tuple[float, float]:
    """Return the input pixels per image pixel, and the median target's size in input pixels."""
    labelled = [image for image in images if len(image.boxes)]
    sample = islice(_iter_shuffled_shapes(labelled), _SCALE_SAMPLE_COUNT)
    labels = Detections.merge([image.to_detections(shape) for image, shape in sample])
    if not len(labels):
        raise InputError("none of the labelled training images can be decoded")
    small_px, median_px, large_px = np.percentile(
        compute_box_sizes(labels.boxes).max(axis=1),
        [_SMALL_TARGET_PERCENTILE, 50, _LARGE_TARGET_PERCENTILE],
    ).tolist()
    scale = min(_SMALL_TARGET_SIZE_PX / small_px, _MAX_LARGE_TARGET_SIZE_PX / large_px, _MAX_SCALE)
    return scale, median_px * scale


def select_validation_images(
    images: Sequence[LabelledImage], scale: float, input_size: tuple[int, int], pass_count: float
) -> list[LabelledImage]:
    """Return as many images as `pass_count` forward passes cover, in a fixed random order."""
    selected, has_labels = list[LabelledImage](), False
    for image, shape in _iter_shuffled_shapes(images):
        selected.append(image)
        has_labels |= len(image.boxes) > 0
        pass_count -= max(1, prod(shape[:2]) * scale**2 / prod(input_size))
        if pass_count <= 0 and has_labels and len(selected) >= _MIN_VALIDATION_IMAGE_COUNT:
            break
    if not has_labels:
        raise InputError("none of the labelled validation images can be decoded")
    return selected


def _iter_shuffled_shapes(
    images: Sequence[LabelledImage],
) -> Iterator[tuple[LabelledImage, tuple[int, ...]]]:
    for index in np.random.default_rng(0).permutation(len(images)):
        try:
            yield images[index], decode_image(images[index].path).shape
        except InputError as error:
            _log.warning("%s; skipping it", error)
