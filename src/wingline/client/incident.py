"""The client of an incident that another process serves."""

from wingline.client.base import GrpcClient
from wingline.fleet.incident import DEFAULT_MAX_GSD_M, SightingFilter
from wingline.fleet.sighting_types import Sighting, SightingStatus
from wingline.registry import INCIDENT_PORT as INCIDENT_PORT
from wingline.transport import incident_messages as conversions
from wingline.v1 import incident_pb2 as messages
from wingline.v1.incident_pb2_grpc import IncidentStub

_TIMEOUT_S = 60.0


class IncidentClient(GrpcClient):
    """The methods that return sightings match those of `Incident`.

    >>> with IncidentClient("127.0.0.1") as incident:  # doctest: +SKIP
    ...     incident.mark_sighting("2-17", "confirmed")
    """

    def __init__(self, address: str = "127.0.0.1") -> None:
        super().__init__(address, INCIDENT_PORT)
        self._stub = IncidentStub(self.channel)

    def list_sightings(
        self, sighting_filter: SightingFilter | None = None, with_crops: bool = True
    ) -> list[Sighting]:
        query = conversions.build_query_message(sighting_filter or SightingFilter(), with_crops)
        with self.convert_rpc_errors():
            pages = list(self._stub.ListSightings(query))
        return [conversions.parse_sighting_message(s) for page in pages for s in page.sightings]

    def mark_sighting(
        self,
        number: str,
        status: SightingStatus | None = None,
        name: str | None = None,
        note: str | None = None,
    ) -> Sighting:
        mark = messages.SightingMark(number=number, status=status, name=name, note=note)
        return conversions.parse_sighting_message(
            self.call_rpc(self._stub.MarkSighting, mark, _TIMEOUT_S)
        )

    def merge_sightings(self, number: str, other_number: str) -> Sighting:
        pair = messages.SightingPair(number=number, other_number=other_number)
        return conversions.parse_sighting_message(
            self.call_rpc(self._stub.MergeSightings, pair, _TIMEOUT_S)
        )

    def split_sighting(self, number: str) -> list[Sighting]:
        parts = self.call_rpc(
            self._stub.SplitSighting, messages.SightingNumber(number=number), _TIMEOUT_S
        )
        return list(map(conversions.parse_sighting_message, parts.sightings))

    def get_timeline(self) -> messages.IncidentTimeline:
        return self.call_rpc(self._stub.GetTimeline, messages.IncidentRequest(), _TIMEOUT_S)

    def add_event(self, event_type: str, text: str, source: str | None = None) -> None:
        event = messages.IncidentEvent(source=source, type=event_type, text=text)
        self.call_rpc(self._stub.AddEvent, event, _TIMEOUT_S)

    def list_tracks(self) -> list[messages.IncidentTrack]:
        with self.convert_rpc_errors():
            return list(self._stub.ListTracks(messages.IncidentRequest()))

    def get_searched_area(self, max_gsd_m: float = DEFAULT_MAX_GSD_M) -> messages.SearchedArea:
        request = messages.SearchedAreaRequest(max_gsd_m=max_gsd_m)
        return self.call_rpc(self._stub.GetSearchedArea, request, _TIMEOUT_S)
