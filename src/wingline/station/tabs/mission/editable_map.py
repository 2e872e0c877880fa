"""The map on which the route, pads, search area, obstacles, fences and formation are edited."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import shapely
from PyQt5.QtCore import QRectF, pyqtSignal
from PyQt5.QtGui import QPainter

from wingline.errors import InputError
from wingline.geo.geodesy import Floats
from wingline.missions.conversion import DEFAULT_ALTITUDE, JsonObject, to_json_point
from wingline.missions.flight.formation import resolve_slots
from wingline.missions.settings import FlightSettings
from wingline.planning.formation import Slot, compute_slot_offsets, rotate_offsets
from wingline.station.app_state import AppState
from wingline.station.mission_document import (
    LAST_KNOWN_KEY,
    KeyPath,
    MissionDocument,
    collect_outlines,
    get_item,
    get_outline_points,
    remove_item,
    to_lon_lat_deg,
)
from wingline.station.viewport import Viewport
from wingline.station.views.map_view import MapLayer, MapView, draw_outline, get_event_position_px
from wingline.station.widgets import theme
from wingline.station.widgets.controls import format_area
from wingline.station.widgets.painting import (
    compute_tick_step,
    create_pen,
    create_polygon,
    draw_centered_text,
    draw_label,
    draw_marker,
    draw_polyline,
    draw_vehicle_arrow,
)
from wingline.station.widgets.qt import Qt

_HIT_RADIUS_PX = 11
_NEW_ITEM_SIZE_PX = 45
_MAX_MARKERS = 150
_MIN_FORMATION_PX = 14
_POLYGON_TOOLS = "area", "holes", "fences"
_MIDPOINT = "midpoint"
_FORMATION_KEYS = "formation", "spacing_m", "slots"
_HINT = (
    "Open a mission, map or zone file (Ctrl+O),\nor choose Area or Waypoint and click on the map."
)
_DRAWING_HINT = "Click each corner. Enter finishes, Backspace undoes, Esc cancels"


class EditableMap(MapView):
    """With an `active_tool`, a click adds an item, or a corner of the polygon being drawn."""

    edited = pyqtSignal()
    selection_changed = pyqtSignal()
    polygon_finished = pyqtSignal()

    def __init__(self, app_state: AppState, get_document: Callable[[], MissionDocument]) -> None:
        super().__init__(app_state)
        self.active_tool = ""
        self.time_s = 0.0
        """The time in the preview of the planned flight."""
        self._corners: list[JsonObject] = []
        self.selected_key: KeyPath | None = None
        self._get_document = get_document
        self._pressed_px: Floats | None = None
        self._drag_key: KeyPath | None = None
        self._has_moved = False

    def set_tool(self, tool: str) -> None:
        """Discard any unfinished polygon."""
        self.active_tool, self._corners = tool, []
        self.setCursor(Qt.CrossCursor if tool else Qt.ArrowCursor)
        self.update()

    def select_item(self, key: KeyPath | None) -> None:
        self.selected_key = key
        self.selection_changed.emit()
        self.update()

    def delete_selected_item(self) -> None:
        if key := self.selected_key:
            with self._get_document().edit_content() as document:
                self.expand_formation_slots(document, key)
                remove_item(document, key)
            self.selected_key = None
            self.edited.emit()

    def expand_formation_slots(self, document: JsonObject, key: KeyPath) -> None:
        """Replace a named formation with its slots if `key` is a slot, so that it is editable."""
        if key[0] == "slots":
            document["slots"] = [slot.model_dump() for slot in self._resolve_slots()]

    def compute_handles_px(self) -> dict[KeyPath, Floats]:
        """Return the visible handles. A midpoint's key is that of the next point, plus a suffix."""
        map_model, view = self.map_model, self.viewport
        handles: dict[KeyPath, Floats] = {}

        def add_handles(key: KeyPath, points_m: Floats, *suffix: str, first: int = 0) -> None:
            points_px = view.to_pixels(points_m)
            visible = view.find_visible_indices(points_px)
            if len(visible) <= _MAX_MARKERS:
                handles.update({(*key, first + i, *suffix): points_px[i] for i in visible})

        route_m, selected = map_model.route_m[:, :2], self.selected_key or ()
        add_handles(("route",), (route_m[1:] + route_m[:-1]) / 2, _MIDPOINT, first=1)
        for key, outline in list(map_model.mission_outlines.items())[:_MAX_MARKERS]:
            ring_m = outline.rings_m[0]
            handles[key] = view.to_pixels(ring_m.mean(axis=0))
            is_selected = self.selected_key in (key, (*key, "corners", *selected[-1:]))
            if is_selected and "corners" in get_item(self._get_document().content, key):
                add_handles((*key, "corners"), (ring_m + np.roll(ring_m, 1, axis=0)) / 2, _MIDPOINT)
                add_handles((*key, "corners"), ring_m)
        add_handles(("pads",), map_model.pads_m)
        for point_px in view.to_pixels(map_model.last_known_m):
            handles[LAST_KNOWN_KEY] = point_px
        if len(route_m):
            slot_offsets_m = compute_slot_offsets(self._resolve_slots())
            offsets_m = rotate_offsets(slot_offsets_m, self._compute_heading_rad())[1:, :2]
            radius_m = np.linalg.norm(offsets_m, axis=1).max(initial=0)
            if radius_m * view.px_per_m > _MIN_FORMATION_PX:
                add_handles(("slots",), route_m[0] + offsets_m)
        add_handles(("route",), route_m)
        return handles

    def create_layer(self) -> MapLayer:
        paths = self.map_model.flight_paths

        def draw_paths(painter: QPainter, view: Viewport) -> None:
            for index, path in enumerate(paths):
                pen = create_pen(theme.get_vehicle_color(index))
                draw_polyline(painter, view.to_pixels(path.positions_m), pen)

        return draw_paths, [paths]

    def draw_overlay(self, painter: QPainter, view: Viewport) -> None:
        map_model = self.map_model
        for outline in map_model.mission_outlines.values():
            draw_outline(painter, view, outline, 2)
        self._draw_handles(painter, view)
        for index, path in enumerate(map_model.flight_paths):
            point_px = view.to_pixels(path.interpolate_position_m(self.time_s))
            heading_deg = path.compute_heading_deg(self.time_s)
            draw_vehicle_arrow(painter, point_px, heading_deg, theme.get_vehicle_color(index))
        lines = ["PREVIEW of the planned flight"] if map_model.flight_paths else []
        if self.active_tool in _POLYGON_TOOLS:
            self._draw_unfinished_polygon(painter, view)
            lines.append(_DRAWING_HINT)
        if area_m2 := map_model.search_area_m.area:
            lines.append(f"Search area {format_area(area_m2)}")
        for index, text in enumerate(lines):
            draw_label(painter, 8, 8 + 19 * index, text, theme.ACCENT)

    def _draw_unfinished_polygon(self, painter: QPainter, view: Viewport) -> None:
        if not self._corners:
            return
        corners_px = view.to_pixels(self._project_corners_m())
        ring_px = np.vstack([corners_px, *([] if self.pointer_px is None else [self.pointer_px])])
        shape_m = shapely.Polygon(view.to_meters(ring_px) if len(ring_px) > 2 else None)
        color = theme.ACCENT if shape_m.is_valid else theme.ERROR
        painter.setPen(create_pen(color, 2))
        painter.setBrush(theme.apply_opacity(color, 0.15))
        painter.drawPolygon(create_polygon(ring_px))
        for index, point_px in enumerate(corners_px):
            draw_marker(painter, point_px, 4 if index else 7, theme.TEXT)
        if not shape_m.is_empty:
            text = format_area(shape_m.area) if shape_m.is_valid else "The edges cross"
            draw_label(painter, ring_px[-1, 0] + 14, ring_px[-1, 1] + 10, text, color)

    def _draw_handles(self, painter: QPainter, view: Viewport) -> None:
        map_model, handles = self.map_model, self.compute_handles_px()
        has_maps = map_model.map_outlines or map_model.ground.terrains or self.app_state.base_maps
        if not (handles or has_maps or len(map_model.route_m) or self.active_tool):
            draw_centered_text(painter, QRectF(self.rect()), _HINT)
        pen = create_pen(theme.WARNING, opacity=0.55 if map_model.flight_paths else 1)
        pen.setStyle(Qt.DashLine if map_model.flight_paths else Qt.SolidLine)
        draw_polyline(painter, view.to_pixels(map_model.route_m), pen)
        outlines = collect_outlines(self._get_document().content)
        for key, point_px in handles.items():
            if key == self.selected_key:
                draw_marker(painter, point_px, 13, theme.apply_opacity(theme.TEXT, 0.5))
            if key[-1] == _MIDPOINT:
                draw_marker(painter, point_px, 4, theme.MUTED)
            elif key[0] == "slots":
                draw_marker(painter, point_px, 5, theme.get_vehicle_color(key[1] + 1))
            elif key[0] in ("route", "pads"):
                is_pad = key[0] == "pads"
                draw_marker(painter, point_px, 10, theme.SUCCESS if is_pad else theme.WARNING)
                painter.setPen(theme.get_color(theme.BASE_BACKGROUND))
                rect = QRectF(point_px[0] - 15, point_px[1] - 15, 30, 30)
                text = "H" if is_pad else str(key[1] + 1)
                painter.drawText(rect, Qt.AlignCenter, text)
            else:
                draw_marker(painter, point_px, 5, theme.TEXT)
                name = outlines.get(key, {}).get("name")
                if name := "Last known position" if key == LAST_KNOWN_KEY else name:
                    draw_label(painter, point_px[0] + 12, point_px[1] - 22, name[:40], theme.MUTED)

    def mousePressEvent(self, event: Any) -> None:
        super().mousePressEvent(event)
        if event.button() != Qt.LeftButton:
            return
        self.freeze_viewport()  # An edit must not move the map under the pointer.
        self._pressed_px, self._has_moved = get_event_position_px(event), False
        if self.active_tool in _POLYGON_TOOLS:
            return
        distances = {
            key: math.dist(point_px, self._pressed_px)
            for key, point_px in reversed(self.compute_handles_px().items())
        }
        hits = [key for key, distance_px in distances.items() if distance_px <= _HIT_RADIUS_PX]
        self._drag_key = min(hits, key=lambda k: (_MIDPOINT in k, distances[k]), default=None)
        if self._drag_key and self._drag_key[-1] == _MIDPOINT:
            self._drag_key = key = self._drag_key[:-1]
            with self._get_document().edit_content() as document:
                point = get_item(document, key) | self._to_json_point(self._get_pointer_m(event))
                point.pop("hold_s", None)
                get_item(document, key[:-1]).insert(key[-1], point)
            self._has_moved, self.selected_key = True, key
            self.edited.emit()
        elif self._drag_key:
            self.select_item(self._drag_key)

    def mouseMoveEvent(self, event: Any) -> None:
        pressed_px, pointer_px = self._pressed_px, get_event_position_px(event)
        if pressed_px is not None and not self._has_moved and math.dist(pressed_px, pointer_px) < 4:
            return
        if self._drag_key:
            with self._get_document().edit_content(merge_with_previous=self._has_moved) as document:
                self._move_item(document, self._drag_key, self._get_pointer_m(event))
            self.edited.emit()
        else:
            super().mouseMoveEvent(event)
        self._has_moved = True

    def mouseReleaseEvent(self, event: Any) -> None:
        super().mouseReleaseEvent(event)
        was_click = self._pressed_px is not None and not self._has_moved and not self._drag_key
        self._pressed_px = self._drag_key = None
        if was_click and self.active_tool in _POLYGON_TOOLS:
            self._add_corner(get_event_position_px(event))
        elif was_click and self.active_tool:
            with self._get_document().edit_content() as document:
                self.selected_key = self._add_item(document, self._get_pointer_m(event))
            self.edited.emit()
        elif was_click:
            self.select_item(None)

    def keyPressEvent(self, event: Any) -> None:
        if self._corners and event.key() in (Qt.Key_Return, Qt.Key_Enter):
            self._finish_polygon()
        elif self._corners and event.key() == Qt.Key_Backspace:
            self._corners.pop()
            self.update()
        else:
            super().keyPressEvent(event)

    def _project_corners_m(self) -> Floats:
        return self.map_model.to_local_meters(to_lon_lat_deg(self._corners))

    def _add_corner(self, point_px: Floats) -> None:
        """A click on the first corner, or a second click on the last, finishes the polygon."""
        view = self.viewport
        ends_px = view.to_pixels(self._project_corners_m()[[0, -1] if self._corners else []])
        if not any(math.dist(point_px, end_px) <= _HIT_RADIUS_PX for end_px in ends_px):
            self._corners.append(self._to_json_point(view.to_meters(point_px)))
            self.update()
        elif len(self._corners) > 2:
            self._finish_polygon()

    def _finish_polygon(self) -> None:
        if len(self._corners) < 3:
            raise InputError("a polygon needs at least three corners")
        if not (shape_m := shapely.Polygon(self._project_corners_m())).is_valid:
            raise InputError("the polygon's edges cross: Backspace removes the last corner")
        outline: JsonObject = {"corners": self._corners}
        with self._get_document().edit_content() as document:
            if self.active_tool == "area":
                self.selected_key = self._replace_area(document, outline, shape_m)
            elif self.active_tool == "holes":
                area_m = self.map_model.search_area_m
                if not area_m.intersects(shape_m) or shape_m.covers(area_m):
                    raise InputError("a hole must be inside the search area")
                document["area"].setdefault("holes", []).append(outline)
                self.selected_key = "area", "holes", len(document["area"]["holes"]) - 1
            else:
                document.setdefault("fences", []).append(outline | {"keep_in": False})
                self.selected_key = "fences", len(document["fences"]) - 1
        self.polygon_finished.emit()
        self.edited.emit()

    def _replace_area(self, document: JsonObject, outline: JsonObject, shape_m: Any) -> KeyPath:
        """Keep the previous area's holes that the new outline touches."""
        outlines = self.map_model.mission_outlines
        if holes := [
            hole
            for index, hole in enumerate(document.get("area", {}).get("holes", []))
            if shape_m.intersects(shapely.Polygon(outlines["area", "holes", index].rings_m[0]))
        ]:
            outline["holes"] = holes
        document |= {"area": outline, "sweep": True}
        document.setdefault("altitude_m", DEFAULT_ALTITUDE["altitude_m"])
        return ("area",)

    def _get_pointer_m(self, event: Any) -> Floats:
        return self.viewport.to_meters(get_event_position_px(event))

    def _to_json_point(self, point_m: Floats) -> JsonObject:
        return to_json_point(self.viewport.local_frame.to_geo_point(point_m))

    def _resolve_slots(self) -> list[Slot]:
        """Pad and slot counts may differ during editing; the planner reports that as an error."""
        document = self._get_document().content
        settings = {key: document[key] for key in _FORMATION_KEYS if key in document}
        if "slots" not in settings:
            pad_count = len(document.get("pads", []))
            settings["drones"] = document.get("drones", pad_count if pad_count > 1 else None)
        return resolve_slots(FlightSettings(**settings))

    def _compute_heading_rad(self) -> float:
        route_m = self.map_model.route_m
        east_m, north_m, _ = route_m[1] - route_m[0] if len(route_m) > 1 else (0, 1, 0)
        return math.atan2(north_m, east_m)

    def _move_item(self, document: JsonObject, key: KeyPath, point_m: Floats) -> None:
        map_model = self.map_model
        if key[0] == "slots":
            self.expand_formation_slots(document, key)
            east_m, north_m = (point_m - map_model.route_m[0, :2]).tolist()
            angle_deg = math.degrees(math.atan2(north_m, east_m) - self._compute_heading_rad())
            get_item(document, key).update(
                angle_deg=round(math.remainder(angle_deg, 360)),
                distance_m=round(math.hypot(east_m, north_m), 1),
            )
        elif key in map_model.mission_outlines:
            # An area's holes are features of the ground, so they stay where they are.
            points = get_outline_points(get_item(document, key))
            points_m = map_model.to_local_meters(to_lon_lat_deg(points))
            for point, moved_m in zip(points, points_m + point_m - points_m.mean(0), strict=True):
                point.update(self._to_json_point(moved_m))
        else:
            get_item(document, key).update(self._to_json_point(point_m))

    def _add_item(self, document: JsonObject, point_m: Floats) -> KeyPath:
        point, size_m = self._to_json_point(point_m), _NEW_ITEM_SIZE_PX / self.viewport.px_per_m
        if self.active_tool == "pads":
            document["pads"] = [point, *document.get("pads", [])[1:]]
            return "pads", 0
        if self.active_tool == LAST_KNOWN_KEY[0]:
            document[self.active_tool] = point
            return LAST_KNOWN_KEY
        items = document.setdefault(self.active_tool, [])
        previous = items[-1] if items and self.active_tool == "route" else DEFAULT_ALTITUDE
        new_items = {
            "route": point | {key: previous[key] for key in DEFAULT_ALTITUDE},
            "obstacles": {"center": point, "radius_m": compute_tick_step(size_m / 4)},
        }
        items.append(new_items[self.active_tool])
        return self.active_tool, len(items) - 1
