"""Read mission, map and zone files. The format is detected from the content, not the suffix."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from wingline.errors import InputError
from wingline.files import StrPath
from wingline.missions.formats.dispatch import dispatch_content
from wingline.missions.formats.parsing import MAX_FILE_MB, MAX_TERRAIN_CELLS
from wingline.missions.interpreter import inspect_mission_items
from wingline.missions.model import FileContents, Mission, UnknownFact
from wingline.missions.sidecars import group_sidecars, pack_archive, read_with_sidecars
from wingline.planning.json_io import pause_garbage_collection


def read_file(path: StrPath, is_map: bool = False) -> FileContents:
    """Read a mission, map or zone file. Raise `InputError` if it is invalid."""
    return parse_file(str(path), read_with_sidecars(path, MAX_FILE_MB), is_map)


def read_files(paths: Iterable[StrPath], maps: Iterable[StrPath] = ()) -> list[FileContents]:
    """Read `paths`, followed by `maps`, whose routes are discarded."""
    return _parse_all(
        (name, read_with_sidecars(name, MAX_FILE_MB), is_map)
        for is_map, group in ((False, paths), (True, maps))
        for name, _ in group_sidecars(list(map(str, group)))
    )


def parse_files(
    files: Iterable[tuple[str, bytes]], maps: Iterable[tuple[str, bytes]] = ()
) -> list[FileContents]:
    """Parse (name, content) pairs as `read_files` does, each with its sidecar files."""
    return _parse_all(
        (name, content, is_map)
        for is_map, group in ((False, files), (True, maps))
        for name, content in _pack_sidecars(list(group))
    )


def _pack_sidecars(files: list[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
    by_name = dict(files)
    sidecar_names = dict(group_sidecars(list(by_name)))
    for name, content in files:
        if sidecar_names.get(name):
            members = {PurePath(member).name: by_name[member] for member in sidecar_names[name]}
            if not content.startswith(b"PK"):  # A client may have packed them already.
                content = pack_archive({PurePath(name).name: content} | members)
        if name in sidecar_names:
            yield name, content


def _parse_all(files: Iterable[tuple[str, bytes, bool]]) -> list[FileContents]:
    """Parse (name, content, is_map) tuples. `MAX_TERRAIN_CELLS` limits their total terrain."""
    results: list[FileContents] = []
    for name, content, is_map in files:
        results.append(parse_file(name, content, is_map))
        if sum(f.terrain.elevation_grid_m.size for f in results if f.terrain) > MAX_TERRAIN_CELLS:
            raise InputError(f"the terrain maps are over the limit of {MAX_TERRAIN_CELLS:,} cells")
    for contents in results:
        _subtract_finer_terrain(contents, results)
    return results


def _subtract_finer_terrain(contents: FileContents, files: list[FileContents]) -> None:
    """Exclude from a terrain map's unknowns the area covered by finer maps without voids."""
    if not contents.terrain or not contents.unknowns:
        return
    remainder = extent = contents.terrain.extent
    cell_size_m = contents.terrain.cell_size_m
    for other in (file.terrain for file in files if file.terrain):
        if other.cell_size_m < cell_size_m and not np.isnan(other.elevation_grid_m).any():
            remainder -= other.extent
    contents.unknowns = [
        replace(unknown, shape=remainder) if unknown.shape == extent else unknown
        for unknown in contents.unknowns
    ]


@pause_garbage_collection()
def parse_file(name: str, content: bytes, is_map: bool = False) -> FileContents:
    """Parse one file's `content`. `name` labels it in messages, and is never opened."""
    try:
        contents = replace(dispatch_content(name, content, is_map), source_name=name)
        if is_map and contents.routes:
            _remove_routes(contents)
        for mission in contents.missions:
            contents.warnings += inspect_mission_items(mission)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    if not contents.routes and not _has_constraints(contents) and not contents.unknowns:
        description = "the file contains no waypoint, fence, building or zone"
        if is_map:
            contents.unknowns.append(UnknownFact(description))
        else:
            contents.warnings.append(description)
    return contents


def _has_constraints(contents: FileContents) -> bool:
    shapes = contents.buildings or contents.zones or contents.areas or contents.terrain
    return bool(shapes) or any(mission.fences for mission in contents.missions)


def _remove_routes(contents: FileContents) -> None:
    if not _has_constraints(contents):
        raise InputError("the file is given as a map, but contains only a mission")
    contents.missions = [Mission(m.name, fences=m.fences) for m in contents.missions]
    contents.unknowns = [fact for fact in contents.unknowns if not fact.is_execution_specific]
    contents.warnings.append("the file is given as a map, so its route is not flown")
