"""A planned flight: its trajectories, its report and its files."""

import json
import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

import numpy as np

from wingline.errors import WinglineError
from wingline.files import StrPath, write_atomically
from wingline.geo.points import AltitudeFrame, GeoPoint
from wingline.planning.plans import Trajectory

if TYPE_CHECKING:
    from wingline.geo.geodesy import LocalFrame
    from wingline.missions.model import Mission

REPORT_FILE_NAME = "report.json"
_FILE_NAME_PATTERN = re.compile(
    r"(sortie-\d+/)?(drone-\d+\.(plan|waypoints|kmz|csv)|flight\.(kml|geojson)"
    r"|report\.json|sortie\.wingline)"
)


class CheckSummary(TypedDict):
    """The JSON form of a check's report, whose keys docs/checking.md describes."""

    safe: bool
    verdict: Literal["safe", "conflict", "unknown"]
    conflicts: list[dict[str, Any]]
    unknowns: list[dict[str, Any]]
    covered: list[str]
    not_covered: dict[str, str]
    vehicles: list[dict[str, Any]]
    required_separation_m: float
    least_separation_m: float | None
    position_error_m: float
    max_delay_s: float
    tolerable_delay_s: float | None
    delay_searched_s: float
    not_verified: list[str]
    warnings: list[str]


class FlightReport(CheckSummary):
    """The contents of report.json, whose keys docs/missions.md describes."""

    format_version: int
    files: list[str]
    sha256: dict[str, str]
    rules: dict[str, Any]
    autopilots: dict[str, Any]
    formation_share: float
    coverage: float | None
    sorties: NotRequired[list[dict[str, Any]]]  # Only where there are several.


def describe_flight(report: FlightReport) -> list[str]:
    """Return a sentence each on the formation, the sorties and the coverage, where they apply."""
    lines = []
    if report["formation_share"] or report["coverage"] is None:
        lines.append(f"The formation is open for {report['formation_share']:.0%} of the route.")
    if sorties := report.get("sorties"):
        total_min = sum(sortie["duration_s"] for sortie in sorties) / 60
        lines.append(f"The {len(sorties)} sorties are airborne for {total_min:.1f} min in all.")
    if report["coverage"] is not None:
        lines.append(f"The cameras cover {report['coverage']:.1%} of the area.")
    return lines


@dataclass(frozen=True)
class FlightBundle:
    """A planned flight. `files` maps each file name to its content.

    The files are what a server sends and `save` stores, so the other fields are decoded from them,
    once, on first use. All but `report` need the `missions` extra.
    """

    files: dict[str, bytes]

    def __post_init__(self) -> None:
        for name in self.files:
            if not _FILE_NAME_PATTERN.fullmatch(name):  # A server must not choose output paths.
                raise WinglineError(f"{name!r:.80} is not the name of a flight's file")

    @cached_property
    def report(self) -> FlightReport:
        return json.loads(self.files[REPORT_FILE_NAME])

    @cached_property
    def sorties(self) -> list[FlightBundle]:
        """The flight of each battery, in order. A flight of one sortie is its own."""
        prefixes = [f"{sortie['directory']}/" for sortie in self.report.get("sorties", [])]
        return [
            FlightBundle({n.removeprefix(p): c for n, c in self.files.items() if n.startswith(p)})
            for p in prefixes
        ] or [self]

    @cached_property
    def trajectories(self) -> list[Trajectory]:
        """Each vehicle's predicted east and north in `local_frame`, and up in `altitude_frame`."""
        trajectories = []
        for route in self._routes:
            rows = np.array([(i.longitude_deg, i.latitude_deg, i.altitude_m) for i in route.items])
            rows[:, :2] = self.local_frame.to_meters(rows)
            # Times are stored to the millisecond, so adjacent knots can share one.
            times_s, indices = np.unique([i.arrival_s or 0 for i in route.items], return_index=True)
            trajectories.append(Trajectory(route.name, times_s, rows[indices]))
        return trajectories

    @cached_property
    def local_frame(self) -> LocalFrame:
        """The frame whose origin is the first pad."""
        from wingline.geo.geodesy import LocalFrame

        start = self._routes[0].items[0]
        return LocalFrame(GeoPoint(start.latitude_deg, start.longitude_deg))

    @property
    def altitude_frame(self) -> AltitudeFrame:
        return self._routes[0].items[0].frame or AltitudeFrame.HOME

    @cached_property
    def _routes(self) -> list[Mission]:
        from wingline.missions.formats import parse_file

        return parse_file("flight.geojson", self.files["flight.geojson"]).routes

    def save(self, output_directory: StrPath) -> None:
        """Replace the flight in `output_directory`, once every new file is completely written.

        Missions left from a larger formation or from more sorties are removed, since they were
        never verified together with the new ones.
        """
        previous_names: list[str] = []
        with suppress(OSError, ValueError, LookupError, TypeError):
            names = json.loads(Path(output_directory, REPORT_FILE_NAME).read_bytes())["files"]
            previous_names = list(filter(_FILE_NAME_PATTERN.fullmatch, names))
        try:
            with ExitStack() as replacements:
                for name, content in self.files.items():
                    path = Path(output_directory, name)
                    replacements.enter_context(write_atomically(path)).write_bytes(content)
            for name in set(previous_names) - set(self.files):
                Path(output_directory, name).unlink(missing_ok=True)
                if directory := name.rpartition("/")[0]:
                    with suppress(OSError):  # It is not empty.
                        Path(output_directory, directory).rmdir()
        except OSError as error:
            raise WinglineError(f"cannot write to {output_directory}: {error.strerror}") from error
