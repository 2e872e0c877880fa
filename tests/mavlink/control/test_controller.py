import math

import pytest
from pymavlink.dialects.v20 import common as mav

from tests.mavlink.control.harness import (
    ORIGIN,
    PAD_M,
    STEP_S,
    create_acceleration_profile,
    run_flight_harness,
)
from wingline.errors import InputError, RefusalError
from wingline.geo.points import AltitudeFrame
from wingline.mavlink.control.state import (
    ControlState,
    FlightAction,
    Setpoint,
    compute_coast_distance_m,
)

pytestmark = pytest.mark.slow


@pytest.fixture(params=["px4", "ardupilot"])
def harness(request):
    with run_flight_harness(request.param, wind_mps=(0, 3, 0)) as harness:
        yield harness


def list_flight_messages(drone):
    commands = mav.MAV_CMD_DO_SET_MODE, mav.MAV_CMD_NAV_TAKEOFF
    return drone.list_messages("SET_POSITION_TARGET_LOCAL_NED") + [
        message for message in drone.list_messages("COMMAND_LONG") if message.command in commands
    ]


def test_the_state_is_in_the_plans_frame(harness):
    state = harness.state
    assert math.dist(state.position_m, PAD_M) < 1
    assert state.position_m[2] == pytest.approx(PAD_M[2], abs=0.05)
    assert (state.is_armed, state.is_landed, state.battery_fraction) == (False, True, 1)
    assert (state.gnss.fix_type, state.gnss.satellite_count) == (3, 16)
    assert state.flight_mode == harness.drone.mode


@pytest.mark.parametrize(("error_m", "expected_m"), [(0.3, 0.3), (3, 0)])
def test_altitude_calibration_ignores_noise_after_arming_but_follows_a_move(
    harness, error_m, expected_m
):
    harness.drone.arm()
    harness.run(1.2)
    harness.drone.body.position_m = (*PAD_M[:2], PAD_M[2] + error_m)
    harness.link.flight.prepare_flight(ORIGIN, PAD_M)
    harness.run(0.2)
    assert harness.state.position_m[2] - PAD_M[2] == pytest.approx(expected_m, abs=0.1)


def test_a_flight_runs_from_takeoff_to_landing_and_never_arms(harness):
    hover = harness.take_off()
    assert (harness.state.control, harness.state.is_landed) == (ControlState.ACTIVE, False)
    get_setpoint = create_acceleration_profile(hover.position_m, 5)
    harness.run(8, get_setpoint)
    assert math.dist(harness.drone.position_m, get_setpoint(8).position_m) < 1
    harness.run(3, Setpoint(get_setpoint(9).position_m))
    harness.run(1, FlightAction.LAND)
    assert harness.state.control == ControlState.LANDING
    harness.run(12, FlightAction.LAND)
    assert (harness.state.control, harness.state.is_armed) == (ControlState.RELEASED, False)
    commands = {message.command for message in harness.drone.list_messages("COMMAND_LONG")}
    assert mav.MAV_CMD_COMPONENT_ARM_DISARM not in commands


def test_a_setpoint_on_the_pad_does_not_take_off(harness):
    harness.drone.arm()
    harness.run(1.2)
    harness.run(5, Setpoint(PAD_M))
    assert harness.state.control == ControlState.ACTIVE
    assert harness.drone.body.is_landed


def test_a_disarmed_vehicle_is_not_commanded(harness):
    harness.run(0.5, Setpoint(PAD_M, (0, 0, 1)))
    harness.drone.arm()
    harness.run(2, Setpoint(PAD_M, (0, 0, 1)))
    assert "not armed" in harness.state.control_reason
    assert list_flight_messages(harness.drone) == []


def test_a_mode_change_ends_control_for_good(harness):
    hover = harness.take_off()
    setpoint_mode = harness.drone.mode
    harness.drone.take_over()
    harness.run(0.35, hover)
    assert harness.state.control == ControlState.OVERRIDDEN
    harness.run(STEP_S)
    harness.drone.received_messages.clear()
    harness.drone.take_over(setpoint_mode)
    harness.run(2, hover)
    harness.run(1, FlightAction.LAND)
    with pytest.raises(RefusalError):
        harness.link.flight.request_landing(harness.now_s)
    harness.link.flight.prepare_flight(ORIGIN, PAD_M)
    harness.run(1, hover)
    assert list_flight_messages(harness.drone) == []


def test_a_landing_request_does_not_undo_a_simultaneous_takeover(harness):
    harness.take_off()
    harness.drone.take_over()
    pilot_mode = harness.drone.mode
    harness.link.flight.send_command(FlightAction.LAND, harness.now_s)
    harness.run(2, FlightAction.LAND)
    assert (harness.drone.mode, harness.state.control) == (pilot_mode, ControlState.OVERRIDDEN)


def test_a_gap_in_the_heartbeats_ends_control(harness):
    hover = harness.take_off()
    harness.drone.is_muted = True
    harness.run(1.5, hover)
    assert harness.state.position_m is None
    harness.run(2, hover)
    harness.drone.is_muted = False
    harness.run(1, hover)
    assert harness.state.control == ControlState.RELEASED
    assert "heartbeat" in harness.state.control_reason


def test_a_setpoint_that_is_not_finite_is_not_sent(harness):
    harness.take_off()
    harness.run(0.2, Setpoint((math.nan, 0, 0)))
    assert harness.state.control == ControlState.RELEASED
    assert all(m.x == m.x for m in harness.drone.list_messages("SET_POSITION_TARGET_LOCAL_NED"))


def test_without_setpoints_the_vehicle_holds_until_the_operator_lands_it(harness):
    hover = harness.take_off()
    harness.run(8, create_acceleration_profile(hover.position_m, 7))
    start_m = harness.drone.position_m
    harness.run(STEP_S, FlightAction.RELEASE)
    harness.run(8)
    assert 5 < math.dist(harness.drone.position_m, start_m) < compute_coast_distance_m(7)
    assert harness.drone.position_m[2] == pytest.approx(start_m[2], abs=0.5)
    harness.link.flight.request_landing(harness.now_s)
    harness.run(11, FlightAction.RELEASE)
    assert harness.drone.body.is_landed


@pytest.mark.parametrize("has_pilot", [False, True])
def test_without_control_the_autopilot_lands_unless_the_pilot_has_taken_over(harness, has_pilot):
    harness.drone.parameters.values |= {"COM_OF_LOSS_T": 2, "FS_GCS_TIMEOUT": 2}
    harness.take_off(2)
    setpoint_mode = harness.drone.mode
    harness.run(1, FlightAction.RELEASE)
    assert harness.drone.mode == setpoint_mode
    if has_pilot:
        harness.drone.take_over()
        harness.run(1.1)
    if has_pilot and harness.drone.autopilot == "ardupilot":
        harness.drone.take_over(setpoint_mode)  # As a ground station's "fly to here" does.
    harness.run(3)
    assert (harness.drone.mode == "LAND") != has_pilot


def test_the_battery_failsafe_overrides_the_executor(harness):
    hover = harness.take_off()
    harness.drone.set_battery(0.09)
    harness.run(1, hover)
    assert (harness.state.control, harness.state.flight_mode) == (ControlState.OVERRIDDEN, "LAND")


def test_payload_commands_are_sent_only_in_control_and_only_to_the_payload(harness):
    flight, drone = harness.link.flight, harness.drone
    roi = mav.MAV_CMD_DO_SET_ROI_LOCATION, (0, 0, 0, 0, 60.2000001, 24.9, 15), AltitudeFrame.HOME
    flight.send_payload_command(*roi)
    hover = harness.take_off()
    flight.send_payload_command(*roi)
    with pytest.raises(InputError, match="not a camera or gimbal command"):
        flight.send_payload_command(mav.MAV_CMD_COMPONENT_ARM_DISARM, (1, 0, 0, 0, 0, 0, 0))
    harness.run(0.2, hover)
    (message,) = drone.list_messages("COMMAND_INT")
    assert (message.x, message.frame) == (602_000_001, mav.MAV_FRAME_GLOBAL_RELATIVE_ALT)


def test_a_gap_in_the_telemetry_is_not_a_takeoff_and_prevents_one(harness):
    harness.drone.arm()
    harness.run(1.2)
    harness.drone.is_muted = True
    harness.run(4)
    assert harness.state.is_landed
    harness.run(0.1, Setpoint(PAD_M, (0, 0, 1)))
    assert harness.state.control == ControlState.RELEASED
