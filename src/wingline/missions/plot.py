"""Plots of the contents of files, and of tracks and their violations."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path as PlotPath

from wingline.errors import InputError
from wingline.files import StrPath, write_atomically
from wingline.geo.geodesy import Floats, LocalFrame, build_point_grid, format_geo_point
from wingline.geo.points import GeoPoint
from wingline.missions.bundle import FlightBundle
from wingline.missions.checking.ground import GroundModel
from wingline.missions.checking.report import CheckReport
from wingline.missions.checking.violations import MissionViolation
from wingline.missions.interpreter import list_steps_in_file_order
from wingline.missions.model import FileContents
from wingline.missions.settings import SafetyRules
from wingline.planning.plans import Trajectory

_TERRAIN_SAMPLES = 200
_LEGEND_ENTRIES = 16
_VIOLATION_STYLE: dict[str, Any] = {
    "marker": "x",
    "color": "red",
    "s": 90,
    "linewidths": 2.5,
    "zorder": 5,
}


type _Tracks = Sequence[tuple[Trajectory, GroundModel]]


def save_plot(
    files: Sequence[FileContents], path: StrPath, report: CheckReport | FlightBundle | None = None
) -> None:
    """Draw `files` and the tracks of `report` to `path`, a PNG, SVG or PDF by its suffix."""
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"cannot draw {path}: name it .png, .svg or .pdf")
    figure = Figure(figsize=(10, 11 if report else 8), layout="constrained")
    rows = figure.subplots(2, height_ratios=[3, 1]) if report else [figure.subplots()]
    tracks = _list_tracks(files, report) if report else []
    lines = [(t.name, ground.local_frame.to_degrees(t.positions_m)) for t, ground in tracks]
    lines = lines if report else _list_route_lines(files)
    visible_deg = _list_visible_points(files, [degrees for _, degrees in lines])
    frame = LocalFrame(GeoPoint(*visible_deg[0, ::-1].tolist()))
    for name, degrees in lines:
        points_m = frame.to_meters(degrees)
        rows[0].plot(*points_m.T, ".-", label=_format_label(name), linewidth=1.2, markersize=3)
        rows[0].plot(*points_m[0], "^", color="black", markersize=5)
    _draw_maps(rows[0], files, frame, frame.to_meters(visible_deg))
    if report:
        violations = report.violations if isinstance(report, CheckReport) else []
        _draw_violations(rows[0], rows[1], tracks, violations, frame)
    handles, labels = rows[0].get_legend_handles_labels()
    if entries := list(dict(zip(labels, handles, strict=True)).items())[:_LEGEND_ENTRIES]:
        labels, handles = zip(*entries, strict=True)
        figure.legend(handles, labels, loc="outside lower center", ncols=4, fontsize="small")
    with write_atomically(path) as temp_path:
        figure.savefig(temp_path, dpi=110)


def _format_label(name: str) -> str:
    """Return `name` shortened, and escaped so that Matplotlib does not parse it as a formula."""
    return name.rpartition("/")[2][:40].replace("$", r"\$").lstrip("_")


def _list_tracks(files: Sequence[FileContents], result: CheckReport | FlightBundle) -> _Tracks:
    if isinstance(result, CheckReport):
        return [(track, track.ground) for track in result.tracks]
    ground = GroundModel.from_maps(result.local_frame.origin, files, SafetyRules())
    pad_altitude_m = result.trajectories[0].positions_m[0, 2]
    ground = ground.apply_flat_fallback(pad_altitude_m, result.altitude_frame)
    return [(trajectory, ground) for trajectory in result.trajectories]


def _list_route_lines(files: Sequence[FileContents]) -> list[tuple[str, Floats]]:
    lines = []
    for mission in (mission for contents in files for mission in contents.missions):
        positions = [mission.home, *(step.geo_point for step in list_steps_in_file_order(mission))]
        if degrees := [position.coordinates[:2] for position in positions if position]:
            lines.append((mission.name, np.array(degrees)))
    return lines


def _group_shapes(contents: FileContents) -> dict[tuple[str, str], list[Any]]:
    """Return the shapes of `contents` by legend label and colour."""
    fences = [fence for mission in contents.missions for fence in mission.fences]
    return {
        ("building", "dimgrey"): [b.shape for b in contents.buildings if b.height_m],
        ("building of unknown height", "saddlebrown"): [
            b.shape for b in contents.buildings if not b.height_m
        ],
        ("zone", "purple"): [volume.shape for zone in contents.zones for volume in zone.volumes],
        ("area", "steelblue"): [area.shape for area in contents.areas],
        ("keep-out fence", "red"): [fence.shape for fence in fences if not fence.keep_in],
        ("keep-in fence", "green"): [fence.shape for fence in fences if fence.keep_in],
    }


def _list_visible_points(files: Sequence[FileContents], lines: list[Floats]) -> Floats:
    """Return the points that must be visible: `lines`, and all of a single file's contents."""
    points = list(lines)
    if len(files) == 1:
        points += map(shapely.get_coordinates, filter(None, _group_shapes(files[0]).values()))
        if files[0].terrain:
            points.append(np.array([vertex.coordinates for vertex in files[0].terrain.corners]))
    if not points:
        raise InputError("there is nothing to draw")
    return np.concatenate(points)


def _draw_maps(
    axes: Axes, files: Sequence[FileContents], frame: LocalFrame, visible_m: Floats
) -> None:
    center_m = (visible_m.min(axis=0) + visible_m.max(axis=0)) / 2
    size_m = np.ptp(visible_m, axis=0)
    half_m = np.maximum(size_m, size_m.max() * 0.7) * 0.55 + 20
    (west, south), (east, north) = view_m = np.array([center_m - half_m, center_m + half_m])
    grid_m = build_point_grid(view_m, _TERRAIN_SAMPLES)
    heights_m = np.full(grid_m.shape[:2], np.nan)
    for contents in files:
        if contents.terrain:
            terrain_m = contents.terrain.sample_elevations_m(frame.to_degrees(grid_m))
            heights_m = np.fmax(heights_m, terrain_m)
        for (label, colour), shapes in _group_shapes(contents).items():
            if shapes:
                _draw_shapes(axes, frame.convert_shapes_to_meters(shapes), label, colour)
    if not np.isnan(heights_m).all():
        image = axes.imshow(
            heights_m, "YlGn_r", extent=(west, east, south, north), origin="lower", alpha=0.6
        )
        axes.figure.colorbar(image, ax=axes, label="ground (m above sea level)", shrink=0.6)
    axes.set(xlim=(west, east), ylim=(south, north), aspect="equal", ylabel="north (m)")
    axes.set_xlabel(f"east (m) of {format_geo_point(frame.origin)}")


def _draw_shapes(axes: Axes, shapes_m: Any, label: str, colour: str) -> None:
    rings = shapely.get_rings(shapely.get_parts(shapely.normalize(shapes_m)))
    outline = PlotPath.make_compound_path(
        *(PlotPath(shapely.get_coordinates(r), closed=True) for r in rings)
    )
    opacity = 0.55 if label.startswith("building") else 0.0 if label == "keep-in fence" else 0.15
    patch = PathPatch(outline, facecolor=(colour, opacity), edgecolor=colour, label=label)
    patch.set_linewidth(0.2 if label.startswith("building") else 1)
    axes.add_artist(patch)


def _draw_violations(
    map_axes: Axes,
    profile: Axes,
    tracks: _Tracks,
    violations: list[MissionViolation],
    frame: LocalFrame,
) -> None:
    for track, ground in tracks:
        [line] = profile.plot(track.times_s, track.positions_m[:, 2], linewidth=1.2)
        times_s = np.linspace(0, track.times_s[-1], 600)
        ground_m = ground.sample_elevations_m(track.position_at(times_s))
        profile.plot(times_s, ground_m, ":", color=line.get_color(), linewidth=0.8)
    for violation in violations:
        assert violation.geo_point
        point_m = frame.to_local_point(violation.geo_point)
        map_axes.scatter(*point_m, label="conflict", **_VIOLATION_STYLE)
        profile.scatter(violation.time_s, violation.geo_point.coordinates[2], **_VIOLATION_STYLE)
    datums = sorted({ground.datum.value.replace("_", " ") for _, ground in tracks})
    profile.set(xlabel="time (s); the ground is dotted", ylabel=f"m above {' or '.join(datums)}")
    map_axes.set_title(f"Conflicts: {len(violations) or 'none'}")
