"""A fleet service whose status the test sets."""

from concurrent.futures import ThreadPoolExecutor

import grpc

from wingline.v1.fleet_pb2 import DroneStatus
from wingline.v1.fleet_pb2_grpc import FleetServicer, add_FleetServicer_to_server


class FakeDrone(FleetServicer):
    """It starts in a healthy flight. It has no flight service, so it refuses every command."""

    def __init__(self, index):
        self.name, self.is_reachable = f"drone-{index + 1}", True
        telemetry = {"flight_mode": "OFFBOARD", "is_armed": True, "battery_fraction": 0.8}
        telemetry |= {"gnss_fix_type": 3, "satellite_count": 16, "height_above_home_m": 52}
        telemetry |= {"latitude_deg": 54, "longitude_deg": 10 + index / 1000}
        execution = {"phase": "flying", "progress_s": 35, "duration_s": 100}
        execution["height_above_ground_m"] = 45
        self.status = DroneStatus(flight={"telemetry": telemetry, "execution": execution})
        self._server = grpc.server(ThreadPoolExecutor(2))
        add_FleetServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def GetStatus(self, request, context):
        if not self.is_reachable:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the link is cut")
        return self.status

    def close(self):
        self._server.stop(None)
