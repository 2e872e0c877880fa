"""The options and output helpers of the mission commands."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any, get_args

import click

from wingline.cli.terminal import sanitize_lines, sanitize_text
from wingline.errors import InputError, WinglineError, rename_settings
from wingline.missions.bundle import FlightBundle
from wingline.missions.checking.report import CheckReport
from wingline.missions.model import FileContents
from wingline.missions.settings import FlightSettings, Pad, Position

plot_option = click.option("--plot", metavar="PNG", help="Also draw a map (.png, .svg or .pdf).")
server_option = click.option("--server", metavar="HOST:PORT", help="Use this planner service.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
map_option = click.option(
    "--map",
    "maps",
    multiple=True,
    metavar="FILE",
    help="Buildings, terrain, zones or fences; repeatable.",
)


def build_setting_option[Command: Callable[..., Any]](
    flag: str, field: str, metavar: str | None, text: str, **details: Any
) -> Callable[[Command], Command]:
    """Return an option for `field` of `FlightSettings`. It defaults to None, so a scene applies."""
    default = FlightSettings.model_fields[field].default
    displayed = f"{default:g}" if isinstance(default, float) else default
    if isinstance(displayed, str) and "[default" not in text:
        text += f"  [default: {displayed}]"
    return click.option(flag, field, metavar=metavar, help=text, **{"type": float, **details})


def build_choice_option[Command: Callable[..., Any]](
    flag: str, field: str, text: str, literal: Any = None
) -> Callable[[Command], Command]:
    """Return an option whose choices are those of `literal`, by default the type of `field`."""
    choices = get_args(literal or FlightSettings.model_fields[field].annotation)
    return build_setting_option(flag, field, None, text, type=click.Choice(choices))


def build_pad_option[Command: Callable[..., Any]](text: str) -> Callable[[Command], Command]:
    return click.option(
        "--pad", "pads", metavar="LAT,LON[,M]", help=text, multiple=True, callback=_parse_pads
    )


_RULE_OPTIONS = [
    ("--position-error", "position_error_m", "M", "Maximum deviation from a track."),
    ("--clearance", "clearance_m", "M", "Minimum distance from buildings and the ground."),
    ("--max-delay", "max_delay_s", "S", "Maximum delay of any vehicle."),
    ("--ceiling", "ceiling_m", "M", "Maximum height above the ground.  [default: 120]"),
    (
        "--building-height",
        "building_height_m",
        "M",
        "Height where a map has none; else unlimited.",
    ),
    (
        "--ground-elevation",
        "ground_elevation_m",
        "M",
        "Level ground's height above sea level.",
    ),
    ("--geoid-offset", "geoid_offset_m", "M", "Ellipsoidal height minus height above sea level."),
    ("--wind", "wind_mps", "M/S", "Maximum wind speed, from any direction."),
    ("--max-airspeed", "max_airspeed_mps", "M/S", "The airframe's maximum airspeed."),
    ("--climb-rate", "climb_rate_mps", "M/S", "Climb rate, as set in the autopilot."),
    ("--descent-rate", "descent_rate_mps", "M/S", "Descent rate, as set in the autopilot."),
]


def add_rule_options[Command: Callable[..., Any]](command: Command) -> Command:
    text = "The name or identifier of a zone that you may enter; repeatable."
    command = build_setting_option(
        "--authorised", "authorised_zones", "ZONE", text, type=str, multiple=True
    )(command)
    for arguments in reversed(_RULE_OPTIONS):
        command = build_setting_option(*arguments)(command)
    return command


def _parse_pads(_context: Any, _option: Any, texts: Sequence[str]) -> tuple[dict[str, str], ...]:
    return tuple(parse_fields("--pad", text, Pad) for text in texts)


def parse_fields(flag: str, text: str, model: type[Position]) -> dict[str, str]:
    """Convert the value of `flag` to the fields of `model`. Only a pad may have an elevation."""
    row, is_pad = text.replace(",", " ").split(), model is Pad
    if not 2 <= len(row) <= 2 + is_pad:
        raise InputError(f"{flag} {text!r} is not LAT,LON{' or LAT,LON,ELEVATION' * is_pad}")
    return dict(zip(model.model_fields, row, strict=False))


def filter_specified_options(options: dict[str, Any]) -> dict[str, Any]:
    specified = {name: value for name, value in options.items() if value not in (None, ())}
    return {name: list(v) if isinstance(v, tuple) else v for name, v in specified.items()}


def _get_flags_by_setting() -> dict[str, str]:
    parameters = click.get_current_context().command.params
    return {p.name: p.opts[0] for p in parameters if p.name and isinstance(p, click.Option)}


def use_flag_names[**P](command: Callable[P, None]) -> Callable[P, None]:
    """Decorate `command` so that its errors name its flags instead of their `settings`."""

    @wraps(command)
    def run_command(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            command(*args, **kwargs)
        except WinglineError as error:
            error.rename_settings(_get_flags_by_setting())
            raise

    return run_command


def format_for_terminal(text: str) -> str:
    """Replace the settings in `text` with the command's flags, and remove control characters."""
    return sanitize_lines(rename_settings(text, _get_flags_by_setting()))


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {format_for_terminal(sanitize_text(warning))}", err=True)


def save_mission_plot(
    files: Sequence[FileContents], path: str, report: CheckReport | FlightBundle | None = None
) -> None:
    from wingline.missions.plot import save_plot  # Matplotlib is slow to load.

    save_plot(files, path, report)
