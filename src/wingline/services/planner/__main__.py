"""A worker process of the planner service. See `workers.py` for the other side."""

import os
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

from wingline.errors import WinglineError
from wingline.planning.cancellation import CancellationToken
from wingline.planning.warm_up import warm_up
from wingline.runtime.child_process import connect_to_parent
from wingline.runtime.heap import freeze_heap
from wingline.services.planner.workers import PlanJob, handle_plan_request
from wingline.v1.planner_pb2 import PlanRequest

type JobQueue = SimpleQueue[tuple[PlanJob, CancellationToken]]


def main() -> None:
    service = connect_to_parent()
    service.recv()  # The service has compiled the kernels, so they can be loaded from the cache.
    jobs: JobQueue = SimpleQueue()
    threading.Thread(target=_receive_jobs, args=(service, jobs), daemon=True).start()
    warm_up()
    freeze_heap()
    result: bytes | Exception = b""  # The first message reports that the worker is ready.
    policy = None
    while True:
        service.send(result)
        job, cancellation = jobs.get()
        policy = job.new_policy or policy
        try:
            request = PlanRequest.FromString(job.serialized_request)
            result = handle_plan_request(request, policy, cancellation).SerializeToString()
        except WinglineError as error:
            result = error
        except Exception as error:  # A bug in one plan must not end the worker.
            result = RuntimeError(repr(error))


def _receive_jobs(service: Connection, jobs: JobQueue) -> None:
    """Queue each job, cancel the latest one on `None`, and exit the process at EOF."""
    cancellation = CancellationToken()
    with suppress(EOFError, OSError):
        while True:
            if job := service.recv():
                jobs.put((job, cancellation := CancellationToken()))
            else:
                cancellation.cancel()
    os._exit(0)


if __name__ == "__main__":
    with suppress(ConnectionError, EOFError):
        main()
