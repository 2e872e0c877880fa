"""The keep-out volumes of zones and fences, in local metres."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from wingline.geo.geodesy import LocalFrame
from wingline.missions.checking.violations import Rule
from wingline.missions.formats.geozones import UNRESTRICTED
from wingline.missions.formats.parsing import format_name_counts
from wingline.missions.model import AirspaceVolume, Fence, FileContents
from wingline.missions.settings import SafetyRules

_REGION_DEG = 8  # Maps are clipped at this distance from the origin, beyond any flight's range.
_STRAIGHT_DEG = 0.002  # An edge this short is straight, to a millimetre or two, in both frames.
_WORLD_M = 2e6


class KeepOutVolume(NamedTuple):
    rule: Rule
    name: str
    volume: AirspaceVolume


def build_zone_keep_outs(
    maps: Sequence[FileContents], frame: LocalFrame, rules: SafetyRules, warnings: list[str]
) -> list[KeepOutVolume]:
    """Return the active zones and every drawn area, except those in `rules.authorised_zones`."""
    keep_outs, expired, authorised = [], [], set(rules.authorised_zones)
    zones = [zone for contents in maps for zone in contents.zones]
    for zone in zones:
        if zone.expires_at and zone.expires_at < datetime.now(UTC):
            expired.append(zone.name)
        elif zone.restriction != UNRESTRICTED and not {zone.name, zone.identifier} & authorised:
            keep_outs += [KeepOutVolume("zone", f"zone {zone.name}", v) for v in zone.volumes]
    if expired:
        warnings.append(
            f"these zones have expired, and are not obeyed: {format_name_counts(expired)}"
        )
    areas = [area for contents in maps for area in contents.areas]
    labels = {label for zone in zones for label in (zone.name, zone.identifier)}
    labels |= {area.name for area in areas}
    if unmatched := authorised - labels:
        warnings.append(f"no zone has the authorised name {format_name_counts(sorted(unmatched))}")
    keep_outs += [
        KeepOutVolume("zone", f"area {area.name}", AirspaceVolume(area.shape))
        for area in areas
        if area.name not in authorised
    ]
    shapes_m = project_shapes([entry.volume.shape for entry in keep_outs], frame)
    return [
        entry._replace(volume=replace(entry.volume, shape=shape_m))
        for entry, shape_m in zip(keep_outs, shapes_m, strict=True)
    ]


def project_shapes(shapes: Sequence[BaseGeometry], frame: LocalFrame) -> NDArray[Any]:
    """Convert to local metres, clipped to `_REGION_DEG` around the origin."""
    latitude_deg, longitude_deg = frame.origin[:2]
    half_width_deg = min(_REGION_DEG / math.cos(math.radians(latitude_deg)), 90)
    centers_deg = longitude_deg + np.array([-360, 0, 360])
    south_deg, north_deg = latitude_deg - _REGION_DEG, latitude_deg + _REGION_DEG
    boxes = shapely.box(
        centers_deg - half_width_deg, south_deg, centers_deg + half_width_deg, north_deg
    )
    region = shapely.union_all(boxes)
    clipped = shapely.intersection(np.array(shapes, object), region)
    return frame.convert_shapes_to_meters(shapely.segmentize(clipped, _STRAIGHT_DEG))


def build_fence_keep_outs(fences: Sequence[Fence], frame: LocalFrame) -> list[KeepOutVolume]:
    """Return a volume for each fence. Keep-ins intersect, as in PX4 and stock ArduPilot."""
    world = shapely.box(-_WORLD_M, -_WORLD_M, _WORLD_M, _WORLD_M)
    shapes_m = project_shapes([fence.shape for fence in fences], frame)
    return [
        KeepOutVolume("fence", f"the outside of {fence.name}", AirspaceVolume(world - shape_m))
        if fence.keep_in
        else KeepOutVolume("fence", fence.name, AirspaceVolume(shape_m))
        for fence, shape_m in zip(fences, shapes_m, strict=True)
    ]
