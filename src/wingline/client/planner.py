"""The planner's client. Its calls mirror `wingline.plan`, `verify` and `Replanner`."""

from collections.abc import Mapping, Sequence
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import ArrayLike
from pydantic_core import to_json

from wingline.client.base import GrpcClient
from wingline.errors import InputError, NoPlanError
from wingline.planning.obstacles import Obstacle, Point
from wingline.planning.plans import Plan, Verdict, Violation
from wingline.planning.polylines import parse_dropped_vehicles, parse_points
from wingline.planning.scene import Scene
from wingline.registry import DEFAULT_PORTS
from wingline.transport import planner_messages as messages
from wingline.v1 import planner_pb2 as pb
from wingline.v1.planner_pb2_grpc import PlannerStub

if TYPE_CHECKING:
    from wingline.planning.policy import Policy


class PolicyStatus(NamedTuple):
    """The active policy, and its results without the search on the planner's held-out scenes."""

    policy_id: str
    arrival_rate: float
    mean_stretch: float | None
    previous_id: str | None
    required_arrival_rate: float


def _build_plan_request(scene: Scene, method: str) -> pb.PlanRequest:
    method_numbers = {name: number for number, name in messages.PLAN_METHOD_NAMES.items()}
    if method not in method_numbers:
        raise InputError(f"unknown method {method!r}: use one of {', '.join(method_numbers)}")
    return pb.PlanRequest(scene_json=_serialize_scene(scene), method=method_numbers[method])


def _serialize_scene(scene: Scene) -> str:
    return scene.model_dump_json(exclude_none=True)


class PlannerClient(GrpcClient):
    """`with PlannerClient("127.0.0.1:50051") as planner: plan = planner.plan(scene)`"""

    def __init__(self, address: str = "127.0.0.1") -> None:
        super().__init__(address, DEFAULT_PORTS["planner_port"])
        self.stub = PlannerStub(self.channel)

    def plan(self, scene: Scene, *, method: str = "auto", timeout_s: float = 120) -> Plan:
        response = self.call_rpc(self.stub.Plan, _build_plan_request(scene, method), timeout_s)
        return messages.parse_plan_message(response)

    def verify(self, scene: Scene, plan: Plan, *, timeout_s: float = 120) -> Verdict:
        request = pb.VerifyRequest(
            scene_json=_serialize_scene(scene), vehicles=messages.build_trajectory_messages(plan)
        )
        response = self.call_rpc(self.stub.Verify, request, timeout_s)
        return Verdict(
            [Violation(fault.rule, fault.message) for fault in response.faults],
            messages.get_optional_field(response, "clearance_m"),
            messages.get_optional_field(response, "separation_m"),
        )

    def replanner(self, scene: Scene, *, method: str = "auto") -> RemoteReplanner:
        return RemoteReplanner(self, _build_plan_request(scene, method))

    def policy(self, *, timeout_s: float = 120) -> PolicyStatus:
        return self._call_policy_rpc(self.stub.GetPolicy, pb.GetPolicyRequest(), timeout_s)

    def deploy(self, policy: Policy, *, timeout_s: float = 120) -> PolicyStatus:
        """Activate `policy`, or raise `RefusalError` if it fails the evaluation."""
        file = pb.PolicyFile(content=policy.to_bytes())
        return self._call_policy_rpc(self.stub.DeployPolicy, file, timeout_s)

    def roll_back(self, *, timeout_s: float = 120) -> PolicyStatus:
        """Undo the last deployment."""
        request = pb.RollBackPolicyRequest()
        return self._call_policy_rpc(self.stub.RollBackPolicy, request, timeout_s)

    def _call_policy_rpc(self, call: Any, request: object, timeout_s: float) -> PolicyStatus:
        response = self.call_rpc(call, request, timeout_s)
        return PolicyStatus(
            response.policy_id,
            response.arrival_rate,
            messages.get_optional_field(response, "mean_stretch"),
            messages.get_optional_field(response, "previous_id"),
            response.required_arrival_rate,
        )


class RemoteReplanner:
    """One flight's stream; `close` it when the flight ends. See `wingline.Replanner`."""

    def __init__(self, client: PlannerClient, start: pb.PlanRequest) -> None:
        self._client = client
        self._requests: SimpleQueue[pb.ReplanRequest | None] = SimpleQueue()
        self._responses = client.stub.Replan(iter(self._requests.get, None))
        try:
            self.plan, self.plan_start_s = self._send_request(pb.ReplanRequest(start=start)), 0.0
        except BaseException:
            self.close()
            raise

    def replan(
        self,
        time_s: float,
        *,
        goal_m: Point | None = None,
        obstacles: Sequence[Obstacle | dict[str, Any]] | None = None,
        positions_m: ArrayLike | None = None,
        velocities_mps: ArrayLike | None = None,
        dropped_vehicles: Mapping[str, ArrayLike | None] | None = None,
    ) -> Plan:
        update = pb.FlightUpdate(
            time_s=time_s,
            positions_m=_build_points(positions_m, "positions_m"),
            velocities_mps=_build_points(velocities_mps, "velocities_mps"),
            goal_m=_build_point(goal_m, "goal_m"),
            obstacles_json=None if obstacles is None else to_json(obstacles).decode(),
            dropped_vehicles=[
                pb.FlightUpdate.DroppedVehicle(name=name, position_m=_build_point(point_m, name))
                for name, point_m in parse_dropped_vehicles(dropped_vehicles).items()
            ],
        )
        self.plan, self.plan_start_s = self._send_request(pb.ReplanRequest(update=update)), time_s
        return self.plan

    def close(self) -> None:
        self._requests.put(None)

    def _send_request(self, request: pb.ReplanRequest) -> Plan:
        self._requests.put(request)
        with self._client.convert_rpc_errors():
            response = next(self._responses)
        if response.HasField("refusal"):
            raise NoPlanError(response.refusal.reason, response.refusal.impossible)
        if response.HasField("error"):
            raise InputError(response.error)
        return messages.parse_plan_message(response.plan)


def _build_point(value: Any, name: str) -> pb.Point | None:
    return None if value is None else _build_points([value], name)[0]


def _build_points(values: ArrayLike | None, name: str) -> list[pb.Point]:
    rows = [] if values is None else parse_points(values, name)
    return [pb.Point(x=x, y=y, z=z) for x, y, z in rows]
