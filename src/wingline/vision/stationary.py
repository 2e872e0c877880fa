"""Classification of tracks as stationary: the center has stayed in one box for two seconds."""

from dataclasses import replace

import numpy as np

from wingline.vision.detections import UNTRACKED_ID, Detections

STATIONARY_THRESHOLD_S = 2.0


class StationaryClassifier:
    def __init__(self) -> None:
        # By track id: the box that its center must stay in, and the time when that box was set.
        self._anchors: dict[int, tuple[list[float], float]] = {}

    def update(self, detections: Detections, time_s: float) -> Detections:
        """Return `detections` with `still` set. An untracked box is never stationary."""
        anchors, is_stationary = {}, np.zeros(len(detections), np.bool_)
        tracks = zip(detections.track_ids.tolist(), detections.boxes.tolist(), strict=True)
        for row, (track_id, box) in enumerate(tracks):
            if track_id == UNTRACKED_ID:
                continue
            anchor, start_s = self._anchors.get(track_id, (box, time_s))
            x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
            if not (anchor[0] <= x <= anchor[2] and anchor[1] <= y <= anchor[3]):
                anchor, start_s = box, time_s
            anchors[track_id] = anchor, start_s
            is_stationary[row] = time_s - start_s > STATIONARY_THRESHOLD_S
        self._anchors = anchors
        return replace(detections, still=is_stationary)
