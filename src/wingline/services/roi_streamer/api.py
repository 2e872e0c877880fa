"""The pipeline's control API: gRPC, and the same messages as JSON for the web page."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import grpc
from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from google.protobuf import json_format
from google.protobuf.message import Message

from wingline.client.detector import DetectorClient
from wingline.errors import InputError
from wingline.services.roi_streamer.pipeline import StreamerPipeline
from wingline.settings import StrictModel, convert_validation_errors
from wingline.streaming.web import read_request_body
from wingline.v1.detector_pb2 import DetectorStatus
from wingline.v1.streamer_pb2 import StreamerSettings, StreamerStatus, StreamerStatusRequest
from wingline.v1.streamer_pb2_grpc import StreamerServicer
from wingline.vision.classes import ALL_CLASSES_NAME

_WATCH_PERIOD_S = 0.5


class RoiStreamerServicer(StreamerServicer):
    def __init__(self, pipeline: StreamerPipeline) -> None:
        self._pipeline = pipeline

    def GetStatus(
        self, request: StreamerStatusRequest, context: grpc.ServicerContext
    ) -> StreamerStatus:
        return self._pipeline.get_status(request.compare)

    def WatchStatus(
        self, request: StreamerStatusRequest, context: grpc.ServicerContext
    ) -> Iterator[StreamerStatus]:
        call_ended = threading.Event()
        context.add_callback(call_ended.set)
        while context.is_active():
            yield self._pipeline.get_status(request.compare)
            call_ended.wait(_WATCH_PERIOD_S)

    def Configure(
        self, request: StreamerSettings, context: grpc.ServicerContext
    ) -> StreamerSettings:
        return self._pipeline.configure(request)


class _ClassChange(StrictModel):
    """A change to whatever is selected now, so that concurrent changes all take effect."""

    action: Literal["add", "remove"]
    name: str

    def apply(self, selected_names: Sequence[str]) -> list[str]:
        names = [name for name in selected_names if name != self.name]
        if self.action == "add":
            is_replacing = ALL_CLASSES_NAME in (self.name, *names)
            return [self.name] if is_replacing else [*names, self.name]
        if not names:  # The detector would take an empty list for its default classes.
            raise InputError(f"{self.name[:80]} is the last class: add another first")
        return names


def create_control_router(pipeline: StreamerPipeline, detector: DetectorClient) -> APIRouter:
    router, classes_lock = APIRouter(prefix="/api"), threading.Lock()

    @router.get("/status")
    async def read_status(compare: bool = False) -> dict[str, Any]:
        return _to_json(pipeline.get_status(compare))

    @router.patch("/settings")
    async def update_settings(request: Request) -> dict[str, Any]:
        update = await _read_message(request, StreamerSettings())
        return _to_json(await run_in_threadpool(pipeline.configure, update))

    @router.get("/classes")
    def read_classes() -> dict[str, list[str]]:
        return _format_classes(detector.status())

    @router.patch("/classes")
    async def update_classes(request: Request) -> dict[str, list[str]]:
        with convert_validation_errors("bad change of classes"):
            body = await read_request_body(request, "application/json")
            change = _ClassChange.model_validate_json(body)
        return _format_classes(await run_in_threadpool(apply_class_change, change))

    def apply_class_change(change: _ClassChange) -> DetectorStatus:
        with classes_lock:
            return detector.update(classes=change.apply(detector.status().settings.classes.names))

    return router


def _format_classes(status: DetectorStatus) -> dict[str, list[str]]:
    return {"names": list(status.settings.classes.names), "known": list(status.class_names)}


async def _read_message[M: Message](request: Request, message: M) -> M:
    try:
        return json_format.Parse(await read_request_body(request, "application/json"), message)
    except json_format.ParseError as error:
        raise InputError(str(error)[:300]) from error


def _to_json(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
