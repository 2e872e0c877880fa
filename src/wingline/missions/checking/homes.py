"""Each mission's home: replaced by `SafetyRules.pads`, and compared with the mapped ground."""

import math
from collections.abc import Sequence
from dataclasses import replace

from wingline.errors import InputError
from wingline.geo.geodesy import compute_geodesic_distance_m
from wingline.missions.checking.ground import GroundModel
from wingline.missions.checking.tracks import SAME_SITE_M, apply_mission_geoid_offset
from wingline.missions.model import FileContents, Mission
from wingline.missions.settings import SafetyRules

_MAX_DISAGREEMENT_M = SafetyRules().clearance_m  # So that a larger clearance never checks less.


def assign_pads(
    missions: Sequence[Mission], maps: Sequence[FileContents], rules: SafetyRules
) -> list[Mission]:
    """Assign `rules.pads` to all missions in order, or to those that have no home."""
    assigned = list(missions)
    if not rules.pads:
        return assigned
    is_for_all = len(rules.pads) == len(missions)
    indices = [index for index, mission in enumerate(missions) if is_for_all or not mission.home]
    if len(indices) != len(rules.pads):
        raise InputError(
            f"the number of pads ({len(rules.pads)}) matches neither the number of missions "
            f"({len(missions)}) nor the number without a home ({len(indices)})"
        )
    for index, pad in zip(indices, rules.pads, strict=True):
        home, stated = pad.to_geo_point(), missions[index].home
        if not home.altitude and stated and compute_geodesic_distance_m(stated, home) < SAME_SITE_M:
            # Without this elevation, altitudes above sea level would not be checked at all.
            is_ground_known = GroundModel.from_maps(home, maps, rules).is_known
            home = home if is_ground_known else home._replace(altitude=stated.altitude)
        assigned[index] = replace(missions[index], home=home)
    return assigned


def move_homes_to_ground(
    missions: Sequence[Mission], ground: GroundModel, rules: SafetyRules
) -> tuple[list[Mission], str | None]:
    """Return the missions with each home on the mapped ground.

    Also describe the first home that this moves by more than `rules.clearance_m`, if any.
    """
    moved, disagreement = list(missions), None
    for index, mission in enumerate(missions):
        if not mission.home:
            continue
        mission_ground = apply_mission_geoid_offset(mission, ground)
        stated = mission_ground.resolve_pad_elevation(mission.home, mission.name, [])
        home_m = ground.local_frame.to_local_point(mission.home)
        mapped_m = float(ground.sample_elevations_m(home_m))
        if not stated or math.isnan(mapped_m):
            continue
        moved[index] = replace(mission, home=mission.home._replace(altitude=None))
        if abs(stated.meters - mapped_m) > min(rules.clearance_m, _MAX_DISAGREEMENT_M):
            disagreement = disagreement or (
                f"{mission.name} puts its home at {stated.meters:.0f} m, but the ground there is "
                f"at {mapped_m:.0f} m"
            )
    return moved, disagreement
