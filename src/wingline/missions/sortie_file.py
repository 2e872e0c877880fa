"""The file from which a sortie is flown as a stream of setpoints. Reading it needs no GDAL.

It holds what the mission files do not: the map around the flight, the line that the formation
follows, its slots, and which points of their paths the vehicles reach together.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from wingline.array_files import ArrayFileFormat, Arrays, get_array
from wingline.errors import InputError
from wingline.geo.airspace import AirspaceMap
from wingline.geo.airspace.storage import AirspaceHeader, decode_airspace, encode_airspace
from wingline.geo.arrays import Floats
from wingline.geo.points import AltitudeFrame
from wingline.missions.settings import SafetyRules
from wingline.settings import StrictModel

SORTIE_FILE_NAME = "sortie.wingline"
_FORMAT = ArrayFileFormat("sortie file", b"WINGSORT", 1)


class SortieGroup(NamedTuple):
    """Consecutive vehicles that reach each keyframe together, from over their pads and back."""

    positions_m: Floats  # By vehicle, keyframe and axis.
    speeds_mps: Floats  # Of the leg to each keyframe.
    holds_s: Floats


class SortieFormation(NamedTuple):
    """The formation of a sortie that has a single group. Rows are by keyframe, except `slots_m`."""

    slots_m: Floats  # By vehicle: forward, left and up.
    centerline_m: Floats
    is_waypoint: NDArray[np.bool_]


class SortieCommand(StrictModel):
    """A camera or gimbal command, which a vehicle sends at a keyframe of its group."""

    vehicle_index: Annotated[int, Field(ge=0)]
    keyframe_index: Annotated[int, Field(ge=0)]
    command: int
    params: Annotated[list[float | None], Field(min_length=7, max_length=7)]
    frame: AltitudeFrame | None


class SortieDescription(StrictModel):
    vehicle_names: list[str]
    origin_deg: tuple[float, float]
    altitude_frame: AltitudeFrame
    rules: SafetyRules
    endurance_min: float | None
    reserve: float
    is_sweep: bool  # Whether each vehicle must keep to its own lane.
    commands: list[SortieCommand]
    warnings: list[str]


class _Header(StrictModel):
    description: SortieDescription
    airspace: AirspaceHeader
    group_count: Annotated[int, Field(ge=1)]


@dataclass(frozen=True, eq=False)
class Sortie:
    """Each vehicle's entire path keeps the track separation from every other's entire path."""

    description: SortieDescription
    pads_m: Floats
    airspace: AirspaceMap
    groups: list[SortieGroup]
    formation: SortieFormation | None = None

    def to_bytes(self) -> bytes:
        airspace, arrays = encode_airspace(self.airspace)
        arrays["pads_m"] = self.pads_m
        for index, group in enumerate(self.groups):
            arrays |= {f"{name}_{index}": array for name, array in group._asdict().items()}
        if self.formation:
            arrays |= self.formation._asdict()
        header = _Header(
            description=self.description, airspace=airspace, group_count=len(self.groups)
        )
        return _FORMAT.encode(header, arrays)


def parse_sortie(content: bytes) -> Sortie:
    """Return the stored sortie. Raise `InputError` if it is corrupt or of another version."""
    header, arrays = _FORMAT.decode(content, _Header)
    description, count = header.description, len(header.description.vehicle_names)
    groups = [_parse_group(arrays, index) for index in range(header.group_count)]
    keyframe_counts = [len(group.holds_s) for group in groups for _ in group.positions_m]
    if len(keyframe_counts) != count or not all(
        command.vehicle_index < count
        and command.keyframe_index < keyframe_counts[command.vehicle_index]
        for command in description.commands
    ):
        raise InputError("the sortie file's paths do not match its vehicles or commands")
    formation = None
    if "slots_m" in arrays and len(groups) == 1:
        formation = SortieFormation(
            get_array(arrays, "slots_m", float, count, 3),
            get_array(arrays, "centerline_m", float, keyframe_counts[0], 3),
            get_array(arrays, "is_waypoint", bool, keyframe_counts[0]),
        )
    pads_m = get_array(arrays, "pads_m", float, count, 3)
    return Sortie(description, pads_m, decode_airspace(header.airspace, arrays), groups, formation)


def _parse_group(arrays: Arrays, index: int) -> SortieGroup:
    positions_m = get_array(arrays, f"positions_m_{index}", float, None, None, 3)
    speeds_mps = get_array(arrays, f"speeds_mps_{index}", float, positions_m.shape[1])
    holds_s = get_array(arrays, f"holds_s_{index}", float, positions_m.shape[1])
    if not (
        positions_m.size
        and np.isfinite(positions_m).all()
        and (speeds_mps > 0).all()
        and (holds_s >= 0).all()
    ):
        raise InputError(f"group {index} of the sortie file has an invalid position, speed or hold")
    return SortieGroup(positions_m, speeds_mps, holds_s)
