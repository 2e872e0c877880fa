"""The conditions that need the operator's attention, and their acknowledgement."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from wingline.execution.status import Phase, WaitReason
from wingline.geo.points import GeoPoint
from wingline.station.drone import RemoteDrone
from wingline.station.telemetry import (
    LOW_BATTERY_FRACTION,
    MIN_FIX_TYPE,
    RESERVE_BATTERY_FRACTION,
)
from wingline.station.widgets import theme

CLEAR_DELAY_S = 3.0
"""A condition must be absent for this long, so that a fluctuating value raises one alert."""

_VIDEO_TIMEOUT_S = 5.0
_WAIT_TEXTS = {
    WaitReason.SILENT_PEER: "waiting for a drone that is silent",
    WaitReason.TRAFFIC: "giving way to traffic",
    WaitReason.OBSTACLE: "stopped by an unmapped obstacle",
    WaitReason.SENSOR: "slowed or stopped by its range sensor",
    WaitReason.DETOUR: "flying round an obstacle",
    WaitReason.NO_ROUTE: "has no verified route to return or land",
}


class Severity(IntEnum):
    CAUTION = 1
    WARNING = 2

    @property
    def color(self) -> str:
        return theme.ERROR if self is Severity.WARNING else theme.WARNING


type _Condition = tuple[str, Severity, str]
"""A key that is constant while the condition lasts, the severity, and the current text."""


@dataclass
class Alert:
    drone_name: str
    severity: Severity
    text: str
    raised_s: float  # Unix time.
    last_true_s: float = 0.0  # Monotonic time.
    is_active: bool = True
    is_acknowledged: bool = False

    @property
    def message(self) -> str:
        return f"{self.drone_name}: {self.text}{'' if self.is_active else ' (cleared)'}"


class AlertMonitor:
    """A warning stays listed until it is acknowledged, even if its condition has cleared."""

    def __init__(self, format_position: Callable[[GeoPoint], str]) -> None:
        self._format_position = format_position
        self._alerts: dict[tuple[str, str], Alert] = {}

    def list_alerts(self) -> list[Alert]:
        """Return the unacknowledged first, then by severity, then the newest."""
        return sorted(
            self._alerts.values(),
            key=lambda a: (a.is_acknowledged, not a.is_active, -a.severity, -a.raised_s),
        )

    def acknowledge_all(self) -> None:
        for alert in self._alerts.values():
            alert.is_acknowledged = True

    def update_alerts(self, drones: Sequence[RemoteDrone], now_s: float) -> list[Alert]:
        """Return the alerts that are new at the monotonic time `now_s`."""
        raised = []
        for drone in drones:
            for key, severity, text in _iter_conditions(drone, self._format_position):
                alert = self._alerts.get((drone.name, key))
                if not alert or not alert.is_active or severity > alert.severity:
                    alert = Alert(drone.name, severity, text, time.time())
                    self._alerts[drone.name, key] = alert
                    raised.append(alert)
                alert.text, alert.last_true_s = text, now_s
        for alert_key, alert in list(self._alerts.items()):
            alert.is_active = now_s - alert.last_true_s < CLEAR_DELAY_S
            is_latched = alert.severity is Severity.WARNING and not alert.is_acknowledged
            if not (alert.is_active or is_latched):
                del self._alerts[alert_key]
        return raised


def _iter_conditions(
    drone: RemoteDrone, format_position: Callable[[GeoPoint], str]
) -> Iterator[_Condition]:
    if math.isinf(drone.contact_age_s):
        return
    severity = Severity.WARNING if drone.may_be_airborne else Severity.CAUTION
    position = drone.last_position
    where = f", last at {format_position(position.geo_point)}" if position else ""
    if drone.command_error_message:
        yield "command", Severity.WARNING, drone.command_error_message
    if not drone.is_connected:
        yield "link", severity, f"link lost{where}"
    elif drone.has_had_telemetry and not drone.last_status.flight.HasField("telemetry"):
        yield "autopilot", severity, f"no telemetry from the autopilot{where}"
    if drone.may_be_airborne:
        yield from _iter_flight_conditions(drone)  # A lost link does not clear them.
        if drone.is_connected:
            yield from _iter_service_conditions(drone)


def _iter_flight_conditions(drone: RemoteDrone) -> Iterator[_Condition]:
    telemetry, execution = drone.telemetry, drone.execution
    if telemetry.HasField("battery_fraction"):
        if (fraction := telemetry.battery_fraction) <= RESERVE_BATTERY_FRACTION:
            yield "battery", Severity.WARNING, f"battery at reserve, {fraction:.0%}"
        elif fraction <= LOW_BATTERY_FRACTION:
            yield "battery", Severity.CAUTION, f"battery low, {fraction:.0%}"
    if telemetry.HasField("gnss_fix_type") and telemetry.gnss_fix_type < MIN_FIX_TYPE:
        yield "gnss", Severity.WARNING, "no 3D GNSS fix"
    if execution.phase == Phase.RELEASED:
        yield "control", Severity.WARNING, f"under the pilot or a failsafe: {execution.reason}"
    elif execution.reason not in ("", "commanded") and execution.phase != Phase.LANDED:
        action = "landing" if execution.phase == Phase.LANDING else "leaving the plan"
        yield action, Severity.WARNING, f"{action}: {execution.reason}"
    if execution.wait_reason in _WAIT_TEXTS:
        peer = f" ({execution.blocking_vehicle})" if execution.blocking_vehicle else ""
        text = _WAIT_TEXTS[WaitReason(execution.wait_reason)]
        yield execution.wait_reason, Severity.CAUTION, text + peer


def _iter_service_conditions(drone: RemoteDrone) -> Iterator[_Condition]:
    if drone.flight_watcher.error_message:
        text = f"flight commands may fail: {drone.flight_watcher.error_message}"
        yield "flight service", Severity.CAUTION, text
    if not (frame := drone.video_receiver.latest_frame):
        return
    if frame.age_s > _VIDEO_TIMEOUT_S:
        yield "video", Severity.CAUTION, "no live video"
    elif frame.metadata and frame.metadata.stale:
        yield "detector", Severity.CAUTION, "the detector is silent, so nothing is searched"
    if (status := drone.streamer_watcher.value) and status.sightings_problem:
        yield "sightings", Severity.CAUTION, status.sightings_problem
