"""The incident store: everything that a search found, in one SQLite file."""

from wingline.fleet.incident.queries import SightingFilter
from wingline.fleet.incident.store import (
    DEFAULT_MAX_GSD_M,
    Event,
    FlownTrack,
    Incident,
    Mark,
    SightingCrop,
    create_incident_path,
    get_default_incident_path,
)

__all__ = [
    "DEFAULT_MAX_GSD_M",
    "Event",
    "FlownTrack",
    "Incident",
    "Mark",
    "SightingCrop",
    "SightingFilter",
    "create_incident_path",
    "get_default_incident_path",
]
