"""The Drones page: adding, pairing and removing drones, and their services."""

from datetime import datetime

from wingline.client.pairing import pair_with_host
from wingline.station.app_state import AppState, StationTab
from wingline.station.drone import RemoteDrone
from wingline.station.widgets import theme
from wingline.station.widgets.controls import (
    MISSING_VALUE_TEXT,
    KeyedTable,
    PlainTextLabel,
    create_button,
    create_card,
    create_row,
    create_sidebar,
    prompt_user,
    show_text_dialog,
)
from wingline.station.widgets.forms import ChoiceEditor, Form, FormField, TextEditor
from wingline.v1.fleet_pb2 import LogLine

_SERVICES = "roi-streamer", "detector", "bandwidth-probe", "fleet"
_PAIRING_HINT = "A drone on another machine needs the code that `wingline credentials` prints."


class DronesTab(StationTab):
    def __init__(self, app_state: AppState) -> None:
        super().__init__(app_state)
        self.table = KeyedTable(Drone=3, Address=4, Video=2, Detector=2, Probe=2, Fleet=2)
        self.table.user_selection_changed.connect(self._select_drone)
        self.problems_label = PlainTextLabel(wrap=True)
        service_editor = ChoiceEditor({name: name for name in _SERVICES})
        self.service_form = Form(name=FormField("Service", service_editor))
        self.new_drone_form = Form(
            name=FormField("Name", TextEditor()),
            address=FormField("Address", TextEditor("HOST or HOST:PORT")),
            code=FormField("Pairing code", TextEditor(is_password=True)),
        )
        self.name_label = PlainTextLabel(style="metric", wrap=True)
        buttons = create_row(
            create_button("Show log", self.fetch_logs),
            create_button("Restart", self.restart_service),
        )
        remove_button = create_button("Remove from the station", self.remove_drone)
        self._drone_card = create_card(
            "", self.name_label, self.service_form, buttons, remove_button
        )
        hint = PlainTextLabel(_PAIRING_HINT, "muted", wrap=True)
        add_button = create_button("Add", self.add_drone, "primary")
        add_card = create_card("Add or pair a drone", self.new_drone_form, add_button, hint)
        sidebar = create_sidebar(add_card, self._drone_card, None)
        table_card = create_card("Drones and their services", (self.table, 1), self.problems_label)
        self.setLayout(create_row(sidebar, (table_card, 1)))

    def add_drone(self) -> None:
        values = self.new_drone_form.get_values()
        name, address, code = values["name"], values["address"], values["code"]

        def register_drone(_: object = None) -> None:
            is_listed = any(drone.config.address == address for drone in self.app_state.drones)
            if not (code and is_listed):
                self.app_state.add_drone(name or address, address)
            self.new_drone_form.set_values(dict.fromkeys(values, ""))
            if code:
                self.app_state.show_info(f"Paired with {address}")

        if code:
            self.app_state.network_worker.submit(
                lambda: pair_with_host(address, code), register_drone
            )
        else:
            register_drone()

    def remove_drone(self) -> None:
        drone = self.app_state.selected_drone
        if drone and prompt_user(self, f"Stop watching {drone.name}?", "Remove"):
            self.app_state.remove_drone(drone.name)

    def restart_service(self) -> None:
        drone, service = self.app_state.selected_drone, self.service_form.get_values()["name"]
        if drone and prompt_user(self, f"Restart the {service} of {drone.name}?", "Restart"):
            self.app_state.send_command(
                lambda drone: drone.fleet_client.restart(service),
                lambda _: self.app_state.show_info(f"The {service} is restarting"),
            )

    def fetch_logs(self) -> None:
        service = self.service_form.get_values()["name"]

        def show_logs(response: tuple[str, list[LogLine]]) -> None:
            drone_name, lines = response
            text = "\n".join(map(_format_log_line, lines)) or "Nothing is logged."
            show_text_dialog(self, f"{drone_name}: {service}", text)

        self.app_state.send_command(
            lambda drone: (drone.name, drone.fleet_client.logs(service)), show_logs
        )

    def refresh(self) -> None:
        self.table.set_rows({drone.name: _format_row(drone) for drone in self.app_state.drones})
        drone = self.app_state.selected_drone
        self._drone_card.setVisible(bool(drone))
        problems = []
        if drone:
            if self.table.selected_key != drone.name:
                self.table.select_key(drone.name)
            self.name_label.set_text(drone.name)
            problems = [drone.status_watcher.error_message, drone.video_receiver.error_message]
            problems += [drone.last_status.pose_problem]
        self.problems_label.set_text("\n".join(filter(None, problems)), theme.WARNING)

    def _select_drone(self) -> None:
        if name := self.table.selected_key:
            self.app_state.select_drone(name)


def _format_row(drone: RemoteDrone) -> list[str]:
    states = {"fleet": "no link"}
    if drone.is_connected:
        states = {service.name: service.state for service in drone.last_status.services}
    cells = [states.get(service, MISSING_VALUE_TEXT) for service in _SERVICES]
    return [drone.name, drone.config.address, *cells]


def _format_log_line(line: LogLine) -> str:
    return f"{datetime.fromtimestamp(line.time_ns / 1e9):%H:%M:%S} {line.level} {line.text}"
