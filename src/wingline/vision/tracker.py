"""Track association, confirmation and expiry, from detection scores and motion over time."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from wingline.vision.calibration import DEFAULT_CONFIDENCE, ScoreCalibration
from wingline.vision.camera_motion import Transform
from wingline.vision.detections import (
    MOTION_CLASS_ID,
    Boxes,
    Detections,
    Image,
    Mask,
    compute_box_areas,
    compute_box_sizes,
    compute_containment_ratios,
    compute_enclosing_box,
    compute_iou,
    expand_boxes,
)
from wingline.vision.fusion import compute_pass_weights
from wingline.vision.tiles import Region, SearchedRegion, find_truncated_sides
from wingline.vision.tracks import (
    RowIndices,
    TrackTable,
    add_evidence,
    compute_track_scores,
    create_tracks,
    propagate_tracks,
    shift_tracks_to_boxes,
    update_matched_tracks,
)

# Confidences, as multiples of `confidence_threshold`.
_MATCH_RATIO = 0.1  # Updates an existing track.
_NEW_TRACK_RATIO = 0.5  # Starts an unconfirmed track.
_SUSTAINED_RATIO = 0.8  # Keeps a track confirmed, without motion.
# Raw scores, and their sums.
_RELIABLE_SCORE, _HIGH_SCORE = 0.375, 0.5
_SCORE_SUM_TO_CLASSIFY = 0.2
_SCORE_SUM_TO_ESTABLISH = 2.0
_MISS_SCORE_FRACTION = 0.1  # Of the track's score. A lower match counts as a miss.

_MOTION_BOX_GAIN = 0.3
_MATCH_IOU = 0.25
_DUPLICATE_IOU = 0.6
_NESTED_CONTAINMENT = 0.6
_DOMINATED_SCORE_FRACTION = 0.4
_HALF_WEIGHT_SIZE_PX = 15
_MAX_MISS_WEIGHT = 2.2
_MOTION_COUNT_TO_CONFIRM = 3
_MOTION_COUNT_TO_ESTABLISH = 10
_MAX_TRACK_COUNT = 1000
# The time for which a track outlives its last evidence.
_EVIDENCE_TIMEOUT_S = 0.5
_MOVING_OCCLUSION_TIMEOUT_S = 0.8
_STATIONARY_OCCLUSION_TIMEOUT_S = 4.0
_SCENE_TIME_CONSTANT_S = 30.0
_ESTABLISHED_TIMEOUT_S = 6.0  # Low scores alone must not sustain a track indefinitely.


class ObjectTracker:
    """For each frame, call `predict_tracks` or `reset`, any `observe_*`, then `finalize_frame`."""

    def __init__(self, calibration: ScoreCalibration, ids: Iterator[int] | None = None) -> None:
        """Trackers that share `ids` never assign the same id."""
        self.calibration, self.confidence_threshold = calibration, DEFAULT_CONFIDENCE
        self._tracks = create_tracks(Detections.create_empty(), 0.0)
        self._time_s = self._top_person_score = 0.0
        self._ids = ids or count(1)

    @property
    def confirmed_boxes(self) -> Boxes:
        return self._tracks["box"][self._tracks["confirmed"]]

    def reset(self, time_s: float) -> None:
        """Delete every track. Ids are not reused."""
        self._tracks, self._time_s, self._top_person_score = self._tracks[:0], time_s, 0.0

    def predict_tracks(
        self, previous: Image, current: Image, scale: float, camera_motion: Transform, time_s: float
    ) -> None:
        step_s, self._time_s = max(time_s - self._time_s, 1e-3), time_s
        has_flow = propagate_tracks(self._tracks, previous, current, scale, camera_motion, step_s)
        self._tracks["coasted_s"][~has_flow] = time_s
        self._top_person_score *= np.exp(-step_s / _SCENE_TIME_CONSTANT_S)

    def select_priority_box(self) -> Boxes | None:
        """Return the box to crop next, preferring old inspections, low scores and motion."""
        tracks, is_moving = self._tracks, self._get_ages_s("moved_s") < _EVIDENCE_TIMEOUT_S
        priorities = self._get_ages_s("inspected_s") * (1 - tracks["evidence"] ** 2) + 1e-6
        priorities *= np.where(is_moving, 3, tracks["confirmed"])
        priorities *= 1 + 3 * (tracks["miss_weight"] * tracks["evidence"])
        return tracks["box"][np.argmax(priorities)] if priorities.any() else None

    def observe_detections(
        self, detections: Detections, searched: SearchedRegion, frame: Region
    ) -> None:
        """Update the tracks in a pass's region with their raw scores, and add new tracks."""
        tracks, (region, scale) = self._tracks, searched
        detections = detections[self._compute_ratios(detections, frame) >= _MATCH_RATIO]
        confidences, boxes = detections.confidences, detections.boxes
        is_dominated = confidences < _DOMINATED_SCORE_FRACTION * confidences[:, None]
        is_dominated &= compute_containment_ratios(boxes, boxes) > _NESTED_CONTAINMENT
        detections = detections[~is_dominated.any(axis=0)]
        clipped_boxes = _clip_boxes(tracks["box"], region)
        areas = compute_box_areas(_clip_boxes(tracks["box"], frame)).clip(1e-3)
        visibility = compute_box_areas(clipped_boxes) / areas
        score_weights = 1 + 2 * np.minimum(detections.confidences / _HIGH_SCORE, 1)
        weights = np.outer(1 + tracks["confirmed"], score_weights)
        iou = compute_iou(clipped_boxes, detections.boxes)
        rows, columns = _solve_assignment((iou > _MATCH_IOU) * iou * weights)

        matches = detections[columns]
        truncated = find_truncated_sides(detections.boxes, region, frame)
        is_reliable = matches.confidences >= _RELIABLE_SCORE
        update_matched_tracks(tracks, rows, matches, truncated[columns], is_reliable, self._time_s)
        scores = np.zeros(len(tracks), np.float32)
        scores[rows] = matches.confidences
        # A truncated box has a lower score than its target, so it can only add evidence.
        is_evaluated = (scores > tracks["evidence"] ** 2) | (visibility > 0.9)
        pass_weights = is_evaluated * compute_pass_weights(
            tracks["box"], scale, _HALF_WEIGHT_SIZE_PX
        )
        is_hit = scores > _MISS_SCORE_FRACTION * tracks["evidence"] ** 2
        add_evidence(tracks, scores, pass_weights)
        tracks["miss_weight"] = np.where(is_hit, 0, tracks["miss_weight"] + pass_weights)
        tracks["detected_s"][is_hit], tracks["drift"][is_hit] = self._time_s, 0
        tracks["inspected_s"][(visibility > 0.99) & (pass_weights > 0.6)] = self._time_s

        unmatched = detections[np.setdiff1d(np.flatnonzero(~truncated.any(axis=1)), columns)]
        unmatched = self._match_occluded_tracks(unmatched)
        unmatched = unmatched[self._compute_ratios(unmatched, frame) >= _NEW_TRACK_RATIO]
        new = create_tracks(unmatched, self._time_s)
        new_weights = compute_pass_weights(unmatched.boxes, scale, _HALF_WEIGHT_SIZE_PX)
        add_evidence(new, unmatched.confidences, new_weights)
        new["detected_s"], new["class_margin"] = self._time_s, unmatched.confidences
        new["box_weight"] = unmatched.confidences**2 / 2
        self._append_tracks(new)

    def observe_motion(self, blobs: Detections) -> None:
        """Mark the tracks that move with one of `blobs`, and start a track for each other blob."""
        tracks = self._tracks
        overlap = compute_containment_ratios(tracks["box"], blobs.boxes)
        # A target without texture has no flow, so it takes the velocity of its blob.
        is_flowless = (tracks["coasted_s"] == self._time_s) & (tracks["motion_count"] == 0)
        rows, columns = np.nonzero((overlap > 0.5) & (is_flowless & ~tracks["is_steady"])[:, None])
        tracks["velocity"][rows] = blobs.velocities[columns]
        errors = np.linalg.norm(tracks["velocity"][:, None] - blobs.velocities, axis=2)
        is_match = (overlap > 0.3) & (errors < 0.7 * np.linalg.norm(blobs.velocities, axis=1))
        is_moving = is_match.any(axis=1)
        tracks["moved_s"][is_moving] = self._time_s
        tracks["motion_count"] += is_moving
        is_undetected = self._get_ages_s("detected_s") > _EVIDENCE_TIMEOUT_S
        for row in np.flatnonzero(is_moving & is_undetected):
            box, blob_box = tracks["box"][row], compute_enclosing_box(blobs.boxes[is_match[row]])
            # The blob of a convoy must not overwrite a shape that came from the network.
            weight = compute_iou(blob_box[None], box[None])[0, 0] if tracks["score_sum"][row] else 1
            box += _MOTION_BOX_GAIN * weight * (blob_box - box)
        is_assigned = is_match | ((overlap > 0.5) & tracks["confirmed"][:, None])
        new = create_tracks(blobs[~is_assigned.any(axis=0)], self._time_s)
        new["moved_s"], new["motion_count"] = self._time_s, 1
        self._append_tracks(new)

    def finalize_frame(self, frame: Region) -> Detections:
        """Delete expired and duplicate tracks, and return the confirmed ones."""
        self._tracks = self._tracks[self._update_states(frame)]
        tracks = self._tracks = self._tracks[self._merge_duplicates()]
        new_rows = np.flatnonzero(tracks["confirmed"] & (tracks["id"] == 0))
        tracks["id"][new_rows] = [next(self._ids) for _ in new_rows]
        tracks, threshold = tracks[tracks["confirmed"]], self.confidence_threshold
        confidences = self._compute_confidences(tracks, frame)
        motion_counts = tracks["motion_count"]
        motion_scores = np.minimum(motion_counts / _MOTION_COUNT_TO_ESTABLISH, 1) * threshold
        has_class = tracks["score_sum"] >= _SCORE_SUM_TO_CLASSIFY
        has_class &= tracks["established"] | (tracks["miss_weight"] < 2 * _MAX_MISS_WEIGHT)
        has_class |= confidences >= _SUSTAINED_RATIO * threshold
        return Detections.from_arrays(
            tracks["box"],
            np.maximum(confidences, motion_scores),
            np.where(has_class | (motion_counts == 0), tracks["class_id"], MOTION_CLASS_ID),
            tracks["id"],
            velocities=tracks["velocity"] + tracks["ground_velocity"],
        ).clip_to_frame(*frame[2:])

    def _compute_ratios(self, raw: Detections, frame: Region) -> NDArray[Any]:
        """Return the confidences of detections, as multiples of `confidence_threshold`."""
        confidences = self.calibration.compute_confidences(raw, max(frame), self._top_person_score)
        return confidences / self.confidence_threshold

    def _compute_confidences(self, tracks: TrackTable, frame: Region) -> NDArray[Any]:
        raw = Detections.from_arrays(
            tracks["box"], compute_track_scores(tracks), tracks["class_id"]
        )
        top_score = self.calibration.find_top_person_score(raw)
        self._top_person_score = max(self._top_person_score, top_score)
        return self.calibration.compute_confidences(raw, max(frame), self._top_person_score)

    def _update_states(self, frame: Region) -> Mask:
        """Update the `established` and `confirmed` flags, and return which tracks to keep."""
        tracks, boxes = self._tracks, self._tracks["box"]
        ratios = self._compute_confidences(tracks, frame) / self.confidence_threshold
        detection_ages_s, motion_ages_s = map(self._get_ages_s, ("detected_s", "moved_s"))
        is_high = (tracks["evidence"] ** 2 >= _HIGH_SCORE) & (ratios >= 1)
        tracks["established"] |= is_high & (tracks["score_sum"] >= _SCORE_SUM_TO_ESTABLISH)
        tracks["established"] &= self._get_ages_s("reliable_s") < _ESTABLISHED_TIMEOUT_S

        # An occluder can carry the box away, so only one that has stayed in its position waits.
        is_slow = np.linalg.norm(tracks["drift"], axis=1) < 0.5 * compute_box_sizes(boxes).min(1)
        timeouts_s = np.where(is_slow, _STATIONARY_OCCLUSION_TIMEOUT_S, _MOVING_OCCLUSION_TIMEOUT_S)
        is_occluded = tracks["established"] & (detection_ages_s < timeouts_s)
        is_moving = motion_ages_s < _EVIDENCE_TIMEOUT_S
        has_stopped = tracks["motion_count"] >= _MOTION_COUNT_TO_ESTABLISH
        has_stopped &= tracks["coasted_s"] < tracks["moved_s"]
        has_stopped &= motion_ages_s < _STATIONARY_OCCLUSION_TIMEOUT_S
        is_missed = tracks["miss_weight"] >= _MAX_MISS_WEIGHT
        is_missed &= detection_ages_s >= _EVIDENCE_TIMEOUT_S
        # Parallax also moves, so motion does not sustain a target that the network saw well.
        is_lost = is_missed & tracks["established"]
        is_supported = ((is_moving | has_stopped) & ~is_lost) | is_occluded

        tracks["confirmed"] &= is_supported | (ratios >= _SUSTAINED_RATIO)
        tracks["confirmed"] |= ratios >= 1
        evidence_counts = tracks["motion_count"] + (tracks["evidence"] > 0)
        tracks["confirmed"] |= is_moving & (evidence_counts >= _MOTION_COUNT_TO_CONFIRM)

        is_detected = ~is_missed & (tracks["score_sum"] > 0)
        is_in_frame = compute_box_areas(_clip_boxes(boxes, frame)) > 0.3 * compute_box_areas(boxes)
        return (is_detected | is_supported) & is_in_frame

    def _merge_duplicates(self) -> RowIndices:
        """Merge each duplicate into the better track, and return the remaining rows."""
        order = np.lexsort((-compute_track_scores(self._tracks), ~self._tracks["confirmed"]))
        tracks = self._tracks[order := order[:_MAX_TRACK_COUNT]]
        boxes, velocities, scores = tracks["box"], tracks["velocity"], compute_track_scores(tracks)
        speeds = np.linalg.norm(velocities[:, None] - velocities, axis=2)
        is_crossing = tracks["established"] & (speeds > 0.5 * compute_box_sizes(boxes).min(axis=1))
        is_duplicate = compute_containment_ratios(boxes, boxes) > _NESTED_CONTAINMENT
        is_duplicate &= (scores <= _DOMINATED_SCORE_FRACTION * scores[:, None]) & ~tracks[
            "established"
        ]
        is_duplicate |= (compute_iou(boxes, boxes) > _DUPLICATE_IOU) & ~is_crossing
        keep, ids = np.ones(len(order), np.bool_), self._tracks["id"]
        for better, worse in np.argwhere(np.triu(is_duplicate, 1)):
            if keep[better] and keep[worse]:
                keep[worse] = False
                ids[order[better]] = min(filter(None, ids[order[[better, worse]]]), default=0)
        return np.sort(order[keep])

    def _match_occluded_tracks(self, detections: Detections) -> Detections:
        """Shift occluded tracks to adjacent partial detections, and return the other detections."""
        tracks = self._tracks
        is_undetected = self._get_ages_s("detected_s") > _EVIDENCE_TIMEOUT_S / 2
        occluded_rows = np.flatnonzero(tracks["established"] & is_undetected)
        if not (len(occluded_rows) and len(detections)):
            return detections
        boxes = tracks["box"][occluded_rows]
        search_boxes = expand_boxes(boxes, compute_box_sizes(boxes).min(axis=1) / 2)
        overlap = compute_containment_ratios(search_boxes, detections.boxes)
        rows, columns = _solve_assignment((overlap > _NESTED_CONTAINMENT) * overlap)
        weights = np.minimum(detections.confidences[columns] / _RELIABLE_SCORE, 1)
        shift_tracks_to_boxes(tracks, occluded_rows[rows], detections.boxes[columns], weights)
        keep = np.ones(len(detections), np.bool_)
        keep[columns] = detections.confidences[columns] >= _HIGH_SCORE
        return detections[keep]

    def _get_ages_s(self, time_field: str) -> NDArray[np.float64]:
        return self._time_s - self._tracks[time_field]

    def _append_tracks(self, new_tracks: TrackTable) -> None:
        if len(new_tracks):
            self._tracks = np.concatenate([self._tracks, new_tracks])


def _clip_boxes(boxes: Boxes, region: Region) -> Boxes:
    return np.minimum(np.maximum(boxes, region[:2] * 2), region[2:] * 2).astype(np.float32)


def _solve_assignment(affinity: NDArray[Any]) -> tuple[RowIndices, RowIndices]:
    """Return the one-to-one (rows, columns) of maximum total affinity, omitting zero pairs."""
    rows, columns = linear_sum_assignment(affinity, maximize=True)
    is_match = affinity[rows, columns] > 0
    return rows[is_match], columns[is_match]
