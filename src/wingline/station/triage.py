"""The order in which sightings are reviewed, and their text for a ground team."""

import math
import os
import threading
import time
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from wingline.errors import InputError, WinglineError
from wingline.fleet.exports.text import get_geo_point
from wingline.fleet.incident import Incident, SightingFilter
from wingline.fleet.sighting_types import Sighting, SightingStatus
from wingline.station.coordinates import CoordinateFormat, format_position
from wingline.station.incident_session import MAX_LIVE_AGE_S
from wingline.station.preferences import Preferences
from wingline.station.widgets import theme
from wingline.station.widgets.controls import format_duration

STATUS_LABELS: dict[SightingStatus, str] = {
    "confirmed": "confirmed",
    "unreviewed": "not reviewed",
    "false": "rejected",
}
STATUS_COLORS = {"confirmed": theme.ERROR, "unreviewed": theme.WARNING, "false": theme.MUTED}

_STATUS_ORDER = list(STATUS_LABELS)
_PERSON_CLASSES = {"human", "pedestrian", "people", "person"}
_PERSISTENCE_TIME_S = 3.0
_SEND_TIMEOUT_S = 15.0


def format_sighting_age(sighting: Sighting) -> str:
    """Return the time since it was last seen or, after an hour, the local time."""
    age_s = time.time() - sighting.last_seen_s
    if not -MAX_LIVE_AGE_S < age_s < 3600:  # A time in the future is from a wrong clock.
        return f"{datetime.fromtimestamp(sighting.last_seen_s):%d %b %H:%M}"
    return "in view" if age_s < MAX_LIVE_AGE_S else f"{format_duration(age_s)} ago"


def compute_priority(sighting: Sighting) -> float:
    """Return the detector's score, raised by each further drone, and halved for a brief view."""
    score = 1 - (1 - sighting.confidence) ** max(len(sighting.drones), 1)
    duration_s = max(sighting.last_seen_s - sighting.first_seen_s, 0)
    return score * (1 - math.exp(-duration_s / _PERSISTENCE_TIME_S) / 2)


def rank_sightings(sightings: Iterable[Sighting]) -> list[Sighting]:
    """Sort by status, then persons before other classes, then by `compute_priority`."""
    return sorted(
        sightings,
        key=lambda each: (
            _STATUS_ORDER.index(each.status),
            each.class_name.casefold() not in _PERSON_CLASSES,
            -compute_priority(each),
        ),
    )


def format_team_message(sighting: Sighting, coordinate_format: CoordinateFormat) -> str:
    """Return plain text to read over a radio or paste into a message."""
    if not (position := sighting.position):
        reason = sighting.missing_position_reason
        raise InputError(f"sighting {sighting.number} has no position to send: {reason}")
    point, seen = get_geo_point(position), datetime.fromtimestamp(sighting.last_seen_s).astimezone()
    is_named = sighting.name != f"{sighting.class_name} {sighting.number}"
    title = f"{sighting.name} ({sighting.class_name})" if is_named else sighting.class_name
    formats: list[CoordinateFormat] = [coordinate_format, "degrees"]
    lines = [
        f"Sighting {sighting.number}: {title}, {STATUS_LABELS[sighting.status]}",
        *(format_position(point, each) for each in dict.fromkeys(formats)),
        f"Within {math.ceil(position.radius_m)} m, WGS84. Last seen {seen:%H:%M:%S %Z}",
    ]
    return "\n".join([*lines, *sighting.note.splitlines()])


def send_to_tak(incident: Incident, sighting: Sighting, preferences: Preferences) -> None:
    """Block until the sighting's marker has been written to `preferences.tak_url`."""
    from wingline.fleet.exports.feed import CotFeed, TlsCredentials  # It is slow to load.

    if incident.get_sighting(sighting.id).status == "false":
        raise InputError(f"sighting {sighting.number} is rejected, so TAK would show no marker")
    tls = None
    if preferences.tak_url.startswith("tls:") and preferences.tak_certificate:
        paths = (Path(p).expanduser() for p in (preferences.tak_certificate, preferences.tak_ca))
        password = os.environ.get("WINGLINE_TAK_PASSWORD", "")
        tls = TlsCredentials(next(paths), next(paths), password=password)
    feed = CotFeed(incident, preferences.tak_url, SightingFilter(numbers=[sighting.number]), tls)
    sent, stop = threading.Event(), threading.Event()

    def finish_sending() -> None:
        sent.set()
        stop.set()

    timer = threading.Timer(_SEND_TIMEOUT_S, stop.set)
    timer.start()
    try:
        feed.run(stop, finish_sending)
    finally:
        timer.cancel()
    if not sent.is_set():
        raise WinglineError(f"cannot send to {preferences.tak_url} within {_SEND_TIMEOUT_S:g} s")
