"""Conversion of 16-bit and floating-point images, such as a thermal camera's, to 8 bits."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_CORE_PERCENTILES = (0.5, 99.5)
_TAIL_KNEE_FRACTION = 0.25
_MAX_MAGNITUDE = 1e30  # GeoTIFF writers mark missing data with the limits of float32.
_MIN_DATA_FRACTION = 0.1
_MAX_SAMPLE_COUNT = 50_000
_ADAPTATION_RATE = 0.05


class ToneMapper:
    """Stretches the values that occur in a sequence of frames to the range of 0 to 255.

    The central 99% of the values map linearly, and the rest logarithmically. So a person of a few
    pixels stays the brightest thing in a cold scene, and a fire does not make the rest black.
    The range follows the scene gradually, because flicker would look like motion.
    """

    def __init__(self) -> None:
        self._levels: NDArray[np.float64] | None = None

    def convert_frame(self, image: NDArray[Any]) -> NDArray[np.uint8]:
        """Return a uint8 array of the same shape, in which NaN and infinity are 0."""
        is_valid = np.abs(values := image.astype(np.float32)) < _MAX_MAGNITUDE
        if not is_valid.any():
            return np.zeros(image.shape, np.uint8)
        if not is_valid.all():
            values[~is_valid] = values[is_valid].min()
        levels, previous = _measure_levels(values), self._levels
        if previous is not None and np.abs(levels - previous).max() < np.ptp(previous) / 2:
            levels = previous + _ADAPTATION_RATE * (levels - previous)
        self._levels = levels
        minimum, low, high, maximum = levels.tolist()
        if minimum == maximum:
            return (255 * (values > maximum)).astype(np.uint8)
        knee = _TAIL_KNEE_FRACTION * (high - low or maximum - minimum)
        black, white = _compress_tails(levels[[0, 3]], low, high, knee).tolist()
        compressed = _compress_tails(values.clip(minimum, maximum), low, high, knee)
        return ((compressed - black) * (255 / (white - black)) + 0.5).astype(np.uint8)


def _measure_levels(values: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the minimum, the two core percentiles and the maximum."""
    # The median filter removes dead and stuck pixels.
    filtered = cv2.medianBlur(values, 3).ravel()
    # The lowest value may fill an area without data, such as an orthomosaic's border.
    if len(data := filtered[filtered > filtered.min()]) < _MIN_DATA_FRACTION * len(filtered):
        data = filtered
    low, high = np.percentile(data[:: 1 + len(data) // _MAX_SAMPLE_COUNT], _CORE_PERCENTILES)
    return np.array([data.min(), low, high, data.max()], np.float64)


def _compress_tails(values: NDArray[Any], low: float, high: float, knee: float) -> NDArray[Any]:
    core = values.clip(low, high)
    excess = values - core
    return core - low + np.copysign(knee * np.log1p(np.abs(excess) / knee), excess)
