"""A north-up map of the user's files, which works offline."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PyQt5.QtCore import QLineF, QPointF, QRectF, QSize
from PyQt5.QtGui import QImage, QPainter, QPainterPath
from PyQt5.QtWidgets import QApplication, QMenu

from wingline.geo.geodesy import Floats, build_point_grid
from wingline.station.app_state import AppState
from wingline.station.base_maps import BaseMap
from wingline.station.coordinates import FORMAT_LABELS, format_position
from wingline.station.map_model import OUTLINE_STYLES, MapModel, MapOutline
from wingline.station.viewport import Viewport
from wingline.station.views.canvas import Canvas, render_image
from wingline.station.widgets import theme
from wingline.station.widgets.controls import create_button
from wingline.station.widgets.painting import (
    create_pen,
    create_polygon,
    draw_label,
    open_painter,
    to_qimage,
)
from wingline.station.widgets.qt import Qt

_ZOOM_LIMITS_PX_PER_M = (1e-3, 40.0)
_TERRAIN_SAMPLES = 256
_BASE_MAP_WASH_OPACITY = 0.3
_NO_BASE_MAP_TEXT = "File > Add base map"

type MapLayer = tuple[Callable[[QPainter, Viewport], object], Sequence[object]]
"""A function that draws on the render thread, and the objects whose identity it depends on."""


def format_length(length_m: float) -> str:
    return f"{length_m / 1000:g} km" if length_m >= 1000 else f"{length_m:g} m"


def get_event_position_px(event: Any) -> Floats:
    return np.array([event.x(), event.y()], float)


class MapView(Canvas):
    """Drag to pan and scroll to zoom. Until the user does, the view fits its content."""

    def __init__(self, app_state: AppState) -> None:
        super().__init__(app_state)
        self.pointer_px: Floats | None = None
        self._user_viewport: Viewport | None = None
        self._drag_anchor_m: Floats | None = None
        # The maps are rendered again only when they or the view change, not with the layer.
        self._render_maps = lru_cache(1)(_render_maps)
        self._fit_button = create_button("Fit", self.fit_to_content)
        self._fit_button.setParent(self)
        self._fit_button.setFocusPolicy(Qt.NoFocus)
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.ClickFocus)

    @property
    def viewport(self) -> Viewport:
        frame, size_px = self.map_model.local_frame, (self.width(), self.height())
        if self._user_viewport and self._user_viewport.local_frame is frame:
            return replace(self._user_viewport, size_px=size_px)
        focus_m = self.get_focus_points_m()
        low_m, high_m = focus_m.min(axis=0), focus_m.max(axis=0)
        scale = np.min(0.82 * np.array(size_px) / np.maximum(high_m - low_m, 100))
        return Viewport(frame, tuple((low_m + high_m) / 2), float(scale), size_px)

    def get_focus_points_m(self) -> Floats:
        return self.map_model.focus_points_m

    def fit_to_content(self) -> None:
        self._user_viewport = None
        self.update()

    def freeze_viewport(self) -> None:
        self._user_viewport = self.viewport

    def set_center(self, point_m: ArrayLike) -> None:
        self._user_viewport = replace(self.viewport, center_m=tuple(np.asarray(point_m)[:2]))
        self.update()

    def zoom_at(self, point_px: ArrayLike, factor: float) -> None:
        """Zoom by `factor`, and keep the ground at `point_px` there."""
        view = self.viewport
        scale = float(np.clip(view.px_per_m * factor, *_ZOOM_LIMITS_PX_PER_M))
        self._user_viewport = replace(view, px_per_m=scale)
        shift_m = view.to_meters(point_px) - self._user_viewport.to_meters(point_px)
        self.set_center(view.center_m + shift_m)

    def create_layer(self) -> MapLayer:
        """Return the content above the maps that is too large to draw on the event loop."""
        raise NotImplementedError

    def draw_overlay(self, painter: QPainter, view: Viewport) -> None:
        """Draw the content above the layer, on the event loop."""

    def paintEvent(self, event: Any) -> None:
        view, map_model, base_maps = self.viewport, self.map_model, self.app_state.base_maps
        (draw_layer, sources), ratio = self.create_layer(), self.devicePixelRatioF()
        maps = _MapSources(map_model, base_maps, theme.get_theme_name())

        def draw_background(painter: QPainter, view: Viewport) -> None:
            painter.drawImage(0, 0, self._render_maps(maps, view, ratio))
            draw_layer(painter, view)

        background = self.request_background(
            draw_background, view, map_model.map_outline_bounds_m, base_maps, *sources
        )
        with open_painter(self) as painter:
            painter.fillRect(self.rect(), theme.get_color(theme.BASE_BACKGROUND))
            if background and background[1].local_frame is view.local_frame:
                image, image_view = background
                corners_px = view.to_pixels(image_view.to_meters([(0, 0), image_view.size_px]))
                corners = (QPointF(*corner) for corner in corners_px.round(3).tolist())
                painter.drawImage(QRectF(*corners), image)
            self.draw_overlay(painter, view)
            self._draw_margins(painter, view)

    def resizeEvent(self, event: Any) -> None:
        self._fit_button.adjustSize()
        self._fit_button.move(self.width() - self._fit_button.width() - 6, 6)

    def mousePressEvent(self, event: Any) -> None:
        if event.button() != Qt.RightButton:
            self._drag_anchor_m = self.viewport.to_meters(get_event_position_px(event))

    def mouseMoveEvent(self, event: Any) -> None:
        view, self.pointer_px = self.viewport, get_event_position_px(event)
        if self._drag_anchor_m is not None:
            self.set_center(view.center_m + self._drag_anchor_m - view.to_meters(self.pointer_px))
        self.update()

    def mouseReleaseEvent(self, event: Any) -> None:
        self._drag_anchor_m = None

    def leaveEvent(self, event: Any) -> None:
        self.pointer_px = None
        self.update()

    def wheelEvent(self, event: Any) -> None:
        self.zoom_at(get_event_position_px(event), 1.25 ** (event.angleDelta().y() / 120))

    def contextMenuEvent(self, event: Any) -> None:
        """Offer to copy the position under the pointer, in each format."""
        view, menu = self.viewport, QMenu(self)
        point = view.local_frame.to_geo_point(view.to_meters(get_event_position_px(event)))
        for text in (format_position(point, each) for each in FORMAT_LABELS):
            menu.addAction(f"Copy  {text}", lambda text=text: copy_to_clipboard(text))
        menu.setAttribute(Qt.WA_DeleteOnClose)
        menu.popup(event.globalPos())

    def _draw_margins(self, painter: QPainter, view: Viewport) -> None:
        """Draw the scale, the pointer's position, and the base maps' attributions or errors."""
        bottom_px, length_px = self.height() - 8, view.grid_spacing_m * view.px_per_m
        for color, width_px in ((theme.BASE_BACKGROUND, 5), (theme.TEXT, 2)):
            painter.setPen(create_pen(color, width_px))
            painter.drawLine(QLineF(12, bottom_px, 12 + length_px, bottom_px))
        draw_label(painter, 10, bottom_px - 22, f"{format_length(view.grid_spacing_m)}   N ↑")
        point_m = view.center_m if self.pointer_px is None else view.to_meters(self.pointer_px)
        lines = [
            (self.app_state.format_position(view.local_frame.to_geo_point(point_m)), theme.TEXT)
        ]
        for base_map in self.app_state.base_maps:
            if base_map.error_message:
                lines.append((f"{base_map.path.name}: {base_map.error_message}", theme.WARNING))
            elif base_map.attribution:
                lines.append((base_map.attribution, theme.MUTED))
        if not self.app_state.base_maps:
            lines.append((_NO_BASE_MAP_TEXT, theme.MUTED))
        metrics = painter.fontMetrics()
        for index, (line, color) in enumerate(dict.fromkeys(lines)):
            text = metrics.elidedText(line, Qt.ElideRight, self.width() - 24)
            left_px = self.width() - metrics.horizontalAdvance(text) - 14
            draw_label(painter, left_px, bottom_px - 14 - 18 * index, text, color)


class _MapSources:
    """Equal while the maps are, whatever the mission in `map_model`."""

    def __init__(
        self, map_model: MapModel, base_maps: Sequence[BaseMap], theme_name: object
    ) -> None:
        self.map_model, self.base_maps = map_model, base_maps
        self._key = id(map_model.map_outline_bounds_m), id(base_maps), theme_name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _MapSources) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def copy_to_clipboard(text: str) -> None:
    if clipboard := QApplication.clipboard():
        clipboard.setText(text)


def _create_path(view: Viewport, rings_m: Sequence[Floats]) -> QPainterPath:
    path = QPainterPath()
    for ring_m in rings_m:
        path.addPolygon(create_polygon(view.to_pixels(ring_m)))
        path.closeSubpath()
    return path


def draw_outline(painter: QPainter, view: Viewport, outline: MapOutline, width_px: int = 1) -> None:
    color, opacity = OUTLINE_STYLES[outline.outline_type]
    path = _create_path(view, outline.rings_m)
    painter.fillPath(path, theme.apply_opacity(color, opacity))
    # Qt takes far longer to stroke a wide line than a thin one.
    painter.strokePath(path, create_pen(color, width_px if path.elementCount() < 100 else 1))


def _render_maps(sources: _MapSources, view: Viewport, pixel_ratio: float) -> QImage:
    map_model = sources.map_model

    def draw_maps(painter: QPainter) -> None:
        painter.setRenderHint(QPainter.SmoothPixmapTransform)
        if map_model.ground.terrains:
            pixels = _render_hillshade(map_model, view.bounds_m)
            painter.drawImage(QRectF(0, 0, *view.size_px), to_qimage(pixels))
        _draw_grid(painter, view)
        for base_map in sources.base_maps:
            base_map.draw(painter, view)
        if sources.base_maps:  # The theme's colors must stand out against any imagery.
            wash = theme.apply_opacity(theme.BASE_BACKGROUND, _BASE_MAP_WASH_OPACITY)
            painter.fillRect(QRectF(0, 0, *view.size_px), wash)
        (low_m, high_m), bounds_m = view.bounds_m, map_model.map_outline_bounds_m
        is_visible = ((bounds_m[:, :2] < high_m) & (bounds_m[:, 2:] > low_m)).all(axis=1)
        for index in np.flatnonzero(is_visible):
            draw_outline(painter, view, map_model.map_outlines[index])

    return render_image(QSize(*view.size_px), pixel_ratio, draw_maps)


def _draw_grid(painter: QPainter, view: Viewport) -> None:
    (low_m, high_m), step_m = view.bounds_m, view.grid_spacing_m
    painter.setPen(create_pen(theme.MUTED, opacity=0.13))
    first_px = view.to_pixels(np.floor([low_m[0] / step_m, high_m[1] / step_m]) * step_m)
    step_px, (width_px, height_px) = step_m * view.px_per_m, view.size_px
    for x_px in np.arange(first_px[0], width_px, step_px).round() + 0.5:
        painter.drawLine(QLineF(x_px, 0, x_px, height_px))
    for y_px in np.arange(first_px[1] - step_px, height_px, step_px).round() + 0.5:
        painter.drawLine(QLineF(0, y_px, width_px, y_px))


def _render_hillshade(map_model: MapModel, bounds_m: Floats) -> Any:
    """Return a hillshade: lighter with elevation, lit from the north-west, and blank in voids."""
    grid_m = build_point_grid(bounds_m, _TERRAIN_SAMPLES)
    heights_m = map_model.ground.sample_elevations_m(grid_m)[::-1]
    valid = np.isfinite(heights_m)
    void_bgr, low_bgr, high_bgr = (
        np.array(theme.get_color(role).getRgb()[2::-1], float)
        for role in (theme.BASE_BACKGROUND, "terrain-low", "terrain-high")
    )
    bgra = np.full((*valid.shape, 4), (*void_bgr, 255), np.uint8)
    if valid.any():
        spacing_m = np.ptp(bounds_m, axis=0)[::-1] / _TERRAIN_SAMPLES
        southward, eastward = np.gradient(heights_m, *spacing_m)
        light = 1 + np.tanh(1.5 * np.nan_to_num(southward + eastward)) / 2
        ratio = (heights_m[valid] - heights_m[valid].min()) / max(np.ptp(heights_m[valid]), 50)
        shaded = (low_bgr + np.outer(ratio, high_bgr - low_bgr)) * light[valid, None]
        bgra[valid, :3] = np.minimum(shaded, 255)
    return bgra
