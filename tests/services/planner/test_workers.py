"""The planner's worker processes: concurrency, cancellation, overload and crashes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import numpy as np
import psutil
import pytest

import wingline
from tests.planning.families import generate_metropolis
from tests.planning.scenes import build_scene, build_sphere, build_wall_with_gap
from tests.services.planner.helpers import get_gauge, list_workers, run_planner, scale_policy
from tests.support import wait_until
from wingline.errors import WinglineError
from wingline.planning.cancellation import CancellationToken
from wingline.planning.policy import load_policy
from wingline.planning.warm_up import warm_up
from wingline.services.planner.workers import PlannerWorkerPool
from wingline.transport.planner_messages import parse_plan_message
from wingline.v1.planner_pb2 import PlanRequest

pytestmark = pytest.mark.slow


@pytest.fixture
def pool():
    with closing(PlannerWorkerPool(1)) as pool:
        warm_up()
        pool.start_serving()
        yield pool


@contextmanager
def suspend_worker():
    (worker,) = list_workers()
    worker.suspend()
    try:
        yield worker
    finally:
        with suppress(psutil.NoSuchProcess):
            worker.resume()


def plan_in_pool(pool, scene, cancellation=None):
    request = PlanRequest(scene_json=scene.model_dump_json())
    response = pool.execute_request(request, load_policy(), cancellation or CancellationToken())
    return parse_plan_message(response)


def get_plan_or_error(plan, scene, **options):
    try:
        return plan(scene, **options).to_dict()
    except WinglineError as error:
        return type(error), str(error)


def test_32_concurrent_clients_get_their_own_plans_from_the_active_policy():
    scenes = [build_scene(obstacles=[build_sphere((300, y_m, 50), 30)]) for y_m in range(184, 215)]
    scenes.append(build_scene(obstacles=build_wall_with_gap(3)))
    with (
        run_planner(
            {"evaluation_scenario_count": 50}, planner_workers=2, required_arrival_rate=0
        ) as client,
        ThreadPoolExecutor(32) as threads,
    ):
        wait_until(lambda: get_gauge("planner_workers") == 2, 240)
        written_bytes = {worker: worker.io_counters().write_chars for worker in list_workers()}
        for policy in (load_policy(), scale_policy(1.2)):
            client.deploy(policy)
            results = list(threads.map(lambda scene: get_plan_or_error(client.plan, scene), scenes))
            assert results == [get_plan_or_error(wingline.plan, s, policy=policy) for s in scenes]
        assert all(worker.io_counters().write_chars > n for worker, n in written_bytes.items())
    assert not list_workers()


def test_cancellation_stops_the_plan_in_the_worker(pool):
    city = generate_metropolis(np.random.default_rng(0), buildings_per_side=60)
    scene, cancellation = wingline.Scene.model_validate(city), CancellationToken()
    with suspend_worker() as worker:
        threading.Timer(0.3, cancellation.cancel).start()
        threading.Timer(1, worker.resume).start()
        with pytest.raises(WinglineError, match="planning was stopped"):
            plan_in_pool(pool, scene, cancellation)
    assert plan_in_pool(pool, build_scene()).vehicles
    assert list_workers() == [worker]


def test_killed_worker_fails_its_own_request_and_is_replaced(pool):
    with ThreadPoolExecutor() as threads, suspend_worker() as worker:
        running = threads.submit(plan_in_pool, pool, build_scene())
        wait_until(lambda: get_gauge("plans_in_progress") == 1)
        queued = threads.submit(plan_in_pool, pool, build_scene())
        wait_until(lambda: get_gauge("plans_in_progress") == 2)
        worker.kill()
        with pytest.raises(WinglineError, match="killed by signal 9: try again"):
            running.result()
        assert queued.result().to_dict() == wingline.plan(build_scene()).to_dict()
    assert len(list_workers()) == 1


def test_worker_that_cannot_start_is_an_error():
    with closing(PlannerWorkerPool(1)) as pool:
        wait_until(list_workers)[0].kill()
        with pytest.raises(WinglineError, match="killed by signal 9 during start-up"):
            pool.start_serving()


@contextmanager
def block_two_requests():
    """Yield a client and a thread pool while one request is running and another is queued."""
    with run_planner({"max_concurrent_rpcs": 3}) as client, ThreadPoolExecutor() as threads:
        with suspend_worker():
            blocked = [threads.submit(client.plan, build_scene()) for _ in range(2)]
            wait_until(lambda: get_gauge("plans_in_progress") == 2)
            yield client, threads
        assert all(request.result().vehicles for request in blocked)


def test_replan_bypasses_the_queue():
    with block_two_requests() as (client, _), closing(client.replanner(build_scene())) as replanner:
        assert replanner.plan.vehicles


def test_request_leaves_the_queue_at_its_deadline():
    with block_two_requests() as (client, _):
        with pytest.raises(WinglineError) as error:
            client.plan(build_scene(), timeout_s=0.3)
        assert error.value.__cause__.code().name == "DEADLINE_EXCEEDED"
        wait_until(lambda: get_gauge("plans_in_progress") == 2)


def test_request_over_the_concurrency_limit_is_rejected():
    with block_two_requests() as (client, threads):
        requests = [threads.submit(get_plan_or_error, client.plan, build_scene()) for _ in range(2)]
        rejected = wait_until(lambda: next((r for r in requests if r.done()), None))
        assert "busy" in rejected.result()[1]
