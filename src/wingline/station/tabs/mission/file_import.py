"""Read files for the Mission tab: one route or area to edit, and any number of maps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import shapely
from pydantic import BaseModel

from wingline.files import decode_text, read_bytes
from wingline.missions.bundle import REPORT_FILE_NAME, FlightBundle
from wingline.missions.conversion import convert_to_mission_spec
from wingline.missions.formats import mission_spec, read_file, read_files
from wingline.missions.formats.parsing import MAX_FILE_MB
from wingline.missions.model import DrawnArea, FileContents, Mission
from wingline.planning.json_io import parse_json
from wingline.settings import convert_validation_errors
from wingline.station.mission_document import MissionDocument


@dataclass
class ImportedFiles:
    """`source` is the file to edit, if there is one, and `routes_or_areas` are its contents."""

    maps: list[FileContents]
    source: FileContents | None = None
    routes_or_areas: Sequence[Mission | DrawnArea] = ()
    warnings: list[str] = field(default_factory=list)


def import_files(paths: Sequence[Path], as_maps: bool) -> ImportedFiles:
    """Read `paths`. Unless `as_maps`, polygons in the first are areas to sweep, as in the CLI."""
    resolved = [path.resolve() for path in paths]
    source = None if as_maps else _find_source(resolved)
    map_paths = [path for path in resolved if not source or str(path) != source.source_name]
    maps = read_files([], map_paths)
    files = [source, *maps] if source else maps
    warnings = [f"{Path(f.source_name).name}: {text}" for f in files for text in f.messages]
    if source is None or source.format_name == mission_spec.FORMAT_NAME:
        return ImportedFiles(maps, source, (), warnings)
    parts = [DrawnArea(a.name, part) for a in source.areas for part in shapely.get_parts(a.shape)]
    return ImportedFiles(maps, source, source.routes or parts, warnings)


def _find_source(paths: Sequence[Path]) -> FileContents | None:
    """Return the first file with a route or a specification, or `paths[0]` if it has areas."""
    for index, path in enumerate(paths):
        file = read_file(path)
        is_spec = file.format_name == mission_spec.FORMAT_NAME
        if file.routes or is_spec or (file.areas and index == 0):
            return file
    return None


def build_mission_document(
    source: FileContents, selected: Mission | DrawnArea | None, warnings: list[str]
) -> MissionDocument:
    """Convert `selected` or, if it is None, open `source` as a mission specification."""
    path = Path(source.source_name)
    if selected is not None:
        return MissionDocument(convert_to_mission_spec(source, selected, warnings), path.name)
    content = read_bytes(path, MAX_FILE_MB)
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    parsed = mission_spec.parse_yaml(decode_text(content)) if is_yaml else parse_json(content, path)
    document = MissionDocument(mission_spec.normalize_mission_spec(parsed), path.name)
    document.save_path = None if is_yaml else path  # Saving would drop YAML's comments.
    return document


class _FileList(BaseModel):
    files: list[str]


def read_flight_directory(directory: Path) -> FlightBundle:
    path = directory / REPORT_FILE_NAME
    with convert_validation_errors(f"{path} is not a flight's report"):
        report = _FileList.model_validate(parse_json(read_bytes(path, MAX_FILE_MB), path))
    # FlightBundle validates the names, which must happen before any of them is opened.
    names = FlightBundle(dict.fromkeys([REPORT_FILE_NAME, *report.files], b"")).files
    return FlightBundle({name: read_bytes(directory / name, MAX_FILE_MB) for name in names})
