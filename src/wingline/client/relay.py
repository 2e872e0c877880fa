"""The ground relay: it receives one stream over the radio, and serves it fused to many players."""

import logging
import math
import threading
from collections.abc import Callable
from contextlib import closing

from wingline.client.video_receiver import open_video
from wingline.errors import InputError, WinglineError
from wingline.streaming.fused_stream import FusedStream
from wingline.streaming.publisher import StreamPublisher
from wingline.streaming.servers import VideoPorts, run_video_servers
from wingline.streaming.streams import EncodedStream
from wingline.streaming.web import create_web_app
from wingline.transport.event_loop import run_event_loop_thread
from wingline.vision.capture import DEFAULT_RATE_FPS, redact_url

log = logging.getLogger(__name__)

_RETRY_DELAY_S = 0.5
_OPEN_TIMEOUT_S = 10.0
_MAX_BURST_S = 1.0  # A retransmission releases all the frames that waited for it.


def run_relay(
    url: str,
    host: str,
    ports: VideoPorts,
    on_ready: Callable[[VideoPorts], None],
    stop: threading.Event,
) -> None:
    """Serve `fused` until `stop` is set. Only the first connection to `url` must succeed."""
    is_sdp_file = "://" not in url and url.lower().endswith(".sdp")
    if not (is_sdp_file or url.startswith(("rtsp://", "rtsps://", "udp://"))):
        raise InputError(f"{redact_url(url)} is not a stream URL, such as rtsps://DRONE:8554/roi")
    streams = {"fused": EncodedStream("h264")}
    with (
        run_event_loop_thread() as loop,
        run_video_servers(loop, streams, create_web_app(streams), host, ports) as bound_ports,
        closing(
            FusedStream(StreamPublisher(streams["fused"], loop, DEFAULT_RATE_FPS), _MAX_BURST_S)
        ) as fused,
    ):
        time_s = -math.inf
        was_ready = is_connected = False
        while not stop.is_set():
            try:
                with open_video(url, timeout_s=_OPEN_TIMEOUT_S) as video:
                    if not was_ready:
                        fused.publisher.set_frame_rate(video.rate_fps)
                        on_ready(bound_ports)
                    was_ready = is_connected = True
                    for frame in video.iter_frames():
                        # Output timestamps must increase across connections.
                        time_s = max(frame.time_s, time_s + 0.001)
                        fused.submit_frame(frame.image, time_s, frame.info)
                        if stop.is_set():
                            return
                raise WinglineError(f"{redact_url(url)} has ended")
            except WinglineError as error:
                if not was_ready:
                    raise
                if is_connected:
                    log.warning("%s; reconnecting", error)
            is_connected = False
            stop.wait(_RETRY_DELAY_S)
