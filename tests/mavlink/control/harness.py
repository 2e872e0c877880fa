"""A real `VehicleLink` and a virtual drone on a loopback socket and a scripted clock."""

import math
from contextlib import closing, contextmanager
from types import SimpleNamespace
from unittest import mock

from wingline.geo.points import GeoPoint
from wingline.mavlink import connection, vehicle_link
from wingline.mavlink.control.state import Setpoint
from wingline.simulation.autopilot import VirtualAutopilot

ORIGIN = GeoPoint(60.2, 24.9)
PAD_M = (900.0, -700.0, 30.0)
STEP_S = 0.05


class RecordingAutopilot(VirtualAutopilot):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.received_messages = []
        self.is_muted = False

    def handle_message(self, message):
        self.received_messages.append(message)
        super().handle_message(message)

    def write(self, packet):
        if not self.is_muted:
            super().write(packet)

    def list_messages(self, message_type):
        return [message for message in self.received_messages if message.get_type() == message_type]


class FlightHarness:
    def __init__(self, drone):
        self.drone, self.link, self.now_s = drone, None, 1000.0

    @property
    def state(self):
        return self.link.flight.get_state(self.now_s)

    def run(self, duration_s, command=None):
        """`command` is sent at each step. A function is called with the elapsed time to get it."""
        for index in range(round(duration_s / STEP_S)):
            self.now_s += STEP_S
            self.drone.step(self.now_s)
            for _ in range(12):
                self.link.poll_message(0)
            value = command(index * STEP_S) if callable(command) else command
            self.link.flight.send_command(value, self.now_s)

    def take_off(self, height_m=5):
        """Arm as the pilot, climb, and return the setpoint at which the vehicle hovers."""
        self.drone.arm()
        self.run(1.2)
        self.run(1, Setpoint(PAD_M))
        hover = Setpoint((*PAD_M[:2], PAD_M[2] + height_m))
        self.run(STEP_S, Setpoint(PAD_M, (0, 0, 0.1)))
        self.run(6 + height_m / 3, hover)
        return hover


def create_acceleration_profile(start_m, speed_mps, acceleration_mps2=1.5):
    """Return a function from the time to the setpoint of a run to the east."""

    def get_setpoint(time_s):
        ramp_s = min(time_s, speed_mps / acceleration_mps2)
        distance_m = acceleration_mps2 * ramp_s**2 / 2 + speed_mps * (time_s - ramp_s)
        return Setpoint(
            (start_m[0] + distance_m, *start_m[1:]),
            (acceleration_mps2 * ramp_s, 0, 0),
            (acceleration_mps2 if math.isclose(ramp_s, time_s) else 0, 0, 0),
        )

    return get_setpoint


@contextmanager
def run_flight_harness(autopilot, origin=ORIGIN, pad_m=PAD_M, **options):
    with closing(RecordingAutopilot(7, origin, pad_m, autopilot, **options)) as drone:
        harness = FlightHarness(drone)
        clock = SimpleNamespace(monotonic=lambda: harness.now_s, time=lambda: harness.now_s)
        with (
            mock.patch.object(connection, "time", clock),
            mock.patch.object(vehicle_link, "time", clock),
            closing(vehicle_link.VehicleLink(f"udpout:127.0.0.1:{drone.port}")) as harness.link,
        ):
            harness.link.flight.prepare_flight(origin, pad_m)
            harness.run(2)
            yield harness
