"""The trainer's gRPC service. Each run trains in a child process."""

import logging
import re
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import grpc
from pydantic import Field, PositiveInt

from wingline.errors import InputError, RefusalError
from wingline.files import get_data_directory, read_bytes
from wingline.learning.runs import RUN_FILE_NAME, Run
from wingline.learning.settings import TrainingSettings
from wingline.planning.policy_file import MAX_POLICY_MB, POLICY_FILENAME
from wingline.planning.scene import parse_scene
from wingline.registry import DEFAULT_PORTS
from wingline.runtime.service import Port, ServiceLifetime, ServiceSettings
from wingline.services.training_job import TrainingJob
from wingline.settings import convert_validation_errors
from wingline.transport.grpc_server import run_grpc_server
from wingline.transport.planner_messages import get_optional_field
from wingline.v1 import trainer_pb2 as pb
from wingline.v1 import trainer_pb2_grpc
from wingline.v1.planner_pb2 import PolicyFile

log = logging.getLogger(__name__)

MAX_SCENES = 1000
_RUN_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_WATCH_INTERVAL_S = 0.25


class Settings(ServiceSettings):
    trainer_port: Port = DEFAULT_PORTS["trainer_port"]
    runs: Path = Field(default_factory=lambda: get_data_directory("runs"))
    max_runs: PositiveInt = 1
    """The maximum number of concurrent runs. Each uses one core."""
    training_niceness: int = Field(19, ge=0, le=19)
    """At 19, training takes only the CPU that video and planning leave idle."""


def run(settings: Settings, lifetime: ServiceLifetime) -> None:
    with (
        closing(_TrainerServicer(settings)) as trainer,
        run_grpc_server(
            trainer_pb2_grpc.add_TrainerServicer_to_server,
            trainer,
            pb.DESCRIPTOR,
            settings.host,
            settings.trainer_port,
            max_concurrent_calls=32,
        ) as port,
    ):
        lifetime.ready(trainer_port=port)
        lifetime.stop.wait()


class _TrainerServicer(trainer_pb2_grpc.TrainerServicer):
    def __init__(self, settings: Settings) -> None:
        self._runs_directory = settings.runs.absolute()
        self._settings = settings
        self._jobs: dict[str, TrainingJob] = {}
        self._start_lock = threading.Lock()

    def close(self) -> None:
        for job in list(self._jobs.values()):
            job.cancel()

    def StartRun(
        self, request: pb.StartRunRequest, context: grpc.ServicerContext
    ) -> pb.TrainingRun:
        directory = self._get_directory(request.name)
        with convert_validation_errors("the run"):
            settings = TrainingSettings(
                minutes=get_optional_field(request, "minutes"),
                steps=get_optional_field(request, "steps"),
                seed=request.seed,
            )
        if len(request.scenes_json) > MAX_SCENES:
            raise InputError(f"send at most {MAX_SCENES} scenes, not {len(request.scenes_json)}")
        scenes = [
            parse_scene(text.encode(), f"scene {number}")
            for number, text in enumerate(request.scenes_json, 1)
        ]
        with self._start_lock:
            if directory.exists():
                raise InputError(f"there is already a run named {request.name}")
            self._check_capacity()
            Run.create(directory, settings, scenes)
            self._start_job(directory)
        return self._build_status(directory)

    def ResumeRun(self, request: pb.RunName, context: grpc.ServicerContext) -> pb.TrainingRun:
        directory = self._find_run(request)
        with self._start_lock:
            if self._build_status(directory).state == pb.TrainingRun.STATE_RUNNING:
                raise RefusalError(f"{request.name} is already training")
            if Run(directory).record.share == 1:
                raise RefusalError(f"{request.name} has finished")
            self._check_capacity()
            self._start_job(directory)
        return self._build_status(directory)

    def CancelRun(self, request: pb.RunName, context: grpc.ServicerContext) -> pb.TrainingRun:
        directory = self._find_run(request)
        if job := self._jobs.get(request.name):
            job.cancel()
        return self._build_status(directory)

    def ListRuns(
        self, request: pb.ListRunsRequest, context: grpc.ServicerContext
    ) -> pb.ListRunsResponse:
        with self._start_lock:  # A run that is being created has no record yet.
            records = self._runs_directory.glob(f"*/{RUN_FILE_NAME}")
            newest_first = sorted(records, key=lambda file: -file.stat().st_mtime_ns)
        directories = (
            file.parent for file in newest_first if _RUN_NAME_PATTERN.fullmatch(file.parent.name)
        )
        return pb.ListRunsResponse(runs=map(self._build_status, directories))

    def WatchRun(
        self, request: pb.RunName, context: grpc.ServicerContext
    ) -> Iterator[pb.TrainingRun]:
        directory, last_status = self._find_run(request), None
        while context.is_active():
            status = self._build_status(directory)
            if status != last_status:
                yield (last_status := status)
            if status.state != status.STATE_RUNNING:
                return
            time.sleep(_WATCH_INTERVAL_S)

    def GetRunPolicy(self, request: pb.RunName, context: grpc.ServicerContext) -> PolicyFile:
        directory = self._find_run(request)
        if Run(directory).record.best is None:
            raise RefusalError(f"{request.name} has no policy yet")
        return PolicyFile(content=read_bytes(directory / POLICY_FILENAME, MAX_POLICY_MB))

    def _get_directory(self, name: str) -> Path:
        if not _RUN_NAME_PATTERN.fullmatch(name):
            raise InputError(
                "a run's name is 1 to 64 letters, digits, dots, hyphens and underscores, "
                "and starts with a letter or a digit"
            )
        return self._runs_directory / name

    def _find_run(self, request: pb.RunName) -> Path:
        directory = self._get_directory(request.name)
        if not (directory / RUN_FILE_NAME).exists():
            raise InputError(f"there is no run named {request.name}")
        return directory

    def _check_capacity(self) -> None:
        running = [name for name, job in self._jobs.items() if job.is_running]
        if len(running) >= self._settings.max_runs:
            raise RefusalError(f"the trainer is busy with {', '.join(running)}: wait, or cancel it")

    def _start_job(self, directory: Path) -> None:
        self._jobs[directory.name] = TrainingJob(directory, self._settings.training_niceness)
        log.info("training %s", directory)

    def _build_status(self, directory: Path) -> pb.TrainingRun:
        status = pb.TrainingRun(name=directory.name, state=pb.TrainingRun.STATE_STOPPED)
        job = self._jobs.get(directory.name)
        # Read before the record, so that a run that has just ended reports its final record.
        is_running = job is not None and job.is_running
        try:
            record = Run(directory).record
            progress = record.model_dump(include={"share", "steps", "seconds", "best"})
            curve = [checkpoint.model_dump() for checkpoint in record.checkpoints]
            status.MergeFrom(pb.TrainingRun(curve=curve, **progress))
            if job and job.error and not is_running and record.share < 1:
                status.error = str(job.error)
        except InputError as error:
            status.error = str(error)
        if is_running:
            status.state = status.STATE_RUNNING
        elif status.error:
            status.state = status.STATE_FAILED
        elif status.share == 1:
            status.state = status.STATE_FINISHED
        return status
