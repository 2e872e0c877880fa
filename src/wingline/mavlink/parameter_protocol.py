"""MAVLink's parameter protocol: read and write an autopilot's parameters by name."""

import math
import struct
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from pymavlink.dialects.v20 import common as mav

from wingline.errors import RefusalError
from wingline.mavlink.autopilots import Autopilot
from wingline.mavlink.connection import ResponseTimeoutError, Vehicle

# ArduPilot queues 20 requests, and a telemetry radio buffers little more.
_MAX_PENDING_REQUESTS = 16
# The `struct` format of each integer type, padded to the 4 bytes of `param_value`.
_INTEGER_FORMATS = {
    mav.MAV_PARAM_TYPE_UINT8: "<B3x",
    mav.MAV_PARAM_TYPE_INT8: "<b3x",
    mav.MAV_PARAM_TYPE_UINT16: "<H2x",
    mav.MAV_PARAM_TYPE_INT16: "<h2x",
    mav.MAV_PARAM_TYPE_UINT32: "<I",
    mav.MAV_PARAM_TYPE_INT32: "<i",
}


class AutopilotParameter(NamedTuple):
    name: str
    value: float  # In the autopilot's own unit.
    type: int = mav.MAV_PARAM_TYPE_REAL32

    @property
    def is_integer(self) -> bool:
        return self.type in _INTEGER_FORMATS


def encode_parameter_value(autopilot: Autopilot, parameter: AutopilotParameter) -> float:
    """Return the float `param_value`. ArduPilot casts an integer; PX4 copies its bytes."""
    if autopilot == "ardupilot" or not parameter.is_integer:
        return parameter.value
    packed = struct.pack(_INTEGER_FORMATS[parameter.type], round(parameter.value))
    return float(struct.unpack("<f", packed)[0])


def decode_parameter(autopilot: Autopilot, message: Any) -> AutopilotParameter:
    """Decode a PARAM_VALUE or PARAM_SET message."""
    value = message.param_value
    if autopilot != "ardupilot" and message.param_type in _INTEGER_FORMATS:
        [value] = struct.unpack(_INTEGER_FORMATS[message.param_type], struct.pack("<f", value))
    return AutopilotParameter(message.param_id, value, message.param_type)


def request_parameter(vehicle: Vehicle, name: str) -> None:
    vehicle.connection.protocol.param_request_read_send(*vehicle.target_ids, name.encode(), -1)


class ParameterCache:
    """Parameter values by name, which are read without blocking and refreshed while requested."""

    _BATCH_INTERVAL_S = 0.25
    _REFRESH_INTERVAL_S = 1.0
    _TIMEOUT_S = 4.0

    def __init__(self) -> None:
        self.values: dict[str, float] = {}
        self.is_pending = True  # Until every parameter is reported, or `_TIMEOUT_S` has passed.
        self._queue: list[str] = []
        self._next_request_s = -math.inf
        self._deadline_s: float | None = None

    def store_value(self, autopilot: Autopilot, message: Any) -> None:
        self.values[message.param_id] = decode_parameter(autopilot, message).value

    def request_values(
        self, vehicle: Vehicle, aliases: Collection[Collection[str]], now_s: float
    ) -> None:
        """Request the next batch if it is due. `aliases` is as in `read_parameters`."""
        if now_s < self._next_request_s:
            return
        self._deadline_s = self._deadline_s or now_s + self._TIMEOUT_S
        is_complete = all(not self.values.keys().isdisjoint(names) for names in aliases)
        self.is_pending = not is_complete and now_s < self._deadline_s
        if not self._queue:
            for names in aliases:
                self._queue += [name for name in names if name in self.values] or names
        for name in self._queue[:_MAX_PENDING_REQUESTS]:
            request_parameter(vehicle, name)
        del self._queue[:_MAX_PENDING_REQUESTS]
        interval_s = self._BATCH_INTERVAL_S if self.is_pending else self._REFRESH_INTERVAL_S
        self._next_request_s = now_s + interval_s


def read_parameters(
    vehicle: Vehicle, aliases: Collection[Collection[str]]
) -> dict[str, AutopilotParameter]:
    """Return the parameters that the vehicle reports, by name.

    Each entry of `aliases` has the names of one parameter in different firmware versions. Older
    firmware does not respond to an unknown name, so a missing parameter costs a timeout.
    """
    parameters: dict[str, AutopilotParameter] = {}
    pending = [name for names in aliases for name in names]
    batch: list[str] = []

    def send_batch() -> None:
        batch[:] = pending[:_MAX_PENDING_REQUESTS]
        pending[:] = [*pending[len(batch) :], *batch]  # Unknown names must not starve the rest.
        for name in batch:
            request_parameter(vehicle, name)

    def is_batch_complete(message: Any) -> bool:
        if message.get_type() != "PARAM_VALUE" or message.param_id not in pending:
            return False
        parameters[message.param_id] = decode_parameter(vehicle.autopilot, message)
        resolved = {name for names in aliases if message.param_id in names for name in names}
        pending[:] = [name for name in pending if name not in resolved]
        return set(batch).isdisjoint(pending)

    while pending:
        pending_count = len(pending)
        with suppress(ResponseTimeoutError):
            vehicle.send_request("PARAM_REQUEST_READ", send_batch, is_batch_complete)
            continue
        if len(pending) == pending_count or len(pending) <= _MAX_PENDING_REQUESTS:
            break
    return parameters


def write_parameter(vehicle: Vehicle, parameter: AutopilotParameter) -> None:
    """Set a parameter, and confirm it with the value that the vehicle then reports."""
    name, protocol, reported_values = parameter.name, vehicle.connection.protocol, []

    def send() -> None:
        value = encode_parameter_value(vehicle.autopilot, parameter)
        protocol.param_set_send(*vehicle.target_ids, name.encode(), value, parameter.type)
        request_parameter(vehicle, name)

    def is_confirmation(message: Any) -> bool:
        if message.get_type() != "PARAM_VALUE" or message.param_id != name:
            return False
        reported_values.append(decode_parameter(vehicle.autopilot, message).value)
        return math.isclose(reported_values[-1], parameter.value, rel_tol=1e-6)

    try:
        vehicle.send_request(f"PARAM_SET of {name}", send, is_confirmation)
    except ResponseTimeoutError as error:
        if not reported_values:
            raise
        raise RefusalError(
            f"{vehicle} reports {name}={reported_values[-1]:g} after it was set to "
            f"{parameter.value:g}"
        ) from error
