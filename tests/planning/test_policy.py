import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import torch

from wingline.errors import InputError
from wingline.learning.networks import ActorNetwork
from wingline.planning.observation import ACTION_DIM, FEATURE_COUNT, OBSERVED_OBSTACLE_COUNT
from wingline.planning.policy import (
    Policy,
    compute_actions,
    load_policy,
)
from wingline.planning.policy_file import POLICY_FILENAME


@pytest.fixture
def policy_path(tmp_path):
    load_policy().save(tmp_path / POLICY_FILENAME)
    return tmp_path / POLICY_FILENAME


@pytest.mark.parametrize("actor_type", ["lstm", "joint", "local"])
@pytest.mark.parametrize(("width", "history"), [(32, 1), (19, 3)])
def test_the_compiled_forward_pass_matches_torch(width, history, actor_type, tmp_path):
    torch.manual_seed(0)
    actor = ActorNetwork(width, actor_type).requires_grad_(False)
    for parameter in actor.parameters():
        parameter *= 3  # out of the activations' linear range
    tensors = {name: value.numpy() for name, value in actor.state_dict().items()}
    Policy(tensors, history).save(tmp_path / POLICY_FILENAME)
    policy = load_policy(tmp_path)
    observations = torch.rand(50, history * OBSERVED_OBSTACLE_COUNT, FEATURE_COUNT) * 2 - 1
    actions = np.empty((OBSERVED_OBSTACLE_COUNT, ACTION_DIM), np.float32)
    for rows, expected in zip(observations, actor(observations), strict=True):
        compute_actions(policy.kernel_parameters, rows.numpy(), actions)
        np.testing.assert_allclose(actions, expected.numpy(), atol=2e-5)


def test_file_and_directory_load_with_the_same_id(policy_path):
    assert load_policy(policy_path).id == load_policy(policy_path.parent).id == load_policy().id


def test_loading_needs_no_torch():
    script = (
        "import sys, wingline.planning.potential_field, wingline.planning.policy as p;"
        "p.load_policy(); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_directory_without_a_policy_is_rejected(tmp_path):
    with pytest.raises(InputError, match=f"cannot read .*{POLICY_FILENAME}"):
        load_policy(tmp_path)


def test_truncated_or_modified_file_is_rejected(policy_path):
    content, rng = policy_path.read_bytes(), np.random.default_rng(0)
    for length in (0, 7, 100, len(content) - 1):
        with pytest.raises(InputError, match="corrupt"):
            Policy.parse(content[:length])
    for offset in [*range(1000), *rng.integers(len(content), size=100)]:
        changed = bytearray(content)
        changed[offset] ^= 1 << rng.integers(8)
        with pytest.raises(InputError):
            Policy.parse(bytes(changed))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": np.array(99)}, "has policy format 99"),
        ({"history": np.array(0)}, "layers are not"),
        ({"output.bias": np.zeros(3, np.float32)}, "layers are not"),
        ({"output.bias": np.zeros(2)}, "layers are not"),
        ({"output.bias": np.full(2, np.nan, np.float32)}, "not finite"),
        ({"output.bias": np.zeros(2, np.float32)}, "do not match its id"),
    ],
)
def test_error_names_the_defect_in_the_file(policy_path, changes, message):
    with pytest.raises(InputError, match=message):
        Policy.parse(safetensors.numpy.save(safetensors.numpy.load_file(policy_path) | changes))


def test_unrelated_safetensors_file_is_rejected():
    with pytest.raises(InputError, match="not a Wingline policy"):
        Policy.parse(safetensors.numpy.save({"weight": np.zeros(3)}))
