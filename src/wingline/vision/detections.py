"""The detections of one frame as parallel arrays, and box geometry."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wingline.errors import InputError

Boxes = NDArray[np.float32]
Image = NDArray[Any]
Mask = NDArray[np.bool_]

MOTION_CLASS_ID = -1
ANOMALY_CLASS_ID = -2
UNCLASSIFIED_NAMES_BY_ID = {MOTION_CLASS_ID: "motion", ANOMALY_CLASS_ID: "anomaly"}
UNTRACKED_ID = -1


@dataclass(frozen=True, eq=False)
class Detections:
    """One row for each target. It supports NumPy's row indexing.

    >>> detections = Detections.from_arrays([[0, 0, 8, 8], [20, 0, 30, 9]], [0.9, 0.2])
    >>> len(detections[detections.confidences > 0.5])
    1
    """

    boxes: Boxes
    """Left, top, right and bottom, in pixels."""
    confidences: NDArray[np.float32]
    class_ids: NDArray[np.int32]
    """Indices into the model's class names, or a key of UNCLASSIFIED_NAMES_BY_ID."""
    track_ids: NDArray[np.int32]
    still: Mask
    """Whether the target has been stationary in the frame for two seconds."""
    velocities: NDArray[np.float32]
    """Rightward and downward, in pixels per second."""

    @classmethod
    def from_arrays(
        cls,
        boxes: ArrayLike,
        confidences: ArrayLike = 1.0,
        class_ids: ArrayLike = MOTION_CLASS_ID,
        track_ids: ArrayLike = UNTRACKED_ID,
        still: ArrayLike = False,
        velocities: ArrayLike = 0.0,
    ) -> Detections:
        """Create detections from lists or arrays. A scalar is broadcast to every box."""
        corners = np.asarray(boxes, np.float32).reshape(-1, 4)
        count = len(corners)
        return cls(
            corners,
            np.full(count, confidences, np.float32),
            np.full(count, class_ids, np.int32),
            np.full(count, track_ids, np.int32),
            np.full(count, still, np.bool_),
            np.full((count, 2), velocities, np.float32),
        )

    @classmethod
    def create_empty(cls) -> Detections:
        return cls.from_arrays([])

    @classmethod
    def merge(cls, parts: Sequence[Detections]) -> Detections:
        columns = zip(*(vars(part).values() for part in parts or [cls.create_empty()]), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: int | slice | ArrayLike) -> Detections:
        if isinstance(rows, int | np.integer):
            rows = [int(rows)]
        return Detections(*(column[rows] for column in vars(self).values()))

    def iter_rows(self) -> Iterator[tuple[Any, ...]]:
        """Yield each target's fields in declaration order, as built-in Python values."""
        return zip(*(column.tolist() for column in vars(self).values()), strict=True)

    def clip_to_frame(self, width: int, height: int) -> Detections:
        """Clip the boxes to the frame, and drop those that are outside it."""
        boxes = self.boxes.clip(0, np.array([width, height, width, height], np.float32))
        return replace(self, boxes=boxes)[(compute_box_sizes(boxes) > 0).all(axis=1)]


def convert_to_bgr(image: Image) -> Image:
    """Convert a grayscale, BGR or BGRA array to 8-bit BGR. Reject any other value."""
    is_numeric = isinstance(image, np.ndarray) and image.dtype.kind in "uif" and image.size
    if not (is_numeric and image.ndim > 1 and image.shape[2:] in ((), (1,), (3,), (4,))):
        actual = f"{image.dtype} {image.shape}" if hasattr(image, "shape") else type(image).__name__
        raise InputError(f"a frame must be a numeric array of height x width x 3, not {actual}")
    image = np.atleast_3d(image)[..., :3]
    if image.dtype != np.uint8:
        from wingline.vision.tone_mapping import ToneMapper  # It loads OpenCV.

        image = ToneMapper().convert_frame(image)
    return np.ascontiguousarray(image) if image.shape[2] == 3 else image.repeat(3, axis=2)


def get_class_name(class_names: Sequence[str], class_id: int) -> str:
    return UNCLASSIFIED_NAMES_BY_ID[class_id] if class_id < 0 else class_names[class_id]


def compute_box_sizes(boxes: Boxes) -> NDArray[np.float32]:
    return boxes[..., 2:] - boxes[..., :2]


def compute_box_centers(boxes: Boxes) -> NDArray[np.float32]:
    return (boxes[..., :2] + boxes[..., 2:]) / np.float32(2)


def compute_box_areas(boxes: Boxes) -> NDArray[np.float32]:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def expand_boxes(boxes: Boxes, margins_px: ArrayLike) -> Boxes:
    """Add a margin on every side. `margins_px` is a scalar, or has one value for each box."""
    return (boxes + np.reshape(margins_px, (-1, 1)) * [-1, -1, 1, 1]).astype(np.float32)


def compute_enclosing_box(boxes: Boxes) -> Boxes:
    return np.hstack([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def compute_intersection_areas(first: Boxes, second: Boxes) -> NDArray[np.float32]:
    """Return the pairwise matrix, with a row for each of `first` and a column for `second`."""
    top_left = np.maximum(first[:, None, :2], second[None, :, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[None, :, 2:])
    sizes = np.maximum(bottom_right - top_left, 0)
    return sizes[..., 0] * sizes[..., 1]


def compute_containment_ratios(first: Boxes, second: Boxes) -> NDArray[np.float32]:
    """Return the pairwise intersection over the area of the smaller box."""
    min_areas = np.minimum.outer(compute_box_areas(first), compute_box_areas(second))
    return compute_intersection_areas(first, second) / min_areas.clip(1e-9)


def compute_iou(first: Boxes, second: Boxes) -> NDArray[np.float32]:
    """Return the pairwise intersection over union."""
    intersections = compute_intersection_areas(first, second)
    unions = compute_box_areas(first)[:, None] + compute_box_areas(second) - intersections
    return intersections / unions.clip(1e-9)
