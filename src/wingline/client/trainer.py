"""The trainer's client. Runs are identified by name."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from wingline.client.base import GrpcClient
from wingline.errors import InputError, WinglineError
from wingline.planning.scene import Scene
from wingline.registry import DEFAULT_PORTS
from wingline.transport.planner_messages import get_optional_field
from wingline.v1 import trainer_pb2 as pb
from wingline.v1.trainer_pb2_grpc import TrainerStub

if TYPE_CHECKING:
    from wingline.planning.policy import Policy

RunState = Literal["running", "finished", "stopped", "failed"]


class CheckpointSummary(NamedTuple):
    """An evaluation of the policy on held-out scenes, without the search."""

    steps: int
    seconds: float
    policy_id: str
    arrival_rate: float
    mean_stretch: float | None
    cost: float


class RunStatus(NamedTuple):
    name: str
    state: RunState
    share: float  # the fraction of the budget that is used
    steps: int
    seconds: float
    error: str
    curve: list[CheckpointSummary]
    best: CheckpointSummary | None


class TrainerClient(GrpcClient):
    """`with TrainerClient("127.0.0.1:50056") as trainer: trainer.start("city", minutes=10)`"""

    def __init__(self, address: str = "127.0.0.1", timeout_s: float = 120) -> None:
        super().__init__(address, DEFAULT_PORTS["trainer_port"])
        self.stub = TrainerStub(self.channel)
        self._timeout_s = timeout_s

    def start(
        self,
        name: str,
        minutes: float | None = None,
        steps: int | None = None,
        seed: int = 0,
        scenes: Sequence[Scene] = (),
    ) -> RunStatus:
        """Start a run that ends at whichever budget comes first, on `scenes` and random ones."""
        scenes_json = [scene.model_dump_json(exclude_none=True) for scene in scenes]
        try:
            request = pb.StartRunRequest(
                name=name, minutes=minutes, steps=steps, seed=seed, scenes_json=scenes_json
            )
        except ValueError as error:
            raise InputError(f"the run's steps or seed: {error}") from error
        return _parse_run_status(self._call(self.stub.StartRun, request))

    def runs(self) -> list[RunStatus]:
        """List the runs, the most recently trained first."""
        response = self._call(self.stub.ListRuns, pb.ListRunsRequest())
        return [_parse_run_status(run) for run in response.runs]

    def watch(self, name: str) -> RunStatusStream:
        return RunStatusStream(self, name)

    def cancel(self, name: str) -> RunStatus:
        """Stop the run. It keeps its best policy, and can be resumed."""
        return _parse_run_status(self._call(self.stub.CancelRun, pb.RunName(name=name)))

    def resume(self, name: str) -> RunStatus:
        return _parse_run_status(self._call(self.stub.ResumeRun, pb.RunName(name=name)))

    def policy(self, name: str) -> Policy:
        """Fetch the run's best policy so far."""
        from wingline.planning.policy import Policy

        file = self._call(self.stub.GetRunPolicy, pb.RunName(name=name))
        return Policy.parse(file.content, f"the policy of {name}")

    def _call(self, method: Any, request: object) -> Any:
        return self.call_rpc(method, request, self._timeout_s)


class RunStatusStream:
    """A run's status now and at each change, until it stops running or any thread calls `close`."""

    def __init__(self, client: TrainerClient, name: str) -> None:
        self._client = client
        self._responses = client.stub.WatchRun(pb.RunName(name=name))
        self._is_closed = False

    def __iter__(self) -> Iterator[RunStatus]:
        try:
            with self._client.convert_rpc_errors():
                yield from map(_parse_run_status, self._responses)
        except WinglineError:
            if not self._is_closed:
                raise

    def close(self) -> None:
        self._is_closed = True
        self._responses.cancel()


def _parse_checkpoint(point: pb.TrainingRun.Checkpoint) -> CheckpointSummary:
    stretch = get_optional_field(point, "mean_stretch")
    return CheckpointSummary(
        point.steps, point.seconds, point.policy_id, point.arrival_rate, stretch, point.cost
    )


def _parse_run_status(run: pb.TrainingRun) -> RunStatus:
    state = cast(RunState, run.State.Name(run.state).removeprefix("STATE_").lower())
    curve = [_parse_checkpoint(point) for point in run.curve]
    best = _parse_checkpoint(run.best) if run.HasField("best") else None
    return RunStatus(run.name, state, run.share, run.steps, run.seconds, run.error, curve, best)
