"""The preferences that persist between runs, in station.json."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from wingline.errors import InputError
from wingline.files import get_config_directory, read_bytes, write_atomically
from wingline.link.transfers import LinkTest
from wingline.planning.json_io import parse_json
from wingline.settings import Latitude, Longitude, StrictModel, convert_validation_errors
from wingline.station.coordinates import CoordinateFormat
from wingline.station.widgets.theme import ThemeName
from wingline.transport.addresses import split_address

MAX_DRONES = 16
_MAX_FILE_MB = 1


def _validate_address(text: str) -> str:
    split_address(text, 0)
    return text


def _validate_stream_url(text: str) -> str:
    if text and not text.startswith(("rtsp://", "rtsps://")):
        raise ValueError("must start with rtsp:// or rtsps://")
    return text


Address = Annotated[str, AfterValidator(_validate_address)]


class DroneConfig(StrictModel):
    name: Annotated[str, Field(min_length=1, max_length=40)]
    address: Address
    """The address of its fleet service, which reports the other ports."""
    rtsp_url: Annotated[str, AfterValidator(_validate_stream_url)] = ""
    """Overrides the drone's own stream URL, for example with a relay's."""
    transport: Literal["tcp", "udp"] = "udp"


class Preferences(StrictModel):
    format_version: Literal[1] = 1
    drones: Annotated[tuple[DroneConfig, ...], Field(max_length=MAX_DRONES)] = (
        DroneConfig(name="This machine", address="127.0.0.1"),
    )
    chosen_drone: str = ""
    planner: Address = "127.0.0.1"
    trainer: Address = "127.0.0.1"
    upload_to: str = "udpin:127.0.0.1:14550"
    captures: str = Field(default_factory=lambda: str(Path.home() / "Videos" / "Wingline"))
    link_test: LinkTest = LinkTest(duration_s=10)
    files: tuple[str, ...] = ()
    dialog_directory: str = Field(default="", alias="folder")
    map_origin_deg: tuple[Latitude, Longitude] = Field(default=(54.0, 10.0), alias="place_deg")
    base_maps: tuple[str, ...] = ()
    coordinate_format: CoordinateFormat = "degrees"
    theme: ThemeName = "dark"
    sighting_tone: bool = True
    tak_url: str = ""
    tak_certificate: str = ""
    tak_ca: str = ""
    tab: int = 0
    geometry: str = ""

    @model_validator(mode="after")
    def _validate_unique_names(self) -> Preferences:
        names = [drone.name for drone in self.drones]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"drones has more than one entry with name={duplicates[0]!r}")
        return self


def get_default_preferences_path() -> Path:
    return get_config_directory() / "station.json"


class PreferencesStore:
    """With `path=None`, nothing is read or written. An invalid file is never overwritten."""

    def __init__(self, path: Path | None) -> None:
        self.current = Preferences()
        self.load_error = ""
        self._path = path
        if path and path.exists():
            try:
                document = parse_json(read_bytes(path, _MAX_FILE_MB), path)
                with convert_validation_errors(path):
                    self.current = Preferences.model_validate(document)
            except InputError as error:
                self._path = None
                self.load_error = f"{error}. Settings are not saved until it is fixed or removed."

    def update(self, **changes: Any) -> None:
        with convert_validation_errors("settings"):
            self.current = Preferences.model_validate(dict(self.current) | changes, by_name=True)

    def save(self) -> None:
        if self._path:
            with write_atomically(self._path) as temp_path:
                temp_path.chmod(0o600)  # rtsp_url may contain a password.
                temp_path.write_text(self.current.model_dump_json(indent=1, by_alias=True), "utf-8")
