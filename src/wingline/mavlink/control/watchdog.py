"""The heartbeats whose end makes ArduCopter land a vehicle that has lost its setpoints.

GUIDED would hold its position until the battery failsafe. The audit therefore assigns the GCS
failsafe to a system id from which only this module sends.
"""

import math

from pymavlink.dialects.v20 import common as mav

from wingline.mavlink.connection import Vehicle

_INTERVAL_S = 0.5


def get_watchdog_system_id(vehicle_system_id: int) -> int:
    """Return an id that differs by vehicle, so that a peer on a shared link cannot mask a loss."""
    return 128 + vehicle_system_id % 127


class WatchdogHeartbeat:
    def __init__(self) -> None:
        self._protocol = mav.MAVLink(None, srcComponent=mav.MAV_COMP_ID_ONBOARD_COMPUTER)
        self._next_send_s = -math.inf

    def send_if_due(self, vehicle: Vehicle, now_s: float) -> None:
        if vehicle.autopilot == "ardupilot" and now_s >= self._next_send_s:
            self._next_send_s = now_s + _INTERVAL_S
            self._protocol.file = vehicle.connection.protocol.file
            self._protocol.srcSystem = get_watchdog_system_id(vehicle.system_id)
            self._protocol.heartbeat_send(
                mav.MAV_TYPE_ONBOARD_CONTROLLER, mav.MAV_AUTOPILOT_INVALID, 0, 0, 0
            )
