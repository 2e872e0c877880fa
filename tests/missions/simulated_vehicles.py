"""A ground station for the upload and gimbal tests against SITL simulators."""

from contextlib import closing, contextmanager

import pytest
from pymavlink.dialects.v20 import common as mav

from tests.missions import builders as b
from tests.simulators.namespace import run_in_namespace
from tests.simulators.pilot import Pilot
from tests.simulators.process import HomePosition, get_executable

PAD = HomePosition(*b.to_lat_lon(0, 0), 100)


def run_with_simulator(scenario, autopilot, *arguments):
    """Run `scenario(autopilot, *arguments)` in its own network namespace, or skip the test."""
    try:
        get_executable(autopilot)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    return run_in_namespace(scenario, autopilot, *arguments)


class GroundStation(Pilot):
    """A `Pilot` that also sends commands, and stores the latest message of each type."""

    def __init__(self, autopilot):
        super().__init__(autopilot)
        self.latest_messages = {}
        self.protocol = self._protocol
        self.send_command, self.set_interval = self._send_command, self._set_interval

    def wait_until(self, condition, timeout_s=120):
        self._wait_until(condition, timeout_s, "expected state")

    def wait_for_duration(self, duration_s):
        end_s = self.time_s + duration_s
        self.wait_until(lambda: self.time_s >= end_s)

    def receive_next_message(self, message_type):
        self.latest_messages.pop(message_type, None)
        self.wait_until(lambda: message_type in self.latest_messages)
        return self.latest_messages[message_type]

    def start_mission(self):
        if self.autopilot == "ardupilot":
            self._set_mode(4)  # GUIDED: ArduCopter does not arm in AUTO.
            self.send_command(mav.MAV_CMD_COMPONENT_ARM_DISARM, 1)
            self.wait_for_duration(3)  # The motors spool up.
            self.send_command(mav.MAV_CMD_MISSION_START)
        else:
            self._set_mode(4, 4)  # Auto, mission.
            self.send_command(mav.MAV_CMD_COMPONENT_ARM_DISARM, 1)
        self.wait_until(lambda: self.is_armed)

    def _handle_message(self, message):
        self.latest_messages[message.get_type()] = message
        super()._handle_message(message)


@contextmanager
def connect_ground_station(autopilot):
    with closing(GroundStation(autopilot)) as station:
        station.wait_until_ready()
        yield station
