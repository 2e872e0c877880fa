"""The client of a drone's on-board store: its files, clock and terrain."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from wingline.client.base import GrpcClient
from wingline.client.fleet import FleetClient
from wingline.errors import InputError, WinglineError
from wingline.files import StrPath
from wingline.registry import DEFAULT_PORTS
from wingline.transport.addresses import join_address, split_address
from wingline.v1 import onboard_pb2 as messages
from wingline.v1.onboard_pb2_grpc import OnboardStoreStub

_TIMEOUT_S = 15.0
_TERRAIN_TIMEOUT_S = 120.0
_OVERLAP_BYTES = 256
_MIN_TRANSFER_BYTES, _MAX_TRANSFER_BYTES = 2**12, 2**22
_FILE_CHUNK_S = 0.3


class TransferSizer:
    """Adapts the size of sequential transfers, so that each takes about `duration_s`."""

    def __init__(self, duration_s: float) -> None:
        self.size_bytes = 2 * _MIN_TRANSFER_BYTES
        self._duration_s = duration_s

    def record_transfer(self, elapsed_s: float) -> None:
        ratio = min(self._duration_s / max(elapsed_s, 1e-3), 4)
        size_bytes = round(ratio * self.size_bytes)
        self.size_bytes = min(max(size_bytes, _MIN_TRANSFER_BYTES), _MAX_TRANSFER_BYTES)


def resolve_streamer_address(fleet_address: str) -> str:
    """Return the address of a drone's roi-streamer. Default ports need no call to the drone."""
    host, port = split_address(fleet_address, DEFAULT_PORTS["fleet_port"])
    if port == DEFAULT_PORTS["fleet_port"]:
        return join_address(host, DEFAULT_PORTS["streamer_port"])
    with FleetClient(fleet_address) as fleet:
        if not (port := fleet.status().ports.get("streamer_port", 0)):
            raise WinglineError(f"the roi-streamer of {fleet_address} is not running")
    return join_address(host, port)


class OnboardClient(GrpcClient):
    """`address` is the roi-streamer's.

    >>> with OnboardClient("127.0.0.1") as drone:  # doctest: +SKIP
    ...     drone.fetch_file(drone.list_files()[-1].name, "recordings")
    """

    def __init__(self, address: str = "127.0.0.1") -> None:
        super().__init__(address, DEFAULT_PORTS["streamer_port"])
        self._stub = OnboardStoreStub(self.channel)

    def get_status(self) -> messages.OnboardStoreStatus:
        return self.call_rpc(self._stub.GetStatus, messages.OnboardStoreRequest(), _TIMEOUT_S)

    def set_terrain(self, grid: bytes) -> None:
        """Send the result of `encode_terrain_grid`."""
        self.call_rpc(self._stub.SetTerrain, messages.OnboardTerrain(grid=grid), _TERRAIN_TIMEOUT_S)

    def list_files(self, frames: bool = False) -> list[messages.OnboardFile]:
        """Return the recordings, or the full-resolution frames, oldest first."""
        query = messages.OnboardFileQuery(frames=frames)
        return list(self.call_rpc(self._stub.ListFiles, query, _TERRAIN_TIMEOUT_S).files)

    def fetch_file(
        self,
        name: str,
        output_directory: StrPath,
        on_progress: Callable[[int, int], object] = lambda received_bytes, size_bytes: None,
    ) -> Path:
        """Download a file, continuing an earlier download of it, and return its path."""
        size_bytes = self._read_chunk(name, 0, 0).size_bytes
        path = Path(output_directory, Path(name).name)
        partial_path = path if path.exists() else path.with_name(f"{path.name}.part")
        sizer = TransferSizer(_FILE_CHUNK_S)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial_path.open("a+b") as file:
                offset = file.seek(max(file.tell() - _OVERLAP_BYTES, 0))
                if (tail := file.read()) != self._read_chunk(name, offset, len(tail)).data:
                    raise InputError(f"{partial_path} exists, and differs from the drone's file")
                while file.tell() < size_bytes:
                    start_s = time.monotonic()
                    if not file.write(self._read_chunk(name, file.tell(), sizer.size_bytes).data):
                        raise WinglineError(f"{name} was truncated on the drone")
                    sizer.record_transfer(time.monotonic() - start_s)
                    on_progress(min(file.tell(), size_bytes), size_bytes)
                file.flush()
                os.fsync(file.fileno())
            return partial_path.replace(path)
        except OSError as error:
            raise WinglineError(f"cannot write {partial_path}: {error.strerror}") from error

    def _read_chunk(
        self, name: str, offset_bytes: int, max_bytes: int
    ) -> messages.OnboardFileChunk:
        request = messages.OnboardFileRange(
            name=name, offset_bytes=offset_bytes, max_bytes=max_bytes
        )
        return self.call_rpc(self._stub.ReadFile, request, _TIMEOUT_S)
