"""Gimbal control and poses with autopilot-driven mounts, on a scripted clock."""

import math

import numpy as np
import pytest
from pymavlink.dialects.v20 import common as mav

from wingline.errors import RefusalError
from wingline.geo import pinhole
from wingline.mavlink.gimbal.controller import GimbalController
from wingline.mavlink.mounts import PITCH_LOCK, ROLL_LOCK, YAW_LOCK
from wingline.mavlink.parameter_protocol import AutopilotParameter, encode_parameter_value
from wingline.mavlink.telemetry import Telemetry

NAN = math.nan
OWN_ADDRESS = 7, 191
TICK_S = 0.05
LEVEL = ROLL_LOCK | PITCH_LOCK
ARDUPILOT = {"MNT1_TYPE": 1} | {f"RC{n}_OPTION": {6: 213, 7: 27}.get(n, 0) for n in range(1, 17)}
PX4 = {"MNT_MODE_OUT": 0, "MNT_DO_STAB": 1, "MNT_RANGE_ROLL": 90.0, "MNT_RANGE_YAW": 200.0}
PX4_1_17 = PX4 | {"MNT_RANGE_PITCH": 90.0}
PX4_1_18 = PX4 | {"MNT_MIN_PITCH": -45.0, "MNT_MAX_PITCH": 45.0, "MNT_TAU": 0.3}


class ScriptedVehicle:
    """A vehicle whose stabilised gimbal turns at `rate_dps` towards any sender's last target."""

    def __init__(self, parameters, rate_dps=1e4, delay_ticks=0):
        self.sent, self.now_s = [], 1.0
        self.telemetry = Telemetry()
        self.gimbal = GimbalController(mav.MAVLink(self, *OWN_ADDRESS), self.telemetry, rate_dps=30)
        self.attitude_deg, self.pulses_us = [90, 0, 0], [1500] * 18
        self.angles_deg, self.target_deg, self.flags = np.zeros(2), (0, 0), LEVEL
        self.rate_dps, self.delayed_targets = rate_dps, [(0, 0)] * delay_ticks
        is_ardupilot = "MNT1_TYPE" in parameters
        firmware = mav.MAV_AUTOPILOT_ARDUPILOTMEGA if is_ardupilot else mav.MAV_AUTOPILOT_PX4
        self.emit_message("heartbeat", mav.MAV_TYPE_QUADROTOR, firmware, 0, 0, 0)
        limits = (
            np.radians([0, 0, -90, 20, -180, 180]) if is_ardupilot else [0, 0, -90, 90, -200, 200]
        )
        capabilities = mav.GIMBAL_MANAGER_CAP_FLAGS_HAS_YAW_LOCK
        self.emit_message("gimbal_manager_information", 0, capabilities, 1, *limits)
        for name, value in parameters.items():
            code = mav.MAV_PARAM_TYPE_INT32 if type(value) is int else mav.MAV_PARAM_TYPE_REAL32
            encoded = encode_parameter_value(
                "ardupilot" if is_ardupilot else "px4", AutopilotParameter(name, value, code)
            )
            self.emit_message("param_value", name.encode(), encoded, code, 0, 0)
        self.run_for(TICK_S)

    def write(self, packet):
        [message] = mav.MAVLink(None).parse_buffer(packet)
        self.sent.append(message)
        if message.get_type() == "GIMBAL_MANAGER_SET_ATTITUDE":
            self.target_deg = pinhole.compute_pan_tilt_deg(
                pinhole.convert_quaternion_to_matrix(message.q)
            )
            self.flags = message.flags

    def emit_message(self, message_type, *fields, source=(7, 1)):
        sender = mav.MAVLink(None, *source)
        [message] = sender.parse_buffer(
            getattr(sender, f"{message_type}_encode")(*fields).pack(sender)
        )
        if source[0] == 7:
            self.telemetry.handle_message(message, self.now_s)
        self.gimbal.handle_message(message, self.now_s)

    def report_attitude(self, yaw_deg, pitch_deg, roll_deg, flags):
        time_ms = round(1000 * self.now_s)
        self.emit_message("attitude", time_ms, *np.radians(self.attitude_deg[::-1]), 0, 0, 0)
        wxyz = pinhole.compute_quaternion(yaw_deg, pitch_deg, roll_deg)
        fields = 0, 0, time_ms, flags, wxyz, NAN, NAN, NAN, 0, NAN, NAN, 1
        self.emit_message("gimbal_device_attitude_status", *fields)

    def run_for(self, duration_s):
        for _ in range(round(duration_s / TICK_S)):
            self.now_s += TICK_S
            yaw_deg = self.target_deg[0] - (self.attitude_deg[0] if self.flags & YAW_LOCK else 0)
            self.delayed_targets.append((yaw_deg, self.target_deg[1]))
            max_step_deg = self.rate_dps * TICK_S
            error_deg = self.delayed_targets.pop(0) - self.angles_deg
            self.angles_deg += np.clip(error_deg, -max_step_deg, max_step_deg)
            self.emit_message("rc_channels", 0, 16, *self.pulses_us, 255)
            self.report_attitude(
                *self.angles_deg, 0, self.flags | mav.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME
            )
            self.gimbal.step(self.now_s)

    def acquire_and_run(self, aim, duration_s=4):
        self.gimbal.acquire_control(aim, self.now_s)
        self.gimbal.step(self.now_s)
        self.emit_message(
            "command_ack", mav.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE, mav.MAV_RESULT_ACCEPTED
        )
        self.run_for(duration_s)

    def get_angles_deg(self):
        return pinhole.compute_euler_angles_deg(self.telemetry.compute_camera_rotation(self.now_s))


def compute_sweep_aim(now_s):
    return 90 + 40 * math.sin(now_s / 2), -40


@pytest.mark.parametrize(
    ("parameters", "reported_pitch_deg", "flags", "expected_pitch_deg"),
    [
        (ARDUPILOT, -10, LEVEL | 32, -40),
        (ARDUPILOT | {"MNT1_TYPE": 8}, -10, LEVEL | 32, -10),
        (PX4_1_17, -10, LEVEL | YAW_LOCK, -40),
        (PX4_1_17 | {"MNT_DO_STAB": 0}, -10, LEVEL | YAW_LOCK, -10),
        (PX4_1_18, -40, LEVEL | 32, -40),
        (PX4_1_18, 40, LEVEL | 32, 15),  # The servo is at its limit.
        (PX4_1_18 | {"MNT_DO_STAB": 3}, -10, 32, -40),
    ],
)
def test_the_pose_is_correct_at_30_degrees_of_tilt(
    parameters, reported_pitch_deg, flags, expected_pitch_deg
):
    vehicle = ScriptedVehicle(parameters)
    vehicle.attitude_deg = [90, -30, 0]
    vehicle.now_s += 10
    vehicle.report_attitude(0, reported_pitch_deg, 0, flags)
    assert vehicle.get_angles_deg() == pytest.approx((90, expected_pitch_deg, 0), abs=1e-3)


def test_there_is_no_pose_until_the_mounts_type_is_known():
    with pytest.raises(RefusalError, match="has not reported the parameter RC1_OPTION"):
        ScriptedVehicle({"MNT1_TYPE": 1}).get_angles_deg()


@pytest.mark.parametrize(
    ("stabilization", "flags", "yaw_deg"),
    [(0, 0, -100), (2, YAW_LOCK, -10), (1, LEVEL | YAW_LOCK, -10)],
)
def test_px4_gets_setpoints_in_its_range_and_only_the_locks_that_it_applies(
    stabilization, flags, yaw_deg
):
    vehicle = ScriptedVehicle(PX4_1_17 | {"MNT_DO_STAB": stabilization})
    vehicle.acquire_and_run(lambda now_s: (-60, -80), 5)
    assert vehicle.flags == flags
    assert vehicle.target_deg == pytest.approx((yaw_deg, -45), abs=1e-3)


@pytest.mark.parametrize("aim", [compute_sweep_aim, lambda now_s: (100, -40)])
@pytest.mark.parametrize(
    ("rate_dps", "flags"),
    [(1e4, LEVEL | YAW_LOCK), (1e4, LEVEL), (60, LEVEL), (200, LEVEL | YAW_LOCK)],
)
def test_a_ground_stations_command_is_not_overwritten(aim, rate_dps, flags):
    vehicle = ScriptedVehicle(ARDUPILOT | {"MNT1_TYPE": 8}, rate_dps)
    vehicle.acquire_and_run(aim)
    assert vehicle.gimbal.aim_function
    vehicle.target_deg, vehicle.flags = (20, 10), flags
    vehicle.run_for(5)
    assert (vehicle.target_deg, vehicle.gimbal.aim_function) == ((20, 10), None)
    assert "another controller" in vehicle.gimbal.release_reason


@pytest.mark.slow
@pytest.mark.parametrize(("rate_dps", "delay_ticks"), [(0, 0), (10, 2), (90, 8)])
def test_a_stuck_slow_or_late_gimbal_is_no_takeover(rate_dps, delay_ticks):
    vehicle = ScriptedVehicle(ARDUPILOT | {"MNT1_TYPE": 8}, rate_dps, delay_ticks)
    vehicle.acquire_and_run(compute_sweep_aim, 20)
    assert vehicle.gimbal.aim_function


@pytest.mark.parametrize(
    ("channel", "mode"), [(6, mav.MAV_MOUNT_MODE_RC_TARGETING), (7, mav.MAV_MOUNT_MODE_RETRACT)]
)
def test_rc_input_releases_control_and_restores_the_mount_mode(channel, mode):
    vehicle = ScriptedVehicle(ARDUPILOT)
    vehicle.pulses_us[0] = 1900  # The roll stick.
    vehicle.acquire_and_run(compute_sweep_aim)
    vehicle.pulses_us[channel - 1] = 1900
    vehicle.run_for(5)
    assert (vehicle.sent[-1].command, vehicle.sent[-1].param7) == (
        mav.MAV_CMD_DO_MOUNT_CONTROL,
        mode,
    )
    assert vehicle.gimbal.release_reason == "the pilot took control"


def test_a_gimbal_that_the_pilot_has_retracted_is_not_acquired():
    vehicle = ScriptedVehicle(ARDUPILOT)
    vehicle.pulses_us[6] = 1900
    vehicle.run_for(TICK_S)
    with pytest.raises(RefusalError, match="switch retracts"):
        vehicle.acquire_and_run(compute_sweep_aim)


@pytest.mark.parametrize(("target_system", "is_released"), [(7, True), (8, False)])
def test_a_foreign_command_on_a_shared_link_releases_control(target_system, is_released):
    vehicle = ScriptedVehicle(PX4_1_17)
    vehicle.acquire_and_run(compute_sweep_aim)
    fields = target_system, 1, mav.MAV_CMD_DO_GIMBAL_MANAGER_PITCHYAW, *[0] * 8
    vehicle.emit_message("command_long", *fields, source=(255, 190))
    assert (vehicle.gimbal.aim_function is None) == is_released


def test_px4s_pilot_keeps_the_primary_control():
    vehicle = ScriptedVehicle(PX4_1_17)
    vehicle.acquire_and_run(compute_sweep_aim, 0.2)
    vehicle.emit_message("gimbal_manager_status", 0, 0, 1, *OWN_ADDRESS, 0, 0)
    vehicle.sent.clear()
    vehicle.emit_message("gimbal_manager_status", 0, 0, 1, 7, 1, 0, 0)
    vehicle.run_for(5)
    assert vehicle.sent == []


def test_a_nominal_field_of_view_applies_only_at_the_widest_zoom():
    vehicle = ScriptedVehicle(ARDUPILOT)

    def report_fov(fov_deg, component):
        vehicle.emit_message(
            "camera_fov_status", *[0] * 7, [1, 0, 0, 0], fov_deg, NAN, source=(7, component)
        )

    names = [[0] * 32] * 2
    vehicle.emit_message("camera_information", 0, *names, 0, 5, 10, 7, 0, 0, 0, 0, 0, b"")
    assert vehicle.telemetry.fov_deg == pytest.approx(90)
    report_fov(80, 1)
    assert vehicle.telemetry.fov_deg == 80
    vehicle.emit_message("camera_settings", 0, 0, 40, NAN)
    assert vehicle.telemetry.fov_deg is None
    report_fov(20, 100)
    report_fov(80, 1)
    assert vehicle.telemetry.fov_deg == 20
