"""The metadata that is transmitted with each frame."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from wingline.geo.pose import CameraPose
from wingline.vision.detections import Detections


class EncodingMode(StrEnum):
    """The allocation of bits between the targets and the background."""

    LIVE = "live"  # The background is updated in every frame, at a higher QP.
    FUSION = "fusion"  # The background is sent every 2 s, and fused on the ground.
    FULL = "full"  # The whole frame has the targets' quality.


@dataclass(frozen=True, eq=False)
class FrameInfo:
    """One frame's metadata. `stale` means that the detector had stopped publishing."""

    captured_s: float
    mode: EncodingMode
    detections: Detections
    class_names: Mapping[int, str] = field(default_factory=dict)
    stale: bool = False
    pose: CameraPose | None = None
    # Fusion only. The age is 0 on a frame that is itself the new background. `motion` is the 2x3
    # similarity from the background's pixels to this frame's, or None for a static camera.
    background_age_s: float = 0.0
    motion: NDArray[np.float64] | None = None
    # With `pose`, these locate the targets. The field of view is horizontal. The elevation is above
    # sea level: the terrain map's at the center of the frame, or else the take-off point's.
    fov_deg: float | None = None
    ground_elevation_m: float | None = None
