"""Concurrent planner clients: correctness of each response, two-core speed-up, and overload.

Each round gives the planner one core and then two, and runs two unrelated processes for the maximum
speed-up of this machine's two cores. The clients run on those cores.
"""

import json
import multiprocessing
import os
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice

import grpc
import numpy as np
from harness import generate_scene_documents, judge_plan, parse_arguments, print_row

from tests.support import WINGLINE_COMMAND, allocate_tcp_port
from wingline.client.planner import PlannerClient
from wingline.planning.cancellation import CancellationToken
from wingline.services.planner.workers import handle_plan_request
from wingline.transport.planner_messages import parse_plan_message, parse_scene_message
from wingline.v1.planner_pb2 import PlanRequest

CLIENT_COUNT, OVERLOAD_CLIENT_COUNT, ROUND_COUNT, ROUND_DURATION_S = 32, 200, 3, 2.5


@contextmanager
def run_planner(cores):
    port = allocate_tcp_port()
    variables = {"WINGLINE_PLANNER_PORT": str(port), "WINGLINE_KEEP_POLICIES": "0"}
    command = ["taskset", "-c", ",".join(map(str, cores)), *WINGLINE_COMMAND, "serve", "planner"]
    with subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE) as server:
        try:
            next(line for line in server.stderr if b"ready" in line)
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()


def send_requests(address, cases, client_count, call_count):
    """Return each call's outcome and its duration in seconds."""

    def send_request(job):
        client, (request, expected) = job
        started_s = time.perf_counter()
        try:
            outcome = "correct" if client.stub.Plan(request, timeout=300) == expected else "WRONG"
        except grpc.RpcError as failure:
            outcome = failure.code().name
        return outcome, time.perf_counter() - started_s

    with ExitStack() as stack, ThreadPoolExecutor(client_count) as pool:
        connections = [stack.enter_context(PlannerClient(address)) for _ in range(client_count)]
        return list(
            pool.map(send_request, islice(zip(cycle(connections), cycle(cases)), call_count))
        )


def measure_service_throughput(address, cases, call_count, client_count=CLIENT_COUNT):
    started_s = time.perf_counter()
    outcomes = Counter(
        outcome for outcome, _ in send_requests(address, cases, client_count, call_count)
    )
    assert outcomes == {"correct": call_count}, outcomes
    return call_count / (time.perf_counter() - started_s)


def plan_locally(cases, call_count):
    for request, _ in islice(cycle(cases), call_count):
        handle_plan_request(request, None, CancellationToken())


def measure_local_throughput(cases, call_count, count):
    fork = multiprocessing.get_context("fork").Process
    processes = [fork(target=plan_locally, args=(cases, call_count // count)) for _ in range(count)]
    started_s = time.perf_counter()
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return call_count / (time.perf_counter() - started_s)


def generate_judged_cases(family):
    for document in generate_scene_documents(family, options):
        request = PlanRequest(scene_json=json.dumps(document))
        expected = handle_plan_request(request, None, CancellationToken())
        slots = [slot.model_dump() for slot in parse_scene_message(request).formation]
        faults = judge_plan(
            document | {"formation": slots}, parse_plan_message(expected).to_dict()
        )["faults"]
        assert not faults, (family, faults)
        yield request, expected


options = parse_arguments(__doc__, ("city", "forest", "swarm"), count=4)
workloads = {}
for family in options.families:
    cases = list(generate_judged_cases(family))
    rate = measure_local_throughput(cases, len(cases), 1)
    call_count = 2 * len(cases) * max(round(ROUND_DURATION_S * rate / 2 / len(cases)), 1)
    rates = [
        [measure_local_throughput(cases, call_count, count) for count in (1, 2)]
        for _ in range(ROUND_COUNT)
    ]
    workloads[family] = cases, call_count, np.divide(*np.median(rates, axis=0)[::-1])

cores = sorted(os.sched_getaffinity(0))[:2]
with run_planner(cores) as two_core_address, run_planner(cores[:1]) as one_core_address:
    time.sleep(3)  # The workers load.
    print_row("family", "1 client", "32 on 1 core", "32 on 2 cores", "gain", "unrelated processes")
    for family, (cases, call_count, max_speedup) in workloads.items():
        runs = [
            (two_core_address, cases, call_count // 2, 1),
            (one_core_address, cases, call_count),
            (two_core_address, cases, call_count),
        ]
        single_client_rate, one_core_rate, two_core_rate = np.median(
            [[measure_service_throughput(*run) for run in runs] for _ in range(ROUND_COUNT)], axis=0
        )
        print_row(
            family,
            single_client_rate,
            one_core_rate,
            two_core_rate,
            two_core_rate / one_core_rate,
            max_speedup,
        )
    results = send_requests(
        two_core_address,
        next(iter(workloads.values()))[0],
        OVERLOAD_CLIENT_COUNT,
        OVERLOAD_CLIENT_COUNT,
    )
    for outcome in sorted({outcome for outcome, _ in results}):
        durations_s = [seconds for result, seconds in results if result == outcome]
        summary = f"{len(durations_s)} {outcome}, the slowest in {max(durations_s):.2f} s"
        print(f"{OVERLOAD_CLIENT_COUNT} at once: {summary}")
