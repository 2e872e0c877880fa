"""The verified plan that every vehicle holds, and its stored form."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from wingline.array_files import ArrayFileFormat, get_array, get_digest
from wingline.errors import InputError, RefusalError
from wingline.execution.plan_limits import FlightLimits as FlightLimits
from wingline.execution.plan_verification import (
    RESOLUTION_M,
    count_column_knots,
    describe_violations,
)
from wingline.geo.airspace import AirspaceMap, create_open_airspace
from wingline.geo.airspace.storage import AirspaceHeader, decode_airspace, encode_airspace
from wingline.geo.arrays import Floats
from wingline.geo.geodesy import LocalFrame, validate_geo_point
from wingline.geo.points import AltitudeFrame, GeoPoint
from wingline.mavlink.camera_commands import validate_camera_command
from wingline.planning.formation import MAX_VEHICLES
from wingline.planning.polylines import interpolate_points
from wingline.settings import StrictModel, convert_validation_errors

STEP_S = 0.25
MAX_POSITION_COUNT = 2_000_000  # Vehicles times knots.
MAX_RANGE_M = 200_000.0
MAX_AGE_S = 24 * 3600.0
_STEP_RANGE_S = 0.05, 1.0
_LANDING_TOLERANCE_M = 1.0
_FORMAT = ArrayFileFormat("flight plan", b"WINGPLAN", 1)
_DEFAULT_ORIGIN = GeoPoint(0.0, 0.0)


class PayloadCommand(NamedTuple):
    """A MAVLink camera or gimbal command, to send when a vehicle reaches `progress_s`."""

    vehicle_index: int
    progress_s: float
    command: int
    params: tuple[float, ...]  # Seven; NaN is null. A position is degrees and metres in `frame`.
    frame: AltitudeFrame | None = None


class PlanSample(NamedTuple):
    """A vehicle's setpoint while progress advances at one second per second."""

    position_m: Floats
    velocity_mps: Floats
    acceleration_mps2: Floats


@dataclass(frozen=True, eq=False)
class FlightPlan:
    """All vehicles' paths to their landings, on one progress axis. Construction verifies them.

    Progress is nominal time: knot k of `positions_m` (vehicle, knot, axis) is at `k * step_s`, and
    paths are linear between knots. Positions are metres east and north in `local_frame`, and up in
    `altitude_frame`. A successor has the hash of the plan that it replaces as `parent_hash`, and
    starts at rest in the air. The vehicles in `dropped_indices` have left the flight: their rows
    are neither flown nor verified.

    Raises `InputError` if the plan is malformed, and `RefusalError` if it violates a rule.
    """

    vehicle_names: tuple[str, ...]
    origin: GeoPoint
    altitude_frame: AltitudeFrame
    positions_m: Floats
    pads_m: Floats  # Where each vehicle takes off, or took off.
    limits: FlightLimits
    airspace: AirspaceMap
    step_s: float = STEP_S
    commands: tuple[PayloadCommand, ...] = ()
    slots_m: Floats | None = None  # Each vehicle's offset: forward, left and up.
    cruise_intervals_s: tuple[tuple[float, float], ...] = ()  # Where the slots are kept.
    warnings: tuple[str, ...] = ()
    revision: int = 0
    parent_hash: bytes = b""
    dropped_indices: tuple[int, ...] = ()
    created_at_s: float = field(default_factory=time.time)  # Unix time.

    def __post_init__(self) -> None:
        for name in ("positions_m", "pads_m"):
            rounded_m = np.round(np.asarray(getattr(self, name), float) / RESOLUTION_M)
            rounded_m *= RESOLUTION_M
            rounded_m.flags.writeable = False
            object.__setattr__(self, name, rounded_m)
        self._validate_structure()
        for message in self._describe_violations():
            raise RefusalError(f"the flight plan fails verification: {message}")

    @property
    def vehicle_count(self) -> int:
        return len(self.vehicle_names)

    @property
    def active_indices(self) -> list[int]:
        """The vehicles that fly this plan."""
        return [index for index in range(self.vehicle_count) if index not in self.dropped_indices]

    @property
    def duration_s(self) -> float:
        return (self.positions_m.shape[1] - 1) * self.step_s

    @cached_property
    def knots_s(self) -> Floats:
        return np.arange(self.positions_m.shape[1], dtype=np.float64) * self.step_s

    @cached_property
    def local_frame(self) -> LocalFrame:
        return LocalFrame(self.origin)

    @cached_property
    def takeoff_end_s(self) -> Floats:
        """By vehicle, the progress until which it is vertically over its pad; 0 in a successor."""
        if self.parent_hash:
            return np.zeros(self.vehicle_count)
        end_s = self.knots_s[count_column_knots(self.positions_m) - 1]
        return np.minimum(end_s, self.landing_start_s)

    @cached_property
    def landing_start_s(self) -> Floats:
        """By vehicle, the progress from which it only descends vertically."""
        rises_m = np.diff(self.positions_m[:, ::-1, 2], axis=1)
        descent_counts = (
            np.logical_and.accumulate(rises_m > -2 * RESOLUTION_M, axis=1).sum(axis=1) + 1
        )
        counts = np.minimum(count_column_knots(self.positions_m[:, ::-1]), descent_counts)
        return self.knots_s[-counts]

    @cached_property
    def touchdown_s(self) -> Floats:
        """By vehicle, the progress from which it is at its last position."""
        is_final = (self.positions_m == self.positions_m[:, -1:]).all(axis=2)[:, ::-1]
        return self.knots_s[-np.logical_and.accumulate(is_final, axis=1).sum(axis=1)]

    @property
    def hash(self) -> bytes:
        """The SHA-256 digest that identifies this plan."""
        return get_digest(self._content)

    @property
    def hash_hex(self) -> str:
        return self.hash.hex()

    def get_position_m(self, vehicle_index: int, progress_s: ArrayLike) -> Floats:
        """Return the position at each progress, which is clamped to the plan."""
        return interpolate_points(progress_s, self.knots_s, self.positions_m[vehicle_index])

    def sample(self, vehicle_index: int, progress_s: float) -> PlanSample:
        """Return the setpoint. Its derivatives are central differences, linear between knots."""
        last_knot = self.positions_m.shape[1] - 1
        knot, fraction = divmod(min(max(progress_s / self.step_s, 0), last_knot), 1)
        knots = np.clip(np.arange(int(knot) - 1, int(knot) + 3), 0, last_knot)
        points_m = self.positions_m[vehicle_index, knots]
        before_m, center_m, after_m = points_m[:-1] + fraction * (points_m[1:] - points_m[:-1])
        if not 0 <= progress_s < self.duration_s:
            return PlanSample(center_m, np.zeros(3), np.zeros(3))
        velocity_mps = (after_m - before_m) / (2 * self.step_s)
        return PlanSample(
            center_m, velocity_mps, (after_m - 2 * center_m + before_m) / self.step_s**2
        )

    def list_commands(
        self, vehicle_index: int, after_s: float, until_s: float
    ) -> list[PayloadCommand]:
        """Return the vehicle's commands with `after_s` < progress <= `until_s`, in order."""
        return [
            command
            for command in self._commands_by_vehicle[vehicle_index]
            if after_s < command.progress_s <= until_s
        ]

    def require_fresh(self, now_s: float) -> None:
        """Raise `RefusalError` if the plan is over `MAX_AGE_S` old at the Unix time `now_s`."""
        if (age_s := now_s - self.created_at_s) > MAX_AGE_S:
            raise RefusalError(
                f"the flight plan is stale: it was built {age_s / 3600:.1f} h ago by this clock, "
                f"and the limit is {MAX_AGE_S / 3600:g} h"
            )

    def require_successor_of(self, active: FlightPlan) -> None:
        """Raise `RefusalError` unless this plan was built to replace `active`."""
        if self.parent_hash != active.hash or self.revision != active.revision + 1:
            parent = f"plan {self.parent_hash.hex()[:12]}" if self.parent_hash else "no plan"
            raise RefusalError(
                f"the flight plan (revision {self.revision}) replaces {parent}, but the active "
                f"plan is {active.hash_hex[:12]} (revision {active.revision})"
            )
        for name in ("vehicle_names", "origin", "altitude_frame", "limits"):
            if getattr(self, name) != getattr(active, name):
                raise RefusalError(f"the flight plan does not match the active plan's {name}")
        if not np.array_equal(self.pads_m, active.pads_m):
            raise RefusalError("the flight plan does not match the active plan's pads_m")

    def to_bytes(self) -> bytes:
        return self._content

    @cached_property
    def _commands_by_vehicle(self) -> list[list[PayloadCommand]]:
        grouped: list[list[PayloadCommand]] = [[] for _ in self.vehicle_names]
        for command in sorted(self.commands, key=lambda command: command.progress_s):
            grouped[command.vehicle_index].append(command)
        return grouped

    @cached_property
    def _content(self) -> bytes:
        airspace_header, arrays = encode_airspace(self.airspace)
        fields: dict[str, Any] = {name: getattr(self, name) for name in _COPIED_FIELDS}
        with convert_validation_errors("the flight plan"):
            header = _Header(
                **fields,
                origin_deg=self.origin[:2],
                airspace=airspace_header,
                parent_hash=self.parent_hash.hex(),
                command_ids=[(c.vehicle_index, c.command, c.frame) for c in self.commands],
            )
        # Second differences are small integers, which compress to about a byte each.
        units = np.round(self.positions_m.transpose(0, 2, 1) / RESOLUTION_M).astype(np.int64)
        arrays["positions"] = np.diff(np.diff(units, prepend=0), prepend=0)
        arrays["pads"] = self.pads_m
        values = [(command.progress_s, *command.params) for command in self.commands]
        arrays["commands"] = np.array(values, float).reshape(-1, 8)
        if self.slots_m is not None:
            arrays["slots"] = np.asarray(self.slots_m, float)
        return _FORMAT.encode(header, arrays)

    def _validate_structure(self) -> None:
        count, shape = self.vehicle_count, self.positions_m.shape
        validate_geo_point(self.origin)
        if not 0 < len(set(self.vehicle_names)) == count <= MAX_VEHICLES:
            raise InputError(f"a flight plan needs 1 to {MAX_VEHICLES} vehicles with unique names")
        if len(shape) != 3 or shape[::2] != (count, 3) or shape[1] < 2:
            raise InputError(f"positions_m has shape {shape}, not ({count}, 2 or more, 3)")
        if self.pads_m.shape != (count, 3):
            raise InputError(f"pads_m has shape {self.pads_m.shape}, not ({count}, 3)")
        require_position_count(count * shape[1])
        if not all(np.abs(m).max() <= MAX_RANGE_M for m in (self.positions_m, self.pads_m)):
            raise InputError(
                f"a position is not finite, or is over {MAX_RANGE_M / 1000:g} km from the origin"
            )
        if not _STEP_RANGE_S[0] <= self.step_s <= _STEP_RANGE_S[1]:
            raise InputError(f"step_s={self.step_s} is outside the range {_STEP_RANGE_S}")
        if bool(self.parent_hash) != (self.revision > 0):
            raise InputError(
                "a flight plan needs a parent_hash if, and only if, its revision is > 0"
            )
        if not set(self.dropped_indices) < set(range(count)):
            raise InputError(f"dropped_indices={self.dropped_indices} needs some of the vehicles")
        for command in self.commands:
            validate_camera_command(command.command, command.params, command.frame)
            is_in_time = 0 <= command.progress_s <= self.duration_s
            if not (is_in_time and 0 <= command.vehicle_index < count):
                raise InputError(f"{command} is not within the plan")

    def _describe_violations(self) -> Iterator[str]:
        active = self.active_indices
        positions_m, pads_m = self.positions_m[active], self.pads_m[active]
        names = [self.vehicle_names[index] for index in active]
        yield from describe_violations(
            positions_m, self.step_s, names, self.limits, self.airspace, not self.parent_hash
        )
        for name, path_m, pad_m in zip(names, positions_m, pads_m, strict=True):
            if not self.parent_hash and (path_m[0] != pad_m).any():
                yield f"{name} does not start on its pad"
            height_m = path_m[-1, 2] - self.airspace.sample_ground_m(path_m[-1])
            if not (
                abs(height_m) <= _LANDING_TOLERANCE_M
                or math.dist(path_m[-1], pad_m) <= _LANDING_TOLERANCE_M
            ):
                yield f"{name} ends {height_m:.1f} m above the ground, and not on its pad"


class _Header(StrictModel):
    vehicle_names: tuple[Annotated[str, Field(min_length=1, max_length=200)], ...]
    altitude_frame: AltitudeFrame
    limits: FlightLimits
    step_s: float
    cruise_intervals_s: tuple[tuple[float, float], ...]
    warnings: tuple[str, ...]
    revision: Annotated[int, Field(ge=0)]
    dropped_indices: tuple[int, ...]
    created_at_s: float
    origin_deg: tuple[float, float]
    airspace: AirspaceHeader
    parent_hash: Annotated[str, Field(pattern="^([0-9a-f]{64})?$")]
    command_ids: list[tuple[int, int, AltitudeFrame | None]]


_COPIED_FIELDS = set(_Header.model_fields) - {
    "origin_deg",
    "airspace",
    "parent_hash",
    "command_ids",
}


def require_position_count(position_count: float) -> None:
    """Raise `InputError` if a plan with this many positions would be over the size limit."""
    if position_count > MAX_POSITION_COUNT:
        raise InputError(
            f"the flight plan is over the limit of {MAX_POSITION_COUNT:,} positions: "
            f"{MAX_POSITION_COUNT * STEP_S / 3600:.0f} hours of flight, summed over the vehicles"
        )


def parse_flight_plan(content: bytes) -> FlightPlan:
    """Return the plan that `to_bytes` stored, after checking its hash and verifying it again.

    Raises `InputError` if it is corrupt or over a limit, and `RefusalError` if it violates a rule.
    """
    header, arrays = _FORMAT.decode(content, _Header)
    count = len(header.vehicle_names)
    units = get_array(arrays, "positions", np.int64, count, 3, None).cumsum(axis=2).cumsum(axis=2)
    values = get_array(arrays, "commands", float, len(header.command_ids), 8).tolist()
    plan = FlightPlan(
        **{name: getattr(header, name) for name in _COPIED_FIELDS},
        origin=GeoPoint(*header.origin_deg),
        positions_m=np.ascontiguousarray(units.transpose(0, 2, 1)) * RESOLUTION_M,
        pads_m=get_array(arrays, "pads", float, count, 3),
        airspace=decode_airspace(header.airspace, arrays),
        commands=tuple(
            PayloadCommand(vehicle_index, row[0], command, tuple(row[1:]), frame)
            for (vehicle_index, command, frame), row in zip(header.command_ids, values, strict=True)
        ),
        slots_m=get_array(arrays, "slots", float, count, 3) if "slots" in arrays else None,
        parent_hash=bytes.fromhex(header.parent_hash),
    )
    vars(plan)["_content"] = content  # Another zlib could encode it with another hash.
    return plan


def create_flight_plan(
    positions_m: ArrayLike,
    step_s: float = STEP_S,
    limits: FlightLimits | None = None,
    airspace: AirspaceMap | None = None,
    origin: GeoPoint = _DEFAULT_ORIGIN,
    parent: FlightPlan | None = None,
    vehicle_names: Sequence[str] | None = None,
    **fields: Any,
) -> FlightPlan:
    """Return a verified plan of `positions_m`. `fields` are further fields of `FlightPlan`.

    By default the ground is open and level at altitude 0. With `parent`, the plan is its successor,
    and has its vehicles, origin, pads and limits, and by default its map.
    """
    positions = np.asarray(positions_m, float)
    if parent:
        return FlightPlan(
            parent.vehicle_names,
            parent.origin,
            parent.altitude_frame,
            positions,
            parent.pads_m,
            parent.limits,
            airspace or parent.airspace,
            step_s,
            revision=parent.revision + 1,
            parent_hash=parent.hash,
            **{"slots_m": parent.slots_m, "dropped_indices": parent.dropped_indices, **fields},
        )
    limits = limits or FlightLimits()
    return FlightPlan(
        tuple(vehicle_names or (f"drone-{index + 1}" for index in range(len(positions)))),
        GeoPoint(*origin[:2]),
        fields.pop("altitude_frame", AltitudeFrame.HOME),
        positions,
        positions[:, 0],
        limits,
        airspace or create_open_airspace(limits.clearance_m, limits.position_error_m),
        step_s,
        **fields,
    )
