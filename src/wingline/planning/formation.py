"""Formations: slots, presets, and the position of each vehicle in them."""

import cmath
import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from wingline.planning.obstacles import BoundedNumber, NonNegativeNumber, PositiveNumber
from wingline.settings import StrictModel

MAX_VEHICLES = 250


class Slot(StrictModel):
    """A follower's offset. The angle is anticlockwise from the leader's forward direction."""

    angle_deg: BoundedNumber
    distance_m: NonNegativeNumber
    up_m: BoundedNumber = 0.0


class FormationPreset(StrictModel):
    """A named shape, with `spacing_m` between neighbours."""

    preset: Literal["vee", "line", "column", "grid", "ring"]
    followers: Annotated[int, Field(ge=0, lt=MAX_VEHICLES)]
    spacing_m: PositiveNumber

    def build_slots(self) -> list[Slot]:
        offsets = (self._compute_unit_offset(i) * self.spacing_m for i in range(self.followers))
        return [Slot(angle_deg=math.degrees(cmath.phase(z)), distance_m=abs(z)) for z in offsets]

    def _compute_unit_offset(self, follower: int) -> complex:
        """Return the offset as forward + left * 1j, in units of `spacing_m`."""
        match self.preset:
            case "vee":
                side = _alternate_sides(follower + 1)
                return complex(-abs(side), side) / math.sqrt(2)
            case "line":
                return 1j * _alternate_sides(follower + 1)
            case "column":
                return complex(-follower - 1)
            case "grid":
                rank, file = divmod(follower + 1, math.ceil(math.sqrt(self.followers + 1)))
                return complex(-rank, _alternate_sides(file))
            case "ring":
                radius = 0.5 / math.sin(math.pi / max(self.followers, 6))
                return -radius * 1j ** (4 * follower / self.followers)


def _alternate_sides(index: int) -> int:
    """Map 0, 1, 2, 3, 4, ... to 0, 1, -1, 2, -2, ..."""
    return (index + 1) // 2 * (1 if index % 2 else -1)


def _expand_preset(value: object) -> object:
    if isinstance(value, dict | FormationPreset):
        return FormationPreset.model_validate(value).build_slots()
    return value


Formation = Annotated[
    list[Slot], Field(max_length=MAX_VEHICLES - 1), BeforeValidator(_expand_preset)
]


def compute_slot_offsets(formation: Sequence[Slot]) -> np.ndarray:
    """Return each vehicle's offset (forward, left, up) from the leader, the leader first."""
    offsets = [(0.0, 0.0, 0.0)]
    for slot in formation:
        angle = math.radians(slot.angle_deg)
        offset = cmath.rect(slot.distance_m, angle)
        offsets.append((offset.real, offset.imag, slot.up_m))
    return np.array(offsets)


def rotate_offsets(offsets_m: np.ndarray, heading_rad: float) -> np.ndarray:
    """Convert (forward, left, up) offsets to (east, north, up) for a leader at `heading_rad`.

    This is Rodrigues' rotation about the vertical, which stays defined in hover and climb.
    """
    cos, sin = math.cos(heading_rad), math.sin(heading_rad)
    return offsets_m @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def get_vehicle_name(index: int) -> str:
    return f"follower-{index}" if index else "leader"


def describe_separation_violation(
    positions_m: np.ndarray, separation_m: float, up_scale: float
) -> str | None:
    """Describe the closest pair that violates `separation_m`; heights are scaled by `up_scale`."""
    scaled = positions_m * (1, 1, up_scale)
    gaps_m = np.linalg.norm(scaled[:, None] - scaled, axis=2)
    np.fill_diagonal(gaps_m, np.inf)
    first, second = divmod(int(gaps_m.argmin()), len(gaps_m))
    if gaps_m[first, second] >= separation_m * (1 - 1e-9):
        return None
    distance_m = np.linalg.norm(positions_m[first] - positions_m[second])
    pair = f"{get_vehicle_name(first)} and {get_vehicle_name(second)}"
    limit = "separation" if distance_m < separation_m else "vertical separation"
    return f"{pair} are {distance_m:.4g} m apart, within the {limit}"


def _to_complex_xy(points_m: np.ndarray) -> np.ndarray:
    return points_m[..., 0] + 1j * points_m[..., 1]


def fit_headings_rad(fleet_m: np.ndarray, offsets_m: np.ndarray) -> np.ndarray:
    """Return the least-squares heading at each instant of `fleet_m` (vehicle, instant, axis)."""
    products = _to_complex_xy(fleet_m - fleet_m[0]) * _to_complex_xy(offsets_m).conj()[:, None]
    return np.angle(products.sum(axis=0))


def compute_slot_errors_m(fleet_m: np.ndarray, offsets_m: np.ndarray) -> np.ndarray:
    """Return the distance from its slot by vehicle and instant, at the best-fitting heading."""
    relative_m = fleet_m - fleet_m[0]
    slots_m = _to_complex_xy(offsets_m)[:, None] * np.exp(1j * fit_headings_rad(fleet_m, offsets_m))
    vertical_errors_m = relative_m[..., 2] - offsets_m[:, 2:]
    return np.hypot(abs(_to_complex_xy(relative_m) - slots_m), vertical_errors_m)
