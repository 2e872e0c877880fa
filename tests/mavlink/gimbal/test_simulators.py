"""A servo gimbal on ArduCopter's and PX4's own simulators.

The reference pose comes from the autopilot's attitude and the servos' pulse widths, as the ground
station receives them. It has a separate link, whose commands Wingline does not receive. PX4 must
be built with its gimbal module.
"""

import math
import random
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from pymavlink.dialects.v20 import common as mav

from tests.missions import builders as b
from tests.missions.autopilots import run_periodically
from tests.missions.simulated_vehicles import PAD, connect_ground_station, run_with_simulator
from tests.simulators import process
from wingline.errors import RefusalError
from wingline.geo import pinhole
from wingline.mavlink.vehicle_link import VehicleLink
from wingline.missions.uploading.upload import upload_missions

pytestmark = [
    pytest.mark.simulator,
    pytest.mark.slow,
    pytest.mark.parametrize("autopilot", ["ardupilot", "px4"]),
]

NAN = math.nan
# Servos 6, 7 and 8 turn yaw by ±180°, pitch by ±90° and roll by ±45°. RC channel 6 is pitch.
RANGES_DEG = np.array([180, 90, 45])
PARAMETERS = {
    "ardupilot": {
        **{"MNT1_TYPE": 1, "MNT1_PITCH_MAX": 90, "MNT1_ROLL_MIN": -45, "MNT1_ROLL_MAX": 45},
        **{"SERVO6_FUNCTION": 6, "SERVO7_FUNCTION": 7, "SERVO8_FUNCTION": 8, "RC6_OPTION": 213},
        **{f"SERVO{n}_{end}": us for n in (6, 7, 8) for end, us in (("MIN", 1000), ("MAX", 2000))},
    },
    "px4": {
        **{"MNT_MODE_IN": 0, "MNT_DO_STAB": 1, "MNT_MIN_PITCH": -90, "MNT_MAX_PITCH": 90},
        **{"PWM_MAIN_FUNC6": 422, "PWM_MAIN_FUNC7": 421, "PWM_MAIN_FUNC8": 420},
        **{"MNT_MAN_PITCH": 1, "MNT_RC_IN_MODE": 0, "COM_RC_IN_MODE": 1},
    },
}
ON_BOARD_ADDRESSES = {"ardupilot": "tcp:127.0.0.1:5762", "px4": "udpin:127.0.0.1:14540"}
PX4_LINKS = """\
mavlink start -u 18570 -o 14550 -r 40000 -m custom
mavlink start -u 18571 -o 14540 -r 40000 -m custom
"""


@pytest.fixture(autouse=True)
def require_gimbal_module(autopilot):
    with suppress(FileNotFoundError):
        executable = process.get_executable(autopilot)
        if autopilot == "px4" and not executable.with_name("px4-gimbal").exists():
            pytest.skip(f"{executable} was built without the gimbal module")


@contextmanager
def start_vehicle(autopilot, wind=process.NO_WIND, is_flying=False):
    """Run a simulator in real time, and yield the ground station and the on-board link."""
    with ExitStack() as stack:
        stack.enter_context(
            process.start_simulator(autopilot, PAD, wind, 1, PARAMETERS[autopilot], PX4_LINKS)
        )
        if is_flying:
            rows = [b.make_wpl_row(22, 0, 0, 8), b.make_wpl_row(16, 0, 0, 8, params=(600, 0, 0, 0))]
            [mission] = b.make_wpl_file("hover", rows).routes
            with connect_ground_station(autopilot):
                pass
            upload_missions([replace(mission, autopilot=autopilot)], [process.MAVLINK_ADDRESS])
        station = stack.enter_context(connect_ground_station(autopilot))
        for name in ("ATTITUDE", "SERVO_OUTPUT_RAW"):
            station.set_interval(getattr(mav, f"MAVLINK_MSG_ID_{name}"), 50_000)
        link = stack.enter_context(closing(VehicleLink(ON_BOARD_ADDRESSES[autopilot])))
        stack.enter_context(run_periodically(link.poll_message, 0))

        def has_gimbal():
            with link.lock, suppress(RefusalError):
                return link.gimbal.get_angles_deg(time.monotonic())

        station.wait_until(has_gimbal)
        if is_flying:
            station.start_mission()
        yield station, link


def get_reference_rotations(station):
    """Return the rotations of the vehicle and of the camera."""
    servos = station.latest_messages["SERVO_OUTPUT_RAW"]
    pulses_us = np.array([servos.servo6_raw, servos.servo7_raw, servos.servo8_raw])
    attitude = station.latest_messages["ATTITUDE"]
    vehicle = pinhole.compute_rotation_matrix(
        *np.degrees([attitude.yaw, attitude.pitch, attitude.roll])
    )
    return vehicle, vehicle @ pinhole.compute_rotation_matrix(
        *((pulses_us - 1500) / 500 * RANGES_DEG)
    )


def get_reference_pitch_deg(station):
    return pinhole.compute_euler_angles_deg(get_reference_rotations(station)[1])[1]


def measure_pose_errors(autopilot):
    """Return the tilt and the pose error in degrees, for several gimbal directions."""
    results_deg = []
    with start_vehicle(autopilot, process.Wind(8, 300), is_flying=True) as (station, link):
        station.wait_for_duration(12)
        for pitch_deg, yaw_deg in [(-45, 0), (-20, 70), (-70, -60)]:
            with link.lock:
                link.point_gimbal(pitch_deg, yaw_deg)
            station.wait_for_duration(5)
            vehicle, camera = get_reference_rotations(station)
            with link.lock:
                pose, is_steering = link.get_camera_pose(), bool(link.gimbal.aim_function)
            estimate = pinhole.compute_rotation_matrix(pose.yaw_deg, pose.pitch_deg, pose.roll_deg)
            error_rad = math.acos(min((np.trace(estimate.T @ camera) - 1) / 2, 1))
            tilt_deg = math.degrees(math.acos(vehicle[2, 2]))
            results_deg.append((tilt_deg, math.degrees(error_rad), is_steering))
    return results_deg


def test_the_pose_is_correct_while_the_vehicle_tilts(autopilot):
    results_deg = run_with_simulator(measure_pose_errors, autopilot)
    print(results_deg)
    for tilt_deg, error_deg, is_steering in results_deg:
        assert tilt_deg > 15
        assert error_deg < 2
        assert is_steering


def get_fixed_aim(now_s):
    return 0, -60


def compute_sweep_aim(now_s):
    return 20 * math.sin(now_s), -60


def send_stick_position(station):
    position = station.stick_position  # From -1 to 1.
    if station.autopilot == "ardupilot":
        station.protocol.rc_channels_override_send(
            1, 1, *[0] * 5, round(1500 + 400 * position), 0, 0
        )
    else:
        station.protocol.manual_control_send(
            1, 0, 0, 0, 0, 0, 0, 0b100, 0, 0, round(1000 * position)
        )


def send_pitch_yaw(station):
    if station.autopilot == "px4":  # It accepts only the primary controller.
        station.send_command(mav.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE, 255, 190, -1, -1)
    station.send_command(mav.MAV_CMD_DO_GIMBAL_MANAGER_PITCHYAW, -10, 0, NAN, NAN, 12)


def send_region_of_interest(station):
    degrees = [round(1e7 * value) for value in b.to_lat_lon(0, 1000)]
    station.protocol.command_int_send(
        1, 1, 0, mav.MAV_CMD_DO_SET_ROI_LOCATION, 0, 0, 0, 0, 0, 0, *degrees, PAD.elevation_m
    )


def toggle_stick(station):
    station.stick_position = 0.1 if station.stick_position > 0.3 else 0.5


def measure_takeovers(autopilot, actions, aims, max_attempts):
    """Return, for each action and aim, the number of attempts until the takeover succeeded."""
    results, rng = [], random.Random(0)
    # PX4 drives its servos only while it is armed.
    with start_vehicle(autopilot, is_flying=autopilot == "px4") as (station, link):

        def send_stick_for(duration_s):
            end_s = station.time_s + duration_s
            while station.time_s < end_s:
                send_stick_position(station)
                station.wait_for_duration(0.05)

        station.stick_position = 0.1
        send_stick_for(2)
        for action, aim in product(actions, aims):
            with link.lock:
                link.gimbal.acquire_control(aim, time.monotonic())
            send_stick_for(5)
            was_steering = (
                bool(link.gimbal.aim_function) and abs(get_reference_pitch_deg(station) + 60) < 3
            )
            for attempt in range(1, max_attempts + 1):
                time.sleep(rng.uniform(0, 0.25))
                action(station)
                send_stick_for(2)
                if not link.gimbal.aim_function and get_reference_pitch_deg(station) > -15:
                    results.append((action.__name__, was_steering, attempt))
                    break
            else:
                results.append((action.__name__, was_steering, None))
    return results


def test_a_ground_station_or_the_pilot_takes_over(autopilot):
    actions = send_pitch_yaw, send_region_of_interest, toggle_stick
    results = run_with_simulator(
        measure_takeovers, autopilot, actions, [get_fixed_aim, compute_sweep_aim], 3
    )
    print(results)
    for index, (name, was_steering, attempt_count) in enumerate(results):
        # A setpoint towards a moving target may overwrite a command from another link.
        may_repeat = index % 2 and name != "toggle_stick"
        assert was_steering
        assert attempt_count in ((1, 2, 3) if may_repeat else (1,)), name
