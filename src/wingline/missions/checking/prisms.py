"""Conversion of map shapes to the planner's prisms."""

from collections.abc import Iterator
from typing import Any

import shapely

from wingline.planning.obstacles import Prism


def iter_polygon_rings(shapes: Any) -> Iterator[tuple[int, Any, list[Any]]]:
    """Yield the shape index, the open outline and the holes of each polygon in `shapes`."""
    polygons, shape_indices = shapely.get_parts(shapes, return_index=True)
    rings, parents = shapely.get_rings(polygons, return_index=True)
    vertices = list(map(tuple, shapely.get_coordinates(rings).tolist()))
    ends = shapely.get_num_coordinates(rings).cumsum().tolist()
    grouped: dict[int, list[Any]] = {}
    for parent, start, end in zip(parents.tolist(), [0, *ends], ends, strict=False):
        grouped.setdefault(parent, []).append(vertices[start : end - 1])
    for parent, (outline, *holes) in grouped.items():
        yield int(shape_indices[parent]), outline, holes


def create_prism(name: str, outline: Any, holes: list[Any], base_m: float, top_m: float) -> Prism:
    base_m, height_m = float(base_m), float(top_m - base_m)
    return Prism(
        name=name[:200], footprint_m=outline, holes_m=holes, base_m=base_m, height_m=height_m
    )
