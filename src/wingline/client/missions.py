"""Inspect, check and plan real missions on a planner service. This needs no extra."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jiter
from google.protobuf.json_format import ParseDict

from wingline.client.base import GrpcClient
from wingline.files import StrPath
from wingline.missions.bundle import FlightBundle
from wingline.missions.settings import convert_shape_to_wkt
from wingline.missions.sidecars import read_with_sidecars
from wingline.planning.json_io import pause_garbage_collection
from wingline.registry import DEFAULT_PORTS
from wingline.transport.grpc_status import MAX_MESSAGE_MB
from wingline.v1 import missions_pb2, missions_pb2_grpc


class MissionsClient(GrpcClient):
    """Reads files locally and sends their contents. `settings` are as for the local functions."""

    def __init__(self, address: str = "127.0.0.1", timeout_s: float = 600) -> None:
        super().__init__(address, DEFAULT_PORTS["planner_port"])
        self._stub = missions_pb2_grpc.MissionsStub(self.channel)
        self._timeout_s = timeout_s

    def inspect(self, path: StrPath) -> tuple[dict[str, Any], list[str]]:
        """Return the file's contents as a GeoJSON FeatureCollection, and the warnings."""
        response = self.call_rpc(self._stub.Inspect, _read_mission_file(path), self._timeout_s)
        with pause_garbage_collection():
            return jiter.from_json(response.geojson.encode()), list(response.warnings)

    def check_missions(
        self, paths: Iterable[StrPath], maps: Iterable[StrPath] = (), **settings: Any
    ) -> dict[str, Any]:
        """Return the report; `safe` is true only if verified. Routes in `maps` are ignored."""
        request = _build_request(paths, maps, settings)
        return json.loads(self.call_rpc(self._stub.Check, request, self._timeout_s).report_json)

    def plan_flight(self, paths: Iterable[StrPath], **settings: Any) -> FlightBundle:
        """Plan a flight. The first path holds the route or the area to sweep; the rest are maps."""
        request = _build_request(paths, (), settings)
        response = self.call_rpc(self._stub.PlanFlight, request, self._timeout_s)
        return FlightBundle({file.name: file.content for file in response.files})


def _read_mission_file(path: StrPath) -> missions_pb2.MissionFile:
    content = read_with_sidecars(path, MAX_MESSAGE_MB)
    return missions_pb2.MissionFile(name=Path(path).name, content=content)


def _build_request(
    paths: Iterable[StrPath], maps: Iterable[StrPath], settings: dict[str, Any]
) -> missions_pb2.MissionsRequest:
    request = missions_pb2.MissionsRequest(
        files=map(_read_mission_file, paths), maps=map(_read_mission_file, maps)
    )
    ParseDict({key: convert_shape_to_wkt(v) for key, v in settings.items()}, request.settings)
    return request
