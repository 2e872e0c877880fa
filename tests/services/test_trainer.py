import os
import re
import subprocess
import threading
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.planning.scenes import build_scene, build_sphere
from tests.support import WINGLINE_COMMAND, wait_until
from wingline.client.trainer import TrainerClient
from wingline.errors import InputError, RefusalError
from wingline.learning.checkpoints import CHECKPOINT_FILE_NAME
from wingline.learning.runs import RUN_FILE_NAME, Run
from wingline.learning.settings import TrainingSettings
from wingline.planning.policy import load_policy

TINY_SETTINGS = {"actor_width": 8, "critic_width": 8, "batch_size": 16, "evaluation_courses": 10}


@contextmanager
def run_trainer(runs_directory):
    variables = {"WINGLINE_TRAINER_PORT": "0", "WINGLINE_RUNS": str(runs_directory)}
    variables["WINGLINE_TRAINING_NICENESS"] = "1"  # At the default, a busy machine starves it.
    command = [*WINGLINE_COMMAND, "serve", "trainer"]
    with psutil.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE) as serve:
        try:
            ready = next(line for line in serve.stderr if b"ready:" in line)
            port = re.search(rb"trainer_port (\d+)", ready)[1].decode()
            with TrainerClient(f"127.0.0.1:{port}") as client:
                yield client, *serve.children()
        finally:
            with suppress(psutil.NoSuchProcess):
                serve.terminate()


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def trainer(runs_directory):
    with run_trainer(runs_directory) as pair:
        yield pair


def get_run_status(client, name):
    return next(run for run in client.runs() if run.name == name)


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def running_run(trainer, request):
    """The name of a run that is training."""
    client, _ = trainer
    name = request.node.name[:64]
    assert client.start(name, minutes=5).state == "running"
    yield name
    client.cancel(name)


@pytest.fixture(scope="module")
def finished_run(trainer):
    """The statuses of the run "resumed", which was cancelled, resumed and watched to its end."""
    client, _ = trainer
    scene = build_scene(obstacles=[build_sphere((300, 200, 50), 60)])
    client.start("resumed", minutes=0.02, steps=300, seed=4, scenes=[scene])
    client.cancel("resumed")
    client.resume("resumed")
    statuses = list(client.watch("resumed"))
    assert statuses[-1] == client.runs()[0]
    return statuses


def test_second_run_is_refused_while_one_is_training(trainer, running_run):
    client, _ = trainer
    with pytest.raises(RefusalError, match=f"busy with {running_run}"):
        client.start("second", steps=1)
    with pytest.raises(RefusalError, match="already training"):
        client.resume(running_run)


def test_cancel_kills_the_child(trainer, running_run):
    client, service = trainer
    (child,) = service.children()
    assert client.cancel(running_run).state == "stopped" and has_exited(child)
    with pytest.raises(RefusalError, match="no policy yet"):
        client.policy(running_run)


def test_child_runs_at_the_training_niceness(trainer, running_run):
    _, service = trainer
    (child,) = service.children()
    wait_until(lambda: child.nice() == min(service.nice() + 1, 19))


@pytest.mark.slow
def test_resumed_run_finishes_with_its_best_policy(trainer, runs_directory, finished_run):
    client, _ = trainer
    first, *_, last = finished_run
    assert (first.state, last.state, last.share, last.error) == ("running", "finished", 1, "")
    assert last == client.cancel("resumed") and last.best in last.curve
    assert (
        client.policy("resumed").id
        == last.best.policy_id
        == load_policy(runs_directory / "resumed").id
    )
    record = Run(runs_directory / "resumed").record
    assert (record.settings.seed, record.settings.steps, record.scene_count) == (4, 300, 1)


@pytest.mark.slow
def test_service_process_never_loads_torch(trainer, finished_run):
    _, service = trainer
    assert not any("libtorch" in mapping.path for mapping in service.memory_maps())


@pytest.mark.slow
def test_finished_run_cannot_be_resumed_or_replaced(trainer, finished_run):
    client, _ = trainer
    with pytest.raises(RefusalError, match="has finished"):
        client.resume("resumed")
    with pytest.raises(InputError, match="already a run named resumed"):
        client.start("resumed", steps=1)


@pytest.mark.slow
def test_training_error_is_reported(trainer, runs_directory):
    client, _ = trainer
    Run.create(runs_directory / "broken", TrainingSettings(steps=100, **TINY_SETTINGS))
    (runs_directory / "broken" / CHECKPOINT_FILE_NAME).write_bytes(b"half a file")
    client.resume("broken")
    *_, last = client.watch("broken")
    assert last.state == "failed" and f"{CHECKPOINT_FILE_NAME} is corrupt" in last.error


def test_killed_child_is_reported(trainer, running_run):
    client, service = trainer
    service.children()[0].kill()
    assert [*client.watch(running_run)][-1].error == "training was killed by signal 9"


def test_corrupt_record_is_reported(trainer, runs_directory):
    client, _ = trainer
    Run.create(runs_directory / "corrupt", TrainingSettings(steps=100, **TINY_SETTINGS))
    (runs_directory / "corrupt" / RUN_FILE_NAME).write_text("{")
    assert f"{RUN_FILE_NAME} is corrupt" in get_run_status(client, "corrupt").error


def test_closing_a_watch_does_not_cancel_the_run(trainer):
    client, _ = trainer
    client.start("watched", minutes=5)
    watch = client.watch("watched")
    for status in watch:
        assert status.state == "running"
        threading.Thread(target=watch.close).start()
    assert get_run_status(client, "watched").state == "running"
    client.cancel("watched")


def test_invalid_requests_create_no_files(trainer, runs_directory):
    client, _ = trainer
    initial_paths = set(runs_directory.iterdir())
    for name in ("", ".", "..", "a/b", "-o", "a\n", "x" * 65, str(runs_directory / "inside")):
        for call in (lambda name: client.start(name, steps=1), client.policy, client.cancel):
            with pytest.raises(InputError, match="a run's name"):
                call(name)
    for request, cause in (
        ({}, "needs a budget"),
        ({"minutes": float("nan")}, "minutes"),
        ({"steps": -1}, "steps"),
        ({"steps": 1, "scenes": [build_scene()]}, "scene 1 has nothing to learn"),
    ):
        with pytest.raises(InputError, match=cause):
            client.start("new", **request)
    with pytest.raises(InputError, match="no run named new"):
        next(iter(client.watch("new")))
    assert set(runs_directory.iterdir()) == initial_paths


@pytest.mark.slow
@pytest.mark.parametrize("stop_method", ["terminate", "kill"])
def test_child_exits_with_the_service(tmp_path, stop_method):
    with run_trainer(tmp_path) as (client, service):
        client.start("long", minutes=30)
        (child,) = service.children()
        getattr(service, stop_method)()
        wait_until(lambda: has_exited(child), 120)
    assert Run(tmp_path / "long").record.share < 1
