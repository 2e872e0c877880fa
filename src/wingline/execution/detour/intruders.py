"""The airspace that each ADS-B intruder is about to fly through."""

import math
from collections.abc import Sequence

import numpy as np

from wingline.execution.detour.report import ReportedIntruder
from wingline.geo.arrays import Floats
from wingline.mavlink.control.state import Vector
from wingline.mavlink.proximity import Intruder

_UNMANNED_RADIUS_M, _CREWED_RADIUS_M = 15.0, 60.0
_UNMANNED_HEIGHT_M, _CREWED_HEIGHT_M = 30.0, 150.0  # The second also covers pressure altitudes.
# The horizon is the time to stop, and to fly the radius sideways.
_REACTION_S, _EVASION_SPEED_MPS = 15.0, 3.0
_RELEVANT_RANGE_M = 400.0
_TRANSPONDER_RANGE_M, _TRANSPONDER_SPEED_MPS, _TRANSPONDER_LATENCY_S = 8.0, 3.0, 1.0
_MAX_REPORTED_COUNT = 16


class Corridor:
    """The space round an intruder's straight track, from now until its horizon."""

    def __init__(self, intruder: Intruder) -> None:
        self.intruder = intruder
        self.radius_m = _UNMANNED_RADIUS_M if intruder.is_unmanned else _CREWED_RADIUS_M
        is_precise = intruder.is_unmanned and intruder.has_gnss_altitude
        self._height_m = _UNMANNED_HEIGHT_M if is_precise else _CREWED_HEIGHT_M
        self._horizon_s = _REACTION_S + self.radius_m / _EVASION_SPEED_MPS

    @property
    def name(self) -> str:
        return self.intruder.callsign or f"{self.intruder.icao_address:06X}"

    def compute_entry_times_s(self, points_m: Floats, margin_m: float | Floats = 0.0) -> Floats:
        """Return when the intruder comes within the radius of each point; `inf` if it does not."""
        offsets_m, velocity_mps = points_m - self.intruder.position_m, self.intruder.velocity_mps
        speed_mps, radius_m = math.hypot(*velocity_mps[:2]) + 1e-3, self.radius_m + margin_m
        nearest_s = offsets_m[:, :2] @ velocity_mps[:2] / speed_mps**2
        misses_m2 = (offsets_m[:, :2] ** 2).sum(axis=1) - (nearest_s * speed_mps) ** 2
        half_s = np.sqrt(np.maximum(radius_m**2 - misses_m2, 0)) / speed_mps
        first_s = np.maximum(nearest_s - half_s, 0)
        last_s = np.minimum(nearest_s + half_s, self._horizon_s + margin_m)
        heights_m = offsets_m[:, 2] - np.array([first_s, last_s]) * velocity_mps[2]
        # An unknown altitude makes both comparisons false.
        is_apart = (heights_m.min(axis=0) > self._height_m) | (
            heights_m.max(axis=0) < -self._height_m
        )
        return np.where((half_s > 0) & (first_s <= last_s) & ~is_apart, first_s, np.inf)


class IntruderTracker:
    def __init__(self) -> None:
        self.corridors: list[Corridor] = []
        self.encounters: dict[int, ReportedIntruder] = {}
        self._is_in_fleet: dict[int, bool] = {}

    def update_corridors(
        self, intruders: Sequence[Intruder], fleet: Sequence[tuple[Vector, Vector]]
    ) -> None:
        """`fleet` has the position and velocity of this vehicle, and then of each peer."""
        known, position_m = self._is_in_fleet, np.array([fleet[0][0]])
        self._is_in_fleet, self.corridors = {}, []
        for intruder in intruders:
            address = intruder.icao_address
            is_in_fleet = known.get(address, True) and any(_is_echo(intruder, *m) for m in fleet)
            self._is_in_fleet[address] = is_in_fleet
            if is_in_fleet:
                continue
            corridor = Corridor(intruder)
            if corridor.compute_entry_times_s(position_m, _RELEVANT_RANGE_M)[0] < math.inf:
                self.corridors.append(corridor)
            if encounter := self.encounters.get(address):
                distance_m = math.dist(intruder.position_m[:2], position_m[0, :2])
                distance_m = min(distance_m, encounter.min_distance_m)
                self.encounters[address] = encounter._replace(min_distance_m=distance_m)

    def record_encounter(self, corridor: Corridor, position_m: Vector) -> bool:
        """Return whether this is the first encounter with the intruder."""
        address, callsign, intruder_m, *_ = corridor.intruder
        if address in self.encounters:
            return False
        distance_m = math.dist(intruder_m[:2], position_m[:2])
        self.encounters[address] = ReportedIntruder(address, callsign, distance_m)
        if len(self.encounters) > _MAX_REPORTED_COUNT:
            del self.encounters[next(iter(self.encounters))]
        return True

    def find_corridor(self, points_m: Floats, margin_m: float = 0.0) -> Corridor | None:
        """Return a corridor that contains one of `points_m`."""
        for corridor in self.corridors:
            if corridor.compute_entry_times_s(points_m, margin_m).min() < math.inf:
                return corridor
        return None


def _is_echo(intruder: Intruder, position_m: Vector, velocity_mps: Vector) -> bool:
    """Whether the report is from the transponder of a vehicle with this position and velocity."""
    range_m = _TRANSPONDER_RANGE_M + _TRANSPONDER_LATENCY_S * math.hypot(*velocity_mps)
    return (
        math.dist(intruder.position_m[:2], position_m[:2]) < range_m
        and math.dist(intruder.velocity_mps[:2], velocity_mps[:2]) < _TRANSPONDER_SPEED_MPS
    )
