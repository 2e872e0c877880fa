"""The settings of a training run. Their names are the keys in `run.json`."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from wingline.avoidance.state import HISTORY_LENGTH
from wingline.learning.algorithm_specs import ALGORITHMS
from wingline.planning.policy_file import MAX_HISTORY_LENGTH
from wingline.settings import StrictModel

UnitInterval = Annotated[float, Field(ge=0, le=1)]
LayerWidth = Annotated[int, Field(ge=1, le=512)]

_AVOIDANCE_DEFAULTS = {
    "parallel_flights": 24,
    "exploration_noise": 0.4,
    "history": HISTORY_LENGTH,
    "actor_width": 32,
    "critic_width": 32,
    "replay_capacity": 300_000,
    "discount": 0.96,
    "actor_rate": 1e-3,
    "soft_update": 0.05,
    "saturation_penalty": 2e-3,
    "evaluation_courses": 200,
}


class TrainingSettings(StrictModel):
    """A run ends when either of its budgets is exhausted."""

    steps: PositiveInt | None = None
    """Budget of environment steps. A run with only this budget is exactly reproducible."""
    minutes: PositiveFloat | None = None
    """Budget of wall time, start-up included."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    task: Literal["planning", "avoidance"] = "planning"
    """The planner's policy, or `ObstacleAvoider`'s, which has `_AVOIDANCE_DEFAULTS`."""
    algorithm: str = "sper-td3"
    """A key of `algorithm_specs.ALGORITHMS`."""
    environment: Literal["mixed", "large", "small"] = "mixed"
    """The random scenes: of every size and type, or one of the papers' two."""

    parallel_flights: Annotated[int, Field(ge=1, le=1024)] = 48
    """The number of environments stepped for each update."""
    exploration_noise: UnitInterval = 0.3
    """The action noise's standard deviation, which falls linearly to 0 across the environments.
    For SAC and PPO, the initial value of the learned standard deviation."""

    history: Annotated[int, Field(ge=1, le=MAX_HISTORY_LENGTH)] = 1
    """The number of steps in an observation."""
    actor_width: LayerWidth = 48
    critic_width: LayerWidth = 64
    attention_heads: PositiveInt = 1

    replay_capacity: Annotated[int, Field(ge=1024, le=10**7)] = 500_000
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 128
    priority_exponent: UnitInterval = 0.6
    """The papers' alpha; 0 samples uniformly."""
    first_correction: UnitInterval = 0.6
    """The initial importance-sampling exponent (the papers' beta), which is annealed to 1."""

    discount: UnitInterval = 0.95
    actor_rate: PositiveFloat = 2e-3
    critic_rate: PositiveFloat = 2e-3
    final_rate_share: UnitInterval = 0.05
    """Both learning rates and τ decay linearly to this fraction of their initial values."""
    policy_delay: PositiveInt = 2
    """Critic updates for each update of the actor and the target networks."""
    soft_update: UnitInterval = 0.1
    """The target update rate τ. A high one propagates the stall penalty in fewer updates."""
    target_noise: UnitInterval = 0.05
    target_noise_clip: UnitInterval = 0.15
    saturation_penalty: UnitInterval = 5e-3
    """The weight of the actor's squared output before tanh; it prevents vanishing gradients."""

    first_temperature: PositiveFloat = 0.003
    """SAC's initial entropy coefficient, which it then learns."""
    rollout_steps: Annotated[int, Field(ge=2, le=65_536)] = 3072
    """PPO's steps between updates."""
    epochs: PositiveInt = 3
    """PPO's epochs per update. The default makes about as many gradient steps as the others."""
    ratio_clip: UnitInterval = 0.2
    trace_decay: UnitInterval = 0.9
    """λ of PPO's advantages."""

    evaluation_courses: Annotated[int, Field(ge=1, le=100_000)] = 4000
    """The maximum number of held-out scenarios on which the best policy is selected."""

    @model_validator(mode="before")
    @classmethod
    def _apply_task_defaults(cls, values: Any) -> Any:
        is_avoidance = isinstance(values, dict) and values.get("task") == "avoidance"
        return _AVOIDANCE_DEFAULTS | values if is_avoidance else values

    @model_validator(mode="after")
    def _validate_consistency(self) -> TrainingSettings:
        if self.steps is None and self.minutes is None:
            raise ValueError("a run needs a budget of steps or minutes")
        if self.algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm={self.algorithm!r} must be one of {', '.join(ALGORITHMS)}")
        if (width := self.critic_width) % (head_count := self.attention_heads):
            raise ValueError(f"attention_heads={head_count} must divide critic_width={width}")
        if self.task == "avoidance":
            self._validate_avoidance()
        return self

    def _validate_avoidance(self) -> None:
        algorithm = ALGORITHMS[self.algorithm]
        if algorithm.update_rule not in ("td3", "ddpg") or algorithm.actor_type == "local":
            raise ValueError(
                f"task='avoidance' cannot use algorithm={self.algorithm!r}: use sper-td3, one of "
                "its ablations, td3-centralised or ddpg-centralised"
            )
        for name, value in {
            "environment": "mixed",
            "history": HISTORY_LENGTH,
            "attention_heads": 1,
        }.items():
            if getattr(self, name) != value:
                raise ValueError(f"task='avoidance' needs {name}={value!r}")
