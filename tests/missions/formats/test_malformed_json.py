"""A JSON value of the wrong type raises only `InputError`, and a bug never does."""

import contextlib
import json
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wingline.errors import InputError
from wingline.missions.formats import geojson, parse_file
from wingline.missions.formats.summary import serialize_geojson_summary

CASES = Path(__file__).parents[1] / "cases"
VALUES = [None, [], {}, "x", 0, -1, 1e308, 10**400, True, [[]], [1], [None], [[1, 2]], {"a": 1}]


def list_key_paths(value, path=()):
    children = value.items() if isinstance(value, dict) else ()
    children = enumerate(value[:2]) if isinstance(value, list) else children
    return [path, *(p for key, child in children for p in list_key_paths(child, (*path, key)))]


@pytest.mark.parametrize(
    "name",
    [
        "antimeridian-fence/keep_in.plan",
        "geojson-mast-point/osm.geojson",
        "zones-estonia/uas.geojson",
    ],
)
@settings(max_examples=60, derandomize=True)
@given(data=st.data(), value=st.sampled_from(VALUES), is_map=st.booleans())
def test_value_of_the_wrong_type_is_parsed_or_raises_input_error(name, data, value, is_map):
    document = json.loads((CASES / name).read_bytes())
    *parents, key = data.draw(st.sampled_from(list_key_paths(document)[1:]))
    reduce(getitem, parents, document)[key] = value
    with contextlib.suppress(InputError):
        contents = parse_file(name, json.dumps(document).encode(), is_map)
        assert json.loads(serialize_geojson_summary(contents))["type"] == "FeatureCollection"


def test_bug_in_a_reader_is_not_reported_as_a_bad_file(monkeypatch):
    monkeypatch.setattr(geojson, "add_features", None)
    with pytest.raises(TypeError):
        parse_file("a.json", b'{"type": "Point", "coordinates": [10, 54]}')
