"""Range scans and ADS-B traffic in the plan's frame, from one vehicle's MAVLink messages."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pymavlink.dialects.v20 import common as mav

from wingline.avoidance.state import SECTOR_COUNT, SECTOR_WIDTH_RAD
from wingline.geo.arrays import Floats
from wingline.mavlink.control.monitor import VehicleMonitor
from wingline.mavlink.control.state import Vector

# OBSTACLE_DISTANCE is forwarded at the sensor's own rate. ArduPilot sends one aircraft at a time.
PROXIMITY_RATES_HZ = {"DISTANCE_SENSOR": 10, "ADSB_VEHICLE": 20}
SCAN_TIMEOUT_S = 0.5
INTRUDER_TIMEOUT_S = 10.0

_HEALTH_TIMEOUT_S = 1.5  # SYS_STATUS arrives at 1 Hz.
_MAX_SENSOR_COUNT, _MAX_READING_COUNT, _MAX_INTRUDER_COUNT = 32, 128, 256
_UNKNOWN_CM = 0xFFFF
_INVALID_SIGNAL_QUALITY = 1
_NORTH_FRAMES = mav.MAV_FRAME_GLOBAL, mav.MAV_FRAME_LOCAL_NED
_MAX_MOUNT_SLOPE = math.sin(math.radians(20))
# ArduPilot reduces its proximity sensors to eight faces of 45 degrees, with these ids.
_FACE_IDS, _FACE_WIDTH_RAD = range(10, 18), math.pi / 4
_DATABASE_CALLSIGN = "OA_DB"  # ArduPilot sends its obstacle database as ADSB_VEHICLE.
_SECTOR_BEARINGS_RAD = math.pi / 2 - np.arange(SECTOR_COUNT) * SECTOR_WIDTH_RAD


class RangeScan(NamedTuple):
    """Each array has a value for each of 72 sectors, anticlockwise from east."""

    ranges_m: Floats  # `inf` is no return, and NaN is unknown.
    max_ranges_m: Floats  # 0 where the range is unknown.
    slopes: Floats  # The sine of the elevation of a beam that tilts with the airframe.
    beam_ids: NDArray[np.intp]  # Equal for the sectors that one wide beam covers.
    measured_s: float


class Intruder(NamedTuple):
    icao_address: int
    callsign: str
    position_m: Vector  # Up is NaN if the altitude is unknown.
    velocity_mps: Vector
    is_unmanned: bool
    has_gnss_altitude: bool


class Surroundings(NamedTuple):
    scan: RangeScan | None = None  # None if a range sensor is stale.
    intruders: tuple[Intruder, ...] = ()  # Extrapolated to the present.


class _Beams(NamedTuple):
    angles_rad: Floats  # Clockwise from the nose or, with `is_north_aligned`, from north.
    ranges_m: Floats
    width_rad: float
    max_range_m: float
    is_north_aligned: bool = False


class _Sensor(NamedTuple):
    component_id: int
    sensor_id: int  # -1 for OBSTACLE_DISTANCE, and the first of `_FACE_IDS` for all faces.
    is_summary: bool  # The autopilot's own reduction of other sensors.


class ProximityMonitor:
    """The caller passes only the messages of the vehicle's own system, from any component."""

    def __init__(self, monitor: VehicleMonitor) -> None:
        self.rejection_reason = ""  # Why the last unusable scan was dropped.
        self._monitor = monitor
        self._received_s: dict[_Sensor, float] = {}
        self._readings: dict[tuple[_Sensor, int], RangeScan] = {}  # By the first beam's angle.
        self._face_ids, self._face_range_m = {_FACE_IDS[0]}, 0.0
        self._aircraft: dict[int, tuple[float, Any]] = {}

    @property
    def has_range_sensor(self) -> bool:
        """Whether a level range sensor has ever reported."""
        return bool(self._received_s or self.rejection_reason)

    def handle_message(self, message: Any, now_s: float) -> None:
        match message.get_type():
            case "OBSTACLE_DISTANCE":
                is_autopilot = message.get_srcComponent() == mav.MAV_COMP_ID_AUTOPILOT1
                sensor = _Sensor(message.get_srcComponent(), -1, is_autopilot)
                self._store_beams(sensor, self._parse_obstacle_distance(message), now_s)
            case "DISTANCE_SENSOR":
                self._handle_distance_sensor(message, now_s)
            case "ADSB_VEHICLE":
                self._store_aircraft(message, now_s)

    def get_surroundings(self, now_s: float) -> Surroundings:
        return Surroundings(self.get_scan(now_s), self._list_intruders(now_s))

    def get_scan(self, now_s: float) -> RangeScan | None:
        """Merge the fresh readings. Return None if a sensor that has reported is now silent."""
        self._drop_stale_readings(now_s)
        clear_faces = self._get_clear_faces(now_s)
        has_direct_sensor = not all(sensor.is_summary for sensor in self._received_s)
        for sensor, received_s in self._received_s.items():
            is_optional = sensor.is_summary and (has_direct_sensor or clear_faces)
            if now_s - received_s > SCAN_TIMEOUT_S and not is_optional:
                return None
        direct = [scan for (sensor, _), scan in self._readings.items() if not sensor.is_summary]
        summaries = [scan for (sensor, _), scan in self._readings.items() if sensor.is_summary]
        return _merge_scans(direct, summaries + clear_faces)

    def _parse_obstacle_distance(self, message: Any) -> _Beams | None:
        is_ardupilot = self._monitor.autopilot == "ardupilot"
        step_deg = message.increment_f or message.increment
        # ArduPilot ignores `frame`, so a sensor that was set up for it may mislabel its scan.
        frames = (mav.MAV_FRAME_BODY_FRD, *(() if is_ardupilot else _NORTH_FRAMES))
        if message.frame not in frames:
            self.rejection_reason = f"OBSTACLE_DISTANCE has frame={message.frame}, not BODY_FRD"
            return None
        if not (1e-3 < abs(step_deg) <= 360 and abs(message.angle_offset) <= 360):
            self.rejection_reason = (
                f"OBSTACLE_DISTANCE has increment={step_deg:g} and "
                f"angle_offset={message.angle_offset:g}"
            )
            return None
        distances_cm = np.array(message.distances[: round(360 / abs(step_deg))], float)
        is_unknown = distances_cm == _UNKNOWN_CM
        if is_ardupilot:  # Its sensors send 0 for an invalid reading. The standard means contact.
            is_unknown |= distances_cm < max(message.min_distance, 1)
        if is_unknown.all():
            return None
        ranges_m = np.where(distances_cm < message.max_distance, distances_cm / 100, np.inf)
        return _Beams(
            np.radians(message.angle_offset + step_deg * np.arange(len(distances_cm))),
            np.where(is_unknown, np.nan, ranges_m),
            math.radians(abs(step_deg)),
            message.max_distance / 100,
            message.frame in _NORTH_FRAMES,
        )

    def _handle_distance_sensor(self, message: Any, now_s: float) -> None:
        if (angle_rad := _get_mount_angle_rad(message)) is None:
            return
        distance_cm, max_range_m = message.current_distance, message.max_distance / 100
        range_m = distance_cm / 100 if distance_cm < message.max_distance else math.inf
        is_invalid = message.signal_quality == _INVALID_SIGNAL_QUALITY
        if is_invalid or distance_cm < max(message.min_distance, 1):
            range_m = math.nan
        sensor = _Sensor(message.get_srcComponent(), message.id, False)
        width_rad = message.horizontal_fov if 0 < message.horizontal_fov <= math.pi else 0.0
        if (
            self._monitor.autopilot == "ardupilot"
            and sensor.component_id == mav.MAV_COMP_ID_AUTOPILOT1
            and message.id in _FACE_IDS
        ):
            sensor, width_rad = _Sensor(sensor.component_id, _FACE_IDS[0], True), _FACE_WIDTH_RAD
            self._face_ids.add(message.id)
            self._face_range_m = max_range_m
        beams = _Beams(np.array([angle_rad]), np.array([range_m]), width_rad, max_range_m)
        self._store_beams(sensor, beams, now_s)

    def _get_clear_faces(self, now_s: float) -> list[RangeScan]:
        """ArduPilot sends no face while none has a return, so its health flag stands for them."""
        status = self._monitor.get_message("SYS_STATUS", now_s, _HEALTH_TIMEOUT_S)
        if not (self._face_range_m and status):
            return []
        flags = status.onboard_control_sensors_enabled & status.onboard_control_sensors_health
        if not flags & mav.MAV_SYS_STATUS_SENSOR_PROXIMITY:
            return []
        angles_rad = (np.array(list(self._face_ids)) - _FACE_IDS[0]) * _FACE_WIDTH_RAD
        ranges_m = np.full(len(angles_rad), np.inf)
        beams = _Beams(angles_rad, ranges_m, _FACE_WIDTH_RAD, self._face_range_m)
        return [scan] if (scan := self._convert_to_scan(beams, now_s)) else []

    def _store_beams(self, sensor: _Sensor, beams: _Beams | None, now_s: float) -> None:
        is_full = sensor not in self._received_s and len(self._received_s) >= _MAX_SENSOR_COUNT
        if beams is None or is_full:
            return
        self._received_s[sensor] = now_s
        if len(self._readings) >= _MAX_READING_COUNT:
            self._drop_stale_readings(now_s)
        key = sensor, round(math.degrees(beams.angles_rad[0]))
        has_room = key in self._readings or len(self._readings) < _MAX_READING_COUNT
        if has_room and (scan := self._convert_to_scan(beams, now_s)):
            self._readings[key] = scan

    def _drop_stale_readings(self, now_s: float) -> None:
        self._readings = {
            key: scan
            for key, scan in self._readings.items()
            if now_s - scan.measured_s <= SCAN_TIMEOUT_S
        }

    def _convert_to_scan(self, beams: _Beams, now_s: float) -> RangeScan | None:
        attitude = self._monitor.get_message("ATTITUDE", now_s, SCAN_TIMEOUT_S)
        if not (attitude and math.isfinite(attitude.roll + attitude.pitch + attitude.yaw)):
            return None
        bearings_rad = beams.angles_rad + (0 if beams.is_north_aligned else attitude.yaw)
        gaps_rad = abs((bearings_rad[:, None] - _SECTOR_BEARINGS_RAD + np.pi) % math.tau - np.pi)
        is_covered = gaps_rad <= max(beams.width_rad, SECTOR_WIDTH_RAD) / 2 + 1e-4
        ranges_m, beam_ids = _select_nearest(np.where(is_covered, beams.ranges_m[:, None], np.nan))
        body_rad = _SECTOR_BEARINGS_RAD - attitude.yaw
        slopes = math.sin(attitude.pitch) * np.cos(body_rad)
        slopes -= math.sin(attitude.roll) * math.cos(attitude.pitch) * np.sin(body_rad)
        max_ranges_m = np.where(np.isnan(ranges_m), 0.0, beams.max_range_m)
        return RangeScan(ranges_m, max_ranges_m, slopes, beam_ids, now_s)

    def _store_aircraft(self, message: Any, now_s: float) -> None:
        has_position = abs(message.lat) <= 90e7 and abs(message.lon) <= 180e7
        if not (has_position and message.flags & mav.ADSB_FLAGS_VALID_COORDS):
            return
        if message.callsign != _DATABASE_CALLSIGN:
            self._aircraft.pop(message.ICAO_address, None)
            self._aircraft[message.ICAO_address] = now_s - message.tslc, message
        if len(self._aircraft) > _MAX_INTRUDER_COUNT:
            del self._aircraft[next(iter(self._aircraft))]  # The least recently heard.

    def _list_intruders(self, now_s: float) -> tuple[Intruder, ...]:
        frame, up_offset_m = self._monitor.plan_frame, self._monitor.up_offset_m
        fresh = [row for row in self._aircraft.values() if now_s - row[0] <= INTRUDER_TIMEOUT_S]
        if not (fresh and frame) or up_offset_m is None:
            return ()
        points_m = frame.to_meters([(message.lon / 1e7, message.lat / 1e7) for _, message in fresh])
        return tuple(
            _parse_intruder(message, east_m, north_m, up_offset_m, now_s - measured_s)
            for (measured_s, message), (east_m, north_m) in zip(
                fresh, points_m.tolist(), strict=True
            )
            if math.isfinite(east_m + north_m)
        )


def _get_mount_angle_rad(message: Any) -> float | None:
    """Return a DISTANCE_SENSOR's direction, clockwise from the nose, or None if it is not level."""
    if message.orientation <= mav.MAV_SENSOR_ROTATION_YAW_315:
        return float(message.orientation * math.pi / 4)
    if message.orientation == mav.MAV_SENSOR_ROTATION_PITCH_180:
        return math.pi
    if message.orientation == mav.MAV_SENSOR_ROTATION_CUSTOM:
        w, x, y, z = message.quaternion
        is_unit = abs(math.hypot(w, x, y, z) - 1) < 0.01
        if is_unit and abs(2 * (x * z - w * y)) < _MAX_MOUNT_SLOPE:
            return math.atan2(2 * (x * y + w * z), 1 - 2 * (y * y + z * z))
    return None


def _select_nearest(ranges_m: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """Return each column's least known range, and its row."""
    rows = np.where(np.isnan(ranges_m), np.inf, np.minimum(ranges_m, 1e9)).argmin(axis=0)
    return ranges_m[rows, np.arange(SECTOR_COUNT)], rows


def _merge_scans(direct: list[RangeScan], summaries: list[RangeScan]) -> RangeScan | None:
    """Return the nearest returns. `summaries` fill only the sectors that `direct` leave unknown."""
    if len(scans := direct + summaries) < 2:
        return next(iter(scans), None)
    ranges_m = np.array([scan.ranges_m for scan in scans])
    ranges_m[len(direct) :, ~np.isnan(ranges_m[: len(direct)]).all(axis=0)] = np.nan
    nearest_m, rows = _select_nearest(ranges_m)
    cells = rows, np.arange(SECTOR_COUNT)
    return RangeScan(
        nearest_m,
        np.max([scan.max_ranges_m for scan in scans] * ~np.isnan(ranges_m), axis=0),
        np.array([scan.slopes for scan in scans])[cells],
        np.array([scan.beam_ids for scan in scans])[cells] + rows * SECTOR_COUNT,
        min(scans[row].measured_s for row in set(rows.tolist())),
    )


def _parse_intruder(
    message: Any, east_m: float, north_m: float, up_offset_m: float, age_s: float
) -> Intruder:
    east_mps = north_mps = up_mps = 0.0
    if message.flags & mav.ADSB_FLAGS_VALID_VELOCITY:
        up_mps = message.ver_velocity / 100  # PX4 drops ADSB_FLAGS_VERTICAL_VELOCITY_VALID.
        if message.flags & mav.ADSB_FLAGS_VALID_HEADING:
            course_rad, speed_mps = math.radians(message.heading / 100), message.hor_velocity / 100
            east_mps, north_mps = speed_mps * math.sin(course_rad), speed_mps * math.cos(course_rad)
    has_altitude = message.flags & mav.ADSB_FLAGS_VALID_ALTITUDE
    up_m = message.altitude / 1000 + up_offset_m if has_altitude else math.nan
    return Intruder(
        message.ICAO_address,
        message.callsign.strip() if message.flags & mav.ADSB_FLAGS_VALID_CALLSIGN else "",
        (east_m + east_mps * age_s, north_m + north_mps * age_s, up_m + up_mps * age_s),
        (east_mps, north_mps, up_mps),
        message.emitter_type == mav.ADSB_EMITTER_TYPE_UAV,
        message.altitude_type == mav.ADSB_ALTITUDE_TYPE_GEOMETRIC,
    )
