"""The Start, Hold, Resume, Return and Land buttons, which every tab displays."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from PyQt5.QtWidgets import QWidget

from wingline.errors import InputError
from wingline.execution.status import Command, ExecutorSettings, Phase
from wingline.missions.bundle import FlightBundle
from wingline.station.app_state import AppState
from wingline.station.drone import RemoteDrone
from wingline.station.flight_start import ARM_TIMEOUT_S, FlightStart
from wingline.station.widgets.controls import (
    PlainTextLabel,
    create_button,
    create_row,
    format_duration,
    prompt_user,
    show_text_dialog,
)
from wingline.station.widgets.qt import Qt

if TYPE_CHECKING:
    from wingline.execution.flight_plan import FlightPlan


class _CommandSpec(NamedTuple):
    question: str
    fleet_command: Command
    single_command: Command | None = None


COMMANDS = {
    "Hold": _CommandSpec(
        "Stop the drones on their paths? They return to their pads after "
        f"{ExecutorSettings.hold_timeout_s / 60:g} minutes of holding.",
        Command.HOLD,
    ),
    "Resume": _CommandSpec("Continue the flight?", Command.RESUME),
    "Return": _CommandSpec(
        "Return to the pad and land? The plan cannot be resumed.",
        Command.RETURN_ALL,
        Command.RETURN,
    ),
    "Land": _CommandSpec(
        "Land at the nearest verified position, which may be far from the pad?",
        Command.LAND_ALL,
        Command.LAND,
    ),
}
_MAX_LISTED_WARNINGS = 5


class FlightCommands(QWidget):
    """`get_sortie` returns the verified sortie to fly, or raises `InputError`."""

    def __init__(self, app_state: AppState, get_sortie: Callable[[], FlightBundle]) -> None:
        super().__init__()
        self._app_state, self._get_sortie = app_state, get_sortie
        self._start_worker = app_state.create_worker()
        self.pending_start: FlightStart | None = None
        self.status_label = PlainTextLabel(style="muted")
        self.buttons = {"Start": create_button("Start", self.toggle_start, "command")}
        for name in COMMANDS:
            self.buttons[name] = create_button(name, partial(self.confirm_command, name), "command")
        for button in self.buttons.values():
            button.setFocusPolicy(Qt.NoFocus)
        self.setLayout(create_row(self.status_label, *self.buttons.values()))

    def refresh(self) -> None:
        is_flying = any(d.is_controlled and d.is_connected for d in self._app_state.drones)
        self.buttons["Start"].setText("Cancel start" if self.pending_start else "Start")
        self.buttons["Start"].setEnabled(bool(self.pending_start) or not is_flying)
        for name in COMMANDS:
            self.buttons[name].setEnabled(bool(self._list_choices(name)))

    def confirm_command(self, name: str) -> None:
        if not (choices := self._list_choices(name)):
            raise InputError(f"no drone can take the command {name} now")
        if choice := prompt_user(self, COMMANDS[name].question, *choices):
            self._app_state.record_event("command", choice)
            self._send_command(name, *choices[choice])

    def toggle_start(self) -> None:
        if self.pending_start:
            return self.cancel_start()
        self.pending_start = start = FlightStart(self._get_sortie(), self._app_state.drones)
        self.status_label.set_text("Preflight check…")
        on_audited = partial(self._confirm_start, start)
        self._start_worker.submit(start.load_and_audit, on_audited, self._finish_start)

    def cancel_start(self) -> None:
        if self.pending_start:
            self.pending_start.cancelled.set()

    def _list_choices(self, name: str) -> dict[str, tuple[Command, list[RemoteDrone]]]:
        """Return each choice of the dialog. A lost drone is included, as it may be reachable."""
        spec, selected = COMMANDS[name], self._app_state.selected_drone
        drones = [drone for drone in self._app_state.drones if drone.is_controlled]
        choices = {}
        if name == "Resume" and not any(d.execution.phase == Phase.HOLDING for d in drones):
            drones = []
        if len(drones) > 1:
            choices[f"{name} all {len(drones)}"] = spec.fleet_command, drones
        elif drones:  # The fleet's command would be relayed to peers that are not listed here.
            choices[f"{name} {drones[0].name}"] = spec.single_command or spec.fleet_command, drones
        if spec.single_command and selected and drones != [selected]:
            # After a restart of its service, a released drone still accepts a landing.
            is_landable = name == "Land" and selected.execution.phase == Phase.RELEASED
            if selected.is_controlled or is_landable:
                choices[f"{name} only {selected.name}"] = spec.single_command, [selected]
        return choices

    def _send_command(self, name: str, command: Command, drones: list[RemoteDrone]) -> None:
        """Each drone has its own thread, so an unreachable one delays no other."""
        app_state, accepted, failed = self._app_state, list[str](), list[str]()

        def report_result(drone: RemoteDrone, error_message: str) -> None:
            (failed if error_message else accepted).append(drone.name)
            drone.command_error_message = error_message and f"{name} failed: {error_message}"
            text = f"{name}: accepted by {len(accepted)} of {len(drones)}"
            if failed:
                app_state.show_error(f"{text}; not by {', '.join(failed)}")
            else:
                app_state.show_info(text)

        for drone in drones:
            drone.flight_worker.submit(
                partial(_send_to_drone, drone, command),
                partial(report_result, drone),
                partial(report_result, drone),
            )

    def _confirm_start(self, start: FlightStart, plan: FlightPlan) -> None:
        lines = [
            f"The preflight check has passed for {', '.join(d.name for d in start.drones)}.",
            f"The flight takes {format_duration(max(plan.touchdown_s))}, at up to "
            f"{plan.limits.speed_mps:.1f} m/s.",
            *(
                f"Warning: {drone.name} may be in the air, and this flight does not avoid it."
                for drone in self._app_state.drones
                if drone.may_be_airborne and drone not in start.drones
            ),
            *(f"Warning: {warning}" for warning in plan.warnings[:_MAX_LISTED_WARNINGS]),
            "The drones take off as soon as their pilots have armed them all, within "
            f"{ARM_TIMEOUT_S:g} s.",
        ]
        if not prompt_user(self, "\n\n".join(lines), "Take off when armed"):
            start.cancelled.set()
        self.status_label.set_text("Waiting for the pilots to arm…")
        self._start_worker.submit(
            start.start_when_armed, lambda _: self._finish_start(""), self._finish_start
        )

    def _finish_start(self, error_message: str) -> None:
        if not (start := self.pending_start):
            return
        self.pending_start = None
        self.status_label.set_text("")
        self._start_worker.submit(start.close)
        if not error_message:
            names = ", ".join(drone.name for drone in start.drones)
            self._app_state.record_event("command", f"Start {names}")
            self._app_state.show_info(f"Started {names}")
            return
        self._app_state.show_error(f"Not started: {error_message}".partition("\n")[0])
        if not start.cancelled.is_set():
            show_text_dialog(self, "The flight has not started", error_message)


def _send_to_drone(drone: RemoteDrone, command: Command) -> str:
    """Return an empty error message, or raise."""
    drone.formation.send_command(command)
    return ""
