import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wingline.learning.replay_buffer import PrioritizedReplayBuffer, SumTree, TransitionBatch


def build_numbered_batch(numbers):
    column = np.asarray(numbers, np.float32)
    return TransitionBatch(
        column[:, None], column[:, None], column, column[:, None] + 1, column * 0, column
    )


def build_buffer(capacity, exponent=1.0):
    return PrioritizedReplayBuffer(capacity, (1,), (1,), exponent, np.random.default_rng(0))


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40).filter(any))
def test_sum_tree_search_matches_a_cumulative_sum(priorities):
    tree, indices = SumTree(len(priorities)), np.arange(len(priorities))
    tree[indices] = np.ones(len(indices))
    tree[indices] = np.array(priorities, float)
    assert tree.total_priority == sum(priorities)
    prefix_sums = np.arange(0, tree.total_priority, 0.5)
    assert (
        tree.find_prefix_sum_indices(prefix_sums)
        == np.searchsorted(np.cumsum(priorities), prefix_sums, "right")
    ).all()
    assert tree[tree.find_prefix_sum_indices(np.array([tree.total_priority]))] > 0


def test_sampling_follows_priorities_and_weights_correct_the_bias():
    buffer = build_buffer(10, exponent=0.5)
    buffer.add(build_numbered_batch(range(3)))
    buffer.update_priorities(np.arange(3), np.array([1, -4, 25], np.float32))
    indices, batch, weights = buffer.sample(8000, importance_exponent=1.0)
    np.testing.assert_allclose(np.bincount(indices), [1000, 2000, 5000], rtol=0.01)
    np.testing.assert_allclose(np.bincount(indices, weights), 1000, rtol=0.01)
    assert (batch.reward == indices).all() and (batch.next_observation[:, 0] == indices + 1).all()


def test_new_transitions_replace_the_oldest_at_maximum_priority():
    buffer = build_buffer(3)
    buffer.add(build_numbered_batch(range(3)))
    buffer.update_priorities(np.arange(3), np.array([0, 0, 50], np.float32))
    buffer.add(build_numbered_batch([3]))
    rewards = buffer.sample(100, importance_exponent=0.4)[1].reward
    assert len(buffer) == 3 and (rewards == 3).sum() == (rewards == 2).sum() == 50
