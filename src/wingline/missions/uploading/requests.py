"""Build upload requests: each pad's mission, and the rules under which it was verified."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, Field

from wingline.errors import InputError
from wingline.files import StrPath
from wingline.geo.points import GeoPoint
from wingline.mavlink.autopilots import Autopilot
from wingline.missions.bundle import REPORT_FILE_NAME
from wingline.missions.checking.check import list_file_warnings
from wingline.missions.formats import parse_file, qgc, read_file, wpl
from wingline.missions.model import FileContents, Mission
from wingline.missions.settings import SafetyRules
from wingline.settings import convert_validation_errors

_SUFFIXES = (".plan", ".waypoints")  # In order of preference.


@dataclass(frozen=True)
class UploadRequest:
    """One vehicle's mission, in a version for each autopilot that it was verified for."""

    name: str
    home: GeoPoint
    missions_by_autopilot: dict[Autopilot, Mission]
    rules: SafetyRules


class _ReportedVehicle(BaseModel):
    return_altitude_m: float | None = None


class _StoredReport(BaseModel):
    """The part of a flight's report that an upload uses. Version 1 has only the required keys."""

    files: list[str]
    vehicles: list[_ReportedVehicle]
    rules: dict[str, Any] = Field(default_factory=dict)
    autopilots: dict[str, list[Autopilot]] = Field(default_factory=dict)  # By file suffix.
    sha256: dict[str, str] = Field(default_factory=dict)


def create_upload_request(
    mission: Mission, rules: Mapping[str, Any], autopilots: Sequence[Autopilot] = ()
) -> UploadRequest:
    """Create a request. `autopilots` defaults to those that `check` verifies `mission` for."""
    if mission.home is None:
        raise InputError(f"{mission.name} has no home, so its vehicle's pad cannot be checked")
    with convert_validation_errors("the upload's settings"):
        validated_rules = SafetyRules(**rules)
    mission_autopilot = mission.autopilot or validated_rules.autopilot
    autopilots = autopilots or ([mission_autopilot] if mission_autopilot else get_args(Autopilot))
    missions = dict.fromkeys(autopilots, mission)
    return UploadRequest(mission.name, mission.home, missions, validated_rules)


def list_flight_upload_requests(
    files: Mapping[str, bytes], warnings: list[str]
) -> list[UploadRequest]:
    """Return a request for each vehicle of a planned flight. `files` maps names to contents."""
    return _FlightFiles(files, Path(), {}, warnings).list_requests()


def read_upload_requests(
    paths: Sequence[StrPath], warnings: list[str], **rules: Any
) -> list[UploadRequest]:
    """Read mission files and flight directories. `rules` override those of a report.

    A file with fences and no route adds them to every mission, as it does in `check`.
    """
    requests, fences = [], []
    for path in map(Path, paths):
        if path.is_dir():
            flight = _read_flight(path, rules, warnings)
            if flight is None:
                raise InputError(f"{path} has no {REPORT_FILE_NAME} of a flight")
            requests += flight.list_requests()
            continue
        contents = read_file(path)
        flight = _read_flight(path.parent, rules, warnings)
        if flight and path.name in flight.files:
            requests.append(flight.create_request([path.name]))
        elif not contents.routes and any(mission.fences for mission in contents.missions):
            fences += [fence for mission in contents.missions for fence in mission.fences]
        else:
            requests.append(create_upload_request(_get_route(contents, warnings), rules))
    if not requests:
        raise InputError("no file contains a mission")
    for missions in (request.missions_by_autopilot for request in requests):
        for autopilot, mission in missions.items():
            missions[autopilot] = replace(mission, fences=[*mission.fences, *fences])
    return requests


def _get_route(contents: FileContents, warnings: list[str]) -> Mission:
    if contents.format_name not in (qgc.FORMAT_NAME, wpl.HEADER) or not contents.routes:
        raise InputError(f"{contents.source_name} is not a mission in a .plan or WPL file")
    warnings += list_file_warnings([contents])
    return contents.routes[0]


def _read_flight(
    directory: Path, rules: Mapping[str, Any], warnings: list[str]
) -> _FlightFiles | None:
    """Return None if `directory` has no report, or has another program's file of that name."""
    report_path = directory / REPORT_FILE_NAME
    try:
        report = report_path.read_bytes() if report_path.is_file() else b""
        if b'"sortie-1/drone-1.' in report:
            raise InputError(f"{directory} has several sorties: give one, as {directory}/sortie-1")
        if b'"drone-1.' not in report:
            return None
        paths = (path for suffix in _SUFFIXES for path in directory.glob(f"drone-*{suffix}"))
        files = {path.name: path.read_bytes() for path in paths}
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    return _FlightFiles({**files, REPORT_FILE_NAME: report}, directory, rules, warnings)


class _FlightFiles:
    """The MAVLink mission files that a flight's report lists."""

    def __init__(
        self,
        files: Mapping[str, bytes],
        directory: Path,
        rules: Mapping[str, Any],
        warnings: list[str],
    ) -> None:
        with convert_validation_errors(directory / REPORT_FILE_NAME):
            self._report = _StoredReport.model_validate_json(files[REPORT_FILE_NAME])
        self._directory, self._rules, self._warnings = directory, rules, warnings
        self._indices = {
            f"drone-{index + 1}{suffix}": index
            for index in range(len(self._report.vehicles))
            for suffix in _SUFFIXES
        }
        listed_names = files.keys() & self._indices.keys() & set(self._report.files)
        self.files = {name: files[name] for name in self._indices if name in listed_names}

    def list_requests(self) -> list[UploadRequest]:
        requests = []
        for index in range(len(self._report.vehicles)):
            if not (names := [name for name in self.files if self._indices[name] == index]):
                raise InputError(f"the flight has no .plan or WPL file for drone-{index + 1}")
            requests.append(self.create_request(names))
        return requests

    def create_request(self, names: Sequence[str]) -> UploadRequest:
        """Combine one vehicle's files. Each autopilot gets the first that is verified for it."""
        vehicle = self._report.vehicles[self._indices[names[0]]]
        # A flight's speed_mps is written into its missions, and is no parameter of the autopilot.
        keys = self._report.rules.keys() & SafetyRules.model_fields.keys() - {"speed_mps"}
        rules = {
            **{key: self._report.rules[key] for key in keys},
            **vehicle.model_dump(exclude_none=True),
            **self._rules,
        }
        requests = [
            create_upload_request(self._read_mission(name), rules, self._list_autopilots(name))
            for name in names
        ]
        missions: dict[Autopilot, Mission] = {}
        for request in reversed(requests):
            missions |= request.missions_by_autopilot
        name = self._directory / (names[0] if len(names) == 1 else Path(names[0]).stem)
        return replace(requests[0], name=str(name), missions_by_autopilot=missions)

    def _read_mission(self, name: str) -> Mission:
        contents = parse_file(str(self._directory / name), self.files[name])
        mission = _get_route(contents, self._warnings)
        plan_name = Path(name).with_suffix(".plan").name
        if name != plan_name and plan_name in self.files and not mission.fences:
            # A WPL file stores one item list, so the flight's fences are only in the .plan.
            plan = parse_file(str(self._directory / plan_name), self.files[plan_name])
            mission.fences = [fence for each in plan.missions for fence in each.fences]
        return mission

    def _list_autopilots(self, name: str) -> list[Autopilot]:
        digest = hashlib.sha256(self.files[name]).hexdigest()
        if self._report.sha256.get(name, digest) == digest:
            return self._report.autopilots.get(Path(name).suffix, [])
        self._warnings.append(
            f"{self._directory / name} was changed after it was planned: run `wingline check` on it"
        )
        return []
