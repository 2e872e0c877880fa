"""The roi-streamer's settings and entry point."""

from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path

import cv2
import grpc
from pydantic import Field

from wingline.client.detector import DetectorClient
from wingline.errors import InputError
from wingline.files import get_data_directory
from wingline.fleet.incident.records import MAX_DRONE_NUMBER
from wingline.registry import DEFAULT_PORTS
from wingline.runtime.service import OnboardSettings, Port, ServiceLifetime
from wingline.runtime.settings_store import open_settings_store
from wingline.services.roi_streamer.api import RoiStreamerServicer, create_control_router
from wingline.services.roi_streamer.camera import CameraInput
from wingline.services.roi_streamer.onboard_api import DroneFeedServicer, OnboardFilesServicer
from wingline.services.roi_streamer.pipeline import StreamerPipeline
from wingline.services.roi_streamer.sighting_store import MIN_LIMIT_MB, SightingStore
from wingline.streaming.servers import VideoPorts, run_video_servers
from wingline.streaming.streams import EncodedStream
from wingline.streaming.web import create_web_app
from wingline.transport.addresses import join_address, split_address
from wingline.transport.bus import MessageBus
from wingline.transport.event_loop import run_event_loop_thread
from wingline.transport.frame_ring import FrameRingWriter
from wingline.transport.grpc_server import run_grpc_server
from wingline.v1 import onboard_pb2, records_pb2, streamer_pb2
from wingline.v1.onboard_pb2_grpc import add_OnboardStoreServicer_to_server
from wingline.v1.records_pb2_grpc import add_RecordFeedServicer_to_server
from wingline.v1.streamer_pb2 import StreamerSettings
from wingline.v1.streamer_pb2_grpc import add_StreamerServicer_to_server
from wingline.video.annexb import Codec

DEFAULT_RTP_PORT = 5004


class Settings(OnboardSettings):
    streamer_port: Port = DEFAULT_PORTS["streamer_port"]
    rtsp_port: Port = DEFAULT_PORTS["rtsp_port"]
    http_port: Port = DEFAULT_PORTS["http_port"]
    source: str | None = Field(None, repr=False)
    """None selects the simulated camera. A URL may contain a password."""
    codec: Codec = "h264"
    rtp_to: str | None = None
    """`HOST[:PORT]`, to which plain RTP is sent with no handshake."""
    recordings: Path = Field(default_factory=lambda: get_data_directory("recordings"))
    sightings_directory: Path = Field(default_factory=lambda: get_data_directory("sightings"))
    sightings_limit_mb: int = 2048
    """Of the records and the full-resolution frames. 0 keeps only records, in memory."""
    drone_number: int = Field(1, ge=1, le=MAX_DRONE_NUMBER)
    """The prefix of this drone's sighting numbers."""
    detector_host: str | None = None
    """The detector that the web page's class filter controls. None means `host`."""
    detector_port: Port = DEFAULT_PORTS["detector_port"]


def run(settings: Settings, lifetime: ServiceLifetime) -> None:
    rtp_to = split_address(settings.rtp_to, DEFAULT_RTP_PORT) if settings.rtp_to else None
    if rtp_to and not 0 < rtp_to[1] < 65535:
        raise InputError(f"rtp_to={settings.rtp_to}: the port must be from 1 to 65534")
    if (limit_mb := settings.sightings_limit_mb) and limit_mb < MIN_LIMIT_MB:
        raise InputError(f"sightings_limit_mb={limit_mb} must be 0, or at least {MIN_LIMIT_MB}")
    cv2.setNumThreads(1)  # OpenCV's thread pool would busy-wait on the detector's cores.
    streams = {"roi": EncodedStream(settings.codec), "fused": EncodedStream("h264")}
    with ExitStack() as stack:
        enter = stack.enter_context
        ring = enter(FrameRingWriter(settings.frame_ring))
        camera = enter(closing(CameraInput(settings.source, ring)))
        bus = enter(MessageBus(settings.redis_url, "roi-streamer"))
        loop = enter(run_event_loop_thread())
        store = enter(
            open_settings_store(StreamerSettings, bus, "roi-streamer", settings.streamer_port)
        )
        sightings = SightingStore(settings.sightings_directory, limit_mb, settings.drone_number)
        stack.callback(sightings.close)
        pipeline = StreamerPipeline(
            camera, bus, store, streams, loop, settings.recordings, sightings
        )
        stack.callback(pipeline.close)
        detector_host = settings.detector_host or settings.host
        detector = enter(DetectorClient(join_address(detector_host, settings.detector_port)))
        app = create_web_app(
            streams,
            create_control_router(pipeline, detector),
            has_camera=lambda: not pipeline.get_status(False).camera_problem,
        )
        requested = VideoPorts(settings.rtsp_port, settings.http_port)
        ports = enter(run_video_servers(loop, streams, app, settings.host, requested, rtp_to))
        pipeline.restore_settings(store.load_settings() or StreamerSettings())
        streamer_port = enter(_run_api_server(settings, pipeline, lifetime))
        lifetime.ready(streamer_port=streamer_port, rtsp_port=ports.rtsp, http_port=ports.http)
        while not lifetime.stop.is_set():
            lifetime.report_progress()
            pipeline.process_next_frame()


def _run_api_server(
    settings: Settings, pipeline: StreamerPipeline, lifetime: ServiceLifetime
) -> AbstractContextManager[int]:
    def add_servicers(servicer: RoiStreamerServicer, server: grpc.Server) -> None:
        add_StreamerServicer_to_server(servicer, server)
        feed = DroneFeedServicer(pipeline.search, pipeline.backlog, settings.drone_number)
        add_RecordFeedServicer_to_server(feed, server)
        files = OnboardFilesServicer(pipeline.search, settings.recordings)
        add_OnboardStoreServicer_to_server(files, server)

    protos = [module.DESCRIPTOR for module in (streamer_pb2, records_pb2, onboard_pb2)]
    servicer = RoiStreamerServicer(pipeline)
    return run_grpc_server(
        add_servicers,
        servicer,
        protos,
        settings.host,
        settings.streamer_port,
        get_stall_s=lifetime.get_stall_s,
    )
