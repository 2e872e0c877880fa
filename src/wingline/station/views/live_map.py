"""The map of a search: drones, tracks, searched ground and its gaps, and sightings."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely
from PyQt5.QtCore import QPointF, QRectF, pyqtSignal
from PyQt5.QtGui import QImage, QPainter
from shapely.geometry.base import BaseGeometry

from wingline.fleet.geolocation import compute_camera_footprint
from wingline.fleet.sighting_types import Sighting
from wingline.geo.geodesy import Floats, compute_geodesic_distance_m
from wingline.geo.points import GeoPoint
from wingline.station.app_state import AppState
from wingline.station.drone import LINK_TIMEOUT_S, RemoteDrone
from wingline.station.map_model import MapModel
from wingline.station.search_progress import SearchProgress, compute_coverage
from wingline.station.triage import STATUS_COLORS
from wingline.station.viewport import Viewport
from wingline.station.views.map_view import (
    MapLayer,
    MapView,
    draw_outline,
    get_event_position_px,
)
from wingline.station.widgets import theme
from wingline.station.widgets.controls import format_duration
from wingline.station.widgets.painting import (
    MapLabel,
    create_pen,
    create_polygon,
    draw_label,
    draw_marker,
    draw_polyline,
    draw_segments,
    draw_spaced_labels,
    draw_vehicle_arrow,
    to_qimage,
)

_HIT_RADIUS_PX = 14
_MAX_LABELED_SIGHTINGS = 20
_MIN_LABEL_PX_PER_M = 3
_FIT_STEP_M = 100
_MAX_ORIGIN_DISTANCE_M = 50_000
_CLIP_MARGIN_PX = 8
_SUBPIXEL_BITS = 4
_FILL_ALPHA, _HATCHED_ALPHA, _OUTLINE_ALPHA = 72, 40, 180
_HATCH_PERIOD_PX, _HATCH_GAIN = 8, 4


class DroneMarker(NamedTuple):
    name: str
    trail_deg: Floats
    """Longitudes and latitudes. The last is the drone's position."""
    heading_deg: float
    age_s: float
    footprint_deg: Any = ()


def list_live_markers(drones: Sequence[RemoteDrone]) -> list[DroneMarker]:
    markers = []
    for drone in drones:
        if trail := list(drone.trail):
            trail_deg = np.array([position.geo_point[1::-1] for position in trail])
            age_s, footprint_deg = trail[-1].age_s, _compute_footprint_deg(drone)
            markers.append(
                DroneMarker(drone.name, trail_deg, trail[-1].heading_deg, age_s, footprint_deg)
            )
    return markers


class LiveMap(MapView):
    """Fits the mission, the drones, their tracks and the sightings."""

    sighting_clicked = pyqtSignal(object)  # An id does not fit in Qt's int.
    drone_clicked = pyqtSignal(str)

    def __init__(self, app_state: AppState) -> None:
        super().__init__(app_state)
        self.selected_sighting_id: int | None = None
        self.title = ""
        self.shows_mission = True
        self.searched_text = self.gaps_text = ""
        self.markers: Sequence[DroneMarker] = ()
        self.progress = SearchProgress()
        self._compute_coverage = lru_cache(1)(compute_coverage)
        self._own_map_model: MapModel | None = None
        self._sightings: list[Sighting] = []
        self._sightings_m = self._focus_m = np.empty((0, 2))

    @property
    def map_model(self) -> MapModel:
        return self._own_map_model or self.app_state.map_model

    def set_content(
        self,
        sightings: Sequence[Sighting],
        markers: Sequence[DroneMarker],
        progress: SearchProgress,
    ) -> None:
        self.markers, self.progress = markers, progress
        self._sightings = [sighting for sighting in sightings if sighting.position]
        positions = (position for sighting in sightings if (position := sighting.position))
        sightings_deg = np.reshape([(p.longitude_deg, p.latitude_deg) for p in positions], (-1, 2))
        drones_deg = np.reshape([marker.trail_deg[-1] for marker in markers], (-1, 2))
        tracks_deg = [t.positions[:: len(t.positions) // 50 + 1, :2] for t in progress.tracks]
        points_deg = np.concatenate([drones_deg, sightings_deg[::-1], *tracks_deg])
        self._select_map_model([GeoPoint(*row[::-1]) for row in points_deg[: len(markers) or 1]])
        self._sightings_m = self.map_model.to_local_meters(sightings_deg)
        # Quantized, so that the map does not drift as the drones move.
        points_m = self.map_model.to_local_meters(points_deg)
        steps = points_m[np.hypot(*points_m.T) < 2 * _MAX_ORIGIN_DISTANCE_M] / _FIT_STEP_M
        corners = [np.floor(steps.min(axis=0)), np.ceil(steps.max(axis=0))] if len(steps) else []
        self._focus_m = np.reshape(corners, (-1, 2)) * _FIT_STEP_M
        self.update()

    def get_focus_points_m(self) -> Floats:
        points_m = np.concatenate([self._focus_m, self.map_model.mission_points_m])
        return points_m if len(points_m) else super().get_focus_points_m()

    def create_layer(self) -> MapLayer:
        map_model, progress = self.map_model, self.progress
        colors = [self._get_drone_color(track.drone) for track in progress.tracks]

        def draw_layer(painter: QPainter, view: Viewport) -> None:
            coverage = self._compute_coverage(progress, map_model)
            self.searched_text, self.gaps_text = coverage.searched_text, coverage.gaps_text
            _draw_ground(painter, view, coverage.searched_m, "searched", is_hatched=False)
            _draw_ground(painter, view, coverage.gaps_m, "gap", is_hatched=True)
            for outline in map_model.mission_outlines.values():
                draw_outline(painter, view, outline, 2)
            plan_pen = create_pen(theme.TEXT, opacity=0.3)
            for path in map_model.flight_paths:
                draw_polyline(painter, view.to_pixels(path.positions_m), plan_pen)
            for track, color in zip(progress.tracks, colors, strict=True):
                points_px = view.to_pixels(map_model.to_local_meters(track.positions[:, :2]))
                draw_segments(painter, points_px, create_pen(color, 2))

        return draw_layer, [map_model, progress]

    def draw_overlay(self, painter: QPainter, view: Viewport) -> None:
        map_model, drone_labels = self.map_model, []
        for marker in self.markers:
            color = self._get_drone_color(marker.name)
            painter.setPen(create_pen(color, opacity=0.6))
            painter.setBrush(theme.apply_opacity(color, 0.08))
            painter.drawPolygon(create_polygon(self._project(view, marker.footprint_deg)))
            draw_polyline(painter, self._project(view, marker.trail_deg), create_pen(color))
        labels = self._draw_sightings(painter, view)
        for point_px in view.to_pixels(map_model.last_known_m):
            draw_marker(painter, point_px, 8, theme.TEXT)
            draw_marker(painter, point_px, 4, theme.BASE_BACKGROUND)
            labels.append(MapLabel(point_px, "Last known position", theme.TEXT))
        for marker in sorted(self.markers, key=lambda marker: marker.age_s > LINK_TIMEOUT_S):
            [point_px], color = self._project(view, marker.trail_deg[-1]), theme.ERROR
            text = f"{marker.name}: last position, {format_duration(marker.age_s)} ago"
            if marker.age_s <= LINK_TIMEOUT_S:
                text, color = marker.name, self._get_drone_color(marker.name)
            else:
                draw_marker(painter, point_px, 15, theme.apply_opacity(color, 0.35))
            draw_vehicle_arrow(painter, point_px, marker.heading_deg, color)
            drone_labels.append(MapLabel(point_px, text, color))
        draw_spaced_labels(painter, [*reversed(drone_labels), *labels])
        self._draw_legend(painter)

    def mousePressEvent(self, event: Any) -> None:
        super().mousePressEvent(event)
        view, pointer_px = self.viewport, get_event_position_px(event)
        drones_px = self._project(view, [marker.trail_deg[-1] for marker in self.markers])
        points_px = np.concatenate([drones_px, view.to_pixels(self._sightings_m)])
        distances_px = np.linalg.norm(points_px - pointer_px, axis=1)
        if distances_px.min(initial=math.inf) < _HIT_RADIUS_PX:
            if (index := int(distances_px.argmin())) < len(self.markers):
                self.drone_clicked.emit(self.markers[index].name)
            else:
                self.sighting_clicked.emit(self._sightings[index - len(self.markers)].id)

    def _project(self, view: Viewport, lon_lat_deg: Any) -> Floats:
        return view.to_pixels(self.map_model.to_local_meters(lon_lat_deg))

    def _select_map_model(self, points: list[GeoPoint]) -> None:
        """A local frame is accurate only near its origin, so distant content gets its own."""
        shared = self.app_state.map_model
        if self.shows_mission and (not points or _is_near(shared, points)):
            self._own_map_model = None
        elif not self._own_map_model or (points and not _is_near(self._own_map_model, points)):
            self._own_map_model = MapModel.from_origin(*[*points, shared.local_frame.origin][0][:2])

    def _get_drone_color(self, name: str) -> str:
        drones = self.app_state.drones
        indices = [i for i, drone in enumerate(drones) if name in (drone.name, drone.source_name)]
        if not indices:
            names = sorted({name, *(track.drone for track in self.progress.tracks)})
            indices = [len(drones) + names.index(name)]
        return theme.get_vehicle_color(indices[0])

    def _draw_sightings(self, painter: QPainter, view: Viewport) -> list[MapLabel]:
        """Draw a dot for each. Confirmed and selected ones also get their error radius."""
        points_px = view.to_pixels(self._sightings_m)
        sightings, visible = self._sightings, view.find_visible_indices(points_px)
        for status, color in reversed(STATUS_COLORS.items()):
            dots = create_polygon(points_px[[i for i in visible if sightings[i].status == status]])
            painter.setRenderHint(QPainter.Antialiasing, False)
            for pen in (create_pen(theme.BASE_BACKGROUND, 7), create_pen(color, 5)):
                painter.setPen(pen)
                painter.drawPoints(dots)
        painter.setRenderHint(QPainter.Antialiasing)
        is_zoomed = view.px_per_m > _MIN_LABEL_PX_PER_M
        selected = [i for i in visible if sightings[i].id == self.selected_sighting_id]
        confirmed = [i for i in visible if sightings[i].status == "confirmed"]
        labeled = [*dict.fromkeys(selected + confirmed + (visible if is_zoomed else []))]
        labels = []
        for index in labeled[:_MAX_LABELED_SIGHTINGS]:
            sighting, point_px = sightings[index], points_px[index]
            color = theme.TEXT if index in selected else STATUS_COLORS[sighting.status]
            radius_px = (sighting.position.radius_m if sighting.position else 0) * view.px_per_m
            painter.setPen(create_pen(color))
            painter.setBrush(theme.apply_opacity(color, 0.12))
            painter.drawEllipse(QPointF(*point_px.tolist()), radius_px, radius_px)
            draw_marker(painter, point_px, 6, color)
            labels.append(MapLabel(point_px, sighting.name[:40], color))
        return labels

    def _draw_legend(self, painter: QPainter) -> None:
        lines = [
            (self.title, theme.ACCENT),
            (self.searched_text, theme.SUCCESS),
            (self.gaps_text, theme.WARNING),
        ]
        for index, (text, color) in enumerate(line for line in lines if line[0]):
            draw_label(painter, 8, 8 + 19 * index, text, color)


def _draw_ground(
    painter: QPainter, view: Viewport, shape_m: BaseGeometry, color: str, is_hatched: bool
) -> None:
    """Rasterize with OpenCV: Qt holds the GIL while it fills a path, for 1 s with many holes."""
    margin_m = _CLIP_MARGIN_PX / view.px_per_m
    box_m = view.bounds_m + np.array([[-margin_m], [margin_m]])
    rings = shapely.get_rings(shapely.get_parts(shapely.clip_by_rect(shape_m, *box_m.ravel())))
    if not len(rings):
        return
    ratio = painter.deviceTransform().m11()
    corners_px = view.to_pixels(shapely.get_coordinates(rings)) * ratio - 0.5
    corners = (corners_px * 2**_SUBPIXEL_BITS).round().astype(np.int32)
    contours = np.split(corners, shapely.get_num_coordinates(rings).cumsum()[:-1])
    alpha = np.zeros([round(side_px * ratio) for side_px in view.size_px[::-1]], np.uint8)
    cv2.fillPoly(
        alpha, contours, _HATCHED_ALPHA if is_hatched else _FILL_ALPHA, shift=_SUBPIXEL_BITS
    )
    for row in range(_HATCH_PERIOD_PX if is_hatched else 0):
        alpha[row::_HATCH_PERIOD_PX, -row % _HATCH_PERIOD_PX :: _HATCH_PERIOD_PX] *= _HATCH_GAIN
    cv2.polylines(alpha, contours, True, _OUTLINE_ALPHA, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    image, rgb = to_qimage(alpha, QImage.Format_Indexed8), theme.get_color(color).rgb() & 0xFFFFFF
    image.setColorTable([level << 24 | rgb for level in range(256)])
    painter.drawImage(QRectF(0, 0, *view.size_px), image)


def _compute_footprint_deg(drone: RemoteDrone) -> Any:
    frame, status = drone.video_receiver.latest_frame, drone.last_status
    pose = frame.metadata.pose if frame and frame.metadata and frame.age_s < 1 else None
    if not (frame and pose and status.camera_fov_deg and status.HasField("home_elevation_m")):
        return ()
    aspect = frame.video_frame.width / frame.video_frame.height
    return compute_camera_footprint(pose, status.camera_fov_deg, aspect, status.home_elevation_m)


def _is_near(map_model: MapModel, points: list[GeoPoint]) -> bool:
    origin = map_model.local_frame.origin
    return any(
        compute_geodesic_distance_m(origin, point) < _MAX_ORIGIN_DISTANCE_M for point in points
    )
