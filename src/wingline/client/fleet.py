"""The fleet service's client: one drone's health, logs, pose and gimbal."""

from collections.abc import Iterator

from wingline.client.base import GrpcClient
from wingline.errors import InputError
from wingline.registry import DEFAULT_PORTS
from wingline.v1 import fleet_pb2 as messages
from wingline.v1.fleet_pb2_grpc import FleetStub

_RPC_TIMEOUT_S = 5.0


class FleetClient(GrpcClient):
    """A command that the drone cannot execute now raises `RefusalError` with the reason.

    >>> with FleetClient("127.0.0.1") as drone:  # doctest: +SKIP
    ...     drone.point_gimbal(pitch_deg=-60)
    ...     print(drone.status().ports["rtsp_port"])
    """

    def __init__(self, address: str = "127.0.0.1") -> None:
        super().__init__(address, DEFAULT_PORTS["fleet_port"])
        self._stub = FleetStub(self.channel)

    def status(self) -> messages.DroneStatus:
        return self.call_rpc(self._stub.GetStatus, messages.DroneStatusRequest(), _RPC_TIMEOUT_S)

    def watch(self) -> Iterator[messages.DroneStatus]:
        """Yield the status five times a second, until the iterator is closed."""
        yield from self.iter_responses(self._stub.WatchStatus(messages.DroneStatusRequest()))

    def restart(self, service: str) -> None:
        """Request a restart and return at once. `service` is back on its ports within seconds."""
        self.call_rpc(self._stub.RestartService, messages.ServiceName(name=service), _RPC_TIMEOUT_S)

    def logs(self, service: str) -> list[messages.LogLine]:
        """Return the recent log lines of `service`, oldest first."""
        log = self.call_rpc(self._stub.GetLogs, messages.ServiceName(name=service), _RPC_TIMEOUT_S)
        return list(log.lines)

    def point_gimbal(self, pitch_deg: float, yaw_deg: float = 0) -> messages.GimbalStatus:
        """Point the gimbal. A `pitch_deg` of -90 is down; `yaw_deg` is clockwise from the nose."""
        angles = messages.GimbalAngles(pitch_deg=pitch_deg, yaw_deg=yaw_deg)
        return self._aim_gimbal(messages.GimbalAim(angles=angles))

    def look_at(
        self, latitude_deg: float, longitude_deg: float, altitude_m: float
    ) -> messages.GimbalStatus:
        """Keep the gimbal pointed at a position, whose `altitude_m` is above sea level."""
        point = messages.GimbalPlace(
            latitude_deg=latitude_deg, longitude_deg=longitude_deg, altitude_m=altitude_m
        )
        return self._aim_gimbal(messages.GimbalAim(place=point))

    def follow(self, track_id: int) -> messages.GimbalStatus:
        """Keep the gimbal pointed at a tracked box of this drone's video, until it is lost."""
        if not 0 <= track_id < 2**32:
            raise InputError(f"track_id={track_id} must be from 0 to {2**32 - 1}")
        return self._aim_gimbal(messages.GimbalAim(track_id=track_id))

    def release_gimbal(self) -> messages.GimbalStatus:
        """Return control of the gimbal to the pilot and the mission."""
        return self._aim_gimbal(messages.GimbalAim())

    def _aim_gimbal(self, aim: messages.GimbalAim) -> messages.GimbalStatus:
        return self.call_rpc(self._stub.AimGimbal, aim, _RPC_TIMEOUT_S)
