"""What `wingline fly` prints: the plan, the telemetry table, events and the summary."""

import math
import shutil
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from wingline.cli.terminal import sanitize_text
from wingline.client.flight_monitor import DroneSnapshot
from wingline.client.formation import raise_drone_errors
from wingline.errors import RefusalError
from wingline.execution.flight_log import FlightEvent, VehicleLog
from wingline.execution.status import ExecutorSettings, WaitReason

if TYPE_CHECKING:
    from wingline.execution.flight_plan import FlightPlan

HOLD_ADVICE = (
    "Continue with `wingline fly resume`, `return` or `land`, and watch with `wingline fly "
    f"follow`. With no ground link for {ExecutorSettings.ground_link_timeout_s:g} s, or after "
    f"{ExecutorSettings.hold_timeout_s:g} s, they return to their pads."
)

_PIPE_INTERVAL_S = 10.0
_FIX_NAMES = {2: "2D", 3: "3D", 4: "DGPS", 5: "float", 6: "RTK"}
_HEADINGS = (
    *("vehicle", "phase", "mode", "armed", "battery", "GNSS"),
    *("speed", "height", "progress", "error", "nearest", ""),
)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(sanitize_text(line))


def print_plan(plan: FlightPlan) -> None:
    limits = plan.limits
    rows = [("vehicle", "pad", "lands at", "flight")]
    for index in plan.active_indices:
        pad, end = (
            "{:.7f}, {:.7f}".format(*plan.local_frame.to_geo_point(point_m)[:2])
            for point_m in (plan.pads_m[index], plan.positions_m[index, -1])
        )
        duration = f"{plan.touchdown_s[index] / 60:.1f} min"
        rows.append((plan.vehicle_names[index], pad, "its pad" if end == pad else end, duration))
    click.echo(
        f"Plan {plan.hash_hex[:12]}: up to {limits.speed_mps:.1f} m/s, with "
        f"{limits.separation_m:g} m of separation and {limits.clearance_m:g} m of clearance."
    )
    print_lines(_align_columns(rows))
    for warning in plan.warnings:
        click.echo(f"warning: {sanitize_text(warning)}", err=True)


def format_status_table(snapshots: Sequence[DroneSnapshot]) -> list[str]:
    ordered = sorted(snapshots, key=lambda drone: drone.execution.vehicle_index)
    return _align_columns([_HEADINGS, *map(_format_status_row, ordered)])


def print_avoidance_states(snapshots: Sequence[DroneSnapshot]) -> None:
    """Print one line for each distinct state, with its drones and what they have met."""
    names: dict[str, list[str]] = {}
    for drone in snapshots:
        if (avoidance := drone.execution.avoidance).state:
            parts = [avoidance.state + (f" ({avoidance.reason})" if avoidance.reason else "")]
            if avoidance.obstacles:
                parts.append(f"{len(avoidance.obstacles)} circles reported round obstacles")
            parts += [
                f"gave way to {each.callsign or f'{each.icao_address:06X}'}"
                for each in avoidance.intruders
            ]
            names.setdefault("; ".join(parts), []).append(drone.name)
    print_lines(
        f"Obstacle avoidance on {', '.join(group)}: {text}" for text, group in names.items()
    )


def print_summary(logs: Sequence[VehicleLog]) -> None:
    rows = [("vehicle", "flight", "RMS error", "max error", "nearest peer", "battery left")]
    for log in filter(lambda log: log.samples, logs):
        samples = log.samples
        errors_m = [s.tracking_error_m for s in samples if s.tracking_error_m is not None]
        distances_m = [s.separation_m for s in samples if s.separation_m is not None]
        battery = samples[-1].battery_fraction
        rows.append(
            (
                log.header.vehicle_name,
                f"{(samples[-1].time_s - samples[0].time_s) / 60:.1f} min",
                f"{math.hypot(*errors_m) / math.sqrt(len(errors_m)):.2f} m" if errors_m else "-",
                f"{max(errors_m):.2f} m" if errors_m else "-",
                f"{min(distances_m):.1f} m" if distances_m else "-",
                "-" if battery is None else f"{battery:.0%}",
            )
        )
    print_lines(_align_columns(rows))


def report_command(results: Sequence[DroneSnapshot]) -> None:
    """Print each drone's response, and raise if one was not reached."""
    print_lines(f"{drone.name}: {drone.error or drone.execution.phase}" for drone in results)
    raise_drone_errors(drone for drone in results if not isinstance(drone.error, RefusalError))


def describe_last_position(drone: DroneSnapshot) -> str:
    telemetry, position = drone.status.telemetry, "no position is known"
    if telemetry.HasField("latitude_deg"):
        position = (
            f"at {telemetry.latitude_deg:.6f}, {telemetry.longitude_deg:.6f}, "
            f"{telemetry.height_above_home_m:.0f} m above its pad, {drone.age_s:.0f} s ago"
        )
    return sanitize_text(f"{drone.name}: {position}")


class LiveDisplay:
    """Prints events, and a table that is redrawn on a terminal and repeated on a pipe."""

    def __init__(self) -> None:
        self._is_terminal = sys.stdout.isatty()
        self._table_line_count, self._next_table_s = 0, 0.0

    def print_update(
        self, snapshots: list[DroneSnapshot], events: list[tuple[str, FlightEvent]]
    ) -> None:
        if self._table_line_count:
            click.echo(f"\x1b[{self._table_line_count}F\x1b[J", nl=False)
        print_lines(
            f"{time.strftime('%H:%M:%S', time.localtime(event.time_s))} {name}: "
            f"{event.name}: {event.message}"
            for name, event in events
        )
        lines = format_status_table(snapshots)
        if self._is_terminal:
            column_count, row_count = shutil.get_terminal_size()
            lines = lines[: row_count - 1]
            print_lines(line[: column_count - 1] for line in lines)
            self._table_line_count = len(lines)
        elif time.monotonic() >= self._next_table_s:
            self._next_table_s = time.monotonic() + _PIPE_INTERVAL_S
            print_lines(lines)


def _format_status_row(drone: DroneSnapshot) -> tuple[str, ...]:
    telemetry, execution = drone.status.telemetry, drone.execution
    has_telemetry = drone.status.HasField("telemetry")
    fix_name = _FIX_NAMES.get(telemetry.gnss_fix_type, "no fix")
    gnss = f"{fix_name} {_format_field(telemetry, 'satellite_count', '{}')}"
    height = _format_field(execution, "height_above_ground_m", "{:z.0f} m")
    progress = execution.progress_s / execution.duration_s if execution.duration_s else None
    return (
        drone.name,
        execution.phase or "-",
        telemetry.flight_mode or "-",
        ("yes" if telemetry.is_armed else "no") if has_telemetry else "-",
        _format_field(telemetry, "battery_fraction", "{:.0%}"),
        gnss if telemetry.HasField("gnss_fix_type") else "-",
        _format_field(telemetry, "speed_mps", "{:.1f} m/s"),
        height,
        "-" if progress is None else f"{progress:.0%}",
        _format_field(execution, "tracking_error_m", "{:.1f} m"),
        _format_field(execution, "separation_m", "{:.0f} m"),
        _describe_state(drone),
    )


def _describe_state(drone: DroneSnapshot) -> str:
    execution = drone.execution
    if math.isinf(drone.age_s):
        return str(drone.error or "connecting")
    if drone.error or not drone.has_telemetry:
        if drone.error or drone.status.HasField("telemetry"):
            return f"NO CONTACT for {drone.age_s:.0f} s"
        return "NO AUTOPILOT"
    notes = [execution.reason] if execution.reason else []
    if execution.wait_reason not in (WaitReason.NONE, WaitReason.HOLD):
        reason = execution.wait_reason.replace("_", " ")
        notes.append(f"waiting: {reason} {execution.blocking_vehicle}".rstrip())
    return "; ".join(notes)


def _format_field(message: Any, name: str, template: str) -> str:
    return template.format(getattr(message, name)) if message.HasField(name) else "-"


def _align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
