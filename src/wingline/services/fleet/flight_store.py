"""The on-board files: recent flights' logs, and what a restarted service needs to report."""

import shutil
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from wingline.errors import RefusalError, WinglineError
from wingline.execution.flight_log import LogDirectory
from wingline.files import read_bytes, remove_file, write_atomically
from wingline.settings import StrictModel, convert_validation_errors
from wingline.transport.peer_radio import KEY_BYTES

_MAX_FLIGHT_COUNT = 100
_SEQUENCE_FILE_NAME = ".sequence"

_IpAddress = Annotated[str, AfterValidator(lambda host: str(ip_address(host)))]


class FlightAssignment(StrictModel):
    """One drone's part in a flight."""

    format_version: Literal[1] = 1
    flight_id: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]{1,64}$")]
    vehicle_index: int
    plan_hash: str
    key_hex: Annotated[str, Field(pattern=f"^[0-9a-f]{{{2 * KEY_BYTES}}}$", repr=False)]
    peers: list[tuple[_IpAddress, Annotated[int, Field(ge=1, le=65535)]]]
    up_offset_m: float | None = None  # The altitude calibration, which is made on the pad.
    restart_count: int = 0


class FlightStore:
    def __init__(self, directory: Path) -> None:
        self._directory, self._assignment_path = directory, directory / "started.json"

    def create_log_directory(self, flight_id: str) -> LogDirectory:
        """Create a flight's directory, and remove the oldest ones over the limit."""
        try:
            paths = self._list_flight_paths()
            sequence = _read_sequence(paths[-1]) + 1 if paths else 1
            for path in paths[: 1 - _MAX_FLIGHT_COUNT]:
                shutil.rmtree(path)
            (directory := self.get_log_directory(flight_id)).path.mkdir()
            (directory.path / _SEQUENCE_FILE_NAME).write_text(str(sequence))
        except FileExistsError:
            raise RefusalError(f"flight_id={flight_id} is stale: it was loaded before") from None
        except OSError as error:
            raise WinglineError(f"cannot write to {self._directory}: {error.strerror}") from error
        return directory

    def get_log_directory(self, flight_id: str) -> LogDirectory:
        return LogDirectory(self._directory / f"flight-{flight_id}")

    def list_flight_ids(self) -> list[str]:
        """Return the stored flights, oldest first."""
        return [path.name.removeprefix("flight-") for path in self._list_flight_paths()]

    def save_assignment(self, assignment: FlightAssignment) -> None:
        with write_atomically(self._assignment_path) as temp_path:
            temp_path.chmod(0o600)
            temp_path.write_text(assignment.model_dump_json())

    def load_assignment(self) -> FlightAssignment | None:
        if not self._assignment_path.exists():
            return None
        with convert_validation_errors(self._assignment_path):
            return FlightAssignment.model_validate_json(read_bytes(self._assignment_path, 1))

    def remove_assignment(self) -> None:
        remove_file(self._assignment_path)

    def _list_flight_paths(self) -> list[Path]:
        paths = self._directory.glob("flight-*")
        return sorted(paths, key=lambda path: (_read_sequence(path), path.stat().st_mtime))


def _read_sequence(flight_path: Path) -> int:
    """Return the flight's number in order of loading, which the clock cannot change, or else 0."""
    try:
        return int((flight_path / _SEQUENCE_FILE_NAME).read_bytes())
    except OSError, ValueError:
        return 0
