"""Compare a vehicle's parameters, fences and rally points with those that the check assumed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import shapely
from pymavlink.dialects.v20 import common as mav

from wingline.geo.geodesy import LocalFrame
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.mavlink.connection import Vehicle
from wingline.mavlink.mission_protocol import download_items
from wingline.mavlink.parameter_protocol import AutopilotParameter, read_parameters
from wingline.mavlink.parameters import AssumedParameter, list_assumed_parameters
from wingline.missions.checking.tracks import resolve_dynamics
from wingline.missions.formats import mavlink
from wingline.missions.interpreter import execute_mission
from wingline.missions.model import Mission, MissionCommand
from wingline.missions.settings import SafetyRules

_FLOAT32_TOLERANCE = 1e-6
# The bits of ArduPilot's FENCE_TYPE.
_MAX_ALTITUDE_FENCE, _CIRCLE_FENCE, POLYGON_FENCE_BIT, _MIN_ALTITUDE_FENCE = 1, 2, 4, 8
_ALTITUDE_FENCE_PARAMETERS = {
    _MIN_ALTITUDE_FENCE: "FENCE_ALT_MIN",
    _MAX_ALTITUDE_FENCE: "FENCE_ALT_MAX",
}
_ARDUPILOT_BRAKE_ACTION = 4
# FENCE_ALT_*_TP codes. Every other code is relative to home.
_ARDUPILOT_ALTITUDE_FRAMES = {0: AltitudeFrame.SEA_LEVEL, 3: AltitudeFrame.TERRAIN}
_PX4_HOLD_ACTION = 2  # Lower values of GF_ACTION do not stop the vehicle.
_FENCE_PARAMETERS = {
    "ardupilot": ("FENCE_ENABLE", "FENCE_TYPE", "FENCE_ACTION", "FENCE_AUTOENABLE"),
    "px4": ("GF_ACTION",),
}


@dataclass(frozen=True)
class AuditMismatch:
    """Writing `correction` resolves the mismatch. If it is None, the operator must."""

    description: str
    correction: AutopilotParameter | None = None


@dataclass
class AuditResult:
    """Corrections are safe to apply in the order of `mismatches`."""

    mismatches: list[AuditMismatch] = field(default_factory=list)
    unread_parameter_names: list[str] = field(default_factory=list)
    ignored_parameter_names: list[str] = field(default_factory=list)


def audit_vehicle(
    vehicle: Vehicle, mission: Mission, rules: SafetyRules, ignored_patterns: Sequence[str] = ()
) -> AuditResult:
    """Audit `vehicle` without changing it. `ignored_patterns` are parameter name globs."""
    return _Auditor(vehicle, mission, rules, ignored_patterns).run()


class _Auditor:
    def __init__(
        self,
        vehicle: Vehicle,
        mission: Mission,
        rules: SafetyRules,
        ignored_patterns: Sequence[str],
    ) -> None:
        self._vehicle, self._mission, self._rules = vehicle, mission, rules
        self._ignored_patterns = [pattern.upper() for pattern in ignored_patterns]
        self._dynamics = resolve_dynamics(vehicle.autopilot, rules)
        self._commands = {item.command for item in mission.items}
        self._parameters: dict[str, AutopilotParameter] = {}
        self._result = AuditResult()
        self._steps = execute_mission(mission, vehicle.autopilot).steps
        home = mission.home or GeoPoint(0, 0)
        self._frame = LocalFrame(home)
        points = [home, home, *(step.geo_point for step in self._steps if step.geo_point)]
        if MissionCommand.RETURN_TO_LAUNCH in self._commands:
            points.append(home)
        self._path_m = shapely.LineString([self._frame.to_local_point(point) for point in points])

    def run(self) -> AuditResult:
        autopilot = self._vehicle.autopilot
        has_return = MissionCommand.RETURN_TO_LAUNCH in self._commands
        # The failsafe's return is the operator's choice, unless `return_altitude_m` is set.
        assumed_parameters = [
            assumed
            for assumed in list_assumed_parameters(autopilot, self._dynamics)
            if has_return
            or not assumed.names[0][0].startswith("RTL_")
            or (self._rules.return_altitude_m and assumed.description == "return altitude")
        ]
        aliases = [[name for name, _ in assumed.names] for assumed in assumed_parameters]
        fence_names = _FENCE_PARAMETERS[autopilot]
        self._read_parameters([*aliases, *([name] for name in fence_names)])
        for assumed in assumed_parameters:
            self._check_assumption(assumed)
        if missing_names := [name for name in fence_names[:3] if name not in self._parameters]:
            # Firmware may be built without fences, which matters only if the mission has one.
            if self._mission.fences:
                self._record_unread(missing_names)
        elif autopilot == "px4":
            self._check_px4_fence()
        else:
            self._check_ardupilot_fence()
        if has_return and not self._mission.rally_points:
            self._check_stored_rally_points()
        return self._result

    def _read_parameters(self, aliases: Sequence[Sequence[str]]) -> None:
        requested = []
        for names in aliases:
            patterns = self._ignored_patterns
            if ignored := [name for name in names if any(fnmatchcase(name, p) for p in patterns)]:
                self._result.ignored_parameter_names.append(ignored[0])
            else:
                requested.append(names)
        self._parameters |= read_parameters(self._vehicle, requested)

    def _record_unread(self, names: Sequence[str]) -> None:
        ignored_names = self._result.ignored_parameter_names
        self._result.unread_parameter_names += [name for name in names if name not in ignored_names]

    def _add_mismatch(self, description: str, correction: AutopilotParameter | None = None) -> None:
        self._result.mismatches.append(AuditMismatch(description, correction))

    def _check_assumption(self, assumed: AssumedParameter) -> None:
        scales = dict(assumed.names)
        parameter = next((self._parameters[n] for n in scales if n in self._parameters), None)
        if parameter is None:
            if scales.keys().isdisjoint(self._result.ignored_parameter_names):
                self._record_unread([assumed.names[0][0]])
            return
        scale = scales[parameter.name]
        minimum, maximum = assumed.minimum / scale, assumed.maximum / scale
        value = assumed.value / scale
        tolerance = abs(parameter.value) * _FLOAT32_TOLERANCE
        if minimum - tolerance <= parameter.value <= maximum + tolerance:
            return
        if math.isinf(maximum):
            expected = f"at least {minimum:g}"
        elif math.isclose(minimum + maximum, 2 * value):
            expected = f"{value:g}"
        else:
            expected = f"{minimum:g} to {maximum:g}"
        self._add_correction(parameter.name, value, assumed.description, expected)

    def _add_correction(
        self, name: str, value: float, description: str, expected: str = ""
    ) -> None:
        parameter = self._parameters[name]
        value = round(value) if parameter.is_integer else value
        expected = expected or f"{value:g}"
        message = f"{name} ({description}) is {parameter.value:g}, expected {expected}"
        self._add_mismatch(message, parameter._replace(value=value))

    def _check_px4_fence(self) -> None:
        is_enforced = self._parameters["GF_ACTION"].value >= _PX4_HOLD_ACTION
        if self._mission.fences and not is_enforced:
            self._add_correction("GF_ACTION", _PX4_HOLD_ACTION, "fence enforcement")
        if not (is_enforced or self._mission.fences):
            return
        self._read_parameters([["GF_MAX_HOR_DIST"], ["GF_MAX_VER_DIST"]])
        for name, required_m in (
            ("GF_MAX_HOR_DIST", self._compute_max_distance_m()),
            ("GF_MAX_VER_DIST", self._compute_altitude_range_m(AltitudeFrame.HOME)[1]),
        ):
            if name not in self._parameters or self._parameters[name].value > 0:  # 0 disables it.
                self._check_limit(name, required_m)
        self._check_stored_fences()

    def _check_ardupilot_fence(self) -> None:
        """Check the fence. The default FENCE_TYPE's 300 m circle and 100 m ceiling stay off."""
        names = self._parameters.keys() & _FENCE_PARAMETERS["ardupilot"]
        values = {name: int(self._parameters[name].value) for name in names}
        is_enabled = values["FENCE_ENABLE"] or values.get("FENCE_AUTOENABLE")
        will_enable = is_enabled or mav.MAV_CMD_DO_FENCE_ENABLE in self._commands
        active_types = values["FENCE_TYPE"] if will_enable else 0
        if self._mission.fences:
            if values["FENCE_TYPE"] != active_types | POLYGON_FENCE_BIT:
                self._add_correction("FENCE_TYPE", active_types | POLYGON_FENCE_BIT, "fence types")
            if not values["FENCE_ACTION"]:
                self._add_correction("FENCE_ACTION", _ARDUPILOT_BRAKE_ACTION, "fence action")
            if not is_enabled:
                self._add_correction("FENCE_ENABLE", 1, "fence enabled")
        elif not values["FENCE_ACTION"]:
            return
        if active_types & _CIRCLE_FENCE:
            self._read_parameters([["FENCE_RADIUS"]])
            self._check_limit("FENCE_RADIUS", self._compute_max_distance_m())
        for fence_type, name in _ALTITUDE_FENCE_PARAMETERS.items():
            if active_types & fence_type:
                self._read_parameters(
                    [[name], [f"{name}_TP"]]
                )  # The frame is a parameter since ArduCopter 4.7.
                code = self._parameters.get(f"{name}_TP", AutopilotParameter("", 1)).value
                frame = _ARDUPILOT_ALTITUDE_FRAMES.get(int(code), AltitudeFrame.HOME)
                is_maximum = fence_type == _MAX_ALTITUDE_FENCE
                min_m, max_m = self._compute_altitude_range_m(frame)
                self._check_limit(name, max_m if is_maximum else min_m, is_maximum)
        if active_types & POLYGON_FENCE_BIT:
            self._check_stored_fences()

    def _check_limit(self, name: str, extent_m: float, is_maximum: bool = True) -> None:
        """Check `extent_m` against the operator's limit `name`, which is never corrected."""
        if name not in self._parameters:
            self._record_unread([name])
            return
        limit_m = self._parameters[name].value
        if math.isnan(extent_m):
            reason = "but the mission's altitudes are in another frame"
        elif limit_m < extent_m if is_maximum else limit_m > extent_m:
            reason = f"but the mission needs {extent_m:.0f}"
        else:
            return
        self._add_mismatch(f"{name} (a fence) is {limit_m:g} m, {reason}")

    def _compute_max_distance_m(self) -> float:
        range_m = max(math.hypot(*point_m) for point_m in self._path_m.coords)
        return math.ceil(range_m + self._rules.position_error_m)

    def _compute_altitude_range_m(self, frame: AltitudeFrame) -> tuple[float, float]:
        """Return the min and max cruise altitude in `frame`, with margins; NaN if unknown."""
        altitudes = [
            step.geo_point.altitude
            for step in self._steps
            if step.geo_point and step.geo_point.altitude and step.action != "land"
        ]
        if MissionCommand.RETURN_TO_LAUNCH in self._commands:
            altitudes.append(Altitude(self._dynamics.return_altitude_m, AltitudeFrame.HOME))
        offsets_m = {AltitudeFrame.SEA_LEVEL: 0, AltitudeFrame.HOME: self._vehicle.altitude_m}
        frame_offset_m = offsets_m.get(frame, math.nan)
        heights_m = [
            meters if source == frame else meters + offsets_m.get(source, math.nan) - frame_offset_m
            for meters, source in altitudes
        ] or [0]
        if any(map(math.isnan, heights_m)):
            return math.nan, math.nan
        margin_m = self._rules.position_error_m
        return math.floor(min(heights_m) - margin_m), math.ceil(max(heights_m) + margin_m)

    def _check_stored_fences(self) -> None:
        """Check the vehicle's stored fences, which stay active if the mission has none."""
        if self._mission.fences:
            return
        stored = Mission("")
        items = download_items(self._vehicle, mav.MAV_MISSION_TYPE_FENCE)
        mavlink.add_item_rows(stored, [(i, mavlink.ItemRow(*item)) for i, item in enumerate(items)])
        corridor_m = self._path_m.buffer(max(self._rules.position_error_m, 0.01))
        for fence in stored.fences:
            shape_m = self._frame.convert_shapes_to_meters(fence.shape)
            if not (shape_m.covers(corridor_m) if fence.keep_in else shape_m.disjoint(corridor_m)):
                self._add_mismatch(
                    f"the mission crosses the vehicle's stored {fence.name}: clear it in a "
                    "ground station, or upload the mission with its own fence"
                )

    def _check_stored_rally_points(self) -> None:
        if count := len(download_items(self._vehicle, mav.MAV_MISSION_TYPE_RALLY)):
            self._add_mismatch(
                f"the mission's return may go to one of the vehicle's {count} stored rally "
                "points: clear them in a ground station"
            )
