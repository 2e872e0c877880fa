"""The planner's settings and RPCs."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

import grpc
from pydantic import Field

from wingline.errors import InputError, NoPlanError
from wingline.files import get_data_directory
from wingline.planning.json_io import parse_json
from wingline.planning.plans import Plan
from wingline.planning.policy import Policy, load_policy
from wingline.planning.policy_file import MAX_POLICY_MB
from wingline.planning.replanning.replanner import Replanner
from wingline.planning.verifier import verify
from wingline.planning.warm_up import warm_up
from wingline.registry import DEFAULT_PORTS
from wingline.runtime.heap import freeze_heap
from wingline.runtime.service import Port, ServiceLifetime, ServiceSettings
from wingline.services.planner.missions import MissionsServicer
from wingline.services.planner.policies import PolicyManager
from wingline.services.planner.policy_store import PolicyStore
from wingline.services.planner.rpc_context import create_rpc_cancellation_token, record_plan_outcome
from wingline.services.planner.workers import PlannerWorkerPool, get_planning_method
from wingline.transport import planner_messages as messages
from wingline.transport.addresses import bind_socket
from wingline.transport.grpc_server import run_grpc_server
from wingline.v1 import missions_pb2, missions_pb2_grpc, planner_pb2_grpc
from wingline.v1 import planner_pb2 as pb

MAX_CONCURRENT_RPCS = 64
_DEFAULT_WORKER_COUNT = min(os.process_cpu_count() or 1, 4)


class Settings(ServiceSettings):
    planner_port: Port = DEFAULT_PORTS["planner_port"]
    policy: Path | None = None
    required_arrival_rate: float = Field(0.95, ge=0, le=1)
    """The minimum for a deployment. An untrained policy reaches about 0.94."""
    keep_policies: bool = True
    """Whether deployments persist across restarts."""
    planner_workers: int = Field(_DEFAULT_WORKER_COUNT, ge=1, le=MAX_CONCURRENT_RPCS)
    """The number of worker processes, and so of concurrent plans."""


def run(
    settings: Settings,
    lifetime: ServiceLifetime,
    evaluation_scenario_count: int = 2000,
    max_concurrent_rpcs: int = MAX_CONCURRENT_RPCS,
) -> None:
    policy = load_policy(settings.policy)
    directory = (
        get_data_directory("policies") / f"over-{policy.id if settings.policy else 'shipped'}"
    )
    store = PolicyStore(directory if settings.keep_policies else None)
    policies = PolicyManager(
        policy, store, settings.required_arrival_rate, evaluation_scenario_count
    )
    # Report a port that is in use before the first start's compilation, not after it.
    bind_socket(settings.host, settings.planner_port).close()
    with closing(PlannerWorkerPool(settings.planner_workers)) as workers:
        warm_up()
        freeze_heap()
        workers.start_serving()
        with run_grpc_server(
            partial(_add_servicers, MissionsServicer(lambda: policies.active_policy)),
            _PlannerServicer(policies, workers),
            [pb.DESCRIPTOR, missions_pb2.DESCRIPTOR],
            settings.host,
            settings.planner_port,
            max_concurrent_rpcs,
        ) as port:
            lifetime.ready(planner_port=port)
            lifetime.stop.wait()
    if settings.policy:
        store.clear()  # An explicit `policy` at the next start overrides these deployments.


def _add_servicers(
    missions: MissionsServicer, planner: _PlannerServicer, server: grpc.Server
) -> None:
    planner_pb2_grpc.add_PlannerServicer_to_server(planner, server)
    missions_pb2_grpc.add_MissionsServicer_to_server(missions, server)


class _PlannerServicer(planner_pb2_grpc.PlannerServicer):
    def __init__(self, policies: PolicyManager, workers: PlannerWorkerPool) -> None:
        self._policies, self._workers = policies, workers

    def Plan(self, request: pb.PlanRequest, context: grpc.ServicerContext) -> pb.FlightPlan:
        cancellation = create_rpc_cancellation_token(context)
        with record_plan_outcome(cancellation):
            return self._workers.execute_request(
                request, self._policies.active_policy, cancellation
            )

    def Replan(
        self, request_iterator: Iterator[pb.ReplanRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.ReplanResponse]:
        first_request = next(request_iterator, pb.ReplanRequest())
        if not first_request.HasField("start"):
            raise InputError("the stream's first request must be its start")
        # Airborne vehicles must not wait in the workers' queue, so replans run in this process.
        cancellation, policy = create_rpc_cancellation_token(context), self._policies.active_policy
        with record_plan_outcome(cancellation):
            scene = messages.parse_scene_message(first_request.start)
            replanner = Replanner(
                scene,
                method=get_planning_method(first_request.start),
                policy=policy,
                cancellation=cancellation,
            )
        yield pb.ReplanResponse(plan=messages.build_plan_message(replanner.plan))
        for request in request_iterator:
            try:
                with record_plan_outcome(cancellation):
                    plan = _apply_update(replanner, request)
                yield pb.ReplanResponse(plan=messages.build_plan_message(plan))
            except NoPlanError as refusal:
                yield pb.ReplanResponse(
                    refusal={"reason": refusal.reason, "impossible": refusal.impossible}
                )
            except InputError as error:
                yield pb.ReplanResponse(error=str(error))

    def Verify(self, request: pb.VerifyRequest, context: grpc.ServicerContext) -> pb.Verdict:
        verdict = verify(
            messages.parse_scene_message(request),
            Plan(messages.parse_trajectory_messages(request.vehicles)),
        )
        return pb.Verdict(
            faults=[asdict(violation) for violation in verdict.faults],
            clearance_m=verdict.clearance_m,
            separation_m=verdict.separation_m,
        )

    def GetPolicy(
        self, request: pb.GetPolicyRequest, context: grpc.ServicerContext
    ) -> pb.PolicyStatus:
        return self._policies.get_policy_ids() if request.ids_only else self._policies.get_status()

    def DeployPolicy(
        self, request: pb.PolicyFile, context: grpc.ServicerContext
    ) -> pb.PolicyStatus:
        if len(request.content) > MAX_POLICY_MB * 2**20:
            raise InputError(f"the policy is over the limit of {MAX_POLICY_MB} MB")
        return self._policies.deploy(
            Policy.parse(request.content), create_rpc_cancellation_token(context)
        )

    def RollBackPolicy(
        self, request: pb.RollBackPolicyRequest, context: grpc.ServicerContext
    ) -> pb.PolicyStatus:
        return self._policies.roll_back()


def _apply_update(replanner: Replanner, request: pb.ReplanRequest) -> Plan:
    if not request.HasField("update"):
        raise InputError("every request after the first must be an update")
    update = request.update
    changes = {"time_s": 0.0} | messages.to_json_value(update)
    if update.HasField("obstacles"):
        changes["obstacles"] = messages.to_json_value(update.obstacles.obstacles)
    if update.HasField("obstacles_json"):
        changes["obstacles"] = parse_json(changes.pop("obstacles_json").encode(), "obstacles_json")
    if update.dropped_vehicles:
        changes["dropped_vehicles"] = {
            vehicle.get("name", ""): vehicle.get("position_m")
            for vehicle in changes["dropped_vehicles"]
        }
    return replanner.replan(**changes)
