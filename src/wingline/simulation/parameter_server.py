"""A virtual autopilot's parameters, which pass Wingline's audits until they are changed."""

from typing import Any

from pymavlink.dialects.v20 import common as mav

from wingline.mavlink.autopilots import Autopilot
from wingline.mavlink.control.requirements import FlightEnvelope, list_requirements
from wingline.mavlink.parameter_protocol import (
    AutopilotParameter,
    decode_parameter,
    encode_parameter_value,
)
from wingline.mavlink.parameters import list_assumed_parameters

_EXTRA_VALUES: dict[Autopilot, dict[str, float]] = {
    "px4": {"GF_ACTION": 2},
    "ardupilot": {
        "BATT_CAPACITY": 10_000,
        "FENCE_ENABLE": 0,
        "FENCE_AUTOENABLE": 0,
        "FENCE_TYPE": 7,
        "FENCE_ALT_MAX": 100,
        "FENCE_RADIUS": 300,
        "MAV_GCS_SYSID_HI": 0,
    },
}
_PX4_INTEGERS = {"GF_ACTION", "COM_OBL_RC_ACT", "COM_LOW_BAT_ACT", "MAV_FWDEXTSP"}


class ParameterServer:
    def __init__(self, autopilot: Autopilot, protocol: Any) -> None:
        self._autopilot, self._protocol = autopilot, protocol
        extra_values = _EXTRA_VALUES[autopilot]
        required = list_requirements(autopilot, protocol.srcSystem, FlightEnvelope(), extra_values)
        self.values = (
            {requirement.name: requirement.value for requirement in required}
            | {p.names[0][0]: p.value / p.names[0][1] for p in list_assumed_parameters(autopilot)}
            | extra_values
        )

    def handle_request(self, request: Any) -> None:
        """Handle PARAM_REQUEST_LIST, PARAM_REQUEST_READ or PARAM_SET."""
        if request.get_type() == "PARAM_SET" and request.param_id in self.values:
            self.values[request.param_id] = decode_parameter(self._autopilot, request).value
        requested_index = getattr(request, "param_index", -1)
        for index, (name, value) in enumerate(self.values.items()):
            has_name = getattr(request, "param_id", name) == name
            if index == requested_index if requested_index >= 0 else has_name:
                is_integer = name in _PX4_INTEGERS
                value_type = mav.MAV_PARAM_TYPE_INT32 if is_integer else mav.MAV_PARAM_TYPE_REAL32
                parameter = AutopilotParameter(name, value, value_type)
                encoded = encode_parameter_value(self._autopilot, parameter)
                self._protocol.param_value_send(
                    name.encode(), encoded, value_type, len(self.values), index
                )
