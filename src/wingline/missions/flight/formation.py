"""A formation as lanes. A delay moves a vehicle along its track, so only lateral gaps count."""

from dataclasses import dataclass

import numpy as np

from wingline.errors import InputError
from wingline.geo.geodesy import Floats
from wingline.missions.settings import FlightSettings
from wingline.planning.formation import (
    FormationPreset,
    Slot,
    compute_slot_offsets,
    describe_separation_violation,
)

_DEFAULT_DRONES = 3
_LANE_MARGIN_M = 0.05
_SEPARATE_LANE_SPACING = 1.5  # In track separations.


@dataclass(frozen=True)
class FormationOffsets:
    """Each vehicle's offset from the route, the leader's first."""

    behind_m: Floats
    left_m: Floats
    up_m: Floats

    @property
    def vehicle_count(self) -> int:
        return len(self.left_m)

    @property
    def half_width_m(self) -> float:
        return float(np.abs(self.left_m).max())

    def has_shared_lane(self, separation_m: float) -> bool:
        return bool((np.diff(np.sort(self.left_m)) < separation_m + _LANE_MARGIN_M).any())

    @property
    def altitude_order(self) -> list[int]:
        """The vehicles from the lowest slot to the highest."""
        return self.up_m.argsort(kind="stable").tolist()


def resolve_vehicle_count(settings: FlightSettings) -> int:
    slots = None if settings.slots is None else len(settings.slots) + 1
    pads = len(settings.pads) if len(settings.pads) > 1 else None
    stated = {"drones": settings.drones, "slots (with the leader)": slots, "pads": pads}
    counts = {key: count for key, count in stated.items() if count}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{key}={count}" for key, count in counts.items())
        raise InputError(f"the vehicle counts differ: {listed}")
    return next(iter(counts.values()), _DEFAULT_DRONES)


def resolve_slots(settings: FlightSettings) -> list[Slot]:
    if settings.slots is not None:
        return settings.slots
    followers = resolve_vehicle_count(settings) - 1
    return FormationPreset(
        preset=settings.formation, followers=followers, spacing_m=settings.spacing_m
    ).build_slots()


def build_formation_offsets(
    settings: FlightSettings, step_m: float, warnings: list[str], use_separate_lanes: bool
) -> FormationOffsets:
    """Return the offsets of the slots, with vehicles that would share a lane moved apart.

    Such a vehicle flies `step_m` higher or, with `use_separate_lanes`, in an adjacent lane.
    """
    slots = resolve_slots(settings)
    offsets_m = compute_slot_offsets(slots).round(6)
    required_m = settings.track_separation_m
    if pair := describe_separation_violation(offsets_m, required_m, up_scale=1):
        raise InputError(
            f"the slots of {pair} of {settings.separation_m:g} m, plus "
            f"{settings.position_error_m:g} m of position error for each"
        )
    forward_m, left_m, up_m = offsets_m.T.copy()
    if use_separate_lanes:
        order = left_m.argsort(kind="stable")
        gaps_m = np.maximum(np.diff(left_m[order]), _SEPARATE_LANE_SPACING * required_m)
        left_m[order] = np.append(0, gaps_m.cumsum())
        warnings.append("followers fly beside their slots, since layers do not fit in one lane")
        return FormationOffsets(-forward_m, left_m - left_m[0], up_m)
    for index in range(1, len(slots) + 1):
        same_lane = np.abs(left_m[:index] - left_m[index]) < required_m + _LANE_MARGIN_M
        for height_m in np.sort(up_m[:index][same_lane]):
            if abs(height_m - up_m[index]) < step_m - 1e-6:
                up_m[index] = height_m + step_m
    if raised_count := int((up_m != offsets_m[:, 2]).sum()):
        warnings.append(
            f"{raised_count} followers fly higher than their slots, since a late vehicle in the "
            "same lane would close the gap"
        )
    return FormationOffsets(-forward_m, left_m, up_m)
