"""The fleet service's settings."""

from ipaddress import IPv4Address
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from wingline.files import get_data_directory
from wingline.registry import DEFAULT_PORTS
from wingline.runtime.service import OnboardSettings, Port
from wingline.transport.addresses import split_address


class Settings(OnboardSettings):
    fleet_port: Port = DEFAULT_PORTS["fleet_port"]
    mavlink: str | None = None
    """The autopilot: udpin:HOST:PORT, udpout:HOST:PORT, tcp:HOST:PORT or DEVICE[,BAUD]."""
    mavlink_system: int | None = Field(None, ge=1, le=255)
    """The vehicle's MAVLink system id, for a link that carries several vehicles."""
    camera_fov_deg: float | None = Field(None, gt=0, lt=170)
    """The horizontal field of view. Without it, the camera must report its own."""
    camera_pitch_deg: float | None = Field(None, ge=-90, le=90)
    """The pitch of a camera with no gimbal, mounted with the image's top towards the nose."""
    gimbal_rate_dps: float = Field(30, gt=0, le=360)
    flight_control: bool = False
    """Lets an operator fly the vehicle. The settings below apply only with it."""
    flight_port: Port = DEFAULT_PORTS["flight_port"]
    peer_port: Port = DEFAULT_PORTS["peer_port"]
    peer_address: str | None = None
    """HOST[:PORT] at which the other drones reach this one, if the ground uses another address."""
    peer_broadcast: IPv4Address | None = None
    """The subnet's broadcast address, to send each report once instead of once for each peer."""
    avoidance: Literal["auto", "on", "off"] = "auto"
    """With auto, a flight avoids unmapped obstacles if a range sensor reports before its start."""
    avoidance_policy: str | None = None
    """A policy file, a training run or MODULE:FUNCTION, in place of the shipped policy."""
    flight_directory: Path = Field(default_factory=lambda: get_data_directory("on-board-flights"))
    """For the plans and logs of recent flights."""

    @model_validator(mode="after")
    def _validate_flight_control(self) -> Self:
        if self.flight_control and not self.mavlink:
            raise ValueError("WINGLINE_FLIGHT_CONTROL needs an autopilot: set WINGLINE_MAVLINK")
        if self.peer_broadcast and self.host != "0.0.0.0":
            raise ValueError("WINGLINE_PEER_BROADCAST needs WINGLINE_HOST=0.0.0.0, to receive")
        if self.peer_address:
            split_address(self.peer_address, 0)
        return self
