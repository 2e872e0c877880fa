"""`wingline check FILE...`: whether these missions can fly together."""

import json
from typing import Any

import click

from wingline.cli import mission_options as shared
from wingline.missions.checking.check import check_missions
from wingline.missions.checking.report import format_check_report
from wingline.missions.formats import read_files


@click.command()
@click.argument("files", nargs=-1, required=True)
@shared.map_option
@shared.build_setting_option(
    "--separation",
    "separation_m",
    "M",
    "Distance between vehicles; without --position-error, between the tracks as written.",
)
@shared.add_rule_options
@shared.build_setting_option(
    "--speed", "speed_mps", "M/S", "Speed of missions that state none.  [default: the autopilot's]"
)
@shared.build_choice_option("--autopilot", "autopilot", "If a file names none.  [default: each]")
@shared.build_setting_option(
    "--return-altitude",
    "return_altitude_m",
    "M",
    "Height above home, as set in the autopilot.  [default: the autopilot's]",
)
@shared.build_pad_option(
    "A take-off point and its elevation, for each mission or each without a home; repeatable."
)
@shared.plot_option
@shared.json_option
@shared.use_flag_names
def command(
    files: tuple[str, ...], maps: tuple[str, ...], plot: str | None, as_json: bool, **options: Any
) -> None:
    """Check the missions in FILES, which all start together, against each other and any maps.

    The status is 3 if a rule is violated, and 4 if the verdict depends on something unknown.
    """
    rules = shared.filter_specified_options(options)

    if "separation_m" in rules and "position_error_m" not in rules:
        rules["track_distance_m"] = rules["separation_m"]
    contents = read_files(files, maps)
    report = check_missions(contents, **rules)
    shared.print_warnings(report.warnings)
    if plot:
        shared.save_mission_plot(contents, plot, report)
    summary = report.to_dict()
    text = shared.format_for_terminal(format_check_report(summary))
    click.echo(json.dumps(summary) if as_json else text)
    report.raise_for_status()
