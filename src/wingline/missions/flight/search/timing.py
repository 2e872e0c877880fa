"""A linear estimate of flight time, calibrated on the flight model."""

from dataclasses import dataclass

import numpy as np

from wingline.geo.arrays import Mask
from wingline.geo.geodesy import Floats
from wingline.mavlink.autopilots import Dynamics
from wingline.mavlink.dynamics.legs import LocalWaypoint
from wingline.mavlink.dynamics.motion import predict_motion
from wingline.mavlink.dynamics.speed_profile import PX4_SMALL_ACCEPTANCE_RADIUS_M
from wingline.missions.flight.schedule import compute_stop_hold_s

_PROBE_M = 1000.0


def predict_flight_s(
    points_m: Floats,
    holds_s: Floats,
    acceptance_radii_m: Floats,
    pad_altitude_m: float,
    speed_mps: float,
    dynamics: Dynamics,
) -> float:
    """Return the flight model's time for waypoints that start and end over the pad."""
    rows = zip(points_m.tolist(), holds_s.tolist(), acceptance_radii_m.tolist(), strict=True)
    waypoints = [
        LocalWaypoint(tuple(point_m), speed_mps, hold_s, acceptance_radius_m=radius_m)
        for point_m, hold_s, radius_m in rows
    ]
    east_m, north_m, _ = first_m = waypoints[0].position_m
    pad_m = east_m, north_m, pad_altitude_m
    takeoff, landing = LocalWaypoint(first_m, action="takeoff"), LocalWaypoint(pad_m, action="land")
    motion = predict_motion(pad_m, [takeoff, *waypoints, landing], dynamics)
    return float(motion.times_s[-1]) + motion.wind_delay_s


@dataclass(frozen=True)
class FlightTimeModel:
    """`fixed_s` is for take-off and landing, and `passing_s` for a waypoint without a hold."""

    altitude_m: float
    speed_mps: float  # As commanded. The airspeed limit can make the pace slower.
    pace_s_per_m: float
    stop_s: float
    passing_s: float
    fixed_s: float
    climb_s_per_m: float
    descent_s_per_m: float

    @classmethod
    def calibrate(
        cls, models: list[Dynamics], altitude_m: float, speed_mps: float
    ) -> FlightTimeModel:
        """Return the estimate for the slowest of `models`."""
        hold_s = compute_stop_hold_s(np.array(speed_mps))

        def predict_round_trip_s(*stops_m: float) -> float:
            points_m = np.array([(m, 0, altitude_m) for m in (0, *stops_m, 0)])
            holds_s = np.full(len(points_m), hold_s)
            radii_m = np.full(len(points_m), PX4_SMALL_ACCEPTANCE_RADIUS_M)
            return max(
                predict_flight_s(points_m, holds_s, radii_m, 0, speed_mps, d) for d in models
            )

        short_s, long_s = predict_round_trip_s(_PROBE_M), predict_round_trip_s(2 * _PROBE_M)
        pace_s_per_m = (long_s - short_s) / (2 * _PROBE_M)
        # The slowest autopilot of a flight with many stops may not be that of one with few.
        stop_s = (predict_round_trip_s(*np.arange(1, 12) / 11 * 2 * _PROBE_M) - long_s) / 10
        return cls(
            altitude_m,
            speed_mps,
            pace_s_per_m,
            stop_s,
            stop_s * any(dynamics.model == "dji" for dynamics in models),
            short_s - 2 * _PROBE_M * pace_s_per_m - stop_s,
            1 / min(dynamics.climb_rate_mps for dynamics in models),
            1 / min(dynamics.descent_rate_mps for dynamics in models),
        )

    def estimate_vertical_s(self, rises_m: Floats) -> Floats:
        return np.maximum(rises_m * self.climb_s_per_m, -rises_m * self.descent_s_per_m)

    def estimate_flight_s(self, waypoints_m: Floats, is_stop: Mask, pad_m: float) -> float:
        """Return the time from take-off to touchdown on a pad at the altitude `pad_m`."""
        moves_m = np.diff(waypoints_m, axis=0)
        level_s = np.hypot(*moves_m[:, :2].T) * self.pace_s_per_m
        legs_s = np.maximum(level_s, self.estimate_vertical_s(moves_m[:, 2])).sum()
        stops_s = np.where(is_stop[1:-1], self.stop_s, self.passing_s).sum()
        excesses_m = waypoints_m[[0, -1], 2] - pad_m - self.altitude_m
        ends_s = excesses_m @ [self.climb_s_per_m, self.descent_s_per_m]
        return float(self.fixed_s + ends_s + legs_s + stops_s)
