"""Deployed policies across restarts of the planner."""

from functools import partial

import pytest

from tests.planning.scenes import build_scene
from tests.services.planner.helpers import run_planner, scale_policy
from tests.support import mount_small_disk
from wingline.errors import WinglineError
from wingline.planning.policy import load_policy
from wingline.services.planner.policy_store import MAX_STORED_POLICIES, PolicyStore

run_lenient_planner = partial(
    run_planner, {"evaluation_scenario_count": 50}, required_arrival_rate=0
)


@pytest.fixture
def deployed_policies(data_home):
    """Two policies, stored as an earlier run of the planner would have left them."""
    store = PolicyStore(data_home / "wingline/policies/over-shipped")
    for factor in (1.01, 1.02):
        store.push(scale_policy(factor))
    return store.policies


@pytest.mark.slow
def test_deployments_persist_across_a_restart():
    first, second = scale_policy(1.01), scale_policy(1.02)
    with run_lenient_planner() as client:
        client.deploy(first)
        client.deploy(second)
    with run_lenient_planner() as client:
        assert client.plan(build_scene()).report["policy_id"] == second.id
        assert client.roll_back().policy_id == first.id


@pytest.mark.slow
def test_explicit_policy_overrides_deployments_after_a_clean_stop(
    deployed_policies, data_home, tmp_path
):
    explicit = scale_policy(1.03)
    explicit.save(tmp_path / "explicit")
    for _ in range(2):
        with run_lenient_planner(policy=tmp_path / "explicit") as client:
            assert client.policy().policy_id == explicit.id
            client.deploy(deployed_policies[0])
            assert list(data_home.glob(f"wingline/policies/over-{explicit.id}/*"))  # For a crash.
    assert len(list(data_home.glob("wingline/policies/over-shipped/*"))) == 2


@pytest.mark.slow
def test_deployments_are_ignored_without_keep_policies(deployed_policies):
    with run_lenient_planner(keep_policies=False) as client:
        assert client.policy().policy_id == load_policy().id


@pytest.mark.slow
def test_corrupt_deployment_falls_back_to_the_previous_one(deployed_policies, data_home, caplog):
    max(data_home.glob("wingline/policies/over-shipped/*")).write_bytes(b"damaged")
    with run_lenient_planner() as client:
        status = client.policy()
    assert (status.policy_id, status.previous_id) == (deployed_policies[0].id, load_policy().id)
    assert "ignoring a deployed policy" in caplog.text


def test_store_retains_only_the_latest_deployments(tmp_path):
    store = PolicyStore(tmp_path)
    policies = [scale_policy(index + 1) for index in range(MAX_STORED_POLICIES + 2)]
    for policy in policies:
        store.push(policy)
    assert len(list(tmp_path.iterdir())) == MAX_STORED_POLICIES
    assert [p.id for p in PolicyStore(tmp_path).policies] == [p.id for p in policies[2:]]


@pytest.mark.slow
def test_full_disk_rejects_a_deployment_but_allows_a_rollback(data_home):
    with mount_small_disk(data_home, size_mb=2) as fill_disk, run_lenient_planner() as client:
        status = client.deploy(scale_policy(1.01))
        fill_disk()
        with pytest.raises(WinglineError, match="No space left on device"):
            client.deploy(scale_policy(1.02))
        assert client.policy() == status
        assert client.roll_back().policy_id == load_policy().id
