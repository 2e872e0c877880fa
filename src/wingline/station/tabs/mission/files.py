"""The Mission tab's open files: the mission, its maps and the base maps."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PyQt5.QtCore import QObject, pyqtSignal
from PyQt5.QtWidgets import QInputDialog

from wingline.files import write_atomically
from wingline.geo.geodesy import validate_geo_point, wrap_longitude
from wingline.geo.points import GeoPoint
from wingline.missions.conversion import JsonObject
from wingline.missions.formats import parse_file
from wingline.missions.model import FileContents
from wingline.station.app_state import StationTab, select_output_file
from wingline.station.base_maps import BaseMap, is_base_map, open_base_map
from wingline.station.map_model import MapModel, find_first_map_point
from wingline.station.mission_document import (
    MissionDocument,
    collect_outlines,
    get_outline_points,
)
from wingline.station.tabs.mission.file_import import (
    ImportedFiles,
    build_mission_document,
    import_files,
    read_flight_directory,
)
from wingline.station.tabs.mission.flight_panel import preload_trajectories
from wingline.station.widgets.controls import (
    KeyedTable,
    prompt_user,
)

_BASE_MAP_FILTER = "Base maps (*.mbtiles *.pmtiles *.tif *.tiff)"


class MissionFiles(QObject):
    """Reads and writes on `worker`. Its dialogs belong to `tab`."""

    mission_loaded = pyqtSignal(object, object)
    """Emitted with the `MapModel` of the maps, and the warnings from reading the files."""
    flight_loaded = pyqtSignal(object)
    maps_changed = pyqtSignal()

    def __init__(self, tab: StationTab) -> None:
        super().__init__()
        self.document = MissionDocument()
        self.maps: list[FileContents] = []
        self.maps_table = KeyedTable(Map=3, Format=2)
        self.worker = tab.app_state.create_worker()
        self._tab, self._app_state = tab, tab.app_state
        self._source_path = ""

    def confirm_unsaved_changes(self, on_confirmed: Callable[[], object]) -> None:
        """Call `on_confirmed` once any changes are saved, or the user has discarded them."""
        question = f"Save the changes to {self.document.name}?"
        is_modified = self.document.is_modified
        choice = prompt_user(self._tab, question, "Save", "Discard") if is_modified else "Discard"
        if choice == "Save":
            self.save_mission(on_saved=on_confirmed)
        elif choice:
            on_confirmed()

    def create_mission(self) -> None:
        self.confirm_unsaved_changes(lambda: self._load_mission(MissionDocument(), self.maps, ""))

    def move_origin(self, center: GeoPoint) -> bool:
        """Move the local frame to `center`. Return False if a mission or a map fixes it."""
        if is_free := not (_find_first_point(self.document.content) or self.maps):
            self._load_mission(None, [], self._source_path, center=center)
        return is_free

    def show_open_dialog(self, as_maps: bool = False) -> None:
        title = "Add maps" if as_maps else "Open a mission, maps or zones"
        if paths := self._tab.select_input_files(title):
            self.open_files(paths, as_maps)

    def open_files(
        self, paths: Sequence[Path], as_maps: bool = False, flight_directory: Path | None = None
    ) -> None:
        def read_files() -> tuple[list[BaseMap], ImportedFiles | None]:
            base_maps = [open_base_map(path.resolve()) for path in paths if is_base_map(path)]
            others = [path for path in paths if path.resolve() not in [m.path for m in base_maps]]
            return base_maps, import_files(others, as_maps) if others else None

        def show_files(result: tuple[list[BaseMap], ImportedFiles | None]) -> None:
            base_maps, imported = result
            for base_map in base_maps:
                self._add_base_map(base_map, may_recenter=not imported)
            if imported:
                self._open_imported_files(flight_directory, imported)

        self.worker.submit(read_files, show_files)

    def show_base_map_dialog(self) -> None:
        for path in self._tab.select_input_files("Add a base map", _BASE_MAP_FILTER):
            self.worker.submit(partial(open_base_map, path.resolve()), self._add_base_map)

    def reopen_base_maps(self) -> None:
        """A base map that is absent, as on an unplugged drive, stays in the settings."""
        for name in self._app_state.preferences.current.base_maps:
            on_opened = partial(self._add_base_map, may_recenter=False)
            self.worker.submit(partial(open_base_map, Path(name)), on_opened)
        self._show_map_files()

    def _add_base_map(self, base_map: BaseMap, may_recenter: bool = True) -> None:
        """Draw `base_map` above the others. With no mission, move the view onto it."""
        app_state = self._app_state
        others = (other for other in app_state.base_maps if other.path != base_map.path)
        app_state.base_maps = *others, base_map
        names = dict.fromkeys([*app_state.preferences.current.base_maps, str(base_map.path)])
        app_state.update_preferences(base_maps=list(names))
        self._show_map_files()
        west, south, east, north = base_map.bounds_deg
        latitude_deg, longitude_deg = app_state.map_model.local_frame.origin[:2]
        is_in_view = south <= latitude_deg <= north and west <= longitude_deg <= east
        if may_recenter and not is_in_view:
            center = GeoPoint((south + north) / 2, wrap_longitude((west + east) / 2))
            self.move_origin(validate_geo_point(center))

    def _show_map_files(self) -> None:
        formats = dict.fromkeys(self._app_state.preferences.current.base_maps, "Not open")
        formats |= {str(each.path): each.format_name for each in self._app_state.base_maps}
        formats |= {file.source_name: file.format_name for file in self.maps}
        self.maps_table.set_rows({p: [Path(p).name, text] for p, text in formats.items()})
        self.maps_changed.emit()

    def reopen_last_files(self) -> None:
        """Open the previous run's files. The first is the mission's, and may be empty."""
        names = self._app_state.preferences.current.files
        if paths := [Path(name) for name in names if name]:
            self.open_files(paths, as_maps=not names[0])

    def save_mission(
        self, save_as: bool = False, on_saved: Callable[[], object] = lambda: None
    ) -> None:
        document, content = self.document, self.document.content
        path = None if save_as else document.save_path
        default_name = f"{Path(document.name).stem}.json"
        if not (
            path := path
            or select_output_file(self._tab, self._app_state, "Save the mission", default_name)
        ):
            return

        def write_file() -> None:
            encoded = json.dumps(content, indent=1).encode()
            parse_file(path.name, encoded)  # Never write a file that cannot be read back.
            with write_atomically(path) as temp_path:
                temp_path.write_bytes(encoded)

        def mark_saved(_: None) -> None:
            document.saved_content, document.save_path, document.name = content, path, path.name
            if document is self.document:
                self._source_path = str(path)
                self._store_file_paths()
            self._app_state.show_info(f"Saved {path}")
            on_saved()

        self.worker.submit(write_file, mark_saved)

    def _open_imported_files(self, flight_directory: Path | None, imported: ImportedFiles) -> None:
        maps = list({file.source_name: file for file in [*self.maps, *imported.maps]}.values())
        if not (source := imported.source):
            self._load_mission(None, maps, self._source_path, imported.warnings)
            return
        # A mission specification cannot store these, so the planner's verdict would omit them.
        if skipped := [u.description for u in source.unknowns if not u.is_execution_specific]:
            question = f"Plans will ignore this content of {Path(source.source_name).name}:"
            if not prompt_user(self._tab, "\n\n".join([question, *skipped[:5]]), "Open without it"):
                return
        options = imported.routes_or_areas
        selected = next(iter(options), None)
        if len(options) > 1:
            names = [f"{number}. {option.name}" for number, option in enumerate(options, 1)]
            name, accepted = QInputDialog.getItem(
                self._tab, "Wingline", "Which one?", names, 0, False
            )
            if not accepted:
                return
            selected = options[names.index(name)]

        def replace_document(document: MissionDocument) -> None:
            arguments = document, maps, source.source_name, imported.warnings, flight_directory
            self.confirm_unsaved_changes(lambda: self._load_mission(*arguments))

        build = partial(build_mission_document, source, selected, imported.warnings)
        self.worker.submit(build, replace_document)

    def _load_mission(
        self,
        document: MissionDocument | None,
        maps: list[FileContents],
        source_path: str,
        warnings: Sequence[str] = (),
        flight_directory: Path | None = None,
        center: GeoPoint | None = None,
    ) -> None:
        """Project `maps` around `center` or the mission, and open `document` if there is one."""
        content = (document or self.document).content
        center = center or _find_first_point(content) or find_first_map_point(maps)
        origin = (center or self._app_state.map_model.local_frame.origin)[:2]

        def show_mission(map_model: MapModel) -> None:
            self.document = document or self.document
            self.maps, self._source_path = maps, source_path
            self._app_state.incident_session.terrains = list(map_model.ground.terrains)
            self._show_map_files()
            self._app_state.update_preferences(map_origin_deg=origin)
            self._store_file_paths()
            self.mission_loaded.emit(map_model, warnings)
            if flight_directory:
                self.worker.submit(
                    lambda: preload_trajectories(read_flight_directory(flight_directory)),
                    self.flight_loaded.emit,
                )

        self.worker.submit(lambda: MapModel.from_origin(*origin, maps), show_mission)

    def _store_file_paths(self) -> None:
        map_paths = [file.source_name for file in self.maps]
        self._app_state.update_preferences(files=[self._source_path, *map_paths])

    def remove_selected_map(self) -> None:
        app_state, path = self._app_state, self.maps_table.selected_key
        if path in (names := app_state.preferences.current.base_maps):
            app_state.base_maps = tuple(m for m in app_state.base_maps if str(m.path) != path)
            app_state.update_preferences(base_maps=[name for name in names if name != path])
            self._show_map_files()
        elif path:
            maps = [file for file in self.maps if file.source_name != path]
            self._load_mission(None, maps, self._source_path)


def _find_first_point(document: JsonObject) -> GeoPoint | None:
    corners = [get_outline_points(outline)[0] for outline in collect_outlines(document).values()]
    points = [*document.get("pads", []), *document.get("route", []), *corners]
    return next((GeoPoint(point["latitude_deg"], point["longitude_deg"]) for point in points), None)
