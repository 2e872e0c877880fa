"""Planning the mission on the planner service, and the flight's report, export and upload."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import shapely
from PyQt5.QtCore import pyqtSignal
from PyQt5.QtGui import QTextCursor
from PyQt5.QtWidgets import QWidget

from wingline.client.missions import MissionsClient
from wingline.errors import InputError, UnverifiedError, WinglineError, rename_settings
from wingline.fleet.incident import Incident
from wingline.missions.bundle import FlightBundle, FlightReport, describe_flight
from wingline.missions.checking.report import format_check_report
from wingline.missions.conversion import JsonObject
from wingline.station.app_state import StationTab
from wingline.station.widgets import theme
from wingline.station.widgets.controls import (
    MetricsPanel,
    PlainTextLabel,
    create_button,
    create_column,
    create_row,
    create_text_box,
    format_duration,
    prompt_user,
)
from wingline.station.widgets.forms import ChoiceEditor, Form, FormField, TextEditor

_OUTDATED_REPORT_TEXT = (
    "This flight was planned by an earlier version, without a model of the autopilots."
)


def preload_trajectories(flight: FlightBundle) -> FlightBundle:
    """Decode and cache the trajectories, which is too slow for the event loop."""
    _ = flight.trajectories
    return flight


class FlightPanel(QWidget):
    """Holds a flight until its mission is edited. `setting_labels` renames settings in messages."""

    flight_changed = pyqtSignal()

    def __init__(self, tab: StationTab, setting_labels: Mapping[str, str]) -> None:
        super().__init__()
        self.flight: FlightBundle | None = None
        self._setting_labels = setting_labels
        self.upload_worker = tab.app_state.create_worker()
        self._tab, self._app_state = tab, tab.app_state
        self._planning_worker = tab.app_state.create_worker()
        self._client: MissionsClient | None = None
        self.status_label = PlainTextLabel("Not planned", wrap=True)
        self.flight_metrics = MetricsPanel("Drones", "Time", "Length", "Closest")
        self.report_view = create_text_box("The report appears here.")
        links_editor = TextEditor("udpin:HOST:PORT, tcp:HOST:PORT or a device")
        self.mavlink_form = Form(
            lambda key, value: self._app_state.update_preferences(upload_to=value),
            upload_to=FormField("MAVLink links", links_editor),
        )
        self.mavlink_form.set_values(dict(self._app_state.preferences.current))
        self.sortie_form = Form(sortie=FormField("Sortie", ChoiceEditor({0: "1"})))
        self.export_button = create_button("Export…", self.export_flight)
        self.upload_button = create_button("Upload…", self.upload_flight)
        actions = create_row((self.export_button, 1), (self.upload_button, 1))
        results = self.status_label, self.flight_metrics, (self.report_view, 1)
        self.setLayout(create_column(*results, self.sortie_form, self.mavlink_form, actions))
        self._update_buttons()

    @property
    def is_planning(self) -> bool:
        return self._client is not None

    def start_planning(
        self, document: JsonObject, maps: Sequence[str], incident: Incident | None = None
    ) -> None:
        """With `incident`, plan only the ground that it has not searched."""
        self.discard_flight()
        self._client = client = MissionsClient(self._app_state.preferences.current.planner)
        self.status_label.set_text(f"Planning on {client.address}…", theme.ACCENT)

        def request_plan() -> FlightBundle | UnverifiedError:
            with client, TemporaryDirectory() as directory:
                searched = {"searched_area": _read_searched_wkt(incident)} if incident else {}
                (path := Path(directory, "mission.json")).write_text(
                    json.dumps(document | searched)
                )
                try:
                    return preload_trajectories(client.plan_flight([path, *maps]))
                except WinglineError as error:
                    error.rename_settings(self._setting_labels)
                    if isinstance(error, UnverifiedError):
                        return error
                    raise

        def show_result(result: FlightBundle | UnverifiedError | str) -> None:
            if self._client is not client:
                return
            if isinstance(result, UnverifiedError):
                self._show_failure(str(result), "Cannot be verified", theme.WARNING)
            elif isinstance(result, str):
                self._show_failure(result, "No plan", theme.ERROR)
            else:
                self.show_flight(result)

        self._planning_worker.submit(request_plan, show_result, show_result)

    def discard_flight(self) -> None:
        """Discard the flight, and cancel any planning in progress."""
        if self._client:
            self._client.close()  # Cancels the RPC, which stops the planner's search.
        if self._client or self.flight:
            self.report_view.clear()
        self.flight = self._client = None
        self.status_label.set_text("Not planned", theme.MUTED)
        self.flight_metrics.set_values()
        self._update_buttons()
        self.flight_changed.emit()

    def show_flight(self, flight: FlightBundle) -> None:
        self.flight, self._client, report = flight, None, flight.report
        vehicles, min_separation_m = report["vehicles"], report["least_separation_m"]
        self.status_label.set_text(*_describe_verdict(report))
        self.flight_metrics.set_values(
            str(max(len(sortie.report["vehicles"]) for sortie in flight.sorties)),
            format_duration(max(vehicle["duration_s"] for vehicle in vehicles)),
            f"{max(vehicle['length_m'] for vehicle in vehicles) / 1000:.1f} km",
            f"{min_separation_m:.1f} m" if min_separation_m else None,
        )
        numbers = {index: str(index + 1) for index in range(len(flight.sorties))}
        self.sortie_form.set_options("sortie", numbers)
        self.sortie_form.set_values({"sortie": 0})
        self.show_warnings(report["warnings"])
        self.report_view.appendPlainText(
            rename_settings(_format_report(report), self._setting_labels)
        )
        self.report_view.moveCursor(QTextCursor.Start)
        self._update_buttons()
        self.flight_changed.emit()

    def show_warnings(self, warnings: Sequence[str]) -> None:
        text = "".join(f"Warning: {warning}\n" for warning in warnings)
        self.report_view.setPlainText(rename_settings(text, self._setting_labels))

    def export_flight(self) -> None:
        flight = self._require_flight()
        if not (directory := self._tab.select_output_directory("Export the flight to a directory")):
            return
        has_flight = any((directory / name).exists() for name in flight.files)
        if not has_flight or prompt_user(self, f"Replace the flight in {directory}?", "Replace"):
            self._app_state.disk_worker.submit(
                lambda: flight.save(directory),
                lambda _: self._app_state.show_info(
                    f"Wrote {len(flight.files)} files to {directory}"
                ),
            )

    def get_selected_sortie(self) -> FlightBundle:
        return self._require_flight().sorties[self.sortie_form.get_values()["sortie"]]

    def upload_flight(self) -> None:
        flight = self.get_selected_sortie()
        links = self.mavlink_form.get_values()["upload_to"].split()
        if not links or not any(name.endswith((".plan", ".waypoints")) for name in flight.files):
            raise InputError("an upload needs “MAVLink links”, and plan or wpl in “Formats”")
        question = (
            f"Replace the mission of the disarmed vehicle on each of "
            f"{len(flight.report['vehicles'])} pads, over {', '.join(links)}? "
            "Nothing is armed or started."
        )
        if prompt_user(self, question, "Upload"):
            self._start_upload(flight, links, set_parameters=False)

    def _start_upload(self, flight: FlightBundle, links: list[str], set_parameters: bool) -> None:
        stored_messages: list[str] = []

        def run_upload() -> str | None:
            """Return the mismatches if setting parameters would resolve them all."""
            # Imported here because they are slow to load.
            from wingline.missions.uploading.requests import list_flight_upload_requests
            from wingline.missions.uploading.upload import ParameterMismatchError, upload_missions

            requests = list_flight_upload_requests(flight.files, [])
            try:
                upload_missions(
                    requests, links, set_parameters=set_parameters, on_stored=stored_messages.append
                )
            except ParameterMismatchError as error:
                return error.details
            return None

        def confirm_mismatches(details: str | None) -> None:
            question = f"These parameters differ from those of the verified flight:\n\n{details}"
            is_confirmed = details and prompt_user(self, question, "Set and upload")
            if is_confirmed and self.flight and flight in self.flight.sorties:
                self._start_upload(flight, links, set_parameters=True)
            else:
                show_result(details and f"the parameters differ\n{details}")

        def show_result(error_message: str | None) -> None:
            result, color = "Uploaded, and read back the same", theme.SUCCESS
            if error_message:
                result, color = f"Upload failed: {error_message}", theme.ERROR
            self.status_label.set_text(result.partition("\n")[0], color)
            self.report_view.appendPlainText("\n".join(["", *stored_messages, result]))
            self._update_buttons()

        self.status_label.set_text("Uploading…", theme.ACCENT)
        self.upload_worker.submit(run_upload, confirm_mismatches, show_result)
        self._update_buttons()

    def _require_flight(self) -> FlightBundle:
        if not self.flight or not _is_verified(self.flight.report):
            raise InputError("there is no verified flight: plan one on the Mission tab")
        return self.flight

    def _show_failure(self, error_message: str, status: str, color: str) -> None:
        self.discard_flight()
        self.status_label.set_text(status, color)
        hint = "\n\n`wingline serve planner` starts one." if "cannot reach" in error_message else ""
        self.report_view.setPlainText(error_message + hint)

    def _update_buttons(self) -> None:
        is_verified = self.flight is not None and _is_verified(self.flight.report)
        self.sortie_form.setVisible(self.flight is not None and len(self.flight.sorties) > 1)
        self.export_button.setEnabled(is_verified)
        self.upload_button.setEnabled(is_verified and not self.upload_worker.pending_count)


def _read_searched_wkt(incident: Incident) -> str:
    if (area := incident.compute_searched_area()).is_empty:
        raise InputError("the incident has no searched ground yet: use Plan")
    return shapely.to_wkt(area, rounding_precision=-1)


def _is_verified(report: FlightReport) -> bool:
    """Check `verdict`, not `safe`: a report with no verdict predates the autopilot model."""
    return report.get("verdict") == "safe"


def _describe_verdict(report: FlightReport) -> tuple[str, str]:
    """Return the text and the color of the panel's status line."""
    if not _is_verified(report):
        return "Not verified: plan it again", theme.WARNING
    notes = ["except for the ground"] if "ground" in report["not_covered"] else []
    if count := len(report["warnings"]):
        notes.append(f"with {count} warning{'s' * (count > 1)}")
    return ", ".join(["Planned and verified", *notes]), theme.WARNING if notes else theme.SUCCESS


def _format_report(report: FlightReport) -> str:
    vehicles = [
        f"{vehicle['name']}: {format_duration(vehicle['duration_s'])}, "
        f"{vehicle['length_m']:.0f} m, {vehicle['items']} items; "
        f"set its return altitude to {vehicle['return_altitude_m']:.1f} m"
        for vehicle in report["vehicles"]
    ]
    verdict = format_check_report(report) if "verdict" in report else _OUTDATED_REPORT_TEXT
    return "\n".join([verdict, "", *describe_flight(report), *vehicles])
