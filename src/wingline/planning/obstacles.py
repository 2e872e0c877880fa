"""The obstacle types of a scene file."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, model_validator

from wingline.settings import StrictModel

BoundedNumber = Annotated[float, Field(strict=True, ge=-1e7, le=1e7)]
PositiveNumber = Annotated[float, Field(strict=True, gt=0, le=1e7)]
NonNegativeNumber = Annotated[float, Field(strict=True, ge=0, le=1e7)]
Point = tuple[BoundedNumber, BoundedNumber, BoundedNumber]
Ring = Annotated[list[tuple[BoundedNumber, BoundedNumber]], Field(min_length=3, max_length=100_000)]


class ObstacleTrack(StrictModel):
    """A piecewise-linear motion, stationary before its first time and after its last."""

    times_s: Annotated[list[BoundedNumber], Field(min_length=1, max_length=100_000)]
    positions_m: list[Point]

    @model_validator(mode="after")
    def _validate(self) -> ObstacleTrack:
        if len(self.times_s) != len(self.positions_m):
            raise ValueError("a track needs one of positions_m for each of times_s")
        if any(later <= earlier for earlier, later in pairwise(self.times_s)):
            raise ValueError("a track's times_s must be strictly increasing")
        return self


class _NamedObstacle(StrictModel):
    name: Annotated[str, Field(max_length=200)] | None = None


class Sphere(_NamedObstacle):
    """Static at `center_m`, or moving along `track`."""

    type: Literal["sphere"] = "sphere"
    radius_m: PositiveNumber
    center_m: Point | None = None
    track: ObstacleTrack | None = None

    @model_validator(mode="after")
    def _validate(self) -> Sphere:
        if (self.center_m is None) == (self.track is None):
            raise ValueError("a sphere needs either center_m or track, not both")
        return self


class _UprightObstacle(_NamedObstacle):
    center_m: Point  # of the base
    radius_m: PositiveNumber
    height_m: PositiveNumber


class Cylinder(_UprightObstacle):
    type: Literal["cylinder"] = "cylinder"


class Cone(_UprightObstacle):
    type: Literal["cone"] = "cone"


class Prism(_NamedObstacle):
    """A footprint, which may be concave and have holes, extruded by `height_m` from `base_m`."""

    type: Literal["prism"] = "prism"
    footprint_m: Ring
    holes_m: list[Ring] = Field(default_factory=list)
    base_m: BoundedNumber = 0.0
    height_m: PositiveNumber


Obstacle = Annotated[Sphere | Cylinder | Cone | Prism, Field(discriminator="type")]


def describe_obstacle(obstacles: Sequence[Obstacle], index: int) -> str:
    """Return the label that messages use for the obstacle at `index`."""
    obstacle = obstacles[index]
    return f"obstacle {index} ({obstacle.type}{f' {obstacle.name!r}' if obstacle.name else ''})"


def flatten_rings(rings: Sequence[Ring]) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices of all rings in one array, and each ring's vertex count."""
    corners = np.fromiter(chain.from_iterable(chain.from_iterable(rings)), float)
    return corners.reshape(-1, 2), np.fromiter(map(len, rings), int)


def validate_footprints(obstacles: Sequence[Obstacle]) -> None:
    """Reject self-intersecting footprints, which would leave part of a building unprotected."""
    rings = {i: o.footprint_m for i, o in enumerate(obstacles) if o.type == "prism"}
    if not rings:
        return
    import shapely

    corners, sizes = flatten_rings(list(rings.values()))
    outlines = shapely.linearrings(corners, indices=np.repeat(np.arange(len(sizes)), sizes))
    reasons = shapely.is_valid_reason(shapely.polygons(outlines))
    for index, reason in zip(rings, reasons, strict=True):
        if reason.startswith("Self-intersection"):
            location = reason.removeprefix("Self-intersection")
            label = describe_obstacle(obstacles, index)
            raise ValueError(f"the footprint of {label} crosses itself at {location}")
