"""The Flight tab: the map, every drone's video and telemetry, and the newest sightings."""

import math
from typing import Any, NamedTuple

from PyQt5.QtCore import pyqtSignal

from wingline.station.app_state import AppState, StationTab
from wingline.station.views import gallery
from wingline.station.views.drone_tile import BORDER_PX, DroneTile, compute_panel_height_px
from wingline.station.views.live_map import LiveMap, list_live_markers
from wingline.station.widgets import theme
from wingline.station.widgets.controls import PlainTextLabel, create_card, create_row

_CROP_SIZE_PX = 96
_STRIP_HEIGHT_PX = _CROP_SIZE_PX + gallery.CAPTION_HEIGHT_PX + 2 * gallery.CELL_MARGIN_PX + 28
_MAX_STRIP_SIGHTINGS = 200
_MARGIN_PX, _GAP_PX = 8, 4
_MAX_WALL_FRACTION = 0.58
_MIN_VIDEO_WIDTH_PX = 176
_VIDEO_ASPECT = 16 / 9


class WallLayout(NamedTuple):
    column_count: int
    tile_width_px: int
    height_px: int
    """Of all rows together."""


def compute_wall_layout(tile_count: int, width_px: int, height_px: int) -> WallLayout:
    """Return the grid with the largest videos and the least unused space.

    The grid is either above the strip of sightings, or beside it.
    """
    candidates, frame_px = [], 2 * BORDER_PX + _GAP_PX
    for wall_height_px in (height_px - _STRIP_HEIGHT_PX - _GAP_PX, height_px):
        for column_count in range(1, tile_count + 1):
            row_count = math.ceil(tile_count / column_count)
            max_width_px = int(width_px * _MAX_WALL_FRACTION / column_count) - frame_px
            row_px = wall_height_px / row_count - frame_px

            def compute_height_px(video_px: int) -> float:
                return video_px / _VIDEO_ASPECT + compute_panel_height_px(video_px)

            widths_px = range(max_width_px, 0, -2)
            video_px = next((w for w in widths_px if compute_height_px(w) <= row_px), 1)
            used_fraction = tile_count / (row_count * column_count) * compute_height_px(video_px)
            score = video_px * used_fraction / max(row_px, compute_height_px(video_px))
            tile_width_px = min(max(video_px, _MIN_VIDEO_WIDTH_PX), max_width_px) + frame_px
            layout = WallLayout(column_count, tile_width_px, wall_height_px)
            candidates.append((max_width_px >= _MIN_VIDEO_WIDTH_PX, score, layout))
    return max(candidates)[2]


class FlightTab(StationTab):
    video_requested = pyqtSignal()
    sighting_requested = pyqtSignal(object)

    def __init__(self, app_state: AppState) -> None:
        super().__init__(app_state)
        self.tiles: list[DroneTile] = []
        self.map_view = LiveMap(app_state)
        self.gallery = gallery.SightingGallery(app_state, _CROP_SIZE_PX)
        self.gallery.activated.connect(
            lambda: self.sighting_requested.emit(self.gallery.selected_id)
        )
        self.gallery.selection_changed.connect(self.refresh)
        self.map_view.sighting_clicked.connect(self._select_sighting)
        self.map_view.drone_clicked.connect(app_state.select_drone)
        self.count_label = PlainTextLabel(style="heading")
        hint = PlainTextLabel("C confirm · X reject · S send", "muted")
        self._strip = create_card("", create_row(self.count_label, None, hint), (self.gallery, 1))
        if layout := self._strip.layout():
            layout.setContentsMargins(6, 5, 6, 4)
            layout.setSpacing(4)
        for widget in (self.map_view, self._strip):
            widget.setParent(self)
        self.setMinimumSize(900, 520)
        self.setFocusProxy(self.gallery)
        app_state.drones_changed.connect(self._rebuild_tiles)
        self._rebuild_tiles()

    def refresh(self) -> None:
        app_state = self.app_state
        alerts = [alert for alert in app_state.alert_monitor.list_alerts() if alert.is_active]
        for tile in self.tiles:
            tile.refresh([alert for alert in alerts if alert.drone_name == tile.drone.name])
        listed = app_state.sighting_reader.latest
        newest = list(listed.sightings[: -_MAX_STRIP_SIGHTINGS - 1 : -1])
        newest += [s for s in listed.sightings[:-_MAX_STRIP_SIGHTINGS] if s.status == "confirmed"]
        self.gallery.empty_text = (
            "No sightings yet" if self.tiles else "Add a drone in Tools > Drones and pairing"
        )
        self.gallery.set_sightings(listed.incident or app_state.get_incident(), newest)
        self.count_label.set_text(f"NEWEST SIGHTINGS: {listed.unreviewed_count} to review")
        self.map_view.selected_sighting_id = self.gallery.selected_id
        markers = list_live_markers(app_state.drones)
        self.map_view.set_content(listed.sightings, markers, app_state.progress_reader.latest)

    def resizeEvent(self, event: Any) -> None:
        self._arrange_widgets()

    def _select_sighting(self, sighting_id: int) -> None:
        self.gallery.select_sighting(sighting_id)
        self.gallery.setFocus()
        if not self.gallery.selected_sighting:
            self.sighting_requested.emit(sighting_id)

    def _rebuild_tiles(self) -> None:
        if (drones := self.app_state.drones) == [tile.drone for tile in self.tiles]:
            return
        for tile in self.tiles:
            tile.video_view.set_drone(None)
            tile.deleteLater()
        self.tiles = [
            DroneTile(self.app_state, drone, theme.get_vehicle_color(index))
            for index, drone in enumerate(drones)
        ]
        for tile in self.tiles:
            tile.double_clicked.connect(self.video_requested)
            tile.setParent(self)
            tile.show()
        self._arrange_widgets()

    def _arrange_widgets(self) -> None:
        area = self.rect().adjusted(_MARGIN_PX, _MARGIN_PX, -_MARGIN_PX, -_GAP_PX)
        wall = WallLayout(0, 0, 0)
        if self.tiles:
            wall = compute_wall_layout(len(self.tiles), area.width(), area.height())
        map_width_px = area.width() - wall.column_count * wall.tile_width_px
        for index, tile in enumerate(self.tiles):
            row, column = divmod(index, wall.column_count)
            row_px = (wall.height_px + _GAP_PX) // math.ceil(len(self.tiles) / wall.column_count)
            left_px = area.x() + map_width_px + column * wall.tile_width_px + _GAP_PX
            size_px = wall.tile_width_px - _GAP_PX, row_px - _GAP_PX
            tile.setGeometry(left_px, area.y() + row * row_px, *size_px)
        map_height_px = area.height() - _STRIP_HEIGHT_PX - _GAP_PX
        strip_width_px = map_width_px if wall.height_px > map_height_px else area.width()
        self.map_view.setGeometry(area.x(), area.y(), map_width_px, map_height_px)
        strip_top_px = area.y() + map_height_px + _GAP_PX
        self._strip.setGeometry(area.x(), strip_top_px, strip_width_px, _STRIP_HEIGHT_PX)
