"""The client for the detector's status, live settings and detections."""

import threading
from collections.abc import Iterable, Iterator

from wingline.client.base import GrpcClient
from wingline.errors import WinglineError
from wingline.registry import DEFAULT_PORTS
from wingline.transport.latest_value import LatestValue
from wingline.v1 import bus_pb2, detector_pb2, detector_pb2_grpc

_STATUS_TIMEOUT_S = 5.0
# Building a TensorRT engine for a new model takes minutes.
_MODEL_LOAD_TIMEOUT_S = 1800.0


class DetectorClient(GrpcClient):
    """
    >>> with DetectorClient("127.0.0.1") as detector:  # doctest: +SKIP
    ...     detector.update(classes=["person"], min_size_px=12).backend
    'cpu (OpenVINO, int8)'
    """

    def __init__(self, address: str = "127.0.0.1") -> None:
        super().__init__(address, DEFAULT_PORTS["detector_port"])
        self._stub = detector_pb2_grpc.DetectorStub(self.channel)

    def status(self) -> detector_pb2.DetectorStatus:
        request = detector_pb2.GetDetectorStatusRequest()
        return self.call_rpc(self._stub.GetStatus, request, _STATUS_TIMEOUT_S)

    def detections(self) -> Iterator[bus_pb2.Detections]:
        """Yield each frame's detections. A slow reader skips to the latest."""
        with self.convert_rpc_errors():
            call = self._stub.WatchDetections(detector_pb2.WatchDetectionsRequest())
        # gRPC would buffer megabytes of stale messages, so a thread drains the call.
        latest: LatestValue[bus_pb2.Detections] = LatestValue()
        errors: list[Exception] = []

        def receive_messages() -> None:
            try:
                for message in self.iter_responses(call):
                    latest.put(message)
            except WinglineError as error:
                errors.append(error)

        reader = threading.Thread(target=receive_messages, name="detections", daemon=True)
        reader.start()
        try:
            yield from latest.iter_updates(reader.is_alive)
        finally:
            call.cancel()
        if errors:
            raise errors[0]

    def update(
        self,
        *,
        classes: Iterable[str] | None = None,
        confidence: float | None = None,
        min_size_px: float | None = None,
        max_size_px: float | None = None,
        model: str | None = None,
    ) -> detector_pb2.DetectorStatus:
        """Change the settings that are given. `classes=[]` restores the model's default."""
        if isinstance(classes, str):
            classes = classes.split(",")
        request = detector_pb2.DetectorSettings(
            classes=None if classes is None else detector_pb2.ClassNames(names=classes),
            confidence=confidence,
            min_size_px=min_size_px,
            max_size_px=max_size_px,
            model=model,
        )
        timeout_s = _STATUS_TIMEOUT_S if model is None else _MODEL_LOAD_TIMEOUT_S
        return self.call_rpc(self._stub.UpdateSettings, request, timeout_s)
