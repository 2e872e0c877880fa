"""Pack datasets that span several files into one archive. This module needs no extra."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from wingline.errors import InputError
from wingline.files import StrPath, read_bytes

SIDECAR_SUFFIXES = {
    ".shp": (".shx", ".dbf", ".prj", ".cpg"),
    ".asc": (".prj",),
    ".tif": (".tfw", ".prj"),
    ".tiff": (".tfw", ".prj"),
}


def group_sidecars(names: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Pair each name with its sidecar files' names. Sidecar files get no pairs of their own."""
    by_lower_name = {name.lower(): name for name in names}
    groups = []
    for name in names:
        stem, dot, extension = name.lower().rpartition(".")
        candidates = (stem + suffix for suffix in SIDECAR_SUFFIXES.get(dot + extension, ()))
        groups.append((name, [by_lower_name[key] for key in candidates if key in by_lower_name]))
    sidecars = {sidecar for _, group in groups for sidecar in group}
    return [group for group in groups if group[0] not in sidecars]


def read_with_sidecars(path: StrPath, limit_mb: int) -> bytes:
    """Return the file's content or, if it has sidecar files, a ZIP archive of them all."""
    path = Path(path)
    members = {path.name: read_bytes(path, limit_mb)}
    journal = Path(f"{path}-wal")
    if journal.is_file() and journal.stat().st_size:
        raise InputError(f"{path} has changes pending in {journal.name}: close it in its editor")
    for suffix in SIDECAR_SUFFIXES.get(path.suffix.lower(), ()):
        candidates = (path.with_suffix(suffix), path.with_suffix(suffix.upper()))
        if sidecar := next(filter(Path.is_file, candidates), None):
            members[sidecar.name] = read_bytes(sidecar, limit_mb)
    if sum(map(len, members.values())) > limit_mb * 2**20:
        raise InputError(f"{path} and its sidecar files are over the limit of {limit_mb} MB")
    return pack_archive(members) if len(members) > 1 else members[path.name]


def pack_archive(members: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()
