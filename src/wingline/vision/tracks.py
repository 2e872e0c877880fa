"""The track table, and the updates of its boxes from optical flow and from detections."""

from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wingline.vision.camera_motion import (
    BOX_POINT_COUNT,
    Transform,
    compute_box_points,
    compute_median_shifts,
    track_box_points,
)
from wingline.vision.detections import (
    Boxes,
    Detections,
    Image,
    Mask,
    compute_box_areas,
    compute_box_centers,
    compute_box_sizes,
    compute_intersection_areas,
)

TrackTable = NDArray[Any]
RowIndices = NDArray[np.intp]

_TRACK_DTYPE = np.dtype(
    [
        ("id", np.int32),  # 0 until the first confirmation.
        ("box", np.float32, 4),
        ("box_weight", np.float32),  # The decaying total weight of the detections in `box`.
        ("reliable_size", np.float32, 2),  # At the last reliable detection.
        ("velocity", np.float32, 2),  # Relative to the ground.
        ("ground_velocity", np.float32, 2),  # Of the ground, relative to the frame.
        ("class_id", np.int32),
        ("class_margin", np.float32),
        ("drift", np.float32, 2),  # The movement over the ground since the last detection.
        ("evidence", np.float32),  # The weighted moving mean of its scores' square roots.
        ("evidence_weight", np.float32),  # The decaying total weight of the passes in `evidence`.
        ("score_sum", np.float32),
        ("miss_weight", np.float32),  # The total weight of the passes since the last detection.
        ("motion_count", np.int32),  # Matches with a motion blob.
        ("detected_s", np.float64),
        ("reliable_s", np.float64),
        ("moved_s", np.float64),
        ("coasted_s", np.float64),
        ("inspected_s", np.float64),  # When it was last entirely inside a tile or crop.
        ("is_steady", np.bool_),  # Its flow has agreed with its velocity.
        ("confirmed", np.bool_),
        ("established", np.bool_),  # Detected so consistently that a miss implies an occlusion.
    ]
)

# In pass weights: about one for each pass at a useful scale.
_EVIDENCE_MEMORY, _NEUTRAL_WEIGHT = 5.0, 1.3
_EVIDENCE_MARGIN = 0.08
# A larger sudden change of velocity means that the flow has locked on to an occluder.
_MAX_JUMP_PX, _MAX_JUMP_SIZES_PER_S = 1.2, 1.5
_MIN_MOVING_SPEED_PX_PER_S = 8.0
_MIN_INLIER_COUNT = 4
_MIN_OCCLUSION_TIME_S = 0.25
_POSITION_GAIN = 0.8
_ESTABLISHED_SCORE = 0.5
_ESTABLISHED_WEIGHT = 0.02
_MIN_RELIABLE_SIZE_FRACTION = 0.7
_VELOCITY_TIME_CONSTANT_S = 0.35
_COASTING_TIME_CONSTANT_S = 2.0
_SHAPE_TIME_CONSTANT_S = 0.4


def create_tracks(detections: Detections, time_s: float) -> TrackTable:
    tracks = np.zeros(len(detections), _TRACK_DTYPE)
    tracks["box"], tracks["velocity"] = detections.boxes, detections.velocities
    tracks["class_id"] = detections.class_ids
    tracks["inspected_s"] = time_s
    tracks["detected_s"] = tracks["reliable_s"] = tracks["moved_s"] = tracks["coasted_s"] = -inf
    return tracks


def add_evidence(tracks: TrackTable, scores: NDArray[Any], weights: NDArray[Any]) -> None:
    """Record one pass's score for every track. A track that was out of view has a weight of 0."""
    totals = tracks["evidence_weight"] * np.exp(-weights / _EVIDENCE_MEMORY) + weights
    tracks["evidence"] += weights / totals.clip(1e-9) * (np.sqrt(scores) - tracks["evidence"])
    tracks["evidence_weight"] = totals
    tracks["score_sum"] += scores


def compute_track_scores(tracks: TrackTable) -> NDArray[np.float32]:
    """Return the evidence as a raw score, which rises with the number of passes that agree."""
    margins = _EVIDENCE_MARGIN * (1 / tracks["evidence_weight"].clip(0.5) - 1 / _NEUTRAL_WEIGHT)
    # Repetition raises only a low score, and never creates one.
    margins = np.maximum(margins, margins * (1 - 2 * tracks["evidence"]).clip(0))
    margins *= tracks["evidence"] > 0
    return (tracks["evidence"] - margins).clip(0, 0.995) ** 2


def propagate_tracks(
    tracks: TrackTable,
    previous: Image,
    current: Image,
    scale: float,
    motion: Transform,
    step_s: float,
) -> Mask:
    """Move the boxes to `current`, and return which had valid optical flow. The others coast.

    Both images, and the camera's `motion` between them, are at `scale` times the frame's size.
    """
    boxes = tracks["box"] * scale
    centers, sizes = compute_box_centers(boxes), compute_box_sizes(boxes)
    ground_shifts = centers @ motion[:, :2].T + motion[:, 2] - centers
    expected = tracks["velocity"] * (scale * step_s)
    shifts, is_valid = track_box_points(previous, current, boxes, ground_shifts + expected)
    shifts -= ground_shifts[:, None]
    # On a moving target, a point that moves with the ground is background or an occluder.
    is_moving = _compute_norms(expected) > _MIN_MOVING_SPEED_PX_PER_S * step_s
    is_static_point = _compute_norms(shifts) < _compute_norms(shifts - expected[:, None])
    is_valid &= ~(is_moving[:, None] & is_static_point)
    is_valid &= ~_find_covered_points(tracks)
    medians = compute_median_shifts(shifts, is_valid)
    tolerances_px = 0.7 + 0.05 * sizes.min(axis=1, keepdims=True)
    is_valid &= np.abs(shifts - medians[:, None]).max(axis=2) < tolerances_px
    has_flow = is_valid.sum(axis=1) >= _MIN_INLIER_COUNT
    max_jumps_px = _MAX_JUMP_PX + _MAX_JUMP_SIZES_PER_S * step_s * sizes.max(axis=1)
    jumps = _compute_norms(medians - expected) / max_jumps_px
    has_flow &= ~tracks["is_steady"] | (jumps < 1)
    tracks["is_steady"] |= has_flow & (jumps < 0.3) & (tracks["score_sum"] > 0)

    coasting_shifts = expected * np.exp(-step_s / _COASTING_TIME_CONSTANT_S)
    target_shifts = np.where(has_flow[:, None], medians, coasting_shifts)
    gains = np.where(has_flow, step_s / (step_s + _VELOCITY_TIME_CONSTANT_S), 1)[:, None]
    tracks["velocity"] += gains * (target_shifts - expected) / (scale * step_s)
    tracks["ground_velocity"] = ground_shifts / (scale * step_s)
    tracks["box_weight"] *= np.exp(-step_s / _SHAPE_TIME_CONSTANT_S)
    tracks["drift"] += target_shifts / scale
    centers += ground_shifts + target_shifts
    half_sizes = sizes / 2 * np.hypot(*motion[0, :2])
    tracks["box"] = np.hstack([centers - half_sizes, centers + half_sizes]) / scale
    return has_flow


def shift_tracks_to_boxes(
    tracks: TrackTable, rows: RowIndices, boxes: Boxes, weights: NDArray[Any]
) -> Boxes:
    """Apply and return the minimum shifts that nest each track and its box, a part or a group."""
    offsets = boxes - tracks["box"][rows]
    top_left, bottom_right = offsets[:, :2], offsets[:, 2:]
    min_shifts = np.clip(0, np.minimum(top_left, bottom_right), np.maximum(top_left, bottom_right))
    shifts = _POSITION_GAIN * weights[:, None] * min_shifts
    tracks["box"][rows] += np.tile(shifts, 2)
    return shifts


def update_matched_tracks(
    tracks: TrackTable,
    rows: RowIndices,
    matches: Detections,
    is_truncated: Mask,
    is_reliable: Mask,
    time_s: float,
) -> None:
    """Update the position, shape and class of the tracks in `rows` from their `matches`.

    `is_truncated` marks the box sides on a region's border, which are ignored. `is_reliable` marks
    the boxes whose score is high enough to accept their size.
    """
    measured = np.where(is_truncated, tracks["box"][rows], matches.boxes)
    scores, is_established = matches.confidences, tracks["established"][rows]
    # A low score has little weight on an established track, even long after the last high one.
    baselines = np.maximum(tracks["evidence"][rows] ** 2, is_established * _ESTABLISHED_SCORE)
    position_weights = np.sqrt(scores / np.maximum(baselines, scores))
    shifts = shift_tracks_to_boxes(tracks, rows, measured, position_weights)
    is_coasting = tracks["coasted_s"][rows] == time_s
    tracks["is_steady"][rows] &= ~is_coasting
    tracks["velocity"][rows] += is_coasting[:, None] * shifts / _VELOCITY_TIME_CONSTANT_S

    # A box that extends beyond its track often includes a shadow or a neighbor.
    boxes = tracks["box"][rows]
    overlap = compute_intersection_areas(boxes, measured).diagonal() / compute_box_areas(measured)
    weights = scores**2 * overlap**4 * np.where(is_truncated.any(axis=1), 0.1, 1) + 1e-9
    tracks["box_weight"][rows] += weights
    gains = weights / (tracks["box_weight"][rows] + is_established * _ESTABLISHED_WEIGHT)
    updated = boxes + gains[:, None] * (measured - boxes)
    # Partial detections, such as a head, must not shrink the box of an occluded person.
    min_sizes = _MIN_RELIABLE_SIZE_FRACTION * tracks["reliable_size"][rows]
    is_shrunk = (compute_box_sizes(updated) < np.minimum(min_sizes, compute_box_sizes(boxes))).any(
        1
    )
    tracks["box"][rows] = np.where((is_shrunk & ~is_reliable)[:, None], boxes, updated)
    tracks["reliable_size"][rows[is_reliable]] = compute_box_sizes(updated[is_reliable])
    tracks["reliable_s"][rows[is_reliable]] = time_s

    # A weighted majority vote, so that the class does not alternate between car and truck.
    class_ids = tracks["class_id"][rows]
    votes = np.where(class_ids == matches.class_ids, scores, -scores)
    margins = tracks["class_margin"][rows] + votes
    tracks["class_id"][rows] = np.where(margins < 0, matches.class_ids, class_ids)
    tracks["class_margin"][rows] = np.minimum(np.abs(margins), 3)


def _find_covered_points(tracks: TrackTable) -> Mask:
    """Return which flow points of established tracks are on a target that is detected better."""
    is_covered = np.zeros((len(tracks), BOX_POINT_COUNT), np.bool_)
    others = tracks[tracks["reliable_s"] > -inf]
    rows = np.flatnonzero(tracks["established"])
    points = compute_box_points(tracks["box"][rows])[:, :, None]
    is_inside = ((points > others["box"][:, :2]) & (points < others["box"][:, 2:])).all(axis=3)
    is_better = others["reliable_s"] > tracks["reliable_s"][rows, None] + _MIN_OCCLUSION_TIME_S
    is_covered[rows] = (is_inside & is_better[:, None]).any(axis=2)
    return is_covered


def _compute_norms(vectors: NDArray[Any]) -> NDArray[Any]:
    return np.hypot(vectors[..., 0], vectors[..., 1])
