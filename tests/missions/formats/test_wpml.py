import io
import math
import zipfile
from dataclasses import replace

import pytest

from tests.missions import builders as b
from wingline.errors import InputError
from wingline.missions.formats import parse_file
from wingline.missions.formats.wpml import write_wpml
from wingline.missions.formats.xml_tree import get_text, parse_xml
from wingline.missions.model import CanonicalItem, MissionCommand

NAN = math.nan
STOP = "toPointAndStopWithDiscontinuityCurvature"
PHOTO = CanonicalItem(2000, (0, 0, 1, 0))


def create_mission(*commands):
    """Create a take-off and three waypoints, each followed by its list in `commands`."""
    rows = [
        b.make_wpl_row(22, 0, 0, 40),
        b.make_wpl_row(16, 100, 0, 40),
        b.make_wpl_row(16, 100, 100, 40),
        b.make_wpl_row(16, 0, 90, 40),
    ]
    [mission] = b.make_wpl_file("route", rows).routes
    groups = [*commands, *[[]] * 4]
    items = [
        each for item, group in zip(mission.items, groups, strict=False) for each in (item, *group)
    ]
    return replace(mission, items=items)


def extract_member(kmz, name="waylines.wpml"):
    return zipfile.ZipFile(io.BytesIO(kmz)).read(f"wpmz/{name}").decode()


def parse_edited_waylines(mission, *replacements):
    text = extract_member(write_wpml(mission))
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return parse_file("waylines.wpml", text.encode())


@pytest.mark.parametrize(
    ("model", "payload", "codes"),
    [
        ("m30t", None, ["67", "1", "53", "0", "0"]),
        ("m3e", None, ["77", "0", "66", "0", "0"]),
        ("m300", None, ["60", "0", "43", "0", "0"]),
        ("m350", None, ["89", "0", "83", "0", "0"]),
        ("m350", "h20n", ["89", "0", "61", "0", "0"]),
    ],
)
@pytest.mark.parametrize("member", ["template.kml", "waylines.wpml"])
def test_both_documents_name_the_aircraft_and_its_payload(model, payload, codes, member):
    root = parse_xml(extract_member(write_wpml(create_mission(), model, payload), member).encode())
    paths = [f"droneInfo/drone{tag}" for tag in ("EnumValue", "SubEnumValue")]
    paths += [f"payloadInfo/payload{tag}" for tag in ("EnumValue", "SubEnumValue", "PositionIndex")]
    assert [get_text(root, f"Document/missionConfig/{path}") for path in paths] == codes


def test_payload_is_rejected_for_a_model_with_a_built_in_camera():
    with pytest.raises(InputError, match="m30 has a built-in camera"):
        write_wpml(create_mission(), "m30", "h30t")


def test_camera_commands_become_actions_and_read_back():
    gimbal = CanonicalItem(1000, (-60, 45, NAN, NAN), 16)
    mission = create_mission(
        [gimbal, CanonicalItem(2500)],
        [CanonicalItem(206, (20, 0, 1, 0))],
        [PHOTO],
        [CanonicalItem(206), CanonicalItem(2501)],
    )
    kmz = write_wpml(mission, warnings=(warnings := []))
    groups = [
        [
            get_text(group, f".//action{tag}")
            for tag in ("GroupStartIndex", "GroupEndIndex", "TriggerType")
        ]
        + [function.text for function in group.iter("actionActuatorFunc")]
        for group in parse_xml(extract_member(kmz).encode()).iter("actionGroup")
    ]
    assert groups == [
        ["0", "0", "reachPoint", "gimbalRotate", "startRecord"],
        ["1", "3", "multipleDistance", "takePhoto"],
        ["2", "2", "reachPoint", "takePhoto"],
        ["3", "3", "reachPoint", "stopRecord"],
    ]
    contents = parse_file("route.kmz", kmz)
    assert warnings == contents.unknowns == []
    parsed, written = (
        [(item.command, item.params[:2], item.latitude_deg) for item in items if item.command > 200]
        for items in (contents.routes[0].items, mission.items)
    )
    assert parsed == written


def test_region_of_interest_turns_the_aircraft_and_tilts_the_gimbal():
    [target] = b.make_wpl_file("target", [b.make_wpl_row(195, 100, 40, 0)]).missions[0].items
    root = parse_xml(
        extract_member(write_wpml(create_mission([], [target], [CanonicalItem(197)]))).encode()
    )
    modes = [mode.text for mode in root.iter("waypointHeadingMode")]
    assert modes == ["followWayline", "towardPOI", "followWayline", "followWayline"]
    assert float(get_text(root, ".//gimbalPitchRotateAngle")) == pytest.approx(-45, abs=0.1)


def test_command_without_an_equivalent_is_reported():
    write_wpml(create_mission([CanonicalItem(183), CanonicalItem(530)]), warnings=(warnings := []))
    assert warnings == ["WPML cannot express these MAVLink commands in full: 183"]


@pytest.mark.parametrize(
    ("mode", "damping_m", "straight", "is_unknown"),
    [
        ("coordinateTurn", 10, 1, True),
        ("coordinateTurn", 0.2, 1, False),
        ("toPointAndPassWithContinuityCurvature", 0.2, 1, False),
        ("toPointAndPassWithContinuityCurvature", 0.2, 0, True),
        ("toPointAndStopWithContinuityCurvature", 0, 0, True),
        ("toPointAndStopWithContinuityCurvature", 0, 1, False),
        ("somethingNew", 0, 1, True),
    ],
)
def test_turn_that_leaves_the_legs_is_an_unknown(mode, damping_m, straight, is_unknown):
    contents = parse_edited_waylines(
        create_mission(),
        (STOP, mode),
        ("DampingDist>0<", f"DampingDist>{damping_m}<"),
        ("StraightLine>1<", f"StraightLine>{straight}<"),
    )
    assert [unknown.affects for unknown in contents.unknowns] == ["path"] * is_unknown


def test_action_of_unstated_duration_is_a_timing_unknown():
    [unknown] = parse_edited_waylines(create_mission([PHOTO]), ("takePhoto", "panoShot")).unknowns
    assert unknown.affects == "timing"
    assert "panoShot" in unknown.description


def test_hover_applies_at_every_waypoint_of_its_group():
    mission = create_mission()
    mission.items[1] = replace(mission.items[1], params=(7, 0, 0, 0))
    [parsed] = parse_edited_waylines(mission, ("EndIndex>1<", "EndIndex>2<")).routes
    assert [item.params[0] for item in parsed.items if item.command == MissionCommand.WAYPOINT] == [
        0,
        7,
        7,
        0,
    ]


def test_point_to_point_mode_adds_a_takeoff_without_a_home():
    [parsed] = parse_edited_waylines(create_mission(), (">safely<", ">pointToPoint<")).routes
    assert (parsed.home, parsed.items[0].command, parsed.items[0].altitude_m) == (
        None,
        MissionCommand.TAKEOFF,
        20,
    )
