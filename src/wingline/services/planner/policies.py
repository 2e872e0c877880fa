"""The planner's active policy: evaluation, deployment and rollback."""

import logging
import threading
from itertools import islice

import numpy as np

from wingline.errors import RefusalError
from wingline.learning.evaluation import PolicyEvaluation, evaluate_policy
from wingline.learning.scenarios import generate_random_scenarios
from wingline.planning.cancellation import CancellationToken
from wingline.planning.policy import Policy
from wingline.services.planner.policy_store import PolicyStore
from wingline.v1.planner_pb2 import PolicyStatus

log = logging.getLogger(__name__)

# Training seeds have at most two elements, so no run has sampled these scenarios.
_HELD_OUT_SEED = (0, 0, 1)
_BATCH_SIZE = 50


class PolicyManager:
    """Planning only reads `active_policy`, so no request waits for an evaluation."""

    def __init__(
        self, initial: Policy, store: PolicyStore, required_arrival_rate: float, scenario_count: int
    ) -> None:
        self._initial, self._store = initial, store
        self._required_arrival_rate = required_arrival_rate
        self._scenario_count = scenario_count
        self._evaluations: dict[str, PolicyEvaluation] = {}
        self._lock = threading.RLock()
        if store.policies:
            log.info(
                "policy %s is still deployed; `wingline policy rollback` undoes that",
                self.active_policy.id,
            )

    @property
    def active_policy(self) -> Policy:
        return [self._initial, *self._store.policies][-1]

    def get_policy_ids(self) -> PolicyStatus:
        *earlier, policy = self._initial, *self._store.policies
        return PolicyStatus(policy_id=policy.id, previous_id=earlier[-1].id if earlier else None)

    def get_status(self) -> PolicyStatus:
        with self._lock:
            policy, status = self.active_policy, self.get_policy_ids()
            if policy.id not in self._evaluations:
                self._evaluations[policy.id] = _evaluate(
                    policy, self._scenario_count, CancellationToken()
                )
            result = self._evaluations[policy.id]
            status.arrival_rate = result.arrival_rate
            status.required_arrival_rate = self._required_arrival_rate
            if result.arrival_rate:
                status.mean_stretch = result.mean_stretch
            return status

    def deploy(self, policy: Policy, cancellation: CancellationToken) -> PolicyStatus:
        result = _evaluate(policy, self._scenario_count, cancellation)
        with self._lock:
            cancellation.raise_if_cancelled()  # A timed-out call must change nothing.
            if policy.id == self.active_policy.id:
                return self.get_status()
            if result.arrival_rate < self._required_arrival_rate:
                active = self.get_status()
                raise RefusalError(
                    f"policy {policy.id} arrives in {result.arrival_rate:.2%} of "
                    f"{self._scenario_count:,} unseen scenes, below required_arrival_rate="
                    f"{self._required_arrival_rate:g}: train it for longer. "
                    f"Policy {active.policy_id} ({active.arrival_rate:.2%}) stays in service"
                )
            self._store.push(policy)
            self._evaluations = {policy.id: result}
            log.info("deployed policy %s", policy.id)
            return self.get_status()

    def roll_back(self) -> PolicyStatus:
        with self._lock:
            if not self._store.policies:
                raise RefusalError(
                    f"there is no policy before {self.active_policy.id} to go back to"
                )
            self._store.pop()
            log.info("rolled back to policy %s", self.active_policy.id)
            return self.get_status()


def _evaluate(
    policy: Policy, scenario_count: int, cancellation: CancellationToken
) -> PolicyEvaluation:
    scenarios = generate_random_scenarios(np.random.default_rng(_HELD_OUT_SEED))
    stretches = []
    for _ in range(scenario_count // _BATCH_SIZE):
        cancellation.raise_if_cancelled()
        stretches.append(
            evaluate_policy(policy, list(islice(scenarios, _BATCH_SIZE))).stretch_factors
        )
    return PolicyEvaluation(np.concatenate(stretches))
