"""A perspective camera over the simulated town, which is flat and tiled in every direction.

Positions are in metres east, north and up. The origin is a junction on the main road.
"""

from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from wingline.geo import pinhole
from wingline.geo.arrays import Floats
from wingline.simulation import town
from wingline.simulation.camera import draw_sprite
from wingline.simulation.traffic import TrafficActor, generate_actors

_PX_PER_M = 10
_TILE_PX = np.array([town.LENGTH_PX, town.HEIGHT_PX])
_ORIGIN_PX = np.array([0, town.ROAD_Y_PX])
_TO_TOWN = np.array([_PX_PER_M, -_PX_PER_M])
_SKY_BGR = np.array([232, 214, 196], np.uint8)
_HAZE_HEIGHTS = (4, 10)  # The ground fades out between these distances, in camera heights.
_ACTOR_RANGE_M = 200


class AerialCamera:
    """Frames and targets depend only on the seed, the time and the camera's pose."""

    def __init__(
        self, width_px: int = 640, height_px: int = 360, fov_deg: float = 70, seed: int = 0
    ) -> None:
        self.size_px, self.fov_deg = (width_px, height_px), fov_deg
        rng = np.random.default_rng(seed)
        self._ground = cv2.GaussianBlur(town.draw_town(rng), (0, 0), 0.7)
        self._actors = generate_actors(rng)

    def render(self, time_s: float, position_m: Floats, rotation: Floats) -> NDArray[np.uint8]:
        """Return a BGR frame. `rotation` is the camera's, in the convention of `pinhole`."""
        to_rays = pinhole.compute_pixel_to_ray_matrix(rotation, self.fov_deg, *self.size_px)
        to_rays[:, 2] += to_rays[:, :2].sum(axis=1) / 2  # OpenCV's origin is a pixel's centre.
        (x, y), height_px = _to_town_px(position_m[:2]), _PX_PER_M * position_m[2]
        to_town = np.array([[0, height_px, x], [-height_px, 0, y], [0, 0, 1]]) @ to_rays
        flags, border = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_WRAP
        ground = cv2.warpPerspective(self._ground, to_town, self.size_px, None, flags, border)
        image = np.asarray(ground, np.uint8)
        to_image = np.linalg.inv(to_town)
        for _, actor, pose in self._iter_nearby_actors(time_s, position_m):
            self._draw_actor(image, actor, pose, to_image)
        return self._apply_haze(image, to_rays)

    def get_target_positions_m(
        self, time_s: float, near_m: Floats
    ) -> dict[tuple[int, ...], Floats]:
        """Return the position of each moving target near `near_m`, by a time-invariant key."""
        return {
            key: (pose[:2] - _ORIGIN_PX) / _TO_TOWN
            for key, actor, pose in self._iter_nearby_actors(time_s, near_m)
            if actor.is_moving
        }

    def _iter_nearby_actors(
        self, time_s: float, position_m: Floats
    ) -> Iterator[tuple[tuple[int, ...], TrafficActor, Floats]]:
        camera_px = _to_town_px(position_m[:2])
        range_px = _PX_PER_M * min(_ACTOR_RANGE_M, 20 + _HAZE_HEIGHTS[0] * position_m[2])
        poses = np.array([actor.compute_pose(time_s) for actor in self._actors])
        first_tiles = np.ceil((camera_px - range_px - poses[:, :2]) / _TILE_PX).astype(int).tolist()
        last_tiles = np.floor((camera_px + range_px - poses[:, :2]) / _TILE_PX).astype(int).tolist()
        for index, (first, last) in enumerate(zip(first_tiles, last_tiles, strict=True)):
            for column, row in product(range(first[0], last[0] + 1), range(first[1], last[1] + 1)):
                shift_px = (column * town.LENGTH_PX, row * town.HEIGHT_PX, 0)
                yield (index, column, row), self._actors[index], poses[index] + shift_px

    def _draw_actor(
        self, image: NDArray[np.uint8], actor: TrafficActor, pose: Floats, to_image: Floats
    ) -> None:
        x, y, depth = (to_image @ (pose[0], pose[1], 1)).tolist()
        right, bottom, margin = self.size_px[0] * depth, self.size_px[1] * depth, 40 * depth
        if not (-margin < x < right + margin and -margin < y < bottom + margin):
            return
        center_px = np.array([x, y]) / depth
        # An affine transform approximates the perspective over one sprite.
        jacobian = (to_image[:2, :2] - np.outer(center_px, to_image[2, :2])) / depth
        draw_sprite(image, actor.sprite, center_px, pose[2], jacobian)

    def _apply_haze(self, image: NDArray[np.uint8], to_rays: Floats) -> NDArray[np.uint8]:
        coarse_px = np.stack(np.meshgrid(*np.linspace((0, 0), self.size_px, 48).T), axis=-1)
        distances = 1 / np.maximum(pinhole.compute_ray_directions(to_rays, coarse_px)[:, 2], 1e-3)
        if distances.max() < _HAZE_HEIGHTS[0]:
            return image
        coarse = np.interp(distances, _HAZE_HEIGHTS, (0, 1)).astype(np.float32).reshape(48, 48)
        haze = np.asarray(cv2.resize(coarse, self.size_px), np.float32)
        sky = np.full_like(image, _SKY_BGR)
        return np.asarray(cv2.blendLinear(sky, image, haze, 1 - haze), np.uint8)


def _to_town_px(point_m: Floats) -> Floats:
    return _ORIGIN_PX + point_m * _TO_TOWN
