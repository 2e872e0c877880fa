"""Convert a mission's steps into the flight model's waypoints, in local metres."""

import math

import numpy as np

from wingline.errors import InputError
from wingline.geo.geodesy import Floats
from wingline.geo.points import AltitudeFrame
from wingline.mavlink.autopilots import Dynamics
from wingline.mavlink.dynamics.legs import MAX_LEGS, EnuPoint, LocalWaypoint
from wingline.missions.checking.ground import GroundModel, resample_path
from wingline.missions.interpreter import MissionStep, has_unbounded_wait
from wingline.missions.model import Mission, MissionCommand

_AT_HOME_M = 0.5
_ARDUPILOT_RETURN_HOLD_S = 5.0  # RTL_LOIT_TIME.
_ARDUPILOT_RETURN_SLOPE = 3.0  # RTL_CONE_SLOPE.
_PX4_RETURN_CONE_M = 10.0  # RTL_MIN_DIST.
_PX4_RETURN_SLOPE = 2.0
_LOITER_COMMANDS = {command for command in MissionCommand if command.name.startswith("LOITER_")}


class WaypointBuilder:
    """Collects the waypoints of a multirotor that follows steps from `home_m`."""

    def __init__(
        self, mission: Mission, home_m: Floats, ground: GroundModel, dynamics: Dynamics
    ) -> None:
        self.waypoints: list[LocalWaypoint] = []
        self.landings_m: list[EnuPoint] = []
        self._mission, self._ground, self._dynamics = mission, ground, dynamics
        self._home_m: EnuPoint = tuple(home_m.tolist())
        self._position_m = self._home_m
        self._is_landed = True
        self._has_unbounded_delay = False

    def add_step(self, step: MissionStep, target_m: EnuPoint) -> None:
        waypoint = LocalWaypoint(target_m, step.speed_mps)._replace(
            climb_rate_mps=step.climb_rate_mps, descent_rate_mps=step.descent_rate_mps
        )
        if step.action == "wait":
            self._append(LocalWaypoint(self._position_m, hold_s=step.hold_s, action="wait"))
        elif step.action == "return":
            self._add_return(step)
        elif step.action == "land":
            self._add_landing(waypoint)
        else:
            self._add_flight(step, waypoint)
        if has_unbounded_wait(step.item, self._dynamics.model):
            if step.action != "wait" and self.waypoints:
                self.waypoints[-1] = self.waypoints[-1]._replace(requires_stop=True)
            self.mark_unbounded_delay()

    def mark_unbounded_delay(self) -> None:
        """Mark every later waypoint as having an unbounded delay."""
        self._has_unbounded_delay = True

    def _append(self, waypoint: LocalWaypoint) -> None:
        if self._has_unbounded_delay:
            waypoint = waypoint._replace(has_unbounded_delay=True)
        self.waypoints.append(waypoint)
        self._position_m = waypoint.position_m

    def _get_point_at(self, altitude_m: float) -> EnuPoint:
        return self._position_m[0], self._position_m[1], altitude_m

    def _add_flight(self, step: MissionStep, waypoint: LocalWaypoint) -> None:
        command, (turn_count, acceptance_m, radius_m, _) = step.item.command, step.item.params
        east_m, north_m, altitude_m = waypoint.position_m
        # In the air, PX4 takes a take-off item as an ordinary waypoint.
        is_takeoff = self._is_landed or (step.action == "takeoff" and self._dynamics.model != "px4")
        if is_takeoff:
            self._add_takeoff(waypoint)
            # ArduCopter climbs vertically, and ignores the take-off item's position.
            if step.action == "takeoff" and self._dynamics.model == "ardupilot":
                if altitude_m >= self._home_m[2]:
                    return
                waypoint = waypoint._replace(position_m=self._get_point_at(altitude_m))
                east_m, north_m, _ = waypoint.position_m
        is_px4_waypoint = command == MissionCommand.WAYPOINT and self._dynamics.model == "px4"
        if is_px4_waypoint and acceptance_m > 0:
            waypoint = waypoint._replace(acceptance_radius_m=acceptance_m)
        if (is_takeoff or command == MissionCommand.LOITER_TO_ALTITUDE) and not math.isclose(
            altitude_m, self._position_m[2], abs_tol=1e-3
        ):
            level_m = east_m, north_m, self._position_m[2]
            self._append(waypoint._replace(position_m=level_m, requires_stop=True))
        waypoint = waypoint._replace(hold_s=step.hold_s, requires_stop=command in _LOITER_COMMANDS)
        follows_terrain = step.item.frame == AltitudeFrame.TERRAIN and self._ground.terrains
        if command == MissionCommand.LOITER_TURNS and turn_count > 0:
            radius_m = 0 if math.isnan(radius_m) else radius_m
            turns = math.copysign(turn_count, radius_m)
            waypoint = waypoint._replace(
                action="orbit", orbit_radius_m=abs(radius_m), orbit_turns=turns
            )
        elif command == MissionCommand.SPLINE_WAYPOINT:
            waypoint = waypoint._replace(action="spline")
        elif follows_terrain and not is_takeoff:
            self._add_terrain_points(waypoint)
        self._append(waypoint)

    def _add_takeoff(self, waypoint: LocalWaypoint) -> None:
        if self._is_landed and self.landings_m:
            # An autopilot may disarm on landing, and continue only when the pilot restarts it.
            self.mark_unbounded_delay()
        minimum_m = self._home_m[2] + (self._mission.takeoff_height_m or -math.inf)
        altitude_m = max(waypoint.position_m[2], minimum_m, self._position_m[2])
        self._append(waypoint._replace(position_m=self._get_point_at(altitude_m), action="takeoff"))
        self._is_landed = False

    def _add_terrain_points(self, waypoint: LocalWaypoint) -> None:
        ends_m = np.array([self._position_m, waypoint.position_m])
        ends_m[:, 2] -= self._ground.require_elevations_m(ends_m)
        points_m = resample_path(ends_m, self._ground.sample_spacing_m)
        points_m[:, 2] += self._ground.require_elevations_m(points_m)
        if len(self.waypoints) + len(points_m) > MAX_LEGS:
            raise InputError(f"the flight is over the limit of {MAX_LEGS:,} terrain samples")
        sample = waypoint._replace(action="terrain", hold_s=0, requires_stop=False)
        for point_m in points_m[1:-1].tolist():
            self._append(sample._replace(position_m=tuple(point_m)))

    def _add_return(self, step: MissionStep) -> None:
        """PX4 and ArduCopter return at their default speed, not at the mission's."""
        model, height_m = self._dynamics.model, self._mission.return_height_m
        height_m = self._dynamics.return_altitude_m if height_m is None else height_m
        speed_mps = step.speed_mps if model == "dji" else None
        hold_s, range_m = 0.0, math.dist(self._position_m[:2], self._home_m[:2])
        if model == "px4" and range_m <= _PX4_RETURN_CONE_M:
            height_m = min(height_m, _PX4_RETURN_SLOPE * range_m)
        elif model == "ardupilot":
            height_m = min(height_m, _ARDUPILOT_RETURN_SLOPE * range_m)
            hold_s = _ARDUPILOT_RETURN_HOLD_S
        altitude_m = max(self._home_m[2] + height_m, self._position_m[2])
        self._append(LocalWaypoint(self._get_point_at(altitude_m), action="return"))
        self._append(LocalWaypoint((*self._home_m[:2], altitude_m), speed_mps, hold_s, "return"))
        self._add_landing(LocalWaypoint(self._home_m))

    def _add_landing(self, waypoint: LocalWaypoint) -> None:
        east_m, north_m, _ = waypoint.position_m
        ground_m = float(self._ground.sample_elevations_m(np.array([east_m, north_m])))
        if math.isnan(ground_m) or math.dist((east_m, north_m), self._home_m[:2]) < _AT_HOME_M:
            ground_m = self._home_m[2]
        if math.dist((east_m, north_m), self._position_m[:2]) > 1e-3:
            above_m = east_m, north_m, self._position_m[2]
            self._append(waypoint._replace(position_m=above_m, action="approach"))
        self._append(waypoint._replace(position_m=(east_m, north_m, ground_m), action="land"))
        self.landings_m.append(self._position_m)
        self._is_landed = True
