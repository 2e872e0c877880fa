"""When the fleet service turns obstacle avoidance on, and when it refuses to start."""

import pytest

from tests.mavlink.test_proximity import create_monitor, create_scan
from tests.support import wait_until
from wingline.client.formation import Formation
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.runtime.rehearsal import RehearsalMission, RehearsalOptions, rehearsing
from wingline.services.fleet.avoidance import AvoidanceSetup
from wingline.services.fleet.settings import Settings

pytestmark = pytest.mark.slow


def get_loaded_status(has_sensor, now_s=0.1, **settings):
    setup = AvoidanceSetup(Settings(mavlink="udpin:127.0.0.1:1", flight_control=True, **settings))
    setup.proximity, _ = create_monitor()
    if has_sensor:
        setup.proximity.handle_message(create_scan({}), 0)
    setup.start_loading()
    wait_until(lambda: setup.get_status(now_s).state != "loading", 200)
    return setup.get_status(now_s)


@pytest.mark.parametrize(
    ("mode", "has_sensor", "now_s", "expected_state"),
    [
        ("auto", False, 0.1, "off"),
        ("auto", True, 0.1, "monitoring"),
        ("auto", True, 5, "stale"),
        ("on", False, 0.1, "stale"),
        ("off", True, 0.1, "off"),
    ],
)
def test_state_follows_the_setting_and_the_sensor(mode, has_sensor, now_s, expected_state):
    assert get_loaded_status(has_sensor, now_s, avoidance=mode).state == expected_state


@pytest.mark.parametrize("policy", ["absent_module:policy", "builtins:len"])
def test_unusable_policy_fails_with_its_setting(policy):
    status = get_loaded_status(True, avoidance_policy=policy)
    assert status.state == "failed"
    assert f"WINGLINE_AVOIDANCE_POLICY={policy}" in status.reason


def test_rehearsal_with_a_mast_passes_the_audit_with_avoidance_on():
    plan = create_plan_from_waypoints([[(0, 0, 0), (0, 0, 10), (150, 0, 10), (150, 0, 0)]])
    options = RehearsalOptions(is_manual=True, camera_count=0, unmapped_count=1)
    with (
        rehearsing(mission=RehearsalMission(plan), options=options) as rehearsal,
        Formation(rehearsal.addresses.values()) as formation,
    ):
        formation.load_plan(plan)
        assert formation.audit_vehicles() == []
        assert formation.fetch_snapshots()[0].execution.avoidance.state == "monitoring"
