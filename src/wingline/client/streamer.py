"""The roi-streamer's client."""

from collections.abc import Iterator

from wingline.client.base import GrpcClient
from wingline.errors import InputError
from wingline.registry import DEFAULT_PORTS
from wingline.v1 import streamer_pb2 as messages
from wingline.v1.streamer_pb2_grpc import StreamerStub

_TIMEOUT_S = 5.0
VIDEO_MODES_BY_NAME = {
    "live": messages.VIDEO_MODE_LIVE,
    "fusion": messages.VIDEO_MODE_FUSION,
    "full": messages.VIDEO_MODE_FULL,
}


class StreamerClient(GrpcClient):
    """Controls the video mode and recording, and reads the stream's metrics.

    >>> with StreamerClient("127.0.0.1") as streamer:  # doctest: +SKIP
    ...     streamer.configure(mode="fusion", recording=True)
    ...     print(streamer.status().bitrate_bps)
    """

    def __init__(self, address: str = "127.0.0.1") -> None:
        super().__init__(address, DEFAULT_PORTS["streamer_port"])
        self._stub = StreamerStub(self.channel)

    def status(self, compare: bool = False) -> messages.StreamerStatus:
        """Return the status. `compare` runs the full-frame reference encoder for the next 2 s."""
        request = messages.StreamerStatusRequest(compare=compare)
        return self.call_rpc(self._stub.GetStatus, request, _TIMEOUT_S)

    def watch(self, compare: bool = False) -> Iterator[messages.StreamerStatus]:
        """Yield the status twice a second, until the iterator is closed."""
        call = self._stub.WatchStatus(messages.StreamerStatusRequest(compare=compare))
        yield from self.iter_responses(call)

    def configure(
        self,
        *,
        mode: str | None = None,
        recording: bool | None = None,
        max_bitrate_bps: float | None = None,
        camera: str | None = None,
        max_height_px: int | None = None,
        max_fps: float | None = None,
    ) -> messages.StreamerSettings:
        """Update the given settings, and return all settings."""
        if mode is not None and mode not in VIDEO_MODES_BY_NAME:
            raise InputError(f"{mode=} is not one of {', '.join(VIDEO_MODES_BY_NAME)}")
        update = messages.StreamerSettings(
            mode=VIDEO_MODES_BY_NAME[mode] if mode else None,
            max_bitrate_bps=max_bitrate_bps,
            camera=camera,
            max_height_px=max_height_px,
            max_fps=max_fps,
            recording=recording,
        )
        return self.call_rpc(self._stub.Configure, update, _TIMEOUT_S)
