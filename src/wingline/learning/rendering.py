"""The environments' `rgb_array` rendering: a scene from above."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wingline.planning.jit import FloatArray

RENDER_METADATA = {"render_modes": ["rgb_array"], "render_fps": 10}


def render_top_view(
    starts_m: FloatArray,
    goals_m: FloatArray,
    positions_m: FloatArray,
    circles: FloatArray,
    segments: FloatArray,
    moving_circles: ArrayLike = (),
) -> NDArray[np.uint8]:
    """Return a 640x480 RGB image. A circle is (x, y, radius), and a segment (x0, y0, x1, y1)."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.collections import LineCollection, PatchCollection
    from matplotlib.figure import Figure
    from matplotlib.patches import Circle

    canvas = FigureCanvasAgg(Figure(figsize=(6.4, 4.8), dpi=100))
    axes = canvas.figure.add_axes((0, 0, 1, 1))
    for rows, color in ((circles, "0.6"), (moving_circles, "tab:red")):
        patches = [Circle((x, y), radius) for x, y, radius in np.asarray(rows).reshape(-1, 3)]
        axes.add_collection(PatchCollection(patches, color=color))
    axes.add_collection(LineCollection(list(segments.reshape(-1, 2, 2)), colors="0.3"))
    axes.plot(goals_m[:, 0], goals_m[:, 1], "x", color="tab:green")
    axes.plot(positions_m[:, 0], positions_m[:, 1], "o", color="tab:blue", markersize=4)
    ends_m = np.vstack([starts_m, goals_m])[:, :2]
    x_m, y_m = (ends_m.min(0) + ends_m.max(0)) / 2
    extent_m = 0.6 * (np.ptp(ends_m, axis=0) / (4, 3)).max()
    axes.set(xlim=(x_m - 4 * extent_m, x_m + 4 * extent_m))
    axes.set(ylim=(y_m - 3 * extent_m, y_m + 3 * extent_m))
    axes.set_axis_off()
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
