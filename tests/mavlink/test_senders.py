"""Messages from another sender or system must not change a vehicle's state."""

import socket
from contextlib import ExitStack, closing

import pytest
from pymavlink.dialects.v20 import common as mav

from tests.missions.autopilots import find_free_udp_port
from wingline.mavlink.connection import REBIND_TIMEOUT_S
from wingline.mavlink.vehicle_link import VehicleLink


class Sender:
    """A socket that sends to the link under test, which reads each message at once."""

    def __init__(self, link, port, host, system_id, component_id):
        self._link, self._destination = link, ("127.0.0.1", port)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind((host, 0))
        self.protocol = mav.MAVLink(self, system_id, component_id)

    def close(self):
        self._socket.close()

    def write(self, packet):
        self._socket.sendto(packet, self._destination)
        self._link.poll_message(0.01)

    def send_pose(self, latitude_deg, is_armed=True, autopilot=mav.MAV_AUTOPILOT_PX4):
        base_mode = mav.MAV_MODE_FLAG_SAFETY_ARMED if is_armed else 0
        self.protocol.heartbeat_send(mav.MAV_TYPE_QUADROTOR, autopilot, base_mode, 0, 0)
        self.protocol.global_position_int_send(0, round(latitude_deg * 1e7), 1, *[0] * 6)
        self.protocol.attitude_send(*[0] * 7)


@pytest.fixture
def testbed():
    port = find_free_udp_port()
    with ExitStack() as stack:
        link = VehicleLink(f"udpin:127.0.0.1:{port}", system_id=1, fixed_pitch_deg=-90)
        stack.callback(link.close)

        def create_sender(host="127.0.0.1", system_id=1, component_id=1):
            return stack.enter_context(closing(Sender(link, port, host, system_id, component_id)))

        yield link, create_sender


@pytest.mark.parametrize(
    "options", [{}, {"host": "127.0.0.2"}, {"system_id": 2}, {"component_id": 100}]
)
def test_another_sender_cannot_move_the_pose(testbed, options):
    link, create_sender = testbed
    create_sender().send_pose(54)
    create_sender(**options).send_pose(10)
    assert link.get_camera_pose().latitude_deg == pytest.approx(54)
    assert link.flight.monitor.get_message("GLOBAL_POSITION_INT", 0).lat == 54e7


def test_a_truncated_packet_from_another_sender_does_not_corrupt_the_next(testbed):
    link, create_sender = testbed
    (autopilot := create_sender()).send_pose(54)
    create_sender().write(b"\xfd\xff\x00\x00")
    autopilot.send_pose(55)
    assert link.get_camera_pose().latitude_deg == pytest.approx(55)


@pytest.mark.parametrize(
    ("host", "is_armed", "expected_deg"),
    [("127.0.0.1", True, 55), ("127.0.0.2", False, 55), ("127.0.0.2", True, 54)],
)
def test_a_silent_sender_is_replaced_but_in_flight_not_by_another_host(
    testbed, host, is_armed, expected_deg
):
    link, create_sender = testbed
    create_sender().send_pose(54, is_armed)
    link.flight.vehicle.heartbeat_time_s -= REBIND_TIMEOUT_S
    create_sender(host).send_pose(55)
    assert link.get_camera_pose().latitude_deg == pytest.approx(expected_deg)
