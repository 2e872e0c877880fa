"""A plot of a plan: a top view, and height against time."""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Patch, PathPatch
from matplotlib.path import Path

from wingline.errors import InputError
from wingline.files import StrPath, write_atomically
from wingline.planning.obstacles import Cone, Obstacle, Prism, Sphere
from wingline.planning.plans import Plan
from wingline.planning.scene import Scene

_SNAPSHOT_COUNT = 11
_LEADER_COLOR = "#d1342f"


def save_plot(scene: Scene, plan: Plan, path: StrPath) -> None:
    """Write the plot in the format given by the suffix of `path`, such as PNG or SVG."""
    low, high = scene.bounds.min_m, scene.bounds.max_m
    aspect = np.clip((high[1] - low[1]) / max(high[0] - low[0], 1e-9), 0.3, 1)
    figure = Figure(figsize=(11, 10 * aspect + 2.6), layout="constrained")
    top_view, side_view = figure.subplots(2, height_ratios=(10 * aspect, 1.4))
    _draw_obstacles(top_view, scene, plan)
    _draw_trajectories(top_view, side_view, scene, plan)
    top_view.set(xlabel="east (m)", ylabel="north (m)", aspect="equal", title=plan.summary())
    top_view.update_datalim([low[:2], high[:2]])
    top_view.margins(0)
    top_view.legend(loc="best", fontsize="small")
    side_view.set(xlabel="time (s)", ylabel="height (m)")
    side_view.margins(x=0, y=0.3)
    with write_atomically(path) as temp_path:
        try:
            figure.savefig(temp_path, format=temp_path.suffix[1:] or "png", dpi=110)
        except ValueError as error:
            raise InputError(f"cannot write {path}: {error}") from error


def _build_footprint_patch(prism: Prism) -> Patch:
    paths = []
    for index, ring in enumerate((prism.footprint_m, *prism.holes_m)):
        east, north = np.transpose(ring)
        is_anticlockwise = east @ np.roll(north, -1) > north @ np.roll(east, -1)
        corners = ring if is_anticlockwise == (index == 0) else ring[::-1]  # Holes wind backwards.
        paths.append(Path([*corners, corners[0]], closed=True))
    return PathPatch(Path.make_compound_path(*paths))


def _build_patches(obstacle: Obstacle, route_m: np.ndarray) -> tuple[Patch | None, Patch | None]:
    """Return a static obstacle's outline, and its cross-section at the leader's height."""

    def get_leader_height_m(position_m: tuple[float, ...]) -> float:
        return route_m[np.linalg.norm(route_m[:, :2] - position_m[:2], axis=1).argmin(), 2]

    if isinstance(obstacle, Prism):
        up_m = get_leader_height_m(obstacle.footprint_m[0]) - obstacle.base_m
        outline = _build_footprint_patch(obstacle)
        return outline, outline if 0 <= up_m <= obstacle.height_m else None
    if obstacle.center_m is None:
        return None, None
    up_m = get_leader_height_m(obstacle.center_m) - obstacle.center_m[2]
    radius_m = obstacle.radius_m
    if isinstance(obstacle, Sphere):
        section_radius_m = math.sqrt(max(radius_m**2 - up_m**2, 0))
    else:
        taper = up_m / obstacle.height_m if isinstance(obstacle, Cone) else 0
        section_radius_m = radius_m * (1 - taper) * (0 <= up_m <= obstacle.height_m)
    return Circle(obstacle.center_m[:2], radius_m), Circle(obstacle.center_m[:2], section_radius_m)


def _draw_obstacles(axes: Axes, scene: Scene, plan: Plan) -> None:
    leader = plan.vehicles[0]
    route_m = leader.position_at(np.linspace(0, leader.times_s[-1], 500))
    shapes = [_build_patches(obstacle, route_m) for obstacle in scene.obstacles]
    for part, color, label in (
        (0, "#e2e6ea", "obstacle, above or below"),
        (1, "#8793a0", "obstacle, at flight height"),
    ):
        if patches := list(filter(None, (shape[part] for shape in shapes))):
            axes.add_collection(PatchCollection(patches, facecolor=color), autolim=False)
            axes.fill([], [], color=color, label=label)
    for obstacle in scene.obstacles:
        if isinstance(obstacle, Sphere) and obstacle.track:
            path_m = np.array(obstacle.track.positions_m)[:, :2]
            track = LineCollection([path_m], colors="#c98a1b", linestyles="--")
            axes.add_collection(track, autolim=False)
            axes.add_artist(Circle(path_m[0], obstacle.radius_m, color="#c98a1b80"))


def _draw_trajectories(top_view: Axes, side_view: Axes, scene: Scene, plan: Plan) -> None:
    follower_colors = colormaps["winter"](np.linspace(0, 0.8, len(plan.vehicles) - 1))
    snapshots_s = np.linspace(0, plan.vehicles[0].times_s[-1], _SNAPSHOT_COUNT)
    colors = [_LEADER_COLOR, *follower_colors]
    for index, vehicle in enumerate(plan.vehicles):
        style: dict[str, Any] = {"color": colors[index], "linewidth": 0.8, "zorder": 2}
        if index == 0:
            style.update(linewidth=1.6, zorder=3)
        label = ("leader", "followers", None)[min(index, 2)]
        top_view.plot(*vehicle.positions_m[:, :2].T, label=label, **style)
        top_view.plot(*vehicle.position_at(snapshots_s)[:, :2].T, "o", markersize=3.5, **style)
        side_view.plot(vehicle.times_s, vehicle.positions_m[:, 2], **style)
    for marker, label, positions_m in (
        ("s", "start", [scene.start_m]),
        ("D", "waypoints", [point.position_m for point in scene.waypoints]),
        ("*", "goal", [scene.goal_m]),
    ):
        if positions_m:
            xy_m = np.array(positions_m)[:, :2].T
            top_view.plot(
                *xy_m, marker, color="black", fillstyle="none", markersize=11, label=label
            )
