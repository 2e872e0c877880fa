"""A multirotor as a point mass under a position controller, with lag, drag, wind and a battery."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from wingline.mavlink.control.disturbance import GRAVITY_MPS2
from wingline.mavlink.control.state import ZERO_VECTOR, Setpoint, Vector

# ArduCopter's default gains.
_POSITION_GAIN, _VELOCITY_GAIN, _INTEGRAL_GAIN = 1.0, 2.0, 1.0
_VERTICAL_VELOCITY_GAIN = 4.0
_MAX_VERTICAL_ACCELERATION_MPS2 = 2.5
_BRAKING_MPS2 = 2.5
_MAX_STEP_S = 0.1  # Longer steps are divided.
_LANDING_RATE_MPS, _SLOW_LANDING_HEIGHT_M = 0.6, 5.0


@dataclass(frozen=True)
class Airframe:
    """The defaults resemble the quadcopter of ArduCopter's simulator."""

    max_acceleration_mps2: float = 5.7  # Horizontal thrust, at a tilt of 30 degrees.
    max_airspeed_mps: float = 9.8  # Drag is linear, and equals the thrust at this speed.
    climb_rate_mps: float = 3.0
    descent_rate_mps: float = 1.5
    thrust_lag_s: float = 0.15
    spool_up_s: float = 2.0
    setpoint_timeout_s: float = 0.5
    endurance_s: float = 1800.0


class PointMass:
    """Vectors are east, north and up. It starts on the ground at `position_m`.

    `get_ground_m` maps east and north to the ground's height; by default the ground is level.
    """

    def __init__(
        self,
        position_m: Vector,
        airframe: Airframe | None = None,
        wind_mps: Vector = ZERO_VECTOR,
        get_ground_m: Callable[[float, float], float] | None = None,
    ) -> None:
        self.position_m, self.airframe, self.wind_mps = position_m, airframe or Airframe(), wind_mps
        self.velocity_mps = ZERO_VECTOR
        self.thrust_mps2 = ZERO_VECTOR  # Without the part that balances gravity.
        self.battery_fraction = 1.0
        self.is_landed = True
        self.is_stalled = False  # A fault: it brakes and hovers, whatever the setpoint.
        self._get_ground_m = get_ground_m or (lambda east_m, north_m: position_m[2])
        self._integral_mps2 = 0.0, 0.0
        self._spool_up_s = self._coast_s = 0.0
        self._reference = Setpoint(position_m)

    def step(self, setpoint: Setpoint | None, step_s: float, is_landing: bool = False) -> None:
        """Follow `setpoint`, or with `is_landing` brake and descend.

        With None it continues for `setpoint_timeout_s`, brakes in a straight line, and holds.
        """
        step_count = max(math.ceil(step_s / _MAX_STEP_S - 1e-6), 1)
        for index in range(step_count):
            if setpoint and not is_landing and not self.is_stalled:
                setpoint = _advance_setpoint(setpoint, step_s / step_count) if index else setpoint
                self._reference, self._coast_s = setpoint, self.airframe.setpoint_timeout_s
            else:
                self._extrapolate_reference(step_s / step_count, is_landing or self.is_stalled)
            if self.is_landed:
                self._spool_up(None if is_landing else setpoint, step_s / step_count)
            else:
                self._integrate(step_s / step_count, is_landing)

    def _spool_up(self, setpoint: Setpoint | None, step_s: float) -> None:
        is_climbing = setpoint and (
            setpoint.velocity_mps[2] > 0 or setpoint.position_m[2] > self.position_m[2] + 0.1
        )
        self._spool_up_s = self._spool_up_s + step_s if is_climbing else 0
        if self._spool_up_s > self.airframe.spool_up_s and self.battery_fraction > 0:
            self.is_landed, self._spool_up_s, self._integral_mps2 = False, 0, (0, 0)

    def _extrapolate_reference(self, step_s: float, is_braking: bool) -> None:
        if self._coast_s == self.airframe.setpoint_timeout_s:  # The first step with no setpoint.
            self._reference = Setpoint(self.position_m, self.velocity_mps)
        self._coast_s = -1 if is_braking else self._coast_s - step_s
        (x, y, z), (vx, vy, vz) = self._reference.position_m, self._reference.velocity_mps
        speed_mps = math.hypot(vx, vy, vz)
        if speed_mps == 0:
            return
        rate = min(_BRAKING_MPS2 / speed_mps, 1 / step_s) if self._coast_s < 0 else 0
        scale = 0 if rate == 1 / step_s else 1 - rate * step_s
        self._reference = Setpoint(
            (x + vx * scale * step_s, y + vy * scale * step_s, z + vz * scale * step_s),
            (vx * scale, vy * scale, vz * scale),
            (-vx * rate, -vy * rate, 0) if scale else ZERO_VECTOR,
        )

    def _integrate(self, step_s: float, is_landing: bool) -> None:
        airframe = self.airframe
        (x, y, z), (vx, vy, vz), (tx, ty, tz) = self.position_m, self.velocity_mps, self.thrust_mps2
        command_x, command_y = self._control_horizontally(step_s)
        command_z = self._control_vertically(is_landing)
        if self.battery_fraction <= 0:
            command_x, command_y, command_z = 0, 0, -GRAVITY_MPS2
        weight = 1 - math.exp(-step_s / airframe.thrust_lag_s)
        tx, ty = tx + weight * (command_x - tx), ty + weight * (command_y - ty)
        tz += weight * (command_z - tz)
        drag = airframe.max_acceleration_mps2 / airframe.max_airspeed_mps
        vx += (tx - drag * (vx - self.wind_mps[0])) * step_s
        vy += (ty - drag * (vy - self.wind_mps[1])) * step_s
        vz += tz * step_s
        x, y, z = x + vx * step_s, y + vy * step_s, z + vz * step_s
        self.battery_fraction = max(self.battery_fraction - step_s / airframe.endurance_s, 0)
        if vz < 0 and z <= (ground_m := self._get_ground_m(x, y)):
            self.position_m, self.is_landed = (x, y, ground_m), True
            self.velocity_mps = self.thrust_mps2 = ZERO_VECTOR
            self._reference = Setpoint(self.position_m)
        else:
            self.position_m, self.velocity_mps = (x, y, z), (vx, vy, vz)
            self.thrust_mps2 = tx, ty, tz

    def _control_horizontally(self, step_s: float) -> tuple[float, float]:
        reference, (x, y, _), (vx, vy, _) = self._reference, self.position_m, self.velocity_mps
        error_x = reference.velocity_mps[0] + _POSITION_GAIN * (reference.position_m[0] - x) - vx
        error_y = reference.velocity_mps[1] + _POSITION_GAIN * (reference.position_m[1] - y) - vy
        integral_x, integral_y = self._integral_mps2
        command_x = reference.acceleration_mps2[0] + _VELOCITY_GAIN * error_x + integral_x
        command_y = reference.acceleration_mps2[1] + _VELOCITY_GAIN * error_y + integral_y
        limit = self.airframe.max_acceleration_mps2
        scale = limit / max(math.hypot(command_x, command_y), limit)
        # While the thrust saturates, the excess is fed back to the integrator against windup.
        self._integral_mps2 = (
            integral_x + (_INTEGRAL_GAIN * error_x - command_x * (1 - scale)) * step_s,
            integral_y + (_INTEGRAL_GAIN * error_y - command_y * (1 - scale)) * step_s,
        )
        return command_x * scale, command_y * scale

    def _control_vertically(self, is_landing: bool) -> float:
        reference, airframe, (x, y, z) = self._reference, self.airframe, self.position_m
        rate_mps = reference.velocity_mps[2] + _POSITION_GAIN * (reference.position_m[2] - z)
        if is_landing:
            is_low = z - self._get_ground_m(x, y) < _SLOW_LANDING_HEIGHT_M
            rate_mps = -_LANDING_RATE_MPS if is_low else -airframe.descent_rate_mps
            self._reference = Setpoint((*reference.position_m[:2], z), reference.velocity_mps)
        rate_mps = min(max(rate_mps, -airframe.descent_rate_mps), airframe.climb_rate_mps)
        command = _VERTICAL_VELOCITY_GAIN * (rate_mps - self.velocity_mps[2])
        command += reference.acceleration_mps2[2]
        return min(max(command, -_MAX_VERTICAL_ACCELERATION_MPS2), _MAX_VERTICAL_ACCELERATION_MPS2)


def _advance_setpoint(setpoint: Setpoint, step_s: float) -> Setpoint:
    (x, y, z), (vx, vy, vz) = setpoint.position_m, setpoint.velocity_mps
    ax, ay, az = setpoint.acceleration_mps2
    return Setpoint(
        (x + vx * step_s, y + vy * step_s, z + vz * step_s),
        (vx + ax * step_s, vy + ay * step_s, vz + az * step_s),
        setpoint.acceleration_mps2,
    )
