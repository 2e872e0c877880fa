import numpy as np
import pytest

from wingline.errors import InputError
from wingline.geo.geodesy import compute_geodesic_distance_m
from wingline.geo.points import GeoPoint
from wingline.station.coordinates import FORMAT_LABELS, format_position, parse_position


@pytest.mark.parametrize("coordinate_format", FORMAT_LABELS)
def test_each_format_is_read_back_within_its_resolution(coordinate_format):
    points_deg = np.random.default_rng(0).uniform((-89, -180), (89, 180), (100, 2))
    for point in (GeoPoint(*row) for row in [*points_deg.tolist(), (0, 0), (-1e-9, 179.9999999)]):
        parsed = parse_position(format_position(point, coordinate_format))
        assert compute_geodesic_distance_m(point, parsed) < 2.5


@pytest.mark.parametrize(
    "text",
    [
        "-33.51, 151.25",
        "\N{MINUS SIGN}33.51 151.25",
        "33.51s 151.25e",
        "S 33° 30.6' E 151° 15'",
        "33°30\N{PRIME}36\N{DOUBLE PRIME}S, 151°15\N{PRIME}00\N{DOUBLE PRIME}E",
    ],
)
def test_common_spellings_are_read(text):
    assert parse_position(text)[:2] == pytest.approx((-33.51, 151.25))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "54",
        "91, 0",
        "nan nan",
        "54,1 10,2",
        "54 61 N 10 0 E",
        "32U NE 123",
        "56S 334000 6252000",
    ],
)
def test_an_invalid_or_ambiguous_position_is_refused(text):
    with pytest.raises(InputError):
        parse_position(text)
