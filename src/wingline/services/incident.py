"""An incident's gRPC server, for programs and for other stations."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import batched

import grpc

from wingline.fleet.incident import Incident
from wingline.services.record_feed import RecordLogServicer
from wingline.transport import incident_messages as conversions
from wingline.transport.grpc_server import run_grpc_server
from wingline.v1 import incident_pb2 as messages
from wingline.v1 import records_pb2
from wingline.v1.incident_pb2_grpc import IncidentServicer, add_IncidentServicer_to_server
from wingline.v1.records_pb2_grpc import add_RecordFeedServicer_to_server

_PAGE_SIZE = 500


def run_incident_server(incident: Incident, host: str, port: int) -> AbstractContextManager[int]:
    """Serve inside the block, which yields the bound port."""

    def add_servicers(servicer: _IncidentServicer, server: grpc.Server) -> None:
        add_IncidentServicer_to_server(servicer, server)
        add_RecordFeedServicer_to_server(RecordLogServicer(incident.log), server)

    protos = [messages.DESCRIPTOR, records_pb2.DESCRIPTOR]
    return run_grpc_server(add_servicers, _IncidentServicer(incident), protos, host, port)


class _IncidentServicer(IncidentServicer):
    def __init__(self, incident: Incident) -> None:
        self._incident = incident

    def ListSightings(
        self, request: messages.SightingQuery, context: object
    ) -> Iterator[messages.SightingList]:
        change_number = self._incident.get_change_number()
        sighting_filter = conversions.parse_query_message(request)
        sightings = self._incident.list_sightings(sighting_filter, request.with_crops)
        for page in list(batched(sightings, _PAGE_SIZE, strict=False)) or [()]:
            yield messages.SightingList(
                sightings=map(conversions.build_sighting_message, page), change_number=change_number
            )

    def MarkSighting(self, request: messages.SightingMark, context: object) -> messages.Sighting:
        values = conversions.get_set_field_values(request)
        fields = (values.get(name) for name in ("status", "name", "note"))
        sighting = self._incident.mark_sighting(request.number, *fields)
        return conversions.build_sighting_message(sighting)

    def MergeSightings(self, request: messages.SightingPair, context: object) -> messages.Sighting:
        sighting = self._incident.merge_sightings(request.number, request.other_number)
        return conversions.build_sighting_message(sighting)

    def SplitSighting(
        self, request: messages.SightingNumber, context: object
    ) -> messages.SightingList:
        sightings = self._incident.split_sighting(request.number)
        return messages.SightingList(sightings=map(conversions.build_sighting_message, sightings))

    def GetTimeline(self, request: object, context: object) -> messages.IncidentTimeline:
        return messages.IncidentTimeline(
            events=[messages.IncidentEvent(**vars(each)) for each in self._incident.list_events()],
            marks=[messages.SightingMark(**vars(each)) for each in self._incident.list_marks()],
        )

    def AddEvent(
        self, request: messages.IncidentEvent, context: object
    ) -> messages.IncidentRequest:
        self._incident.add_event(request.type, request.text, request.source)
        return messages.IncidentRequest()

    def ListTracks(self, request: object, context: object) -> Iterator[messages.IncidentTrack]:
        return map(conversions.build_track_message, self._incident.list_tracks())

    def GetSearchedArea(
        self, request: messages.SearchedAreaRequest, context: object
    ) -> messages.SearchedArea:
        options = conversions.get_set_field_values(request)
        return messages.SearchedArea(
            geojson=self._incident.format_searched_geojson(**options),
            area_m2=self._incident.compute_searched_area_m2(**options),
        )
