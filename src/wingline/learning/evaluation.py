"""Evaluation of a policy on its own, without the planner's search."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wingline.learning.scenarios import Course
from wingline.planning.jit import FloatArray
from wingline.planning.policy import ConstantGainPolicy, Policy
from wingline.planning.potential_field import run_policy_rollout

# In the cost, one percentage point of arrival rate is worth 1% of route length.
_STALLED_STRETCH = 2.0


class PolicyEvaluation(NamedTuple):
    """Each scenario's route length over its straight distance; NaN where the flight stalled."""

    stretch_factors: FloatArray

    @property
    def arrival_rate(self) -> float:
        return float(np.isfinite(self.stretch_factors).mean())

    @property
    def mean_stretch(self) -> float:
        """The mean over the flights that arrived."""
        return float(np.nanmean(self.stretch_factors)) if self.arrival_rate else math.nan

    @property
    def cost(self) -> float:
        """Arrival rate and stretch combined; lower is better."""
        return float(np.fmin(self.stretch_factors, _STALLED_STRETCH).mean())


def evaluate_policy(
    policy: Policy | ConstantGainPolicy, scenarios: Sequence[Course]
) -> PolicyEvaluation:
    stretch_factors = np.full(len(scenarios), np.nan)
    for index, scenario in enumerate(scenarios):
        points_m, has_arrived = run_policy_rollout(*scenario, policy)
        if has_arrived:
            length_m = np.linalg.norm(np.diff(points_m, axis=0), axis=1).sum()
            stretch_factors[index] = length_m / math.dist(scenario.start_m, scenario.goal_m)
    return PolicyEvaluation(stretch_factors)
