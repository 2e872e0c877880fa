"""A sighting as its users see it. This module needs no video library."""

from dataclasses import dataclass, field
from typing import Literal

from wingline.errors import InputError

MAX_NAME_CHARACTERS = 100
IDS_PER_DRONE = 10**9

type SightingStatus = Literal["unreviewed", "confirmed", "false"]
SIGHTING_STATUSES: tuple[SightingStatus, ...] = ("unreviewed", "confirmed", "false")


@dataclass(frozen=True)
class SightingPosition:
    """The target's best position. At least 95% of targets were within `radius_m` at `time_s`."""

    latitude_deg: float
    longitude_deg: float
    altitude_m: float
    radius_m: float
    time_s: float = 0.0


@dataclass(frozen=True)
class Sighting:
    """A snapshot of one target. Times are on the ground's `time.time()` clock."""

    id: int
    uid: str
    name: str
    class_name: str
    confidence: float
    first_seen_s: float
    last_seen_s: float
    drones: tuple[str, ...]
    track_ids_by_drone: dict[str, int]  # For the drones that saw it at about `last_seen_s`.
    thumbnail_jpeg: bytes = field(repr=False)
    position: SightingPosition | None
    missing_position_reason: str
    speed_mps: float
    status: SightingStatus = "unreviewed"
    note: str = ""

    @property
    def number(self) -> str:
        """The `id` as it is displayed and spoken: "2-17" is the 17th sighting of drone 2."""
        return format_sighting_number(self.id)


def format_sighting_number(sighting_id: int) -> str:
    drone_number, counter = divmod(sighting_id, IDS_PER_DRONE)
    return f"{drone_number}-{counter}" if drone_number else str(counter)


def parse_sighting_number(number: str | int) -> int:
    """Return the `id` for a `number`. An integer is an `id` already."""
    text = str(number).strip().removeprefix("#")  # As the CSV export writes it.
    parts = text.split("-")
    max_digits = 18 if len(parts) == 1 else 9
    if len(parts) > 2 or not all(part.isdecimal() and len(part) <= max_digits for part in parts):
        raise InputError(f"{text[:40]!r} is not a sighting's number, such as 2-17")
    return int(parts[-1]) + (int(parts[0]) * IDS_PER_DRONE if len(parts) == 2 else 0)
