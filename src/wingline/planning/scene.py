"""A planning request: endpoints, formation, obstacles and limits."""

import math
from importlib.resources import files
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, model_validator

from wingline.files import StrPath, read_bytes
from wingline.planning.formation import (
    Formation,
    Slot,
    compute_slot_offsets,
    describe_separation_violation,
    rotate_offsets,
)
from wingline.planning.json_io import parse_json, pause_garbage_collection
from wingline.planning.obstacles import (
    NonNegativeNumber,
    Obstacle,
    Point,
    PositiveNumber,
    validate_footprints,
)
from wingline.settings import StrictModel, convert_validation_errors

MAX_SCENE_MB = 64


class Bounds(StrictModel):
    min_m: Point
    max_m: Point

    @model_validator(mode="after")
    def _validate(self) -> Bounds:
        if any(low > high for low, high in zip(self.min_m, self.max_m, strict=True)):
            raise ValueError("min_m must not exceed max_m")
        return self

    def contains_point(self, point_m: Point) -> bool:
        return all(self.min_m[axis] <= point_m[axis] <= self.max_m[axis] for axis in range(3))


class SceneLimits(StrictModel):
    """The limits that apply to every vehicle at every instant."""

    speed_mps: PositiveNumber
    climb_rate_mps: PositiveNumber
    acceleration_mps2: PositiveNumber
    clearance_m: NonNegativeNumber
    separation_m: NonNegativeNumber
    turn_rate_dps: PositiveNumber | None = None
    climb_angle_deg: Annotated[float, Field(strict=True, gt=0, le=90)] | None = None
    jerk_mps3: PositiveNumber | None = None
    vertical_separation_m: PositiveNumber | None = None

    @model_validator(mode="after")
    def _validate(self) -> SceneLimits:
        if self.vertical_separation_m and not 0 < self.separation_m <= self.vertical_separation_m:
            raise ValueError("vertical_separation_m needs a separation_m above 0 and below itself")
        return self

    @property
    def vertical_scale(self) -> float:
        """The height factor that maps the downwash ellipsoid to a sphere of `separation_m`."""
        return self.separation_m / self.vertical_separation_m if self.vertical_separation_m else 1.0


class ObjectiveWeights(StrictModel):
    """The cost per metre of route: of its length, collision risk and formation error."""

    length: PositiveNumber = 1.0
    collision_risk: NonNegativeNumber = 0.0
    formation_error: NonNegativeNumber = 1.0


class SceneWaypoint(StrictModel):
    """The leader passes through it; `formation`, if given, is flown from here on."""

    position_m: Point
    formation: Formation | None = None


class Scene(StrictModel):
    """Metres, seconds and degrees; x east, y north, z up."""

    format_version: Literal[1] = 1
    bounds: Bounds
    start_m: Point
    goal_m: Point
    limits: SceneLimits
    formation: Formation = Field(default_factory=list)
    obstacles: Annotated[list[Obstacle], Field(max_length=200_000)] = Field(default_factory=list)
    waypoints: Annotated[list[SceneWaypoint], Field(max_length=10_000)] = Field(
        default_factory=list
    )
    starts_m: list[Point] | None = None
    velocities_mps: list[Point] | None = None
    weights: ObjectiveWeights = ObjectiveWeights()

    @model_validator(mode="after")
    def _validate(self) -> Scene:
        positions = {"start_m": self.start_m, "goal_m": self.goal_m}
        formations = {"formation": self.formation}
        for index, waypoint in enumerate(self.waypoints):
            positions[f"waypoints.{index}"] = waypoint.position_m
            if waypoint.formation is not None:
                formations[f"waypoints.{index}.formation"] = waypoint.formation
        for name, position_m in positions.items():
            if not self.bounds.contains_point(position_m):
                raise ValueError(f"{name} {list(position_m)} is outside the bounds")
        for name, formation in formations.items():
            self._check_formation(name, formation)
        for name in ("starts_m", "velocities_mps"):
            if (values := getattr(self, name)) is not None and len(values) != self.vehicle_count:
                raise ValueError(f"{name} needs {self.vehicle_count} entries, the leader's first")
        if self.starts_m and self.starts_m[0] != self.start_m:
            raise ValueError("starts_m begins with the leader's, which must equal start_m")
        validate_footprints(self.obstacles)
        return self

    def _check_formation(self, name: str, formation: list[Slot]) -> None:
        if len(formation) != len(self.formation):
            raise ValueError(f"{name} needs {len(self.formation)} slots, one for each follower")
        offsets_m = compute_slot_offsets(formation)
        separation_m, scale = self.limits.separation_m, self.limits.vertical_scale
        if pair := describe_separation_violation(offsets_m, separation_m, scale):
            raise ValueError(f"{name}: the slots of {pair}")

    @property
    def vehicle_count(self) -> int:
        return len(self.formation) + 1

    @property
    def start_heading_rad(self) -> float:
        """The initial heading, from the start towards the goal."""
        return math.atan2(self.goal_m[1] - self.start_m[1], self.goal_m[0] - self.start_m[0])

    @property
    def final_formation(self) -> list[Slot]:
        changes = [point.formation for point in self.waypoints if point.formation is not None]
        return changes[-1] if changes else self.formation

    def get_start_positions_m(self) -> np.ndarray:
        if self.starts_m:
            return np.array(self.starts_m)
        offsets_m = compute_slot_offsets(self.formation)
        return self.start_m + rotate_offsets(offsets_m, self.start_heading_rad)

    def replace_initial_state(self, positions_m: np.ndarray, velocities_mps: np.ndarray) -> Scene:
        """Return a copy that starts at these positions and velocities, without validating it."""
        starts_m = list(map(tuple, positions_m.tolist()))
        velocities = list(map(tuple, velocities_mps.tolist()))
        update = {"start_m": starts_m[0], "starts_m": starts_m, "velocities_mps": velocities}
        return self.model_copy(update=update)

    def get_start_velocities_mps(self) -> np.ndarray:
        return np.array(self.velocities_mps or np.zeros((self.vehicle_count, 3)))


@pause_garbage_collection()
def parse_scene(content: bytes, source_name: object = "the scene") -> Scene:
    with convert_validation_errors(source_name):
        return Scene.model_validate(parse_json(content, source_name))


def load_scene(path: StrPath) -> Scene:
    """Read a scene from a JSON file. Raises `InputError` if it is invalid."""
    return parse_scene(read_bytes(path, MAX_SCENE_MB), path)


def load_demo_scene() -> Scene:
    """Return the built-in scene: five vehicles, every obstacle type and a single-file gap."""
    return parse_scene(files(__package__).joinpath("demo_scene.json").read_bytes())
