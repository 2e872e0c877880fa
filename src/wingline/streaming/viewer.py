"""What a stream and its rate control need of a viewer, whatever its protocol."""

import ipaddress
import time
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Protocol

from wingline.link.rate_control import ViewerFeedback
from wingline.streaming.rtp import RtpFrame
from wingline.video.annexb import Codec


class ViewerStream(Protocol):
    """The part of `EncodedStream` that a viewer uses."""

    codec: Codec
    viewers: tuple[Viewer, ...]

    def add_viewer(self, viewer: Viewer) -> None: ...
    def remove_viewer(self, viewer: Viewer) -> None: ...
    def request_keyframe(self) -> None: ...


class Viewer(ABC):
    protocol: str

    def __init__(self, stream: ViewerStream, host: str) -> None:
        self.stream = stream
        self.host = host
        self.needs_refresh = False
        self.max_video_bps: float | None = None
        """The encoder's limit, if the viewer has a budget for its link. It may be infinite."""
        self.frames_sent = self.frames_skipped = 0
        self.last_activity_s = time.monotonic()
        self.last_feedback = ViewerFeedback(0.0, 0.0)

    @abstractmethod
    def send_frame(self, frame: RtpFrame, now_s: float) -> None:
        """Send or skip `frame` without blocking."""

    @abstractmethod
    def measure_feedback(self) -> ViewerFeedback:
        """Update and return `last_feedback`."""

    @property
    @abstractmethod
    def has_end_to_end_feedback(self) -> bool:
        """Whether the feedback covers the full path, and not only the local send queue."""

    @cached_property
    def is_local(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback

    def play(self) -> None:
        self.stream.add_viewer(self)

    def pause(self) -> None:
        self.stream.remove_viewer(self)

    def close(self) -> None:
        self.pause()
