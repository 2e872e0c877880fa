"""Plan using only planner.proto: python from_proto.py [HOST:PORT]

It needs only grpcio-tools. Beyond loopback it would need credentials too: see docs/access.md.
"""

import sys
from pathlib import Path

import grpc

sys.path.append(str(Path(__file__).parents[1] / "proto" / "wingline" / "v1"))
messages, services = grpc.protos_and_services("planner.proto")


def make_point(x, y, z):
    return messages.Point(x=x, y=y, z=z)


def main(address="127.0.0.1:50051"):
    scene = messages.Scene(
        bounds={"min_m": make_point(0, 0, 0), "max_m": make_point(1000, 600, 120)},
        start_m=make_point(100, 300, 60),
        goal_m=make_point(900, 300, 60),
        formation={"preset": "vee", "followers": 2, "spacing_m": 15},
        limits={
            "speed_mps": 15,
            "climb_rate_mps": 5,
            "acceleration_mps2": 3,
            "clearance_m": 5,
            "separation_m": 6,
        },
        obstacles=[{"type": "sphere", "center_m": make_point(500, 300, 60), "radius_m": 70}],
    )
    with grpc.insecure_channel(address) as channel:
        plan = services.PlannerStub(channel).Plan(messages.PlanRequest(scene=scene), timeout=10)
    for vehicle in plan.vehicles:
        x_m, y_m, z_m = vehicle.positions_m[-3:]
        print(f"{vehicle.name} ends at ({x_m:.0f}, {y_m:.0f}, {z_m:.0f})")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
