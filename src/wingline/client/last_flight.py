"""The last flight that this machine started, so that a later command needs no addresses."""

from pathlib import Path
from typing import Literal

from wingline.files import get_data_directory, read_bytes, write_atomically
from wingline.settings import StrictModel, convert_validation_errors


class LastFlight(StrictModel):
    format_version: Literal[1] = 1
    flight_id: str
    addresses: list[str]


def get_flights_directory() -> Path:
    return get_data_directory("flights")


def save_last_flight(flight: LastFlight) -> None:
    with write_atomically(_get_path()) as temp_path:
        temp_path.write_text(flight.model_dump_json(), "utf-8")


def load_last_flight() -> LastFlight | None:
    if not (path := _get_path()).exists():
        return None
    with convert_validation_errors(path):
        return LastFlight.model_validate_json(read_bytes(path, 1))


def _get_path() -> Path:
    return get_flights_directory() / "last-flight.json"
