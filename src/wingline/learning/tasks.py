"""What differs between the two training tasks: networks, environments and evaluation."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar

import numpy as np
from gymnasium.vector import VectorEnv

from wingline.avoidance.policy import AvoidancePolicy
from wingline.learning.algorithm_specs import ALGORITHMS
from wingline.learning.avoidance.environment import AvoidanceVectorEnv
from wingline.learning.avoidance.evaluation import evaluate_avoidance
from wingline.learning.avoidance.networks import AvoidanceActor, AvoidanceCritic
from wingline.learning.avoidance.scenes import TRAINING_FAMILIES
from wingline.learning.environment import vector_env
from wingline.learning.evaluation import PolicyEvaluation, evaluate_policy
from wingline.learning.networks import ActorNetwork, CriticNetwork
from wingline.learning.scenarios import Course, ScenarioSource
from wingline.learning.settings import TrainingSettings
from wingline.planning.policy import Policy
from wingline.planning.policy_file import StoredPolicy


class Task(ABC):
    policy_class: ClassVar[type[StoredPolicy]]
    evaluation_count: ClassVar[int]
    """How many times a run evaluates its policy."""

    def __init__(self, settings: TrainingSettings) -> None:
        self.settings = settings
        self.algorithm = ALGORITHMS[settings.algorithm]

    @abstractmethod
    def build_actor(self) -> Any: ...

    @abstractmethod
    def build_critic(self) -> Any: ...

    @abstractmethod
    def create_environments(self) -> VectorEnv[Any, Any, Any]:
        """Return `parallel_flights` environments. The step after an episode's last resets it."""

    @abstractmethod
    def evaluate_policy(self, policy: Any) -> PolicyEvaluation:
        """Fly `policy` alone, on the same held-out scenes each time."""

    def _count_scenes(self, per_minute: float, steps_per_scene: float, min_count: int) -> int:
        """Scale the held-out set with the budget, so that it does not dominate a short run."""
        settings = self.settings
        minutes, steps = settings.minutes or math.inf, settings.steps or math.inf
        count = max(min(per_minute * minutes, steps / steps_per_scene), min_count)
        return math.ceil(min(settings.evaluation_courses, count))


class PlanningTask(Task):
    """Steer the planner's potential field through a known map."""

    policy_class = Policy
    evaluation_count = 20

    def __init__(self, settings: TrainingSettings, scenario_source: ScenarioSource) -> None:
        super().__init__(settings)
        self._scenario_source = scenario_source

    def build_actor(self) -> ActorNetwork:
        return ActorNetwork(self.settings.actor_width, self.algorithm.actor_type)

    def build_critic(self) -> CriticNetwork:
        width, head_count = self.settings.critic_width, self.settings.attention_heads
        return CriticNetwork(width, head_count, self.algorithm.critic_type)

    def create_environments(self) -> VectorEnv[Any, Any, Any]:
        settings = self.settings
        return vector_env(settings.parallel_flights, settings.history, self._scenario_source)

    def evaluate_policy(self, policy: Policy) -> PolicyEvaluation:
        return evaluate_policy(policy, self._held_out_scenarios)

    @cached_property
    def _held_out_scenarios(self) -> list[Course]:
        scenarios = self._scenario_source(np.random.default_rng([self.settings.seed, 1]))
        return list(islice(scenarios, self._count_scenes(400, 400, 40)))


class AvoidanceTask(Task):
    """Steer a vehicle by its range scan and traffic list."""

    policy_class = AvoidancePolicy
    evaluation_count = 4

    def build_actor(self) -> AvoidanceActor:
        return AvoidanceActor(self.settings.actor_width, *self._get_layout())

    def build_critic(self) -> AvoidanceCritic:
        return AvoidanceCritic(self.settings.critic_width, *self._get_layout())

    def create_environments(self) -> AvoidanceVectorEnv:
        return AvoidanceVectorEnv(self.settings.parallel_flights)

    def evaluate_policy(self, policy: AvoidancePolicy) -> PolicyEvaluation:
        count = math.ceil(self._count_scenes(7, 8000, 1) / len(TRAINING_FAMILIES))
        results = [
            evaluate_avoidance(policy, family, count, self.settings.seed, method="policy")
            for family in TRAINING_FAMILIES
        ]
        return PolicyEvaluation(np.concatenate([result.time_ratios for result in results]))

    def _get_layout(self) -> tuple[bool, bool]:
        return self.algorithm.actor_type == "lstm", self.algorithm.critic_type == "attention"


def create_task(settings: TrainingSettings, scenario_source: ScenarioSource) -> Task:
    if settings.task == "avoidance":
        return AvoidanceTask(settings)
    return PlanningTask(settings, scenario_source)
