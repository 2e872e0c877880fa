"""A virtual drone's scanning lidar and ADS-B receiver, as the MAVLink messages that they send."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from pymavlink.dialects.v20 import common as mav

from wingline.avoidance.range_scan import scan_shapes
from wingline.avoidance.state import SECTOR_COUNT
from wingline.geo.airspace import AirspaceMap
from wingline.geo.airspace.obstacles import UNBOUNDED_M
from wingline.geo.arrays import Floats
from wingline.geo.geodesy import LocalFrame
from wingline.mavlink.control.state import Vector

SCAN_INTERVAL_S = 0.1

_ADSB_INTERVAL_S = 1.0
_MIN_RANGE_CM, _MAX_RANGE_CM = 20, 3000
_RANGE_SIGMA_M, _DROPOUT_PROBABILITY = 0.1, 0.02
_AIRCRAFT_RADIUS_M, _AIRCRAFT_HEIGHT_M = 0.5, 1.0
_INTRUDER_SPEED_MPS, _INTRUDER_LEAD_S = 12.0, 25.0
_ADSB_FLAGS = (
    mav.ADSB_FLAGS_VALID_COORDS
    | mav.ADSB_FLAGS_VALID_ALTITUDE
    | mav.ADSB_FLAGS_VALID_HEADING
    | mav.ADSB_FLAGS_VALID_VELOCITY
    | mav.ADSB_FLAGS_VALID_CALLSIGN
    | mav.ADSB_FLAGS_SIMULATED
)


class Mast(NamedTuple):
    """An unmapped cylinder that spans every altitude."""

    east_m: float
    north_m: float
    radius_m: float


class VirtualIntruder(NamedTuple):
    """An unmanned aircraft that flies straight, and is at `position_m` at `time_s`."""

    time_s: float
    position_m: Vector
    velocity_mps: Vector

    def get_position_m(self, time_s: float) -> Floats:
        return np.multiply(self.velocity_mps, time_s - self.time_s) + self.position_m


def aim_intruder(
    time_s: float, position_m: Vector, velocity_mps: Vector, angle_rad: float = math.pi
) -> VirtualIntruder:
    """Return an intruder on a collision course, at `angle_rad` from the vehicle's own course."""
    course_rad = math.atan2(velocity_mps[1], velocity_mps[0]) + angle_rad
    east_m, north_m = np.multiply(velocity_mps[:2], _INTRUDER_LEAD_S) + position_m[:2]
    return VirtualIntruder(
        time_s + _INTRUDER_LEAD_S,
        (east_m, north_m, position_m[2]),
        (_INTRUDER_SPEED_MPS * math.cos(course_rad), _INTRUDER_SPEED_MPS * math.sin(course_rad), 0),
    )


class SensedWorld:
    """What the sensors see: the map's obstacles, `masts` and `intruders`, in the plan's frame."""

    def __init__(self, frame: LocalFrame, airspace: AirspaceMap, masts: Sequence[Mast]) -> None:
        self.frame, self.masts = frame, list(masts)
        self.intruders: list[VirtualIntruder] = []
        # Both arrays have rows of a shape, its base and its top. Fences have no top.
        walls_m: list[list[float]] = []
        for prism in airspace.prisms:
            if prism.top_m < UNBOUNDED_M and not (prism.is_base_relative or prism.is_top_relative):
                for ring in shapely.get_parts(prism.shape.boundary):
                    points_m = shapely.get_coordinates(ring)
                    edges_m = np.hstack([points_m[:-1], points_m[1:]]).tolist()
                    walls_m += [[*edge_m, prism.base_m, prism.top_m] for edge_m in edges_m]
        self._walls_m = np.reshape(walls_m, (-1, 6))
        cylinders_m = [
            (f.east_m, f.north_m, f.top_radius_m, f.base_m, f.base_m + f.height_m)
            for f in airspace.frustums
        ]
        cylinders_m += [(*mast, -UNBOUNDED_M, UNBOUNDED_M) for mast in masts]
        self._cylinders_m = np.reshape(cylinders_m, (-1, 5))

    def scan_ranges_m(self, position_m: Vector, aircraft_m: Sequence[Vector | Floats]) -> Floats:
        """Return the exact level scan from `position_m`, anticlockwise from east."""
        east_m, north_m, up_m = map(float, position_m)
        bodies_m = [
            (x, y, _AIRCRAFT_RADIUS_M, z - _AIRCRAFT_HEIGHT_M, z + _AIRCRAFT_HEIGHT_M)
            for x, y, z in aircraft_m
        ]
        circles_m, segments_m = (
            np.ascontiguousarray(rows[(rows[:, -2] <= up_m) & (up_m <= rows[:, -1]), :-2], float)
            for rows in (np.vstack([self._cylinders_m, *bodies_m]), self._walls_m)
        )
        ranges_m = np.full(SECTOR_COUNT, np.inf)
        scan_shapes(ranges_m, east_m, north_m, circles_m, segments_m, _MAX_RANGE_CM / 100)
        return ranges_m


class VirtualSensors:
    """One drone's sensors. The lidar is level, turns with the nose, and has noise and dropouts."""

    def __init__(self, world: SensedWorld, seed: int | Sequence[int]) -> None:
        self.is_lidar_working = True
        self._world, self._rng = world, np.random.default_rng(seed)
        self._adsb_time_s = -math.inf

    def create_messages(
        self, time_s: float, position_m: Vector, heading_deg: float, peers_m: Sequence[Vector]
    ) -> list[Any]:
        """Return OBSTACLE_DISTANCE and, once a second, an ADSB_VEHICLE for each intruder."""
        messages, intruders = [], self._world.intruders
        if self.is_lidar_working:
            aircraft_m: list[Vector | Floats] = [*peers_m]
            aircraft_m += [each.get_position_m(time_s) for each in intruders]
            ranges_m = self._world.scan_ranges_m(position_m, aircraft_m)
            messages.append(self._create_scan_message(time_s, ranges_m, heading_deg))
        if time_s - self._adsb_time_s >= _ADSB_INTERVAL_S:
            self._adsb_time_s = time_s
            messages += [self._create_adsb_message(time_s, *row) for row in enumerate(intruders, 1)]
        return messages

    def _create_scan_message(self, time_s: float, ranges_m: Floats, heading_deg: float) -> Any:
        step_deg = 360 // SECTOR_COUNT
        ranges_m = ranges_m + self._rng.normal(0, _RANGE_SIGMA_M, SECTOR_COUNT)
        ranges_m[self._rng.random(SECTOR_COUNT) < _DROPOUT_PROBABILITY] = np.inf
        sectors = (round((90 - heading_deg) / step_deg) - np.arange(SECTOR_COUNT)) % SECTOR_COUNT
        distances_cm = (100 * ranges_m[sectors]).clip(_MIN_RANGE_CM, _MAX_RANGE_CM + 1)
        return mav.MAVLink_obstacle_distance_message(
            round(time_s * 1e6),
            mav.MAV_DISTANCE_SENSOR_LASER,
            distances_cm.astype(int).tolist(),
            step_deg,
            _MIN_RANGE_CM,
            _MAX_RANGE_CM,
            frame=mav.MAV_FRAME_BODY_FRD,
        )

    def _create_adsb_message(self, time_s: float, number: int, intruder: VirtualIntruder) -> Any:
        position_m, (east_mps, north_mps, up_mps) = intruder.get_position_m(time_s), intruder[2]
        longitude_deg, latitude_deg = self._world.frame.to_degrees(position_m).tolist()
        return mav.MAVLink_adsb_vehicle_message(
            ICAO_address=number,
            lat=round(latitude_deg * 1e7),
            lon=round(longitude_deg * 1e7),
            altitude_type=mav.ADSB_ALTITUDE_TYPE_GEOMETRIC,
            altitude=round(position_m[2] * 1000),
            heading=round(100 * math.degrees(math.atan2(east_mps, north_mps))) % 36000,
            hor_velocity=round(100 * math.hypot(east_mps, north_mps)),
            ver_velocity=round(100 * up_mps),
            callsign=f"SIM{number}".encode(),
            emitter_type=mav.ADSB_EMITTER_TYPE_UAV,
            tslc=0,
            flags=_ADSB_FLAGS,
            squawk=0,
        )
