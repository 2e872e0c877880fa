"""The town's vehicles and people: their sprites, and their poses as functions of time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wingline.simulation import town

ActorPose = tuple[float, float, float]
"""x and y in the town's pixels, and the heading in radians, clockwise from east."""

_VEHICLE_COLORS = [(232, 232, 230), (48, 44, 196), (170, 96, 40), (186, 184, 180), (44, 184, 232)]
_CLOTHING_COLORS = [(40, 60, 236), (30, 150, 250), (220, 130, 40), (240, 240, 240), (170, 60, 200)]
_GLASS_COLOR = (58, 46, 38)
_SUPERSAMPLING = 4  # Sprites are drawn at this scale, then downsampled for antialiasing.


@dataclass(frozen=True)
class TrafficActor:
    class_name: str
    sprite: NDArray[np.float32]  # Premultiplied BGR and alpha from 0 to 1, facing east.
    compute_pose: Callable[[float], ActorPose]
    is_moving: bool = True


def generate_actors(rng: np.random.Generator) -> list[TrafficActor]:
    actors = []
    for side, speed_px_per_s in ((1, 120.0), (-1, -85.0)):
        for slot in range(7):
            x = (slot + rng.uniform(0, 0.6)) * town.LENGTH_PX / 7
            path = partial(_compute_road_pose, x, town.ROAD_Y_PX + 22 * side, speed_px_per_s)
            class_name = "truck" if slot % 4 == 2 else "car"
            actors.append(TrafficActor(class_name, _draw_vehicle(rng, class_name), path))
        for slot in range(4):
            x = (slot + rng.uniform(0, 0.7)) * town.LENGTH_PX / 4
            y = town.ROAD_Y_PX + town.SIDEWALK_OFFSET_PX * side
            path = partial(_compute_road_pose, x, y, -18.0 * side)
            actors.append(TrafficActor("person", _draw_person(rng), path))
    for park in town.PARK_BOXES_PX:
        for slot in range(3):
            path = partial(_compute_park_pose, park, 2.1 * slot + rng.uniform(0, 1))
            actors.append(TrafficActor("person", _draw_person(rng), path))
    left, top, right, bottom = town.PARKING_LOT_BOX_PX
    for bay_x in range(left, right - town.PARKING_SPACE_WIDTH_PX, town.PARKING_SPACE_WIDTH_PX):
        for bay_y, heading in ((top + 27, -np.pi / 2), (bottom - 27, np.pi / 2)):
            if rng.random() < 0.25:
                path = partial(_get_parked_pose, (bay_x + 14, bay_y, heading))
                actors.append(TrafficActor("car", _draw_vehicle(rng, "car"), path, is_moving=False))
    return actors


def _compute_road_pose(x: float, y: float, speed_px_per_s: float, time_s: float) -> ActorPose:
    return x + speed_px_per_s * time_s, y, 0.0 if speed_px_per_s > 0 else np.pi


def _compute_park_pose(park: town.PixelBox, phase: float, time_s: float) -> ActorPose:
    (x, y), (half_x, half_y) = town.compute_park_ellipse(park)
    cos, sin = np.cos(phase + 0.16 * time_s), np.sin(phase + 0.16 * time_s)
    return x + half_x * cos, y + half_y * sin, np.arctan2(half_y * cos, -half_x * sin)


def _get_parked_pose(pose: ActorPose, time_s: float) -> ActorPose:
    return pose


def _draw_vehicle(rng: np.random.Generator, class_name: str) -> NDArray[np.float32]:
    paint = np.array(rng.choice(_VEHICLE_COLORS))
    if class_name == "truck":
        cab = [(56, 2, 76, 24, 4, paint), (67, 4, 72, 22, 1, _GLASS_COLOR)]
        trailer = [(0, 0, 55, 26, 1, (176, 178, 180)), (2, 2, 53, 24, 1, (232, 236, 238))]
        return _render_sprite([*cab, *trailer])
    body = [(0, 0, 46, 20, 5, 0.8 * paint), (1, 1, 45, 19, 5, paint)]
    return _render_sprite(
        [*body, (7, 2, 34, 18, 4, _GLASS_COLOR), (12, 3, 27, 17, 2, 1.06 * paint)]
    )


def _draw_person(rng: np.random.Generator) -> NDArray[np.float32]:
    legs = [(0, 3, 6, 6, 1, (70, 52, 44)), (6, 8, 12, 11, 1, (70, 52, 44))]
    clothes = np.array(rng.choice(_CLOTHING_COLORS))
    return _render_sprite([*legs, (2, 0, 10, 14, 3, clothes), (4, 4, 9, 10, 2, (40, 56, 84))])


def _render_sprite(parts: Sequence[tuple[int, int, int, int, int, Any]]) -> NDArray[np.float32]:
    """Draw rounded rectangles in order: left, top, right, bottom, corner radius and colour."""
    size = (max(part[2] for part in parts), max(part[3] for part in parts))
    canvas = np.zeros((size[1] * _SUPERSAMPLING, size[0] * _SUPERSAMPLING, 4), np.float32)
    for left, top, right, bottom, radius, color in parts:
        low = (_SUPERSAMPLING * (left + radius), _SUPERSAMPLING * (top + radius))
        high = (_SUPERSAMPLING * (right - radius), _SUPERSAMPLING * (bottom - radius))
        for thickness in (-1, 2 * radius * _SUPERSAMPLING):
            cv2.rectangle(canvas, low, high, (*map(float, color), 1.0), thickness)
    return np.asarray(cv2.resize(canvas, size, interpolation=cv2.INTER_AREA), np.float32)
