"""Converts scenes and plans to and from protobuf messages."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf.message import Message

from wingline.errors import InputError
from wingline.planning.json_io import pause_garbage_collection
from wingline.planning.plans import Plan, Trajectory
from wingline.planning.scene import Scene, parse_scene
from wingline.settings import convert_validation_errors
from wingline.v1 import planner_pb2 as pb

PLAN_METHOD_NAMES = {
    pb.PlanRequest.METHOD_UNSPECIFIED: "auto",
    pb.PlanRequest.METHOD_POLICY: "policy",
    pb.PlanRequest.METHOD_SEARCH: "search",
}


def to_json_value(value: Any) -> Any:
    """Convert a message to its form in a JSON scene, so that one model validates both."""
    match value:
        case float() | str() | int():
            return value
        case pb.Point():
            return value.x, value.y, value.z
        case pb.Obstacle.Ring():
            corners = list(value.corners_m)
            return [corners[index : index + 2] for index in range(0, len(corners), 2)]
        case pb.Formation() if all(field.name == "slots" for field, _ in value.ListFields()):
            return to_json_value(value.slots)
        case pb.Formation.Slot() | pb.Recovery():
            return {field.name: getattr(value, field.name) for field in value.DESCRIPTOR.fields}
        case Message():
            return {field.name: to_json_value(item) for field, item in value.ListFields()}
        case _:
            return [to_json_value(item) for item in value]


def parse_scene_message(request: pb.PlanRequest | pb.VerifyRequest) -> Scene:
    if request.HasField("scene_json"):
        return parse_scene(request.scene_json.encode())
    with convert_validation_errors("the scene"), pause_garbage_collection():
        return Scene.model_validate(to_json_value(request.scene))


def build_trajectory_messages(plan: Plan) -> list[pb.Trajectory]:
    return [
        pb.Trajectory(
            name=v.name, times_s=v.times_s.tolist(), positions_m=v.positions_m.ravel().tolist()
        )
        for v in plan.vehicles
    ]


def parse_trajectory_messages(messages: Iterable[pb.Trajectory]) -> list[Trajectory]:
    vehicles = []
    for message in messages:
        name = message.name[:200]
        if len(message.positions_m) != 3 * len(message.times_s):
            raise InputError(f"{name} needs three numbers in positions_m for each time")
        positions_m = np.array(message.positions_m).reshape(-1, 3)
        vehicles.append(Trajectory(name, np.array(message.times_s), positions_m))
    return vehicles


def build_plan_message(plan: Plan) -> pb.FlightPlan:
    return pb.FlightPlan(
        vehicles=build_trajectory_messages(plan), report=pb.PlanReport(**plan.report)
    )


def get_optional_field(message: Message, name: str) -> Any:
    return getattr(message, name) if message.HasField(name) else None


def parse_plan_message(message: pb.FlightPlan) -> Plan:
    report = {
        field.name: get_optional_field(message.report, field.name)
        if field.has_presence
        else to_json_value(getattr(message.report, field.name))
        for field in message.report.DESCRIPTOR.fields
    }
    return Plan(parse_trajectory_messages(message.vehicles), report)
