"""Interpret a mission's items as an autopilot does: as steps with positions, speeds and holds."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Literal, NamedTuple

from wingline.errors import InputError
from wingline.geo.geodesy import validate_geo_point
from wingline.geo.points import Altitude, GeoPoint
from wingline.mavlink.autopilots import DynamicsModel
from wingline.missions.model import CanonicalItem, Mission, MissionCommand, UnknownFact

MAX_EXECUTED_ITEMS = 200_000

StepAction = Literal["takeoff", "fly", "land", "return", "wait"]

ACTIONS_BY_COMMAND: dict[int, StepAction] = {
    MissionCommand.WAYPOINT: "fly",
    MissionCommand.LOITER_UNLIMITED: "fly",
    MissionCommand.LOITER_TURNS: "fly",
    MissionCommand.LOITER_TIME: "fly",
    MissionCommand.LOITER_TO_ALTITUDE: "fly",
    MissionCommand.SPLINE_WAYPOINT: "fly",
    MissionCommand.TAKEOFF: "takeoff",
    MissionCommand.VTOL_TAKEOFF: "takeoff",
    MissionCommand.LAND: "land",
    MissionCommand.VTOL_LAND: "land",
}
_STEP_COMMANDS = {*ACTIONS_BY_COMMAND, MissionCommand.DELAY, MissionCommand.RETURN_TO_LAUNCH}
_HOLD_COMMANDS = {
    MissionCommand.WAYPOINT,
    MissionCommand.LOITER_TIME,
    MissionCommand.SPLINE_WAYPOINT,
    MissionCommand.DELAY,
}
_MODELLED_COMMANDS = frozenset(MissionCommand)
_REGION_OF_INTEREST = 80
_LAST_NAVIGATION_COMMAND = 95
# Set home, reposition, go around, jump to a tag, scripted flight, timed attitude.
_OTHER_MOVING_COMMANDS = {179, 191, 192, 601, 42702, 42703}
# Delay, altitude, distance, yaw and gate. Each postpones the non-navigation items after it.
_CONDITION_COMMANDS = {112, 113, 114, 115, 4501}
# These are known to leave the path and its timing unchanged.
_PASSIVE_COMMANDS = {
    *_CONDITION_COMMANDS,
    *(_REGION_OF_INTEREST, 195, 196, 197, 198, 201),  # Regions of interest.
    *(181, 182, 183, 184, 187, 211, 216),  # Relays, servos, actuators, gripper, sprayer.
    *(188, 189, 207, 600),  # Return path and landing markers, fence enable, jump tag.
    *(200, 202, 203, 206, 214, 260, 530, 531, 532, 534, 2000, 2001, 2003, 2500, 2501),  # Cameras.
    *(204, 205, 1000, 1001),  # Gimbals.
}
_CLIMB_SPEED_TYPE, _DESCENT_SPEED_TYPE = 2, 3
_DEFAULT_SPEED = -2
# Laps of an endless loop to execute, so that both corners of its closing leg are covered.
_ENDLESS_LAP_COUNT = 3


@dataclass(frozen=True)
class MissionStep:
    """One move or wait. `geo_point` is None for a wait or a return. An unset speed is None."""

    item_number: int
    action: StepAction
    item: CanonicalItem
    geo_point: GeoPoint | None = None
    speed_mps: float | None = None
    climb_rate_mps: float | None = None
    descent_rate_mps: float | None = None
    hold_s: float = 0
    payload_commands: tuple[CanonicalItem, ...] = ()  # Those between this step and the next.

    @property
    def arrival_s(self) -> float | None:
        return self.item.arrival_s


class MissionExecution(NamedTuple):
    """The steps in execution order. Those from `repeat_index` on repeat indefinitely."""

    steps: list[MissionStep]
    repeat_index: int | None


def list_steps_in_file_order(mission: Mission) -> list[MissionStep]:
    """List each step once, without following jumps."""
    return list(_generate_steps(mission, enumerate(mission.items), mission.autopilot))


def find_first_geo_point(mission: Mission) -> GeoPoint | None:
    """Return the position of the first step that has one, in file order."""
    steps = _generate_steps(mission, enumerate(mission.items), mission.autopilot)
    return next((step.geo_point for step in steps if step.geo_point), None)


def list_initial_commands(mission: Mission) -> list[CanonicalItem]:
    """List the payload items before the first step."""
    items = takewhile(lambda item: not _is_step(item), mission.items)
    return [item for item in items if item.command not in _MODELLED_COMMANDS]


def list_executed_steps(mission: Mission) -> list[MissionStep]:
    """List the steps in execution order. Raise `InputError` unless they are a finite route."""
    if reasons := _list_item_reasons(mission, _explain_not_a_route):
        raise InputError(f"{mission.name} is not a fixed route: {'; '.join(reasons[:3])}")
    return execute_mission(mission, mission.autopilot).steps


def execute_mission(mission: Mission, model: DynamicsModel | None) -> MissionExecution:
    """Execute the items as `model` does or, if it is None, as the MAVLink standard specifies."""
    if reasons := mission.unknown_path_reasons:
        raise InputError(f"the path of {mission.name} is not known: {'; '.join(reasons[:3])}")
    items, repeat_position = _list_executed_items(mission, model)
    steps = list(_generate_steps(mission, items, model))
    if repeat_position is None:
        return MissionExecution(steps, None)
    return MissionExecution(steps, sum(_is_step(item) for _, item in items[:repeat_position]))


def has_unbounded_wait(item: CanonicalItem, model: DynamicsModel | None) -> bool:
    """Return whether the vehicle waits for the pilot or for a time of day at this item."""
    if item.command == MissionCommand.DELAY:
        return not item.params[0] >= 0 or (item.params[0] == 0 and model == "ardupilot")
    return not item.autocontinue and item.command in ACTIONS_BY_COMMAND


def inspect_mission_items(mission: Mission) -> list[str]:
    """Extend `mission.unknown_path_reasons`, and return warnings for whatever the steps omit."""
    explain = partial(_explain_unknown_path, item_count=len(mission.items))
    mission.unknown_path_reasons += _list_item_reasons(mission, explain)
    warnings = list(mission.unknown_path_reasons)
    commands = Counter(item.command for item in mission.items)
    if other_commands := sorted(set(commands) - _MODELLED_COMMANDS):
        counts = ", ".join(f"{command} (x{commands[command]})" for command in other_commands)
        warnings.append(f"these MAVLink commands are not part of the path: {counts}")
    datum = mission.home.altitude if mission.home else None
    for step in list_steps_in_file_order(mission):
        altitude = step.geo_point.altitude if step.geo_point and step.action != "land" else None
        if altitude and datum and altitude.frame == datum.frame and altitude < datum:
            depth_m = datum.meters - altitude.meters
            warnings.append(
                f"item {step.item_number} is {depth_m:.0f} m below home: check its altitude frame, "
                f"{altitude.frame.value}"
            )
            break
    return warnings


def list_command_unknowns(mission: Mission) -> list[UnknownFact]:
    """List the items that are not modelled and that may change the path or its timing."""
    unknowns: dict[int, UnknownFact] = {}
    is_postponed = False
    for item_number, item in enumerate(mission.items, 1):
        subject = f"item {item_number} of {mission.name}"
        if item.command not in _MODELLED_COMMANDS and item.command not in _PASSIVE_COMMANDS:
            text = f"{subject} is MAVLink command {item.command}, whose effect is not modelled"
            unknowns.setdefault(item.command, UnknownFact(text))
        elif item.command == MissionCommand.CHANGE_SPEED and is_postponed:
            text = f"{subject} changes the speed after a condition, at a time that is not modelled"
            unknowns.setdefault(item.command, UnknownFact(text, affects="timing"))
        is_postponed = not _is_step(item) and (is_postponed or item.command in _CONDITION_COMMANDS)
    return list(unknowns.values())


def _list_item_reasons(
    mission: Mission, explain: Callable[[CanonicalItem], str | None]
) -> list[str]:
    reasons = enumerate(map(explain, mission.items), 1)
    return [f"item {item_number} {reason}" for item_number, reason in reasons if reason]


def _is_step(item: CanonicalItem) -> bool:
    return item.command in _STEP_COMMANDS


def _is_endless_jump(item: CanonicalItem) -> bool:
    return item.command == MissionCommand.JUMP and not item.params[1] >= 0


def _explain_unknown_path(item: CanonicalItem, item_count: int) -> str | None:
    if item.command == MissionCommand.JUMP and not 0 <= item.params[0] < item_count:
        return "jumps to an item that does not exist"
    is_navigation = item.command < _LAST_NAVIGATION_COMMAND and item.command != _REGION_OF_INTEREST
    if (
        is_navigation and item.command not in _MODELLED_COMMANDS
    ) or item.command in _OTHER_MOVING_COMMANDS:
        return f"is MAVLink command {item.command}, whose effect on the path is not modelled"
    return None


def _explain_not_a_route(item: CanonicalItem) -> str | None:
    if _is_endless_jump(item):
        return "repeats for ever"
    if item.command == MissionCommand.LOITER_TURNS and item.params[0] and item.params[2]:
        return "flies circles"
    if not has_unbounded_wait(item, None):
        return None
    if item.command == MissionCommand.DELAY:
        return "waits for a time of day"
    return "waits for the pilot (autocontinue is off)"


def _list_executed_items(
    mission: Mission, model: DynamicsModel | None
) -> tuple[list[tuple[int, CanonicalItem]], int | None]:
    """Return (index, item) pairs in execution order, and the position where endless laps start."""
    executed: list[tuple[int, CanonicalItem]] = []
    jump_counts: Counter[int] = Counter()
    first_jump_positions: dict[int, int] = {}
    index = 0
    while index < len(mission.items):
        if len(executed) == MAX_EXECUTED_ITEMS:
            raise InputError(f"{mission.name} runs over the limit of {MAX_EXECUTED_ITEMS:,} items")
        item = mission.items[index]
        executed.append((index, item))
        if item.command in (MissionCommand.LOITER_UNLIMITED, MissionCommand.RETURN_TO_LAUNCH):
            break
        if item.command != MissionCommand.JUMP:
            index += 1
        elif _is_endless_jump(item) or jump_counts[index] < item.params[1]:
            jump_counts[index] += 1
            first_jump_positions.setdefault(index, len(executed))
            closes_loop = _is_endless_jump(item) and item.params[0] <= index
            if closes_loop and jump_counts[index] == _ENDLESS_LAP_COUNT:
                return executed, first_jump_positions[index]
            index = int(item.params[0])
        else:
            if model == "ardupilot":  # It repeats an inner loop on every lap of an outer one.
                jump_counts[index] = 0
            index += 1
    return executed, None


class _Speeds(NamedTuple):
    horizontal_mps: float | None
    climb_mps: float | None = None
    descent_mps: float | None = None

    def apply_change(
        self, item: CanonicalItem, default_mps: float | None, model: DynamicsModel | None
    ) -> _Speeds:
        """Apply a speed change. PX4 ignores its type; ArduCopter ignores a non-positive speed."""
        speed_type, speed_mps = item.params[:2]
        if not speed_mps > 0:
            is_reset = model == "px4" or (speed_mps == _DEFAULT_SPEED and model != "ardupilot")
            return self._replace(horizontal_mps=default_mps) if is_reset else self
        if speed_type == _CLIMB_SPEED_TYPE and model != "px4":
            return self._replace(climb_mps=speed_mps)
        if speed_type == _DESCENT_SPEED_TYPE and model != "px4":
            return self._replace(descent_mps=speed_mps)
        return self._replace(horizontal_mps=speed_mps)


def _generate_steps(
    mission: Mission, items: Iterable[tuple[int, CanonicalItem]], model: DynamicsModel | None
) -> Iterator[MissionStep]:
    speeds = _Speeds(mission.speed_mps)
    current = mission.home or _find_first_position(mission)
    step: MissionStep | None = None
    commands: list[CanonicalItem] = []
    for index, item in items:
        if item.command == MissionCommand.CHANGE_SPEED:
            speeds = speeds.apply_change(item, mission.speed_mps, model)
        elif item.command not in _MODELLED_COMMANDS:
            commands.append(item)
        if not _is_step(item):
            continue
        if step:
            yield replace(step, payload_commands=tuple(commands)) if commands else step
        commands, item_number = [], index + 1
        hold_s = item.params[0] if item.command in _HOLD_COMMANDS and item.params[0] > 0 else 0
        if item.command in ACTIONS_BY_COMMAND:
            if current is None:
                raise InputError(f"item {item_number} has no position, and there is no home")
            current = _resolve_target(item, current, model)
            action = ACTIONS_BY_COMMAND[item.command]
            step = MissionStep(item_number, action, item, current, *speeds, hold_s)
        else:
            action = "wait" if item.command == MissionCommand.DELAY else "return"
            step = MissionStep(item_number, action, item, None, *speeds, hold_s)
    if step:
        yield replace(step, payload_commands=tuple(commands))


def _has_position(item: CanonicalItem) -> bool:
    position = item.latitude_deg, item.longitude_deg
    return any(position) and not all(map(math.isnan, position))


def _find_first_position(mission: Mission) -> GeoPoint | None:
    items = (item for item in mission.items if item.command in ACTIONS_BY_COMMAND)
    first = next(filter(_has_position, items), None)
    return GeoPoint(first.latitude_deg, first.longitude_deg) if first else None


def _resolve_target(
    item: CanonicalItem, current: GeoPoint, model: DynamicsModel | None
) -> GeoPoint:
    """Take zero or null coordinates from `current`, and for ArduPilot a zero altitude too."""
    point = current
    if _has_position(item):
        point = validate_geo_point(GeoPoint(item.latitude_deg, item.longitude_deg))
    if item.frame is None:
        return GeoPoint(*point[:2])
    is_zero_unset = model == "ardupilot" and ACTIONS_BY_COMMAND[item.command] == "fly"
    if math.isnan(item.altitude_m) or (item.altitude_m == 0 and is_zero_unset):
        return GeoPoint(*point[:2], current.altitude)
    return GeoPoint(*point[:2], Altitude(item.altitude_m, item.frame))
