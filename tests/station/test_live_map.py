"""The rendering of searched ground and of its gaps."""

import pytest
import shapely
from PyQt5.QtCore import QSize

from wingline.geo.geodesy import LocalFrame
from wingline.geo.points import GeoPoint
from wingline.station.viewport import Viewport
from wingline.station.views.canvas import render_image
from wingline.station.views.live_map import _draw_ground


@pytest.mark.usefixtures("qapp")
@pytest.mark.parametrize("pixel_ratio", [1, 2])
@pytest.mark.parametrize("is_hatched", [False, True])
def test_ground_is_drawn_without_its_holes(pixel_ratio, is_hatched):
    view = Viewport(LocalFrame(GeoPoint(54, 10)), (0, 0), 1, (201, 100))
    shape_m = shapely.box(0, -40, 1e7, 40) - shapely.box(30, 0, 60, 30)
    image = render_image(
        QSize(*view.size_px),
        pixel_ratio,
        lambda painter: _draw_ground(painter, view, shape_m, "gap", is_hatched),
    )

    def sample_colors(east_m, north_m):
        x, y = (view.to_pixels((east_m, north_m)) * pixel_ratio).astype(int).tolist()
        return {image.pixel(x + offset, y) for offset in range(10)}

    background = sample_colors(-50, 0)
    assert sample_colors(40, 15) == background
    assert not sample_colors(40, -15) & background
    assert len(sample_colors(40, -15)) == 1 + is_hatched
