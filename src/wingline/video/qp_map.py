"""The QP of each block, from the fraction of it that boxes cover."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from wingline.video.block_coder import BLOCK_SIZE_PX, MAX_QP

CoverageMap = NDArray[np.float64]

_GRID_SIZE = 4  # Coverage cells along a block's side.
_NEIGHBOR_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_MAX_STEP_QP = 14


def compute_block_coverage(boxes: NDArray[np.floating], width: int, height: int) -> CoverageMap:
    """Return the fraction of each block that is inside a box."""
    rows, columns = -(-height // BLOCK_SIZE_PX), -(-width // BLOCK_SIZE_PX)
    cells = np.zeros((rows * _GRID_SIZE, columns * _GRID_SIZE), np.uint8)
    scaled = (boxes * (_GRID_SIZE / BLOCK_SIZE_PX)).clip(0, max(cells.shape))
    edges = np.column_stack([np.floor(scaled[:, :2]), np.ceil(scaled[:, 2:])]).astype(int)
    for left, top, right, bottom in edges.tolist():
        cells[top:bottom, left:right] = 1
    return (
        cells.reshape(rows, _GRID_SIZE, -1).sum(1).reshape(rows, columns, _GRID_SIZE).sum(2)
        / _GRID_SIZE**2
    )


def compute_block_qps(
    coverage: CoverageMap, target_qp: ArrayLike, background_qp: ArrayLike
) -> NDArray[np.int32]:
    """Weigh each block's error by its mix of target and background. Three QP halve the weight."""
    target, background = (2 ** (-np.asarray(qp) / 3) for qp in (target_qp, background_qp))
    qps = -3 * np.log2(coverage * target + (1 - coverage) * background)
    # Deblocking uses the mean QP of two neighbors, so a high one blurs a target's border.
    qps = np.minimum(qps, cv2.erode(qps, _NEIGHBOR_KERNEL) + _MAX_STEP_QP)
    return np.rint(qps).clip(0, MAX_QP).astype(np.int32)
