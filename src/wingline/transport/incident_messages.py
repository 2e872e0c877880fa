"""Conversions between an incident's sightings and their protobuf messages."""

from typing import Any

from google.protobuf.message import Message

from wingline.errors import InputError
from wingline.fleet.incident import FlownTrack, SightingFilter
from wingline.fleet.sighting_types import Sighting, SightingPosition, parse_sighting_number
from wingline.v1 import incident_pb2 as messages


def build_sighting_message(sighting: Sighting) -> messages.Sighting:
    values: dict[str, Any] = vars(sighting) | {"number": sighting.number}
    values["position"] = sighting.position and vars(sighting.position)
    del values["id"]
    return messages.Sighting(**values)


def parse_sighting_message(message: messages.Sighting) -> Sighting:
    values, has_position = _get_field_values(message), message.HasField("position")
    values["id"] = parse_sighting_number(values.pop("number"))
    values["drones"] = tuple(message.drones)
    values["track_ids_by_drone"] = dict(message.track_ids_by_drone)
    values["position"] = (
        SightingPosition(**_get_field_values(message.position)) if has_position else None
    )
    return Sighting(**values)


def build_query_message(
    sighting_filter: SightingFilter, with_crops: bool
) -> messages.SightingQuery:
    return messages.SightingQuery(**vars(sighting_filter), with_crops=with_crops)


def parse_query_message(message: messages.SightingQuery) -> SightingFilter:
    values = get_set_field_values(message)
    values.pop("with_crops", None)
    if len(message.bounds_deg) not in (0, 4):
        raise InputError("bounds_deg must be west, south, east and north")
    return SightingFilter(**values)


def build_track_message(track: FlownTrack) -> messages.IncidentTrack:
    longitudes_deg, latitudes_deg, altitudes_m = track.positions.T.tolist()
    return messages.IncidentTrack(
        drone=track.drone,
        times_s=track.times_s.tolist(),
        longitudes_deg=longitudes_deg,
        latitudes_deg=latitudes_deg,
        altitudes_m=altitudes_m,
    )


def get_set_field_values(message: Message) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields()}


def _get_field_values(message: Message) -> dict[str, Any]:
    return {field.name: getattr(message, field.name) for field in message.DESCRIPTOR.fields}
