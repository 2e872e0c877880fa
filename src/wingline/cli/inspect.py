"""`wingline inspect FILE`: print the parsed contents of a mission, map or zone file."""

import click

from wingline.cli.mission_options import plot_option, print_warnings, save_mission_plot
from wingline.missions.formats import read_file
from wingline.missions.formats.summary import serialize_geojson_summary


@click.command()
@click.argument("file")
@click.option("--map", "is_map", is_flag=True, help="Read FILE as `--map` does: with no routes.")
@plot_option
def command(file: str, is_map: bool, plot: str | None) -> None:
    """Print FILE as a GeoJSON FeatureCollection, and list any skipped content on stderr.

    FILE is a QGroundControl plan, WPL 110, KML, KMZ, DJI WPML, GPX, Litchi or timed CSV, .poly,
    GeoJSON, Shapefile, GeoPackage, ED-269 or ED-318 zones, GeoTIFF, SRTM or ASCII grid terrain,
    or a Wingline scene in WGS84.
    """
    contents = read_file(file, is_map)
    print_warnings(contents.messages)
    if plot:
        save_mission_plot([contents], plot)
    click.echo(serialize_geojson_summary(contents))
