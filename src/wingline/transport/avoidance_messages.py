"""Convert between a vehicle's avoidance status and its protobuf message."""

from wingline.execution.detour.report import (
    AvoidanceState,
    AvoidanceStatus,
    ReportedIntruder,
    ReportedObstacle,
)
from wingline.v1 import flight_pb2 as pb


def build_avoidance_message(status: AvoidanceStatus) -> pb.AvoidanceStatus:
    return pb.AvoidanceStatus(
        state=status.state,
        reason=status.reason,
        obstacles=[
            pb.UnmappedObstacle(east_m=east_m, north_m=north_m, up_m=up_m, radius_m=radius_m)
            for (east_m, north_m, up_m), radius_m in status.obstacles
        ],
        intruders=[pb.IntruderEncounter(**intruder._asdict()) for intruder in status.intruders],
    )


def parse_avoidance_message(message: pb.AvoidanceStatus) -> AvoidanceStatus:
    return AvoidanceStatus(
        AvoidanceState(message.state or AvoidanceState.OFF),
        message.reason,
        tuple(
            ReportedObstacle((o.east_m, o.north_m, o.up_m), o.radius_m) for o in message.obstacles
        ),
        tuple(
            ReportedIntruder(each.icao_address, each.callsign, each.min_distance_m)
            for each in message.intruders
        ),
    )
