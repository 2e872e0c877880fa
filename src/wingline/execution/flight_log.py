"""Flown tracks and events, and the directory that stores them on board and on the ground.

The directory has `plan-HASH.bin` for each plan, and `drone-N.jsonl` for each vehicle: a header
line, then one sample or event on each line.
"""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import TypeAdapter, ValidationError

from wingline.errors import InputError, WinglineError
from wingline.files import StrPath, read_bytes, write_atomically
from wingline.settings import StrictModel, convert_validation_errors

if TYPE_CHECKING:
    from wingline.execution.flight_plan import FlightPlan

MAX_FILE_MB = 200


class TrackSample(StrictModel):
    """`time_s` is Unix time on the drone's clock. East, north and up are in the plan's frame."""

    time_s: float
    phase: str
    flight_mode: str = ""
    plan_revision: int = 0
    progress_s: float = 0
    latitude_deg: float | None = None
    longitude_deg: float | None = None
    altitude_m: float | None = None  # Above sea level.
    east_m: float | None = None
    north_m: float | None = None
    up_m: float | None = None
    speed_mps: float | None = None
    tracking_error_m: float | None = None
    separation_m: float | None = None  # To the nearest peer.
    battery_fraction: float | None = None


class FlightEvent(StrictModel):
    time_s: float
    name: str
    message: str = ""


class LogHeader(StrictModel):
    format_version: Literal[1] = 1
    flight_id: str
    vehicle_index: int
    vehicle_name: str


type LogRecord = TrackSample | FlightEvent

_RECORD_ADAPTER: TypeAdapter[LogRecord] = TypeAdapter(TrackSample | FlightEvent)


@dataclass
class VehicleLog:
    header: LogHeader
    samples: list[TrackSample] = field(default_factory=list)
    events: list[FlightEvent] = field(default_factory=list)


class LogDirectory:
    """The plans and the vehicles' logs of one flight."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)

    def save_plan(self, plan: FlightPlan) -> None:
        with write_atomically(self._get_plan_path(plan.hash_hex)) as temp_path:
            temp_path.write_bytes(plan.to_bytes())

    def read_plan_content(self, plan_hash: str) -> bytes:
        return read_bytes(self._get_plan_path(plan_hash), MAX_FILE_MB)

    def read_plan_contents(self) -> list[bytes]:
        return [read_bytes(path, MAX_FILE_MB) for path in sorted(self.path.glob("plan-*.bin"))]

    def save_log(self, log: VehicleLog) -> None:
        """Replace the vehicle's log."""
        records: list[LogRecord] = [*log.samples, *log.events]
        records.sort(key=lambda record: record.time_s)
        with write_atomically(self._get_log_path(log.header)) as temp_path:
            temp_path.write_bytes(_encode_lines([log.header, *records]))

    def append_records(self, header: LogHeader, records: Iterable[LogRecord]) -> None:
        """Append to the vehicle's log, which is created if it does not exist."""
        if not (path := self._get_log_path(header)).exists():
            self.save_log(VehicleLog(header))
        try:
            with path.open("rb+") as file:
                file.seek(-1, os.SEEK_END)
                separator = b"" if file.read(1) == b"\n" else b"\n"  # After an interrupted write.
                file.write(separator + _encode_lines(records))
        except OSError as error:
            raise WinglineError(f"cannot write {path}: {error.strerror}") from error

    def load_logs(self) -> list[VehicleLog]:
        """Return each vehicle's log, without any line that an interrupted write truncated."""
        logs = map(_load_log, self.path.glob("drone-*.jsonl"))
        return sorted(logs, key=lambda log: log.header.vehicle_index)

    def _get_plan_path(self, plan_hash: str) -> Path:
        return self.path / f"plan-{plan_hash[:12]}.bin"

    def _get_log_path(self, header: LogHeader) -> Path:
        return self.path / f"drone-{header.vehicle_index + 1}.jsonl"


def _encode_lines(models: Iterable[StrictModel]) -> bytes:
    return "".join(f"{model.model_dump_json(exclude_none=True)}\n" for model in models).encode()


def _load_log(path: Path) -> VehicleLog:
    first_line, *lines = read_bytes(path, MAX_FILE_MB).split(b"\n")
    with convert_validation_errors(path):
        log = VehicleLog(LogHeader.model_validate_json(first_line))
    for number, line in enumerate(lines, 2):
        try:
            record = _RECORD_ADAPTER.validate_json(line)
        except ValidationError as error:
            if error.errors()[0]["type"] == "json_invalid":
                continue
            raise InputError(f"{path}: line {number} is not a sample or an event") from error
        if isinstance(record, TrackSample):
            log.samples.append(record)
        else:
            log.events.append(record)
    return log


def save_tracks_geojson(logs: Iterable[VehicleLog], path: StrPath) -> None:
    """Write a line for each vehicle, with altitudes above sea level and Unix `times_s`."""
    features = []
    for log in logs:
        if len(samples := [s for s in log.samples if s.latitude_deg is not None]) > 1:
            points = [(s.longitude_deg, s.latitude_deg, s.altitude_m) for s in samples]
            properties = {"name": log.header.vehicle_name, "times_s": [s.time_s for s in samples]}
            geometry = {"type": "LineString", "coordinates": points}
            features.append({"type": "Feature", "properties": properties, "geometry": geometry})
    with write_atomically(path) as temp_path:
        temp_path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
