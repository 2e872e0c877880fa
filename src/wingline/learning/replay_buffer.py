"""Prioritised experience replay (Schaul et al., 2016) on a compiled sum tree."""

from typing import NamedTuple

import numpy as np

from wingline.planning.jit import FloatArray, IntArray, kernel
from wingline.planning.observation import Float32Array

# Gives a transition with zero TD error a non-zero probability of being sampled.
_PRIORITY_EPSILON = 1e-3


class TransitionBatch(NamedTuple):
    observation: Float32Array
    action: Float32Array
    reward: Float32Array
    next_observation: Float32Array
    terminal: Float32Array  # 1 where the episode terminated; 0 otherwise, and if truncated
    episode_id: Float32Array  # unique among recent episodes


class SumTree:
    """Priorities at the leaves of a binary tree in which each node is the sum of its children."""

    def __init__(self, capacity: int) -> None:
        self._first_leaf = 1 << (capacity - 1).bit_length()
        self._nodes = np.zeros(2 * self._first_leaf)

    @property
    def total_priority(self) -> float:
        return float(self._nodes[1])

    def __getitem__(self, indices: IntArray) -> FloatArray:
        return self._nodes[self._first_leaf + indices]

    def __setitem__(self, indices: IntArray, priorities: FloatArray) -> None:
        _set_leaves(self._nodes, self._first_leaf + indices, priorities)

    def find_prefix_sum_indices(self, prefix_sums: FloatArray) -> IntArray:
        """Return the index at which the cumulative priority exceeds each of `prefix_sums`."""
        return _find_leaves(self._nodes, prefix_sums) - self._first_leaf


@kernel
def _set_leaves(nodes: FloatArray, leaves: IntArray, priorities: FloatArray) -> None:
    for index in range(len(leaves)):
        node = leaves[index]
        nodes[node] = priorities[index]
        while node > 1:
            # Adding a difference instead of recomputing the sum would accumulate rounding errors.
            nodes[node >> 1] = nodes[node] + nodes[node ^ 1]
            node >>= 1


@kernel
def _find_leaves(nodes: FloatArray, prefix_sums: FloatArray) -> IntArray:
    leaves = np.empty(len(prefix_sums), np.int64)
    for index in range(len(prefix_sums)):
        node, remainder = 1, prefix_sums[index]
        while 2 * node < len(nodes):
            node *= 2
            if remainder >= nodes[node] and nodes[node + 1] > 0:
                remainder -= nodes[node]
                node += 1
        leaves[index] = node
    return leaves


class PrioritizedReplayBuffer:
    """A ring buffer, sampled in proportion to |TD error| ** `priority_exponent`; 0 is uniform."""

    def __init__(
        self,
        capacity: int,
        observation_shape: tuple[int, ...],
        action_shape: tuple[int, ...],
        priority_exponent: float,
        rng: np.random.Generator,
    ) -> None:
        shapes = (observation_shape, action_shape, (), observation_shape, (), ())
        self._columns = [np.zeros((capacity, *shape), np.float32) for shape in shapes]
        self._tree = SumTree(capacity)
        self._capacity = capacity
        self._priority_exponent = priority_exponent
        self._rng = rng
        self._max_priority = 1.0
        self.added_count = 0

    def __len__(self) -> int:
        return min(self.added_count, self._capacity)

    def add(self, batch: TransitionBatch) -> None:
        """Store `batch` with the maximum priority so far, so that it is sampled soon."""
        indices = (self.added_count + np.arange(len(batch.reward))) % self._capacity
        for column, values in zip(self._columns, batch, strict=True):
            column[indices] = values
        self._tree[indices] = np.full(len(indices), self._max_priority)
        self.added_count += len(indices)

    def get_latest_transitions(self, count: int) -> TransitionBatch:
        """Return the last `count` transitions in insertion order."""
        return self._gather(np.arange(self.added_count - count, self.added_count) % self._capacity)

    def sample(
        self, count: int, importance_exponent: float
    ) -> tuple[IntArray, TransitionBatch, Float32Array]:
        """Return indices, their transitions, and importance weights of at most 1."""
        strata = (np.arange(count) + self._rng.random(count)) / count
        indices = self._tree.find_prefix_sum_indices(strata * self._tree.total_priority)
        weights = self._tree[indices] ** -importance_exponent
        return indices, self._gather(indices), (weights / weights.max()).astype(np.float32)

    def update_priorities(self, indices: IntArray, td_errors: Float32Array) -> None:
        magnitudes = np.abs(td_errors, dtype=np.float64) + _PRIORITY_EPSILON
        self._tree[indices] = priorities = magnitudes**self._priority_exponent
        self._max_priority = max(self._max_priority, float(priorities.max()))

    def _gather(self, indices: IntArray) -> TransitionBatch:
        return TransitionBatch(*(column.take(indices, axis=0) for column in self._columns))
