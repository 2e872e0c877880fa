"""Simulated vehicles in real time, each with the real fleet service and a scripted pilot."""

import os
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import psutil

from tests.simulators.namespace import require_namespace
from tests.simulators.process import HomePosition, get_ports, start_simulator
from tests.simulators.real_time_pilot import RealTimePilot
from wingline.runtime.supervisor import SELF_CONTAINED_SETTINGS, supervise_services
from wingline.simulation.radio import SimulatedRadioNetwork

ENDURANCE_S = 1800
# What the preflight audit asks for, and a battery that lasts for `ENDURANCE_S`.
AUDITED_PARAMETERS = {
    "ardupilot": {
        "GUID_TIMEOUT": 0.5,
        "FS_GCS_ENABLE": 5,
        "FS_GCS_TIMEOUT": 60,
        "MAV_GCS_SYSID": 129,
        "DISARM_DELAY": 0,
        "BATT_FS_LOW_ACT": 1,
        "BATT_LOW_MAH": 1400,
        "BATT_CAPACITY": 14_000,
    },
    "px4": {
        "COM_OF_LOSS_T": 60,
        "COM_OBL_RC_ACT": 4,
        "COM_DISARM_PRFLT": -1,
        "COM_LOW_BAT_ACT": 2,
        "BAT_CRIT_THR": 0.1,
        "MPC_TILTMAX_LND": 35,
        "SIM_BAT_DRAIN": ENDURANCE_S,
        "SIM_BAT_MIN_PCT": 0,
    },
}
_FIRST_PEER_PORT = 15_000
_ARMING_TIMEOUT_S = 120
_ARMING_INTERVAL_S = 2


@dataclass
class SimulatedFleet:
    autopilot: str
    pilots: list[RealTimePilot]
    radio: SimulatedRadioNetwork
    addresses: list[str]  # Of the fleet services.

    def arm_vehicles(self):
        deadline_s = time.monotonic() + _ARMING_TIMEOUT_S
        while disarmed := [pilot for pilot in self.pilots if not pilot.is_armed]:
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"a vehicle did not arm: {disarmed[0].events[-5:]}")
            for pilot in disarmed:
                pilot.request_arming()
            time.sleep(_ARMING_INTERVAL_S)

    def find_executor_process(self, index):
        """Return the descendant of this process that holds a vehicle's on-board MAVLink port."""
        port = get_ports(index)[1]
        return next(
            child
            for child in psutil.Process().children(recursive=True)
            if any(c.laddr.port == port for c in child.net_connections("udp"))
        )


@contextmanager
def run_simulated_fleet(autopilot, plan, wind, directory):
    """Start a disarmed vehicle on each of the plan's pads. Services write to `directory`."""
    require_namespace()
    for name in ("CONFIG", "DATA", "STATE"):
        os.environ[f"XDG_{name}_HOME"] = str(directory / name.lower())
    peer_ports = [_FIRST_PEER_PORT + index for index in range(plan.vehicle_count)]
    with ExitStack() as stack:
        radio = stack.enter_context(closing(SimulatedRadioNetwork(plan.vehicle_count)))
        radio.receiver_ports = dict(enumerate(peer_ports))
        pilots, supervisors, stop = [], [], threading.Event()
        for index, pad_m in enumerate(plan.pads_m):
            home = HomePosition(*plan.local_frame.to_geo_point(pad_m[:2])[:2], pad_m[2])
            parameters = AUDITED_PARAMETERS[autopilot]
            stack.enter_context(
                start_simulator(autopilot, home, wind, parameters=parameters, instance=index)
            )
            pilots.append(stack.enter_context(closing(RealTimePilot(autopilot, index))))
            settings = SELF_CONTAINED_SETTINGS | {
                "mavlink": f"udpin:127.0.0.1:{get_ports(index)[1]}",
                "flight_control": True,
                "redis_url": f"unix://{directory}/absent",  # Flight control needs no bus.
                "flight_directory": directory / f"drone-{index + 1}",
                "peer_port": peer_ports[index],
                "peer_address": f"127.0.0.1:{radio.relay_ports[index]}",
            }
            supervisors.append(stack.enter_context(supervise_services(settings, ["fleet"], stop)))
        for supervisor in supervisors:
            stack.callback(supervisor.request_stop)
            supervisor.wait_until_ready(["fleet"])
        addresses = [f"127.0.0.1:{supervisor.ports['fleet_port']}" for supervisor in supervisors]
        yield SimulatedFleet(autopilot, pilots, radio, addresses)
