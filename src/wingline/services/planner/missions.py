"""The Missions RPCs. Each call loads the `missions` extra."""

import json
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import grpc
from google.protobuf.json_format import MessageToDict

from wingline.errors import InputError, require_extra
from wingline.services.planner.rpc_context import create_rpc_cancellation_token
from wingline.v1 import missions_pb2, missions_pb2_grpc

if TYPE_CHECKING:
    from wingline.missions.model import FileContents
    from wingline.planning.policy import Policy

MAX_REQUEST_FILES = 300


class MissionsServicer(missions_pb2_grpc.MissionsServicer):
    def __init__(self, get_policy: Callable[[], Policy | None] = lambda: None) -> None:
        """`get_policy` returns the policy in service; None is the shipped one."""
        self._get_policy = get_policy

    def Inspect(
        self, request: missions_pb2.MissionFile, context: grpc.ServicerContext
    ) -> missions_pb2.InspectResponse:
        [contents] = _parse_files([request], [])
        from wingline.missions.formats.summary import serialize_geojson_summary

        return missions_pb2.InspectResponse(
            geojson=serialize_geojson_summary(contents), warnings=contents.messages
        )

    def Check(
        self, request: missions_pb2.MissionsRequest, context: grpc.ServicerContext
    ) -> missions_pb2.CheckResponse:
        files, settings = _parse_request(request)
        from wingline.missions.checking.check import check_missions

        report = check_missions(files, **settings).to_dict()
        return missions_pb2.CheckResponse(safe=report["safe"], report_json=json.dumps(report))

    def PlanFlight(
        self, request: missions_pb2.MissionsRequest, context: grpc.ServicerContext
    ) -> missions_pb2.PlanFlightResponse:
        files, settings = _parse_request(request, max_route_files=1)
        from wingline.missions.flight.planner import plan_flight

        cancellation = create_rpc_cancellation_token(context)
        flight = plan_flight(files, cancellation, self._get_policy(), **settings)
        outputs = [missions_pb2.MissionFile(name=k, content=v) for k, v in flight.files.items()]
        return missions_pb2.PlanFlightResponse(files=outputs)


def _parse_files(
    files: Iterable[missions_pb2.MissionFile], maps: Iterable[missions_pb2.MissionFile]
) -> list[FileContents]:
    with require_extra("missions"):
        from wingline.missions.formats import parse_files

        return parse_files(
            *([(file.name, file.content) for file in group] for group in (files, maps))
        )


def _parse_request(
    request: missions_pb2.MissionsRequest, max_route_files: int = MAX_REQUEST_FILES
) -> tuple[list[FileContents], dict[str, Any]]:
    if not request.files or len(request.files) + len(request.maps) > MAX_REQUEST_FILES:
        raise InputError(f"send 1 to {MAX_REQUEST_FILES} files, maps included")
    try:
        settings = MessageToDict(request.settings)
    except ValueError as error:
        raise InputError("settings: a number is not finite") from error
    route_files, map_files = request.files[:max_route_files], request.files[max_route_files:]
    return _parse_files(route_files, [*map_files, *request.maps]), settings
