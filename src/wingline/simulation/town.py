"""A seeded top view of a strip of a small town, which tiles horizontally.

Lengths are in pixels of a 720-line image, at ten pixels per metre.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

LENGTH_PX, HEIGHT_PX = 2560, 720
BLOCK_LENGTH_PX = 640
ROAD_Y_PX = 360
SIDEWALK_OFFSET_PX = 54
SHADOW_DIRECTION = np.array([0.8, 0.6])  # The shadow's offset per pixel of height.

# Two rows of blocks, north and south of the road. Each is (left, top, right, bottom).
PARK_BOXES_PX = [(40, 436, 600, 720), (1320, 0, 1880, 284)]
PARKING_LOT_BOX_PX = (720, 450, 1160, 640)
PARKING_SPACE_WIDTH_PX = 27
_FIELDS = [(1320, 440, 1880, 720), (1960, 0, 2520, 280)]
_HOUSE_ROWS = [(40, 0, 600, 284), (680, 0, 1240, 284), (1960, 436, 2520, 720)]

_ASPHALT, _PAVING, _MARKING, _GRAVEL = (
    (84, 82, 82),
    (168, 174, 178),
    (222, 226, 226),
    (142, 172, 190),
)
_ROOFS = [(74, 98, 176), (66, 84, 150), (112, 104, 100), (88, 118, 184), (140, 140, 144)]

BgrColor = tuple[float, ...]
PixelBox = tuple[int, int, int, int]


def compute_park_ellipse(park: PixelBox) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the centre and the semi-axes of a park's elliptical path."""
    low, high = np.array(park[:2], float), np.array(park[2:], float)
    return (low + high) / 2, (high - low) * (0.36, 0.3)


def draw_town(rng: np.random.Generator) -> NDArray[np.uint8]:
    town = _TownRenderer(rng)
    for field in _FIELDS:
        town.draw_field(field)
    town.draw_streets()
    town.draw_parking_lot()
    for park in PARK_BOXES_PX:
        town.draw_park(park)
    for row in _HOUSE_ROWS:
        town.add_houses(row)
    return town.finalize_image()


class _TownRenderer:
    """Draws the ground immediately, and defers roofs and trees until after their shadows."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        dryness = (0.5 + 0.22 * self.generate_noise(160) + 0.1 * self.generate_noise(20))[..., None]
        lush, dry = np.array([[58, 112, 70], [92, 150, 136]], np.float32)
        self.image = (lush + dryness * (dry - lush)).clip(0, 255).astype(np.uint8)
        self.shadow_mask = np.zeros((HEIGHT_PX, LENGTH_PX), np.uint8)
        self.roofs: list[tuple[int, int, int, int]] = []
        self.trees: list[tuple[NDArray[np.float64], float]] = []

    def generate_noise(self, cell_px: int) -> NDArray[np.float32]:
        coarse = self.rng.standard_normal((HEIGHT_PX // cell_px, LENGTH_PX // cell_px), np.float32)
        wrapped = np.pad(coarse, ((0, 0), (2, 2)), mode="wrap")
        size = (LENGTH_PX + 4 * cell_px, HEIGHT_PX)
        smooth = cv2.resize(wrapped, size, interpolation=cv2.INTER_CUBIC)
        return np.asarray(smooth[:, 2 * cell_px : -2 * cell_px], np.float32)

    def fill_rectangle(self, left: int, top: int, right: int, bottom: int, color: BgrColor) -> None:
        self.image[max(top, 0) : bottom, max(left, 0) : right] = color

    def draw_streets(self) -> None:
        for half_px, color in ((64, _PAVING), (44, _ASPHALT)):
            self.fill_rectangle(0, ROAD_Y_PX - half_px, LENGTH_PX, ROAD_Y_PX + half_px, color)
            for x in range(0, LENGTH_PX + 1, BLOCK_LENGTH_PX):
                self.fill_rectangle(x - half_px + 24, 0, x + half_px - 24, HEIGHT_PX, color)
        for x in range(0, LENGTH_PX, BLOCK_LENGTH_PX):
            for dash in range(x + 110, x + BLOCK_LENGTH_PX - 80, 64):
                self.fill_rectangle(dash, ROAD_Y_PX - 1, dash + 30, ROAD_Y_PX + 1, _MARKING)
            for y in range(ROAD_Y_PX - 38, ROAD_Y_PX + 38, 10):
                self.fill_rectangle(x + 46, y, x + 76, y + 5, _MARKING)

    def draw_parking_lot(self) -> None:
        left, top, right, bottom = PARKING_LOT_BOX_PX
        self.fill_rectangle(left - 12, top - 8, right + 12, bottom + 8, (98, 98, 100))
        self.fill_rectangle(left - 62, top + 70, left, bottom - 70, (98, 98, 100))
        for x in range(left, right, PARKING_SPACE_WIDTH_PX):
            self.fill_rectangle(x, top, x + 1, top + 54, _MARKING)
            self.fill_rectangle(x, bottom - 54, x + 1, bottom, _MARKING)
        for x in range(left, right + 60, 62):
            self.add_tree(x, bottom + 48)

    def draw_field(self, box: PixelBox) -> None:
        left, top, right, bottom = box
        split = int(self.rng.integers(left + 200, right - 200))
        self.fill_rectangle(left, top, split, bottom, (96, 164, 190))
        self.fill_rectangle(split + 8, top, right, bottom, (72, 98, 120))
        for y in range(top + 4, bottom, 9):
            self.fill_rectangle(left, y, split, y + 2, (82, 146, 174))
        for x in range(split + 12, right - 4, 10):
            self.fill_rectangle(x, top, x + 5, bottom, (62, 124, 78))
        for y in range(top + 24, bottom - 10, 48):
            self.add_tree(split + 4, y)

    def draw_park(self, box: PixelBox) -> None:
        center, axes = compute_park_ellipse(box)
        ellipse = (tuple(center), tuple(2 * axes), 0.0)
        cv2.ellipse(self.image, ellipse, _GRAVEL, 20, cv2.LINE_AA)
        angle = np.linspace(0, 2 * np.pi, 80)
        unit_circle = np.column_stack([np.cos(angle), np.sin(angle)])
        shore = (
            unit_circle * axes * (0.56 + 0.08 * np.sin(3 * angle + self.rng.uniform(0, 6)))[:, None]
        )
        for size, color in ((1.08, (112, 146, 150)), (1, (120, 118, 72)), (0.8, (116, 104, 56))):
            outline = (center + size * shore).astype(np.int32)
            cv2.fillPoly(self.image, [outline], color, cv2.LINE_AA)
        for x, y in self.rng.uniform(np.add(box[:2], 22), np.subtract(box[2:], 22), (90, 2)):
            if np.hypot(*(((x, y) - center) / (axes + 44))) > 1:
                self.add_tree(x, y)

    def add_houses(self, box: PixelBox) -> None:
        left, top, right, bottom = box
        for x in range(left + 22, right - 100, 136):
            for y in (top + 26, bottom - 104):
                width, depth = int(self.rng.integers(76, 100)), int(self.rng.integers(58, 78))
                driveway = (top, y + 40) if y < top + 100 else (y + 20, bottom + 12)
                self.fill_rectangle(x + width, driveway[0], x + width + 20, driveway[1], _PAVING)
                self.roofs.append((x, y, width, depth))
                corners = np.add([(0, 0), (width, 0), (width, depth), (0, depth)], (x, y))
                swept = np.vstack([corners, corners + 16 * SHADOW_DIRECTION]).astype(np.int32)
                cv2.fillConvexPoly(self.shadow_mask, cv2.convexHull(swept), (255,))
            for _ in range(2):
                self.add_tree(x + self.rng.uniform(0, 120), top + self.rng.uniform(126, 156))

    def add_tree(self, x: float, y: float) -> None:
        center, radius_px = np.array([x, y], float), self.rng.uniform(13, 23)
        self.trees.append((center, radius_px))
        _draw_disc(self.shadow_mask, center + 0.7 * radius_px * SHADOW_DIRECTION, radius_px, (255,))

    def finalize_image(self) -> NDArray[np.uint8]:
        self.apply_gain(1 - cv2.GaussianBlur(self.shadow_mask, (7, 7), 0).astype(np.float32) / 600)
        for roof in self.roofs:
            self.draw_roof(*roof)
        for center, radius_px in self.trees:
            self.draw_tree_crown(center, radius_px)
        fine, medium, coarse = map(self.generate_noise, (2, 8, 40))
        self.apply_gain(1 + 0.022 * fine + 0.014 * medium + 0.02 * coarse)
        return self.image

    def apply_gain(self, gain: NDArray[np.floating]) -> None:
        self.image = (self.image * gain[..., None]).clip(0, 255).astype(np.uint8)

    def draw_roof(self, x: int, y: int, width: int, depth: int) -> None:
        color, half = self.rng.choice(_ROOFS), depth // 2
        west, east = (half, half), (width - half, half)
        for gain, face in (
            (1.18, [(0, 0), (width, 0), east, west]),
            (0.8, [(0, depth), (width, depth), east, west]),
            (1.06, [(0, 0), west, (0, depth)]),
            (0.68, [(width, 0), east, (width, depth)]),
        ):
            outline = np.add(face, (x, y)).astype(np.int32)
            cv2.fillConvexPoly(self.image, outline, (gain * color).tolist(), cv2.LINE_AA)
        self.fill_rectangle(x + half, y + 14, x + half + 7, y + 21, (60, 62, 70))

    def draw_tree_crown(self, center: NDArray[np.float64], radius_px: float) -> None:
        green = np.array([44, 90, 50]) + self.rng.uniform(-1, 1, 3) * (5, 12, 14)
        _draw_disc(self.image, center, 0.85 * radius_px, (0.7 * green).tolist())
        for _ in range(46):
            angle, distance = self.rng.uniform(0, 2 * np.pi), np.sqrt(self.rng.uniform(0, 0.7))
            offset = distance * np.array([np.cos(angle), np.sin(angle)])
            gain = 1.05 - 0.45 * offset @ SHADOW_DIRECTION + self.rng.uniform(-0.16, 0.16)
            color = (gain * green).tolist()
            _draw_disc(self.image, center + radius_px * offset, radius_px / 4.5, color)


def _draw_disc(
    image: NDArray[np.uint8], center: NDArray[np.float64], radius_px: float, color: BgrColor
) -> None:
    cv2.circle(image, center.astype(int).tolist(), round(radius_px), color, -1, cv2.LINE_AA)
