"""The margins that the planner adds to the rules' position error."""

from wingline.mavlink.dynamics.legs import LocalWaypoint
from wingline.mavlink.dynamics.motion import MotionEnvelope, predict_motion
from wingline.missions.checking.tracks import resolve_dynamics
from wingline.missions.flight.export import list_autopilot_models
from wingline.missions.settings import FlightSettings

# Kept from walls, fences, zones and the ceiling wherever it fits. It covers unstated wind:
# in 5 m/s, PX4 is up to 5 m off its path, against the default position error of 2.
EXTRA_CLEARANCE_M = 3.0
_MIN_SLOPE_MARGIN_M = 10.0  # PX4 overshoots a sloped leg by this much in that wind.


def compute_overshoot_m(speed_mps: float, settings: FlightSettings) -> float:
    """Return the maximum modelled deviation from a level leg between two stops."""
    stops = [LocalWaypoint((east_m, 0, 0), speed_mps, hold_s=10) for east_m in (1000, 2000)]
    return _compute_radius_m(stops, settings)


def compute_takeoff_drift_m(settings: FlightSettings) -> float:
    """Return the maximum modelled horizontal drift during take-off."""
    return _compute_radius_m([LocalWaypoint((0, 0, 30), action="takeoff")], settings)


def compute_slope_margin_m(settings: FlightSettings) -> float:
    """Return the vertical margin to keep above and below the ends of a sloped leg."""
    climb = [LocalWaypoint((1000, 0, 1), hold_s=1)]
    overshoot_m = max(e.max_altitudes_m.max() for e in _predict_envelopes(climb, settings)) - 1
    return max(float(overshoot_m) + 1, _MIN_SLOPE_MARGIN_M)


def _compute_radius_m(waypoints: list[LocalWaypoint], settings: FlightSettings) -> float:
    return max(float(e.radii_m.max()) for e in _predict_envelopes(waypoints, settings))


def _predict_envelopes(
    waypoints: list[LocalWaypoint], settings: FlightSettings
) -> list[MotionEnvelope]:
    return [
        predict_motion((0, 0, 0), waypoints, resolve_dynamics(model, settings)).envelope
        for model in list_autopilot_models(settings)
    ]
