"""The options of `wingline fly`, and the loading of the plan that they name."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wingline.errors import InputError, RefusalError
from wingline.geo.points import GeoPoint

if TYPE_CHECKING:
    from wingline.client.formation import Formation
    from wingline.execution.flight_plan import FlightPlan

yes_option = click.option("--yes", "-y", is_flag=True, help="Confirm without a prompt.")


class FiniteRange(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value!r} is not a finite number", param, ctx)
        return number


class GeoValues(click.ParamType[tuple[GeoPoint, list[float]]]):
    """A latitude and a longitude, then `min_count` to `max_count` positive numbers."""

    def __init__(self, name: str, min_count: int = 0, max_count: int = 0) -> None:
        self.name, self._counts = name, range(2 + min_count, 3 + max_count)

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[GeoPoint, list[float]]:
        try:
            numbers = [float(word) for word in value.replace(",", " ").split()]
        except ValueError:
            numbers = []
        if len(numbers) not in self._counts or not all(0 < n < math.inf for n in numbers[2:]):
            self.fail(f"{value!r} is not {self.name}", param, ctx)
        if not (abs(numbers[0]) <= 90 and abs(numbers[1]) <= 180):
            self.fail(f"{value!r} does not start with a latitude and a longitude", param, ctx)
        return GeoPoint(numbers[0], numbers[1]), numbers[2:]


def build_drone_option[F: Callable[..., Any]](required: bool = False) -> Callable[[F], F]:
    default = "" if required else "  [default: those of the last flight started here]"
    return click.option(
        "--drone",
        "addresses",
        multiple=True,
        required=required,
        metavar="HOST[:PORT]",
        help=f"A drone's fleet service; repeatable.{default}",
    )


def confirm_action(question: str, is_confirmed: bool) -> None:
    try:
        if not (is_confirmed or click.confirm(question)):
            raise RefusalError("not confirmed")
    except click.Abort:
        if sys.stdin.isatty():
            raise RefusalError("not confirmed") from None
        raise InputError("not confirmed: with no terminal, give --yes") from None


def add_scene_options[F: Callable[..., Any]](command: F) -> F:
    command = click.option(
        "--position-error",
        "position_error_m",
        type=FiniteRange(0.5, 100),
        metavar="M",
        help="For a plan file: how far a vehicle may be from its path.  [default: 2]",
    )(command)
    command = click.option(
        "--origin",
        type=GeoValues("LAT,LON"),
        help="For a plan file: the position of the scene's (0, 0).",
    )(command)
    return click.option(
        "--scene",
        "scene_path",
        type=click.Path(path_type=Path, readable=False),
        metavar="SCENE",
        help="For a plan file: the scene that `wingline plan` was given.",
    )(command)


def load_flight_plan(
    path: Path,
    scene_path: Path | None,
    origin: tuple[GeoPoint, object] | None,
    position_error_m: float | None,
) -> FlightPlan:
    """Load a directory of `wingline mission`, or a file of `wingline plan` with its scene."""
    if not path.exists():
        raise InputError(f"{path} does not exist, and is not a command of `wingline fly`")
    if path.is_dir():
        if scene_path or origin or position_error_m:
            raise InputError(
                f"--scene, --origin and --position-error are for a plan file, and {path} is a "
                "directory"
            )
        from wingline.execution.plans.sortie import load_sortie_plan

        return load_sortie_plan(path)
    if not (scene_path and origin):
        raise InputError(
            f"{path} is a file: give the directory that `wingline mission` wrote, or the output "
            "of `wingline plan` with --scene and --origin"
        )
    from wingline.execution.plans.scene import build_scene_plan
    from wingline.planning.plans import load_plan
    from wingline.planning.scene import load_scene

    settings: dict[str, Any] = {"position_error_m": position_error_m} if position_error_m else {}
    return build_scene_plan(load_scene(scene_path), load_plan(path), origin[0], **settings)


@contextmanager
def open_formation(addresses: Sequence[str]) -> Iterator[Formation]:
    """Open the drones at `addresses`, or else those of the last flight that was started here."""
    from wingline.client.formation import Formation
    from wingline.client.last_flight import load_last_flight

    flight_id = ""
    if not addresses:
        if not (last_flight := load_last_flight()):
            raise InputError("no flight was started from this machine: give each --drone")
        addresses, flight_id = last_flight.addresses, last_flight.flight_id
    with Formation(addresses, flight_id) as formation:
        yield formation
