"""The records that drones and stations exchange. An incident is derived from a set of them.

Of two records with the same type and key, every store keeps the one with the higher `version`. So
stores that have received the same records are equal, in whatever order the records arrived.
"""

import secrets
import time
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
import shapely
from pydantic import AfterValidator, Field

from wingline.errors import InputError
from wingline.fleet.estimates import Appearance
from wingline.fleet.sighting_types import IDS_PER_DRONE, MAX_NAME_CHARACTERS, SightingStatus
from wingline.settings import Latitude, Longitude, StrictModel, convert_validation_errors

FORMAT_VERSION = 1
MAX_NOTE_CHARACTERS = 2000
MAX_DRONE_NUMBER = 999
MAX_BLOB_BYTES = 2**22

_MAX_KEY_CHARACTERS = 100
_MAX_TIME_S = 1e11

Key = Annotated[str, Field(pattern=r"^[0-9a-f-]{1,40}$")]
Name = Annotated[str, Field(max_length=MAX_NAME_CHARACTERS)]
Text = Annotated[str, Field(max_length=MAX_NOTE_CHARACTERS)]
Magnitude = Annotated[float, Field(ge=-1e9, le=1e9)]
Positive = Annotated[float, Field(gt=0, le=1e9)]


class Priority(IntEnum):
    """Lower values are forwarded first."""

    SIGHTINGS = 0
    CROPS = 1
    MAP = 2


class RecordBody(StrictModel):
    type_name: ClassVar[str]
    priority: ClassVar[Priority] = Priority.SIGHTINGS


class Fix(NamedTuple):
    """A target's state, `age_s` before its record's time. The covariance is east and north."""

    age_s: Magnitude
    latitude_deg: Latitude
    longitude_deg: Longitude
    altitude_m: Magnitude
    east_mps: Magnitude
    north_mps: Magnitude
    east_sigma_m: Positive
    north_sigma_m: Positive
    correlation: Annotated[float, Field(gt=-1, lt=1)]


def _validate_appearance(appearance: Appearance) -> Appearance:
    if not 0 < appearance.size_m < 1e9:
        raise ValueError(f"size_m={appearance.size_m} must be positive")
    return appearance


class SourceBody(RecordBody):
    """A drone that joined the incident. The key is its store's uid."""

    type_name = "source"
    name: Name
    number: int = Field(ge=0, le=MAX_DRONE_NUMBER)


class ReportBody(RecordBody):
    """One target as one drone saw it, until the record's time."""

    type_name = "report"
    source: Key
    counter: int = Field(ge=1, lt=IDS_PER_DRONE)
    class_name: Name
    confidence: float = Field(ge=0, le=1)
    duration_s: Magnitude
    track_id: int
    appearance: Annotated[Appearance, AfterValidator(_validate_appearance)]
    fix: Fix | None = None
    path: tuple[Fix, ...] = Field((), max_length=16)
    """Earlier states, if the target has moved."""
    moved_age_s: Magnitude | None = None
    missing_position_reason: Name = ""


class CropBody(RecordBody):
    """The blob is a JPEG. The key is its report's."""

    type_name = "crop"
    priority = Priority.CROPS
    box_px: tuple[Magnitude, Magnitude, Magnitude, Magnitude]
    frame_name: Name = ""


type LinkType = Literal["matched", "diverged", "tracked", "merged", "split"]


class LinkBody(RecordBody):
    """Whether two reports are one target, as a station, the drone or the operator decided."""

    type_name = "link"
    type: LinkType
    survivor: Key
    absorbed: Key


class MarkBody(RecordBody):
    """An operator's input. Each has a key of its own, so none replaces another."""

    type_name = "mark"
    report: Key
    author: Name
    status: SightingStatus | None = None
    name: Name | None = None
    note: Text | None = None


class EventBody(RecordBody):
    type_name = "event"
    source: Name
    type: Name
    text: Text


class TrackBody(RecordBody):
    """Each point is an age in seconds, a longitude, a latitude and an altitude."""

    type_name = "track"
    priority = Priority.MAP
    source: Key
    points: tuple[tuple[Magnitude, Longitude, Latitude, Magnitude], ...] = Field(max_length=1000)


class CoverageBody(RecordBody):
    """The blob is an area in longitude and latitude, as WKB."""

    type_name = "coverage"
    priority = Priority.MAP
    source: Key
    gsd_m: Positive


BODY_TYPES = {body_type.type_name: body_type for body_type in RecordBody.__subclasses__()}
_LINK_REVISIONS = {"matched": 1, "diverged": 2, "tracked": 3}


@dataclass(frozen=True)
class Record[B: RecordBody = RecordBody]:
    key: str
    time_s: float
    body: B
    revision: int = 1
    blob: bytes = b""

    @cached_property
    def json(self) -> str:
        return self.body.model_dump_json(exclude_defaults=True)

    @property
    def version(self) -> tuple[int, float, str]:
        """Within one revision, the earliest record wins."""
        return self.revision, -self.time_s, self.json


def create_uid() -> str:
    return secrets.token_hex(6)


def create_link_record(
    link_type: LinkType, survivor: str, absorbed: str, time_s: float
) -> Record[LinkBody]:
    """An operator's link overrides the drone's, which overrides a station's automatic one."""
    body = LinkBody(type=link_type, survivor=survivor, absorbed=absorbed)
    revision = _LINK_REVISIONS.get(link_type) or time.time_ns() // 1000
    return Record("+".join(sorted([survivor, absorbed])), time_s, body, revision)


def parse_record(
    type_name: str, key: str, time_s: float, revision: int, json: str, blob: bytes
) -> Record:
    """Validate a record from another store."""
    subject = f"record {type_name[:20]!r} {key[:_MAX_KEY_CHARACTERS]!r}"
    if type_name not in BODY_TYPES:
        raise InputError(f"{subject}: unknown type")
    if not (len(key) <= _MAX_KEY_CHARACTERS and 0 <= time_s < _MAX_TIME_S and 0 < revision < 2**62):
        raise InputError(f"{subject}: the key, {time_s=} or {revision=} is out of range")
    if len(blob) > MAX_BLOB_BYTES:
        raise InputError(f"{subject}: its {len(blob)} bytes are over the limit of {MAX_BLOB_BYTES}")
    with convert_validation_errors(subject):
        body = BODY_TYPES[type_name].model_validate_json(json)
    if isinstance(body, CoverageBody):
        area = shapely.from_wkb(blob, on_invalid="ignore")
        is_area = isinstance(area, shapely.Polygon | shapely.MultiPolygon)
        if not is_area or not (np.abs(shapely.get_coordinates(area)) <= (360, 90)).all():
            raise InputError(f"{subject}: the blob is not an area in degrees")
    return Record(key, time_s, body, revision, blob)
