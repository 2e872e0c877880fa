from dataclasses import replace

import pytest
from pymavlink.dialects.v20 import common as mav

from tests.mavlink.control.harness import run_flight_harness
from wingline.execution.audit import audit_vehicle
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.mavlink.control.requirements import FlightEnvelope, list_requirements
from wingline.mavlink.control.state import GnssStatus

PAD_M = (0, 0, 0)


@pytest.fixture(scope="module")
def plan():
    return create_plan_from_waypoints([[PAD_M, (0, 0, 20), (100, 0, 20), (0, 0, 20), PAD_M]])


@pytest.fixture
def harness(request, plan):
    with run_flight_harness(getattr(request, "param", "px4"), plan.origin, PAD_M) as harness:
        yield harness


def audit(harness, plan):
    return audit_vehicle(harness.link.flight, plan, 0, harness.now_s)


@pytest.mark.parametrize(
    ("harness", "changes", "expected"),
    [
        ("px4", {"COM_OBL_RC_ACT": 5}, "COM_OBL_RC_ACT is 5: set it to 4"),
        ("px4", {"COM_OF_LOSS_T": 5}, "COM_OF_LOSS_T is 5: set it to 60"),
        ("px4", {"MPC_XY_VEL_MAX": 6}, "MPC_XY_VEL_MAX is 6: set it to at least 8"),
        ("px4", {"GF_MAX_VER_DIST": 15}, "GF_MAX_VER_DIST is 15: set it to at least 2"),
        ("ardupilot", {"GUID_TIMEOUT": 3}, "GUID_TIMEOUT is 3: set it to 0.5"),
        ("ardupilot", {"FS_GCS_ENABLE": 1}, "FS_GCS_ENABLE is 1: set it to 5"),
        ("ardupilot", {"FS_OPTIONS": 2}, "FS_OPTIONS is 2: set it to 18"),
        ("ardupilot", {"MAV_GCS_SYSID": 255}, "MAV_GCS_SYSID is 255: set it to 135"),
        ("ardupilot", {"MAV_GCS_SYSID_HI": 255}, "MAV_GCS_SYSID_HI is 255: set it to 0"),
        ("ardupilot", {"GUID_OPTIONS": 17}, "GUID_OPTIONS is 17: set it to 1"),
        ("ardupilot", {"BATT_FS_LOW_ACT": 2}, "BATT_FS_LOW_ACT is 2: set it to 1"),
        ("ardupilot", {"BATT_LOW_MAH": 0}, "BATT_LOW_MAH is 0: set it to 1000"),
    ],
    indirect=["harness"],
)
def test_a_changed_parameter_is_named_with_its_expected_value(harness, plan, changes, expected):
    assert audit(harness, plan) == []
    harness.drone.parameters.values |= changes
    harness.run(2.2)
    (finding,) = audit(harness, plan)
    assert finding.startswith(expected)


def test_an_unreported_parameter_fails_the_audit(harness, plan):
    del harness.drone.parameters.values["COM_OF_LOSS_T"]
    harness.link.flight.prepare_flight(plan.origin, PAD_M)
    harness.run(1)
    assert audit(harness, plan) == ["the autopilot's parameters are still being read"]
    harness.run(4)
    assert "does not report COM_OF_LOSS_T" in audit(harness, plan)[0]


def test_a_legacy_parameter_is_checked_in_its_own_unit():
    requirements = list_requirements("ardupilot", 1, FlightEnvelope(speed_mps=8), {})
    by_name = {requirement.name: requirement for requirement in requirements}
    assert by_name["MAV_GCS_SYSID"].find_mismatch({"SYSID_MYGCS": 129}) is None
    speed = by_name["WP_SPD"]
    assert speed.find_mismatch({"WPNAV_SPEED": 800}) is None
    assert "WPNAV_SPEED is 500: set it to at least 800" in speed.find_mismatch({"WPNAV_SPEED": 500})


def test_a_vehicle_off_its_pad_with_a_low_battery_fails(harness, plan):
    harness.drone.body.position_m = (30, 0, 0)
    harness.drone.set_battery(0.3)
    harness.run(0.5)
    position_finding, battery_finding = audit(harness, plan)
    assert "from the pad" in position_finding
    assert "battery is at 30%" in battery_finding


@pytest.mark.parametrize(
    ("gnss", "expected"),
    [
        (None, "no 3D fix"),
        (GnssStatus(2, 12, 0.5), "no 3D fix"),
        (GnssStatus(3, 4, 0.5), "4 satellites"),
        (GnssStatus(3, 12, 3.5), "accurate to 3.5 m"),
        (GnssStatus(3, 12, hdop=3), "HDOP of 3"),
        (GnssStatus(3), "neither"),
    ],
)
def test_a_poor_or_unknown_fix_fails(harness, plan, monkeypatch, gnss, expected):
    state = replace(harness.state, gnss=gnss)
    monkeypatch.setattr(harness.link.flight, "get_state", lambda now_s: state)
    (finding,) = audit(harness, plan)
    assert expected in finding


def test_a_fixed_wing_vehicle_fails(harness, plan):
    heartbeat = mav.MAVLink_heartbeat_message(
        mav.MAV_TYPE_FIXED_WING, mav.MAV_AUTOPILOT_ARDUPILOTMEGA, 0, 0, 0, 3
    )
    harness.link.flight.handle_message(heartbeat, harness.now_s)
    assert "not a multirotor" in audit(harness, plan)[0]
