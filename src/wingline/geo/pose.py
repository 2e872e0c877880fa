"""The camera pose that accompanies a video frame."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CameraPose:
    """A camera's position and orientation."""

    latitude_deg: float
    longitude_deg: float
    altitude_m: float
    yaw_deg: float = 0.0
    pitch_deg: float = 0.0
    roll_deg: float = 0.0
