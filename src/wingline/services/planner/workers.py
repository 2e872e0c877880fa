"""Runs every plan in a worker process. Threads would not scale: a third or more holds the GIL."""

import logging
import threading
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from prometheus_client import Gauge

from wingline.errors import WinglineError
from wingline.planning.cancellation import CancellationToken
from wingline.planning.planner import plan
from wingline.planning.policy import Policy
from wingline.runtime.child_process import POLL_INTERVAL_S, ChildProcess
from wingline.transport import planner_messages as messages
from wingline.v1.planner_pb2 import FlightPlan, PlanRequest

log = logging.getLogger(__name__)

_START_RETRY_INTERVAL_S = 10.0
_PLANS_IN_PROGRESS = Gauge("wingline_plans_in_progress", "Plan calls that are running or queued.")
_READY_WORKERS = Gauge("wingline_planner_workers", "Worker processes that are ready.")


def handle_plan_request(
    request: PlanRequest, policy: Policy | None, cancellation: CancellationToken
) -> FlightPlan:
    scene, method = messages.parse_scene_message(request), get_planning_method(request)
    result = plan(scene, method=method, policy=policy, cancellation=cancellation)
    return messages.build_plan_message(result)


def get_planning_method(request: PlanRequest) -> Any:
    return messages.PLAN_METHOD_NAMES.get(request.method, request.method)


class PlanJob(NamedTuple):
    serialized_request: bytes
    new_policy: Policy | None


class _WorkerProcess(ChildProcess):
    is_ready = False
    _policy: Policy | None = None

    def execute_request(
        self, request: PlanRequest, policy: Policy, cancellation: CancellationToken
    ) -> FlightPlan:
        cancellation.raise_if_cancelled()
        new_policy, self._policy = None if policy is self._policy else policy, policy
        self.connection.send(PlanJob(request.SerializeToString(), new_policy))
        while not self.connection.poll(POLL_INTERVAL_S):
            if cancellation.is_cancelled():
                self.connection.send(None)
                break
        if isinstance(result := self.connection.recv(), Exception):
            raise result
        return FlightPlan.FromString(result)


class PlannerWorkerPool:
    """Runs `worker_count` plans at once, in arrival order. The gRPC server bounds the queue.

    The workers import their modules at once, and load the kernels at `start_serving`.
    """

    def __init__(self, worker_count: int) -> None:
        self._lock = threading.Lock()
        self._workers: set[_WorkerProcess] = set()
        self._idle_workers: list[_WorkerProcess] = []
        self._waiters: deque[Future[_WorkerProcess]] = deque()
        self._kernels_compiled, self._closed = threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=self._run_with_restarts, name="worker", daemon=True)
            for _ in range(worker_count)
        ]
        for thread in self._threads:
            thread.start()

    def start_serving(self) -> None:
        """Wait until a worker is ready. Compile the kernels first, or every worker would."""
        self._kernels_compiled.set()
        self._release_worker(self._acquire_worker(CancellationToken()))

    def execute_request(
        self, request: PlanRequest, policy: Policy, cancellation: CancellationToken
    ) -> FlightPlan:
        with _PLANS_IN_PROGRESS.track_inprogress():
            worker = self._acquire_worker(cancellation)
            try:
                return worker.execute_request(request, policy, cancellation)
            except (EOFError, OSError) as error:
                # The request is not retried: its scene may have exhausted the memory.
                worker.kill()
                raise WinglineError(f"the worker {worker.describe_exit()}: try again") from error
            finally:
                self._release_worker(worker)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            for worker in self._workers:
                worker.kill()
        self._kernels_compiled.set()
        for thread in self._threads:
            thread.join()

    def _acquire_worker(self, cancellation: CancellationToken) -> _WorkerProcess:
        with self._lock:
            if self._idle_workers:
                return self._idle_workers.pop()  # The latest used has the warmest CPU caches.
            self._waiters.append(waiter := Future[_WorkerProcess]())
        while True:
            with suppress(TimeoutError):
                return waiter.result(4 * POLL_INTERVAL_S)
            with self._lock:
                if cancellation.is_cancelled() and not waiter.done():
                    self._waiters.remove(waiter)
                    cancellation.raise_if_cancelled()

    def _release_worker(self, worker: _WorkerProcess) -> None:
        with self._lock:
            if worker.returncode is None and self._waiters:
                self._waiters.popleft().set_result(worker)
            elif worker.returncode is None:
                self._idle_workers.append(worker)

    def _run_with_restarts(self) -> None:
        while not self._closed.is_set():
            try:
                self._run_worker()
            except WinglineError as error:
                log.warning("%s; retrying in %g s", error, _START_RETRY_INTERVAL_S)
                with self._lock:
                    while self._waiters and not any(worker.is_ready for worker in self._workers):
                        self._waiters.popleft().set_exception(error)
                self._closed.wait(_START_RETRY_INTERVAL_S)

    def _run_worker(self) -> None:
        """Run one worker until it exits. Raise `WinglineError` if it never becomes ready."""
        with self._lock:
            if self._closed.is_set():
                return
            try:
                self._workers.add(worker := _WorkerProcess([__package__]))
            except OSError as error:
                raise WinglineError(f"cannot start a worker: {error.strerror}") from error
        self._kernels_compiled.wait()
        with suppress(EOFError, OSError):
            worker.connection.send(None)
            worker.connection.recv()
            worker.is_ready = True
            with _READY_WORKERS.track_inprogress():
                self._release_worker(worker)
                worker.wait()
        cause = worker.describe_exit()
        with self._lock, suppress(ValueError):
            self._workers.remove(worker)
            self._idle_workers.remove(worker)
        if not self._closed.is_set():
            if not worker.is_ready:
                raise WinglineError(f"a worker {cause} during start-up")
            log.warning("a worker %s; restarting it", cause)
