"""Parse the coordinate reference systems that files declare."""

import math
import re

import pyproj

from wingline.errors import InputError

WGS84 = pyproj.CRS.from_epsg(4326)
_MAX_DEFINITION_CHARACTERS = 20_000
# Matches a file path, but not the slashes in names such as "WGS 84 / UTM" and "S-JTSK/05".
_PATH_PATTERN = re.compile(r"\.\.|\\|(?<![\w)])/(?! )")


def reject_file_references(definition: str) -> None:
    """Reject a `definition` that names a file or URL. Call this first: PROJ would open it."""
    if len(definition) > _MAX_DEFINITION_CHARACTERS:
        raise InputError(f"its coordinate system is over {_MAX_DEFINITION_CHARACTERS:,} characters")
    if _PATH_PATTERN.search(definition):
        raise InputError("its coordinate system refers to another file: give it an EPSG code")


def parse_crs(definition: str) -> pyproj.CRS:
    """Parse WKT or an authority code, such as EPSG:4326."""
    reject_file_references(definition)
    try:
        return pyproj.CRS.from_user_input(definition.strip())
    except pyproj.exceptions.CRSError as error:
        raise InputError(f"its coordinate system, {definition!r:.60}, is not known") from error


def build_transformer(source: pyproj.CRS, target: pyproj.CRS) -> pyproj.Transformer:
    """Build a transformer with x, y axis order, whose longitudes may exceed ±180°."""
    # Ignoring an unknown datum shifts positions by hundreds of meters, unless it is geocentric.
    is_geocentric = all(
        crs.ellipsoid and math.isclose(crs.ellipsoid.semi_major_metre, 6_378_137, abs_tol=3)
        for crs in (source, target)
    )
    try:
        return pyproj.Transformer.from_crs(
            source.to_2d(),
            target.to_2d(),
            always_xy=True,
            force_over=True,
            allow_ballpark=None if is_geocentric else False,  # True would cancel `force_over`.
        )
    except pyproj.exceptions.ProjError as error:
        message = "its coordinate system cannot be converted to WGS84: give it an EPSG code"
        raise InputError(message) from error
