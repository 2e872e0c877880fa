"""A nadir camera on a drone that flies along a road, with ground truth."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from wingline.simulation import town
from wingline.simulation.traffic import ActorPose, TrafficActor, generate_actors

_SHADOW_PX = 4
_SHADOW_OPACITY = 0.45


@dataclass(frozen=True)
class GroundTruthTarget:
    id: int
    class_name: str
    box_px: tuple[float, float, float, float]  # Left, top, right, bottom; clipped to the frame.
    moving: bool


class SimulatedCamera:
    """Frames and targets depend only on the seed and the time."""

    fps = 30

    def __init__(
        self, width_px: int = 1280, height_px: int = 720, seed: int = 0, hover: bool = False
    ) -> None:
        self.width_px, self.height_px = width_px, height_px
        rng = np.random.default_rng(seed)
        self._period_px = round(town.LENGTH_PX * height_px / town.HEIGHT_PX)
        self._scale = self._period_px / town.LENGTH_PX
        size_px = self._period_px, height_px
        strip = cv2.resize(town.draw_town(rng), size_px, interpolation=cv2.INTER_AREA)
        self._ground = np.pad(strip, ((0, 0), (0, width_px), (0, 0)), mode="wrap")
        self._actors = generate_actors(rng)
        # An integer number of pixels per frame needs only a copy, with no resampling.
        self._speed_px_per_s = 0 if hover else self.fps * max(1, round(self._scale))

    def render(self, time_s: float) -> NDArray[np.uint8]:
        """Return the BGR frame at `time_s`."""
        left_px = self._compute_left_px(time_s)
        image = self._ground[:, left_px : left_px + self.width_px].astype(np.uint8)
        jacobian = self._scale * np.eye(2)
        for actor, _, (x, y, heading) in self._iter_visible_actors(time_s):
            draw_sprite(image, actor.sprite, np.array([x, y]) - 0.5, heading, jacobian)
        return image

    def targets(self, time_s: float) -> list[GroundTruthTarget]:
        return [target for _, target, _ in self._iter_visible_actors(time_s)]

    def _compute_left_px(self, time_s: float) -> int:
        return round(self._speed_px_per_s * time_s) % self._period_px

    def _iter_visible_actors(
        self, time_s: float
    ) -> Iterator[tuple[TrafficActor, GroundTruthTarget, ActorPose]]:
        margin_px = 60 * self._scale
        for target_id, actor in enumerate(self._actors, 1):
            x, y, heading = actor.compute_pose(time_s)
            x = (
                x * self._scale - self._compute_left_px(time_s) + margin_px
            ) % self._period_px - margin_px
            y *= self._scale
            width, length = actor.sprite.shape[:2]
            cos, sin = self._scale * float(np.cos(heading)), self._scale * float(np.sin(heading))
            half_x = (abs(cos) * length + abs(sin) * width) / 2
            half_y = (abs(sin) * length + abs(cos) * width) / 2
            left, right = max(x - half_x, 0), min(x + half_x, self.width_px)
            if left < right:
                box_px = (left, max(y - half_y, 0), right, min(y + half_y, self.height_px))
                target = GroundTruthTarget(target_id, actor.class_name, box_px, actor.is_moving)
                yield actor, target, (x, y, heading)


def draw_sprite(
    image: NDArray[np.uint8],
    sprite: NDArray[np.float32],
    center_px: NDArray[np.float64],
    heading: float,
    jacobian: NDArray[np.float64],
) -> None:
    """Draw an actor and its shadow. `jacobian` maps the town's pixels to the image's."""
    cos, sin = np.cos(heading), np.sin(heading)
    transform = jacobian @ [[cos, -sin], [sin, cos]]
    size_px = np.array(sprite.shape[1::-1])
    shadow_px = jacobian @ (_SHADOW_PX * town.SHADOW_DIRECTION)
    extent_px = abs(transform) @ size_px / 2 + abs(shadow_px) + 2
    left, top = np.maximum(center_px - extent_px, 0).astype(int)
    right, bottom = np.maximum(center_px + extent_px, 0).astype(int)
    patch = image[top:bottom, left:right]
    if not patch.size:
        return
    to_patch = np.column_stack([transform, center_px - (left, top) - transform @ (size_px - 1) / 2])
    body = cv2.warpAffine(sprite, to_patch, patch.shape[1::-1])
    to_patch[:, 2] += shadow_px
    shadow = cv2.warpAffine(sprite, to_patch, patch.shape[1::-1])[..., 3:]
    transmittance = (1 - _SHADOW_OPACITY * shadow) * (1 - body[..., 3:])
    patch[:] = np.minimum(patch * transmittance + body[..., :3], 255)
