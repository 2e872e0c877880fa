import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.planning.scenes import (
    build_box_prism,
    build_formation_preset,
    build_moving_sphere,
    build_scene,
    build_scene_document,
    build_sphere,
)
from wingline import InputError, load_scene
from wingline.planning.formation import compute_slot_offsets
from wingline.planning.scene import load_demo_scene, parse_scene


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scene_loads_in_each_encoding(tmp_path, encoding):
    text = json.dumps(
        build_scene_document(obstacles=[build_sphere((300, 200, 50), 20) | {"name": "mökki"}]),
        indent=1,
        ensure_ascii=False,
    )
    path = tmp_path / "scene.json"
    path.write_text(text, encoding, newline="\r\n")
    assert load_scene(path).obstacles[0].name == "mökki"


def test_scene_round_trips_through_json():
    assert parse_scene(load_demo_scene().model_dump_json().encode()) == load_demo_scene()


BOW_TIE = {"type": "prism", "footprint_m": [[0, 0], [9, 9], [9, 0], [0, 9]], "height_m": 5}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"obstacels": []}, "obstacels: unknown key"),
        ({"goal_m": [1, 2]}, "goal_m"),
        ({"goal_m": [700, 200, 50]}, "goal_m .* outside the bounds"),
        ({"goal_m": [float("nan"), 200, 50]}, "goal_m.0"),
        ({"limits": {"speed_mps": 0}}, "limits.speed_mps"),
        ({"limits": {"speed_mps": True}}, "limits.speed_mps"),
        ({"limits": {"vertical_separation_m": 2}}, "vertical_separation_m"),
        ({"obstacles": [{"type": "cube"}]}, "cube"),
        ({"obstacles": [build_sphere((1, 1, 1), -1)]}, "obstacles.0.*radius_m"),
        ({"obstacles": [BOW_TIE]}, "obstacle 0 .* crosses itself"),
        ({"obstacles": [build_box_prism(0, 0, 9, 9) | {"track": {}}]}, "track: unknown key"),
        (
            {"obstacles": [build_moving_sphere(5, [1, 1], [[0, 0, 0]] * 2)]},
            "times_s must be strictly increasing",
        ),
        ({"formation": build_formation_preset("vee", 2, 5)}, "leader and follower-1 are 5 m apart"),
        ({"formation": build_formation_preset("vee", 250)}, "followers"),
        (
            {"formation": build_formation_preset("vee", 2), "starts_m": [[80, 200, 50]]},
            "starts_m needs 3",
        ),
        (
            {
                "waypoints": [
                    {"position_m": [9, 9, 9], "formation": build_formation_preset("vee", 2)}
                ]
            },
            "needs 0 slots",
        ),
    ],
)
def test_malformed_scene_error_names_the_key(changes, message):
    with pytest.raises(InputError, match=message):
        parse_scene(json.dumps(build_scene_document(**changes)).encode())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (b"\xff\x00\xfe", "not valid JSON"),
        (b'{"obstacles": [1], "obstacles": []}', 'duplicate key "obstacles" at line 1'),
        (b"[" * 100_000, "recursion limit"),
    ],
    ids=["empty", "binary", "repeated", "deep"],
)
def test_invalid_json_is_rejected(content, message):
    with pytest.raises(InputError, match=message):
        parse_scene(content)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["type", "preset", "x"]), inner)
    ),
    max_leaves=6,
)


@pytest.mark.slow
@given(
    key=st.sampled_from(["bounds", "start_m", "limits", "formation", "obstacles", "waypoints"]),
    value=JSON_VALUES,
)
def test_any_json_is_a_scene_or_an_input_error(key, value):
    try:
        parsed = parse_scene(json.dumps(build_scene_document() | {key: value}).encode())
    except InputError as error:
        assert key in str(error)
    else:
        assert parsed.bounds.contains_point(parsed.start_m)


@given(
    name=st.sampled_from(["vee", "line", "column", "grid", "ring"]), followers=st.integers(1, 249)
)
def test_presets_keep_their_spacing(name, followers):
    offsets_m = compute_slot_offsets(
        build_scene(formation=build_formation_preset(name, followers, 6)).formation
    )
    gaps_m = np.linalg.norm(offsets_m[:, None] - offsets_m, axis=2)
    assert len(offsets_m) == followers + 1
    assert gaps_m[np.triu_indices(followers + 1, 1)].min() == pytest.approx(6)
