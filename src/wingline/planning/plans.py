"""Trajectories, plans, violations and verdicts, and the plan file format. Needs no numba."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from pydantic_core import to_json

from wingline.errors import InputError
from wingline.files import StrPath, read_bytes, write_atomically
from wingline.planning.json_io import parse_json, pause_garbage_collection
from wingline.planning.obstacles import BoundedNumber, Point
from wingline.planning.polylines import compute_path_length_m, interpolate_points
from wingline.settings import StrictModel, convert_validation_errors

MAX_PLAN_MB = 512


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One vehicle's motion: linear between its knots, and hovering after the last."""

    name: str
    times_s: NDArray[np.float64]
    positions_m: NDArray[np.float64]

    def __post_init__(self) -> None:
        times_s = np.ascontiguousarray(self.times_s, float)
        positions_m = np.ascontiguousarray(self.positions_m, float)
        if times_s.ndim != 1 or len(times_s) < 2 or positions_m.shape != (len(times_s), 3):
            raise InputError(f"{self.name} needs two or more times, and a position for each")
        if not (np.isfinite(positions_m).all() and np.isfinite(times_s[-1])):
            raise InputError(f"{self.name} has a time or position that is not finite")
        if times_s[0] != 0 or not (times_s[1:] > times_s[:-1]).all():
            raise InputError(f"the times of {self.name} must be strictly increasing from 0")
        object.__setattr__(self, "times_s", times_s)
        object.__setattr__(self, "positions_m", positions_m)

    def position_at(self, time_s: float | NDArray[np.float64]) -> NDArray[np.float64]:
        return interpolate_points(time_s, self.times_s, self.positions_m)

    def interpolate_velocity(self, time_s: float) -> NDArray[np.float64]:
        """Return the velocity at `time_s`, interpolated linearly between the legs' midpoints."""
        legs_mps = np.diff(self.positions_m, axis=0) / np.diff(self.times_s)[:, None]
        midpoints_s = np.append((self.times_s[:-1] + self.times_s[1:]) / 2, self.times_s[-1])
        return interpolate_points(time_s, midpoints_s, np.vstack([legs_mps, np.zeros(3)]))


@dataclass(frozen=True, eq=False)
class Plan:
    """Trajectories on one clock: the leader's, then the followers' in slot order."""

    vehicles: list[Trajectory]
    report: dict[str, Any] = field(default_factory=dict)

    def summary(self) -> str:
        """Return a one-line description."""
        count, leader = len(self.vehicles), self.vehicles[0]
        duration_s = max(vehicle.times_s[-1] for vehicle in self.vehicles)
        parts = [
            f"{count} vehicle{'s' * (count > 1)}",
            f"{compute_path_length_m(leader.positions_m):,.0f} m in {duration_s:,.0f} s",
        ]
        for name in ("clearance", "separation"):
            if (distance_m := self.report.get(f"least_{name}_m")) is not None:
                parts.append(f"least {name} {distance_m:.1f} m")
        return ", ".join(parts)

    def to_dict(self) -> dict[str, Any]:
        vehicles = [
            {"name": v.name, "times_s": v.times_s.tolist(), "positions_m": v.positions_m.tolist()}
            for v in self.vehicles
        ]
        return {"format_version": 1, "vehicles": vehicles, "report": self.report}

    def save(self, path: StrPath) -> None:
        """Write the plan atomically, as JSON at full precision."""
        with write_atomically(path) as temp_path:
            temp_path.write_bytes(to_json(self.to_dict()) + b"\n")


@dataclass(frozen=True)
class Violation:
    rule: str
    message: str


@dataclass(frozen=True)
class Verdict:
    """The worst violation of each rule, and the minimum distances (None if not applicable)."""

    faults: list[Violation]
    clearance_m: float | None
    separation_m: float | None

    @property
    def passed(self) -> bool:
        return not self.faults


class _StoredTrajectory(StrictModel):
    name: Annotated[str, Field(max_length=200)]
    times_s: list[BoundedNumber]
    positions_m: list[Point]


class _StoredPlan(StrictModel):
    format_version: Literal[1] = 1
    vehicles: Annotated[list[_StoredTrajectory], Field(min_length=1)]
    report: dict[str, Any] = Field(default_factory=dict)


@pause_garbage_collection()
def load_plan(path: StrPath) -> Plan:
    """Read a plan from a JSON file. Raises `InputError` if it is invalid."""
    with convert_validation_errors(path):
        stored = _StoredPlan.model_validate(parse_json(read_bytes(path, MAX_PLAN_MB), path))
    vehicles = [
        Trajectory(v.name, np.array(v.times_s), np.array(v.positions_m)) for v in stored.vehicles
    ]
    return Plan(vehicles, stored.report)
