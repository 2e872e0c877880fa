"""A perspective view of the mission, drawn without OpenGL, which field laptops often lack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import itemgetter
from typing import Any

import numpy as np
from PyQt5.QtCore import QLineF, QRectF
from PyQt5.QtGui import QColor, QPainter, QPen

from wingline.geo.geodesy import Floats, build_point_grid
from wingline.missions.settings import DEFAULT_CEILING_M
from wingline.station.app_state import AppState
from wingline.station.map_model import OUTLINE_STYLES, MapModel, MapOutline
from wingline.station.views.canvas import Canvas
from wingline.station.views.map_view import get_event_position_px
from wingline.station.widgets import theme
from wingline.station.widgets.painting import (
    create_pen,
    create_polygon,
    draw_centered_text,
    draw_label,
    draw_marker,
    draw_polyline,
    open_painter,
)

_CAMERA_DISTANCE_RADII = 4.0
_GRID_LINE_COUNT = 17
_MAX_OUTLINES = 3000
_MAX_SIDES = 48
_FLAT_OUTLINE_TYPES = ("area", "hole", "keep in", "zone")


@dataclass(frozen=True)
class OrbitCamera:
    """Orbits at a fixed distance and zooms by focal length, so nothing is ever behind it."""

    yaw_deg: float = 25
    pitch_deg: float = 32
    zoom: float = 1
    center_m: tuple[float, ...] = (0, 0, 0)
    radius_m: float = 1
    size_px: tuple[int, int] = (1, 1)

    def project_points(self, points_m: Floats) -> Floats:
        """Return each point's x and y in pixels, and its depth."""
        yaw, pitch = np.radians([self.yaw_deg, self.pitch_deg])
        right = np.array([np.cos(yaw), np.sin(yaw), 0])
        forward = np.array([-np.sin(yaw), np.cos(yaw), -np.tan(pitch)]) * np.cos(pitch)
        axes = np.array([right, np.cross(forward, right), forward])
        local = (points_m - self.center_m) / self.radius_m @ axes.T
        depth = np.maximum(local[..., 2:] + _CAMERA_DISTANCE_RADII, 0.1)
        focal_px = (
            0.47 * _CAMERA_DISTANCE_RADII * self.zoom * min(self.size_px[0], 1.45 * self.size_px[1])
        )
        xy_px = local[..., :2] * focal_px / depth + np.divide(self.size_px, 2)
        return np.concatenate([xy_px, depth], axis=-1)


class View3d(Canvas):
    """Drag to orbit, and scroll to zoom."""

    def __init__(self, app_state: AppState) -> None:
        super().__init__(app_state)
        self.camera = OrbitCamera()
        self.time_s = 0.0
        """The time in the preview of the planned flight."""
        self._drag_anchor_px = np.zeros(2)

    def paintEvent(self, event: Any) -> None:
        map_model = self.map_model
        bounds_m = _compute_bounds_m(map_model)
        camera = replace(
            self.camera,
            center_m=tuple(bounds_m.mean(axis=0)),
            radius_m=float(np.linalg.norm(bounds_m[1] - bounds_m[0]) / 2),
            size_px=(self.width(), self.height()),
        )
        draw = partial(_draw_scene, map_model=map_model)
        background = self.request_background(draw, camera, map_model)
        with open_painter(self) as painter:
            painter.fillRect(self.rect(), theme.get_color(theme.BASE_BACKGROUND))
            if background:
                painter.drawImage(0, 0, background[0])
                self._draw_vehicles(painter, background[1], map_model)
            if not map_model.flight_paths:
                area = QRectF(0, self.height() - 26, self.width(), 26)
                draw_centered_text(painter, area, "Drag to orbit, scroll to zoom")

    def mousePressEvent(self, event: Any) -> None:
        self._drag_anchor_px = get_event_position_px(event)

    def mouseMoveEvent(self, event: Any) -> None:
        dx_deg, dy_deg = 0.4 * (get_event_position_px(event) - self._drag_anchor_px)
        self._drag_anchor_px = get_event_position_px(event)
        pitch_deg = np.clip(self.camera.pitch_deg + dy_deg, 2, 90)
        yaw_deg = self.camera.yaw_deg - dx_deg
        self.camera = replace(self.camera, yaw_deg=yaw_deg, pitch_deg=pitch_deg)
        self.update()

    def wheelEvent(self, event: Any) -> None:
        zoom = self.camera.zoom * 1.2 ** (event.angleDelta().y() / 120)
        self.camera = replace(self.camera, zoom=np.clip(zoom, 0.5, 12))
        self.update()

    def _draw_vehicles(self, painter: QPainter, camera: OrbitCamera, map_model: MapModel) -> None:
        if not (paths := map_model.flight_paths):
            return
        positions_m = np.array([path.interpolate_position_m(self.time_s) for path in paths])
        shadows_m = _project_to_ground(map_model, positions_m)
        pairs_px = camera.project_points(np.stack([positions_m, shadows_m], axis=1))[..., :2]
        for index, pair_px in enumerate(pairs_px):
            painter.setPen(create_pen(theme.TEXT, opacity=0.35))
            painter.drawLine(QLineF(*pair_px.ravel().tolist()))
            draw_marker(painter, pair_px[0], 5, theme.get_vehicle_color(index))
        height_m = positions_m[0, 2] - shadows_m[0, 2]
        draw_label(
            painter, 8, 8, f"PREVIEW  {paths[0].name[:40]}: {height_m:.0f} m AGL", theme.ACCENT
        )


def _project_to_ground(map_model: MapModel, points_m: Floats) -> Floats:
    xy_m = points_m[..., :2]
    return np.concatenate([xy_m, map_model.sample_elevations_m(xy_m)[..., None]], axis=-1)


def _compute_bounds_m(map_model: MapModel) -> Floats:
    focus_m = map_model.focus_points_m
    xy_m = np.array([focus_m.min(axis=0), focus_m.max(axis=0)])
    xy_m += np.array([[-1], [1]]) * max(0.06 * np.ptp(xy_m, axis=0).max(), 30)
    paths_m = [path.positions_m for path in map_model.flight_paths]
    points_m = np.concatenate([_project_to_ground(map_model, xy_m), map_model.route_m, *paths_m])
    return np.array([points_m.min(axis=0), points_m.max(axis=0)])


def _draw_scene(painter: QPainter, camera: OrbitCamera, map_model: MapModel) -> None:
    bounds_m = _compute_bounds_m(map_model)
    mesh_m = _project_to_ground(map_model, build_point_grid(bounds_m, _GRID_LINE_COUNT))
    mesh_px = camera.project_points(mesh_m)[..., :2]
    for line_px in (*mesh_px, *mesh_px.swapaxes(0, 1)):
        draw_polyline(painter, line_px, create_pen(theme.MUTED, opacity=0.22))
    x_px, y_px = mesh_px[-1, _GRID_LINE_COUNT // 2]
    draw_label(painter, x_px, y_px, "N", theme.MUTED)

    boxes_m = map_model.map_outline_bounds_m
    inside = ((boxes_m[:, :2] > bounds_m[0, :2]) & (boxes_m[:, 2:] < bounds_m[1, :2])).all(axis=1)
    indices = np.flatnonzero(inside)
    map_outlines = [map_model.map_outlines[index] for index in indices[:_MAX_OUTLINES]]
    if outlines := [*map_outlines, *map_model.mission_outlines.values()]:
        faces, get_style = _iter_faces(outlines, camera, map_model), cache(_create_face_style)
        for _, corners_px, style in sorted(faces, key=itemgetter(0)):
            fill, edge = get_style(*style)
            painter.setBrush(fill)
            painter.setPen(edge)
            painter.drawPolygon(create_polygon(corners_px))
    if len(indices) > _MAX_OUTLINES:
        text = f"{_MAX_OUTLINES} of {len(indices)} outlines are shown"
        draw_label(painter, 8, 30, text, theme.WARNING)

    paths = enumerate(map_model.flight_paths)
    lines = [(path.positions_m, theme.get_vehicle_color(index)) for index, path in paths]
    for points_m, color in lines or [(map_model.route_m, theme.WARNING)]:
        shadow_px = camera.project_points(_project_to_ground(map_model, points_m))
        draw_polyline(painter, shadow_px, create_pen(theme.TEXT, opacity=0.12))
        draw_polyline(painter, camera.project_points(points_m), create_pen(color))


def _iter_faces(
    outlines: Sequence[MapOutline], camera: OrbitCamera, map_model: MapModel
) -> Iterator[tuple[float, Floats, tuple[str, bool, int | None]]]:
    """Yield each face's negated depth, its corners, and the arguments of `_create_face_style`."""
    rings_m = [ring_m[:: 1 + len(ring_m) // _MAX_SIDES] for _, (ring_m, *_), _ in outlines]
    counts = np.array([len(ring_m) for ring_m in rings_m])
    starts = counts.cumsum() - counts
    base_m = _project_to_ground(map_model, np.concatenate(rings_m))
    heights_m = [outline.height_m or DEFAULT_CEILING_M for outline in outlines]
    roofs_m = np.maximum.reduceat(base_m[:, 2], starts) + heights_m
    base = camera.project_points(base_m)
    top = camera.project_points(np.column_stack([base_m[:, :2], roofs_m.repeat(counts)]))
    previous = np.arange(len(base)) - 1
    previous[starts] += counts
    walls_px = np.stack([base, base[previous], top[previous], top], axis=1)[..., :2]
    dx_px, dy_px, _ = (base - base[previous]).T
    shades = (165 + 55 * np.sin(2 * np.arctan2(dy_px, dx_px))).astype(int).tolist()
    depths = ((base[:, 2] + base[previous, 2]) / 2).tolist()
    ends = starts + counts
    for (outline_type, _, height_m), start, end in zip(outlines, starts, ends, strict=True):
        if outline_type in _FLAT_OUTLINE_TYPES:
            yield -np.inf, base[start:end, :2], (outline_type, False, None)
            continue
        has_height = bool(height_m)
        for wall in range(start, end):
            yield -depths[wall], walls_px[wall], (outline_type, has_height, shades[wall])
        yield 1e-6 - min(depths[start:end]), top[start:end, :2], (outline_type, has_height, None)


def _create_face_style(
    outline_type: str, has_height: bool, shade: int | None
) -> tuple[QColor, QPen]:
    """Return the fill and the edge pen. Only walls have a `shade`; no height is translucent."""
    color, opacity = OUTLINE_STYLES[outline_type]
    if outline_type in _FLAT_OUTLINE_TYPES:
        return theme.apply_opacity(color, opacity), create_pen(color)
    fill = theme.apply_opacity(color, 1 if has_height else 0.2)
    if shade is None:
        return fill, create_pen(color, opacity=0.8)
    fill = fill.darker(shade)
    return fill, create_pen(fill, opacity=1 if has_height else 0)
