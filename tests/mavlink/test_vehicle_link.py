import math
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import pairwise

import numpy as np
import pytest
from mavsdk import Configuration, Mavsdk
from mavsdk.plugins import gimbal as sdk_gimbal
from mavsdk.plugins import telemetry_server as sdk_telemetry
from mavsdk.plugins.param import Param
from pymavlink.dialects.v20 import common as mav

from tests.mavlink.control.harness import RecordingAutopilot
from tests.missions.autopilots import find_free_udp_port, run_periodically
from tests.support import wait_until
from wingline.errors import RefusalError
from wingline.geo import pinhole
from wingline.geo.geodesy import LocalFrame
from wingline.geo.points import GeoPoint
from wingline.mavlink.autopilots import get_dynamics
from wingline.mavlink.gimbal.controller import GimbalController
from wingline.mavlink.parameters import list_assumed_parameters
from wingline.mavlink.telemetry import Telemetry
from wingline.mavlink.vehicle_link import VehicleLink

NAN = math.nan
FRAME = LocalFrame(GeoPoint(54, 10))
OWN_ADDRESS = 7, 191


@contextmanager
def run_hovering_drone():
    with (
        closing(RecordingAutopilot(7, FRAME.origin, (0, 0, 50))) as drone,
        run_periodically(lambda: drone.step(time.monotonic()), 0.02),
    ):
        yield drone


@contextmanager
def run_vehicle_link(address, **options):
    with (
        closing(VehicleLink(address, **options)) as link,
        run_periodically(link.poll_message, 0),
    ):
        yield link


def retry_until_accepted(action, *arguments):
    def try_action():
        with suppress(RefusalError):
            return [action(*arguments)]

    return wait_until(try_action)[0]


def test_the_pose_of_a_fixed_camera_is_read_from_mavsdks_vehicle():
    port = find_free_udp_port()
    with ExitStack() as stack:
        link = stack.enter_context(run_vehicle_link(f"udpin:127.0.0.1:{port}", fixed_pitch_deg=-45))
        with pytest.raises(RefusalError, match="no autopilot heartbeat"):
            link.get_camera_pose()
        sdk = stack.enter_context(Mavsdk(Configuration.create_manual(3, 1, True)))
        server = sdk_telemetry.TelemetryServer(sdk.server_component())
        sdk.add_any_connection(f"udpout://127.0.0.1:{port}")

        def publish():
            position = sdk_telemetry.Position(47.5, -8.25, 530, 30)
            server.publish_position(position, sdk_telemetry.VelocityNed(), sdk_telemetry.Heading(0))
            angles = sdk_telemetry.EulerAngle(0, -10, 120, 0)
            server.publish_attitude(angles, sdk_telemetry.AngularVelocityBody())

        stack.enter_context(run_periodically(publish, 0.05))
        pose = retry_until_accepted(link.get_camera_pose)
        assert list(vars(pose).values()) == pytest.approx([47.5, -8.25, 530, 120, -55, 0], abs=1e-3)
        assert link.telemetry.home_elevation_m == 500
        with pytest.raises(RefusalError, match="no gimbal manager"):
            link.point_gimbal(-30, 0)


@pytest.mark.slow
def test_setpoints_match_mavsdks_and_no_flight_command_is_sent():
    with (
        run_hovering_drone() as reference_drone,
        Mavsdk(Configuration.create_manual(245, 190, True)) as sdk,
    ):
        sdk.add_any_connection(f"udpout://127.0.0.1:{reference_drone.port}")
        peer = sdk_gimbal.Gimbal(sdk.first_autopilot(30))
        (gimbal,) = wait_until(lambda: peer.gimbal_list().gimbals)
        peer.take_control(gimbal.gimbal_id, sdk_gimbal.ControlMode.PRIMARY)
        lock, stream = sdk_gimbal.GimbalMode.YAW_LOCK, sdk_gimbal.SendMode.STREAM
        peer.set_angles(gimbal.gimbal_id, 0, -40, 25, lock, stream)
        (expected,) = wait_until(
            lambda: reference_drone.list_messages("GIMBAL_MANAGER_SET_ATTITUDE")
        )
    with run_hovering_drone() as drone:
        with run_vehicle_link(f"udpout:127.0.0.1:{drone.port}", rate_dps=200) as link:
            retry_until_accepted(link.gimbal.get_angles_deg, 0)
            assert not drone.list_messages("GIMBAL_MANAGER_SET_ATTITUDE")
            with link.lock:
                link.gimbal.acquire_control(lambda now_s: (25, -40), time.monotonic())
            sent = wait_until(
                lambda: [
                    message
                    for message in drone.list_messages("GIMBAL_MANAGER_SET_ATTITUDE")
                    if np.allclose(message.q, expected.q, atol=1e-5)
                ]
            )[0]
        wait_until(
            lambda: drone.list_messages("COMMAND_LONG")[-1].param1 == -3
        )  # Control is released.
    for name in ("flags", "gimbal_device_id", "target_system", "target_component"):
        assert getattr(sent, name) == getattr(expected, name)
    message_types = {message.get_type() for message in drone.received_messages}
    assert message_types == {"HEARTBEAT", "COMMAND_LONG", "GIMBAL_MANAGER_SET_ATTITUDE"}
    assert {message.type for message in drone.list_messages("HEARTBEAT")} == {
        mav.MAV_TYPE_ONBOARD_CONTROLLER
    }
    assert {message.command for message in drone.list_messages("COMMAND_LONG")} == {
        mav.MAV_CMD_SET_MESSAGE_INTERVAL,
        mav.MAV_CMD_REQUEST_MESSAGE,
        mav.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE,
    }


def test_the_gimbal_points_at_a_position():
    with (
        run_hovering_drone() as drone,
        run_vehicle_link(f"udpout:127.0.0.1:{drone.port}", rate_dps=200) as link,
    ):
        retry_until_accepted(link.point_gimbal_at, *FRAME.to_geo_point([-100, 100])[:2], 0)
        expected = np.array([100, -100, 50]) / 150
        wait_until(lambda: drone.camera_rotation[:, 0] @ expected > math.cos(math.radians(6)))


def test_a_virtual_drone_reports_the_parameters_of_its_flight_model():
    with run_hovering_drone() as drone, Mavsdk(Configuration.create_manual(245, 190, True)) as sdk:
        sdk.add_any_connection(f"udpout://127.0.0.1:{drone.port}")
        parameters = Param(sdk.first_autopilot(30))
        assert parameters.get_param_float("MPC_ACC_HOR") == get_dynamics("px4").acceleration_mps2
        assert parameters.get_param_int("COM_OBL_RC_ACT") == 4
        names = {parameter.name for parameter in parameters.get_all_params().float_params}
        assert names > {assumed.names[0][0] for assumed in list_assumed_parameters("px4")}


class GimbalHarness:
    """A gimbal controller on a scripted clock, on a vehicle that heads east."""

    def __init__(self, yaw_limit_deg=180, capabilities=mav.GIMBAL_MANAGER_CAP_FLAGS_HAS_YAW_LOCK):
        self.sent, self.now_s = [], 1.0
        self.telemetry = Telemetry()
        self.gimbal = GimbalController(mav.MAVLink(self, *OWN_ADDRESS), self.telemetry, rate_dps=30)
        limits = np.radians([0, 0, -80, 20, -yaw_limit_deg, yaw_limit_deg])
        self.emit_message("gimbal_manager_information", 0, capabilities, 154, *limits)
        self.report_attitude(0, -30)

    def write(self, packet):
        self.sent += mav.MAVLink(None).parse_buffer(packet)

    def emit_message(self, message_type, *fields, component=1):
        vehicle = mav.MAVLink(None, 7, component)
        packet = getattr(vehicle, f"{message_type}_encode")(*fields).pack(vehicle)
        (message,) = vehicle.parse_buffer(packet)
        self.telemetry.handle_message(message, self.now_s)
        self.gimbal.handle_message(message, self.now_s)

    def report_attitude(self, yaw_deg, pitch_deg, flags=0, component=154):
        self.emit_message("attitude", 0, 0.2, 0.1, math.pi / 2, 0, 0, 0)
        fields = 0, 0, 0, flags, pinhole.compute_quaternion(yaw_deg, pitch_deg), NAN, NAN, NAN, 0
        self.emit_message("gimbal_device_attitude_status", *fields, component=component)

    def run_controller(self, yaw_deg, pitch_deg, result=mav.MAV_RESULT_ACCEPTED, duration_s=12):
        """Acquire control, run for `duration_s`, and return each setpoint's yaw and pitch."""
        self.gimbal.acquire_control(lambda now_s: (yaw_deg, pitch_deg), self.now_s)
        self.gimbal.step(self.now_s)
        if result is not None:
            self.emit_message("command_ack", mav.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE, result)
        for _ in range(8 * duration_s):
            self.now_s += 0.125
            self.report_attitude(0, -30)
            self.gimbal.step(self.now_s)
        rotations = [
            pinhole.convert_quaternion_to_matrix(m.q) for m in self.sent if hasattr(m, "q")
        ]
        return [pinhole.compute_pan_tilt_deg(rotation) for rotation in rotations]


def test_setpoints_respect_the_rate_and_angle_limits():
    path_deg = [(90, -30), *GimbalHarness(yaw_limit_deg=60).run_controller(-20, -90)]
    assert max(math.dist(*pair) for pair in pairwise(path_deg)) == pytest.approx(30 / 8, abs=1e-3)
    assert path_deg[-1] == pytest.approx((30, -80), abs=1e-3)


def test_without_yaw_lock_setpoints_are_relative_to_the_heading():
    assert GimbalHarness(capabilities=0).run_controller(120, -50)[-1] == pytest.approx(
        (30, -50), abs=1e-3
    )


@pytest.mark.parametrize(
    ("result", "reason"), [(None, "no gimbal manager response"), (mav.MAV_RESULT_DENIED, "refus")]
)
def test_without_control_no_setpoint_is_sent(result, reason):
    harness = GimbalHarness()
    assert harness.run_controller(0, 0, result, duration_s=4) == []
    assert reason in harness.gimbal.release_reason


def test_a_new_primary_controller_ends_control():
    harness = GimbalHarness()
    harness.run_controller(0, 0, duration_s=2)
    harness.emit_message("gimbal_manager_status", 0, 0, 154, 255, 190, 0, 0)
    assert harness.gimbal.aim_function is None
    assert "another controller" in harness.gimbal.release_reason


@pytest.mark.parametrize(
    ("flags", "yaw_deg"), [(0, 100), (16, 10), (32, 100), (64, 10), (16 | 32, 100)]
)
def test_a_gimbals_yaw_is_read_in_the_frame_that_its_flags_name(flags, yaw_deg):
    harness = GimbalHarness()
    harness.report_attitude(10, -90, flags)
    harness.report_attitude(77, 0, flags, component=171)  # A second gimbal.
    assert harness.gimbal.get_angles_deg(harness.now_s) == pytest.approx((yaw_deg, -90), abs=1e-3)


POSITION_MESSAGE = "global_position_int", 0, 540_000_000, 100_000_000, 90_000, 0, 1000, 0, 0, 0


@pytest.fixture
def harness():
    """A vehicle that has reported its position and gimbal at 1 s, flying north at 10 m/s."""
    harness = GimbalHarness()
    harness.emit_message(*POSITION_MESSAGE)
    return harness


def test_the_position_is_extrapolated_at_its_velocity(harness):
    pose = harness.telemetry.compute_camera_pose(1.5)
    position_m = FRAME.to_meters([pose.longitude_deg, pose.latitude_deg])
    assert position_m == pytest.approx([0, 5], abs=1e-3)


def test_a_stale_position_gives_no_pose(harness):
    with pytest.raises(RefusalError, match="no position"):
        harness.telemetry.compute_camera_pose(3)


def test_a_stale_gimbal_attitude_gives_no_pose(harness):
    harness.now_s = 3
    harness.emit_message(*POSITION_MESSAGE)
    with pytest.raises(RefusalError, match="no gimbal reports"):
        harness.telemetry.compute_camera_pose(3)


def test_a_lost_gnss_fix_gives_no_pose(harness):
    harness.emit_message("gps_raw_int", 0, mav.GPS_FIX_TYPE_NO_FIX, *[0] * 8)
    with pytest.raises(RefusalError, match="no 3D fix"):
        harness.telemetry.compute_camera_pose(1.5)
