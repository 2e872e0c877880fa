"""Helpers for the planner service's tests."""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import psutil
from prometheus_client import REGISTRY

from tests.services.roi_streamer.harness import run_service_in_thread
from wingline.client.planner import PlannerClient
from wingline.planning.policy import Policy, load_policy
from wingline.services import planner


@contextmanager
def run_planner(run_options=None, **settings):
    """Run the service in this process, and yield a client. `run_options` go to its `run`."""
    service = SimpleNamespace(
        Settings=planner.Settings, run=partial(planner.run, **run_options or {})
    )
    with (
        run_service_in_thread(
            service, **{"planner_port": 0, "planner_workers": 1, **settings}
        ) as ports,
        PlannerClient(f"127.0.0.1:{ports['planner_port']}") as client,
    ):
        yield client


def scale_policy(factor):
    """Return the shipped policy with its output scaled. A negative factor inverts the steering."""
    shipped = load_policy()
    output = {name: factor * shipped.tensors[name] for name in ("output.weight", "output.bias")}
    return Policy(shipped.tensors | output, shipped.history_length)


def get_gauge(name):
    return REGISTRY.get_sample_value(f"wingline_{name}")


def list_workers():
    children = [child for child in psutil.Process().children() if child.status() != "zombie"]
    return [child for child in children if planner.__name__ in child.cmdline()]
