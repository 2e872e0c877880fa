"""Fusion of the candidate boxes of several passes into one box and one score for each target.

A target's evidence is the mean square root of its scores, over the passes that had it in view.
Most false positives appear at one scale only, so the passes that miss them lower their evidence.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wingline.vision.calibration import ScoreCalibration
from wingline.vision.detections import (
    Boxes,
    Detections,
    compute_box_areas,
    compute_intersection_areas,
    compute_iou,
)
from wingline.vision.postprocessing import apply_nms
from wingline.vision.tiles import SearchedRegion, find_enclosed_boxes

_CLUSTER_IOU = 0.4
# Two boxes with high scores are two targets, up to a larger overlap.
_DISTINCT_SCORE, _DISTINCT_IOU = 0.25, 0.55
# The size in the input at which a pass has half the weight.
_FUSION_SIZE_PX = 40
_MAX_SCORE = 0.99
# A proxy class only amplifies a score, and not in a close-up, where it is probably right.
_MAX_PROXY_FACTOR, _MAX_PROXY_SIZE_PX = 12, 160
_NESTED_FRACTION = 0.7
_NESTED_SCORE_FACTOR = 0.3


def compute_pass_weights(boxes: Boxes, scale: float, half_weight_size_px: float) -> NDArray[Any]:
    """Return how much a pass at `scale` says of each box: little if it is tiny in the input."""
    areas = compute_box_areas(boxes) * scale**2
    return np.asarray(areas / (areas + half_weight_size_px**2))


def fuse_passes(
    parts: Sequence[Detections],
    passes: Sequence[SearchedRegion],
    calibration: ScoreCalibration,
    class_ids: Sequence[int],
) -> Detections:
    """Return the targets of `class_ids` by descending raw score, which is the evidence squared."""
    candidates = Detections.merge(parts)
    candidates = candidates[np.isin(candidates.class_ids, class_ids)]
    leaders = _select_leaders(candidates, calibration.groups)
    count, groups = len(leaders), calibration.groups[leaders.class_ids]
    root_sums, weight_sums, box_sums = np.zeros(count), np.zeros(count), np.zeros((count, 4))
    votes = np.zeros((count, len(calibration.groups)))
    for part, (region, scale) in zip(parts, passes, strict=True):
        rows = np.flatnonzero(compute_intersection_areas(leaders.boxes, np.array([region])))
        scores, part_groups = np.zeros(count), calibration.groups[part.class_ids]
        ious = compute_iou(part.boxes, leaders.boxes[rows])
        is_overlapping = ious > _CLUSTER_IOU
        is_member = is_overlapping & (part_groups[:, None] == groups[rows])
        is_member &= np.isin(part.class_ids, class_ids)[:, None]
        members, owners = _assign_candidates(part, is_member * ious, rows)
        np.add.at(box_sums, owners, members.boxes * members.confidences[:, None])
        np.add.at(votes, (owners, members.class_ids), members.confidences)
        # A one-to-one head divides a target's score among its boxes, and other heads repeat it.
        accumulate = np.add.at if calibration.is_nms_free else np.maximum.at
        accumulate(scores, owners, members.confidences)
        is_proxy = np.isin(part.class_ids, calibration.proxy_ids)
        is_proxy &= compute_box_areas(part.boxes) * scale**2 < _MAX_PROXY_SIZE_PX**2
        is_member = is_overlapping & np.outer(is_proxy, groups[rows] == calibration.proxy_group)
        members, owners = _assign_candidates(part, is_member * ious, rows)
        max_scores = _MAX_PROXY_FACTOR * scores
        accumulate(scores, owners, members.confidences)
        scores = np.minimum(scores, max_scores)
        is_in_view = (scores > 0) | find_enclosed_boxes(leaders.boxes, region)
        weights = is_in_view * compute_pass_weights(leaders.boxes, scale, _FUSION_SIZE_PX)
        root_sums += weights * np.sqrt(scores.clip(max=_MAX_SCORE))
        weight_sums += weights
    is_valid = votes.any(axis=1)
    fused = Detections.from_arrays(
        box_sums[is_valid] / votes[is_valid].sum(axis=1, keepdims=True),
        (root_sums[is_valid] / weight_sums[is_valid]) ** 2,
        votes[is_valid].argmax(axis=1),
    )
    return fused[np.argsort(-fused.confidences, kind="stable")]


def penalize_nested_boxes(detections: Detections, groups: NDArray[Any]) -> Detections:
    """Lower the score of each box that is a part or a cluster of an earlier one of its group."""
    boxes, is_nested = detections.boxes, np.zeros(len(detections), np.bool_)
    areas, box_groups = compute_box_areas(boxes), groups[detections.class_ids]
    for start in range(0, len(boxes), step := 256):  # In blocks, to bound the memory.
        block, earlier = slice(start, start + step), slice(start + step)
        min_areas = np.minimum.outer(areas[block], areas[earlier])
        intersections = compute_intersection_areas(boxes[block], boxes[earlier])
        is_pair = intersections > _NESTED_FRACTION * min_areas
        is_pair &= box_groups[block, None] == box_groups[earlier]
        is_nested[block] = np.tril(is_pair, start - 1).any(axis=1)
    factors = np.where(is_nested, np.float32(_NESTED_SCORE_FACTOR), np.float32(1))
    return replace(detections, confidences=detections.confidences * factors)


def _select_leaders(candidates: Detections, groups: NDArray[Any]) -> Detections:
    """Return the highest-scoring box of each target."""
    strong = candidates[candidates.confidences >= _DISTINCT_SCORE]
    strong = apply_nms(strong, _DISTINCT_IOU, groups[strong.class_ids])
    leaders = apply_nms(candidates, _CLUSTER_IOU, groups[candidates.class_ids])
    return Detections.merge([strong, leaders[leaders.confidences < _DISTINCT_SCORE]])


def _assign_candidates(
    part: Detections, ious: NDArray[Any], rows: NDArray[np.intp]
) -> tuple[Detections, NDArray[np.intp]]:
    """Return the candidates with a nonzero IoU, and for each the closest of the leaders `rows`."""
    indices = np.flatnonzero(ious.any(axis=1))
    return part[indices], rows[ious[indices].argmax(axis=1)] if len(indices) else indices
