import hashlib
import json
import math
import random
from dataclasses import replace

import pytest
from click.testing import CliRunner
from pymavlink.dialects.v20 import common as mav

from tests.missions import builders as b
from tests.missions.autopilots import (
    ARDUPILOT_FENCE_PARAMETERS,
    ScriptedArduPilot,
    find_free_udp_port,
    get_assumed_parameters,
    run_mavsdk_vehicle,
)
from tests.support import allocate_tcp_port, wait_until
from wingline.cli.upload import command
from wingline.errors import InputError, RefusalError, UnverifiedError, WinglineError
from wingline.geo.points import Circle, GeoPoint
from wingline.missions.formats import qgc, read_file, wpl
from wingline.missions.model import CanonicalItem, MissionCommand, build_circular_fence
from wingline.missions.uploading.item_lists import build_item_lists
from wingline.missions.uploading.requests import read_upload_requests
from wingline.missions.uploading.upload import ParameterMismatchError, upload_missions

pytestmark = pytest.mark.slow


SHORT_TIMEOUTS = {"response_timeout_s": 0.15, "min_discovery_s": 0.3}


@pytest.fixture
def mission():
    """A flight 400 m east, at 40 m above the pad, for either autopilot."""
    rows = [
        b.make_wpl_row(22, 0, 0, 40),
        b.make_wpl_row(178, params=(1, 8, -1, 0)),
        b.make_wpl_row(16, 400, 0, 40),
    ]
    return replace(
        b.make_wpl_file("east", [*rows, b.make_wpl_row(21, 400, 0)]).routes[0], autopilot=None
    )


@pytest.fixture
def port():
    return find_free_udp_port()


def create_fence(east_m, north_m, keep_in=False):
    return build_circular_fence(
        "mast", Circle(GeoPoint(*b.to_lat_lon(east_m, north_m)), 30), keep_in
    )


def upload_to_port(missions, port, **options):
    lines = []
    address = f"udpin:127.0.0.1:{port}"
    upload_missions(missions, [address], on_stored=lines.append, **SHORT_TIMEOUTS, **options)
    return lines


def test_px4_mission_has_no_home_item(mission, port):
    mission.items.append(CanonicalItem(177, (2, 1, 0, 0)))
    with run_mavsdk_vehicle(port, mission.home) as received:
        upload_to_port([mission], port)
        items = wait_until(lambda: received and received[-1])
    assert [item.command for item in items] == [22, 178, 16, 21, 177]
    assert items[-1].param1 == 2


def test_ardupilot_mission_has_home_as_item_zero(mission, port):
    mission.items.append(CanonicalItem(177, (2, 1, 0, 0)))
    with ScriptedArduPilot(port, mission.home).run_in_background() as ardupilot:
        upload_to_port([mission], port)
    assert [item.command for item in ardupilot.mission_items] == [16, 22, 178, 16, 21, 177]
    assert ardupilot.mission_items[-1].param1 == 3


def test_dropped_messages_are_retransmitted_without_other_commands(mission, port):
    dropped_types = ["MISSION_ITEM_INT", "MISSION_REQUEST_INT", "MISSION_COUNT", "PARAM_VALUE"]
    with ScriptedArduPilot(port, mission.home, dropped_types).run_in_background() as ardupilot:
        upload_to_port([mission], port)
    assert [item.command for item in ardupilot.mission_items] == [16, 22, 178, 16, 21]
    commands = [m for m in ardupilot.received_messages if m.get_type().startswith("COMMAND")]
    assert {message.command for message in commands} == {mav.MAV_CMD_REQUEST_MESSAGE}


def test_fences_are_uploaded_before_the_mission_over_tcp(mission):
    mission.fences = [create_fence(200, 100)]
    with run_mavsdk_vehicle(port := allocate_tcp_port(), mission.home, scheme="tcpin") as received:
        upload_missions([mission], [f"tcp:127.0.0.1:{port}"], **SHORT_TIMEOUTS)
        wait_until(lambda: len(received) == 2)
    assert [[item.command for item in items] for items in received] == [[5004], [22, 178, 16, 21]]


def test_mission_is_stored_and_rewound_if_the_final_ack_is_dropped(mission, port):
    ardupilot = ScriptedArduPilot(port, mission.home, ["MISSION_ACK", "MISSION_SET_CURRENT"])
    ardupilot.current_index = 3
    with ardupilot.run_in_background():
        upload_to_port([mission], port)
    sent_indices = [
        m.seq for m in ardupilot.received_messages if m.get_type() == "MISSION_ITEM_INT"
    ]
    assert sent_indices.count(4) > 1
    assert (len(ardupilot.mission_items), ardupilot.current_index) == (5, 1)


@pytest.mark.parametrize("seed", range(3))
def test_upload_succeeds_at_20_percent_packet_loss(mission, port, seed):
    mission.fences, rng = [create_fence(200, 100)], random.Random(seed)
    ardupilot = ScriptedArduPilot(port, mission.home, is_dropped=lambda: rng.random() < 0.2)
    with ardupilot.run_in_background():
        upload_to_port([mission], port, set_parameters=True)
    assert [item.command for item in ardupilot.mission_items] == [16, 22, 178, 16, 21]
    assert ardupilot.parameters["FENCE_ENABLE"] == 1


def test_read_back_mismatch_is_an_error(mission, port):
    with (
        ScriptedArduPilot(port, mission.home, altitude_error_m=1).run_in_background(),
        pytest.raises(WinglineError, match=r"another altitude: 41 m, not 40 m\. Do not fly"),
    ):
        upload_to_port([mission], port)


def test_armed_vehicle_receives_no_items(mission, port):
    with run_mavsdk_vehicle(port, mission.home, armed=True) as received:
        with pytest.raises(RefusalError, match="is armed"):
            upload_to_port([mission], port)
        assert received == []


def test_one_vehicle_off_its_pad_stops_every_upload(mission, port):
    other = b.make_flight_file("other", (0, 50, 30), (100, 50, 30)).routes[0]
    with (
        ScriptedArduPilot(port, mission.home).run_in_background() as ardupilot,
        pytest.raises(RefusalError, match=r"pad of other.* is 50\.0 m away"),
    ):
        upload_to_port([mission, other], port, wait_s=1)
    assert ardupilot.write_requests == []


@pytest.mark.parametrize(
    ("parameters", "item", "message"),
    [
        (
            {"WP_ACC": 5.0},
            CanonicalItem(206),
            r"system 8.*\n  WP_ACC \(acceleration\) is 5, expected 2\.5",
        ),
        ({}, CanonicalItem(530), r"item 5 \(MAV_CMD_SET_CAMERA_MODE\): ardupilot does not support"),
    ],
)
def test_error_on_the_last_vehicle_stops_every_upload(mission, port, parameters, item, message):
    other = b.make_flight_file("other", (0, 50, 30), (100, 50, 30), wait_s=1).routes[0]
    other.items.append(item)
    with (
        ScriptedArduPilot(port, mission.home).run_in_background() as first,
        ScriptedArduPilot(
            port, other.home, parameters=parameters, system_id=8
        ).run_in_background() as second,
        pytest.raises(RefusalError, match=message),
    ):
        upload_to_port([mission, other], port)
    assert first.write_requests == second.write_requests == []


def test_mission_for_one_autopilot_is_refused_on_the_other(mission, port):
    with (
        ScriptedArduPilot(port, mission.home).run_in_background() as ardupilot,
        pytest.raises(RefusalError, match=r"verified for px4, and system 7 .* runs ardupilot"),
    ):
        upload_to_port([replace(mission, autopilot="px4")], port)
    assert ardupilot.write_requests == []


def test_ardupilot_4_6_parameters_are_compared_and_set_in_centimeters(mission, port):
    ardupilot = ScriptedArduPilot(port, mission.home)
    ardupilot.parameters = get_assumed_parameters("ardupilot", -1) | ARDUPILOT_FENCE_PARAMETERS
    ardupilot.parameters |= {"RTL_ALT": 1500, "WPNAV_SPEED_UP": 400.0}
    with ardupilot.run_in_background():
        with pytest.raises(ParameterMismatchError) as error:
            upload_to_port([mission], port, return_altitude_m=41.5)
        assert "WPNAV_SPEED_UP (climb rate) is 400, expected 250" in str(error.value)
        assert "RTL_ALT (return altitude) is 1500, expected 4150" in str(error.value)
        upload_to_port([mission], port, return_altitude_m=41.5, set_parameters=True)
    assert (ardupilot.parameters["RTL_ALT"], ardupilot.parameters["WPNAV_SPEED_UP"]) == (4150, 250)


def test_the_return_altitude_matters_only_to_a_mission_that_returns(mission, port):
    with ScriptedArduPilot(port, mission.home, parameters={"RTL_ALT_M": 80.0}).run_in_background():
        upload_to_port([mission], port)
        mission.items[-1] = CanonicalItem(
            MissionCommand.RETURN_TO_LAUNCH, frame=mission.items[0].frame
        )
        with pytest.raises(RefusalError, match=r"RTL_ALT_M .* is 80, expected 15"):
            upload_to_port([mission], port)


def test_px4_integers_are_read_and_set_bytewise(mission, port):
    mission.fences = [create_fence(200, 100)]
    with run_mavsdk_vehicle(port, mission.home, parameters={"GF_ACTION": 1}):
        with pytest.raises(RefusalError, match=r"GF_ACTION .* is 1, expected 2"):
            upload_to_port([mission], port)
        assert "set GF_ACTION to 2" in upload_to_port([mission], port, set_parameters=True)[0]
        upload_to_port([mission], port)


def test_read_only_parameter_is_an_error(mission, port):
    ardupilot = ScriptedArduPilot(port, mission.home, parameters={"WP_ACC": 5.0})
    ardupilot.read_only_names.add("WP_ACC")
    with (
        ardupilot.run_in_background(),
        pytest.raises(RefusalError, match=r"WP_ACC=5 after it was set to 2\.5\. Do not fly"),
    ):
        upload_to_port([mission], port, set_parameters=True)


def test_unread_parameter_is_unverified_unless_it_is_ignored(mission, port):
    ardupilot = ScriptedArduPilot(port, mission.home)
    del ardupilot.parameters["WP_ACC"]
    with ardupilot.run_in_background():
        with pytest.raises(UnverifiedError, match="no response for the parameters WP_ACC\n"):
            upload_to_port([mission], port, set_parameters=True)
        assert ardupilot.write_requests == []
        assert (
            "not checked: WP_ACC"
            in upload_to_port([mission], port, ignored_parameters=["wp_acc"])[0]
        )


def test_enabling_the_fence_leaves_the_circle_and_the_ceiling_off(mission, port):
    mission.fences = [create_fence(200, 100)]
    with ScriptedArduPilot(port, mission.home).run_in_background() as ardupilot:
        with pytest.raises(RefusalError, match=r"FENCE_ENABLE .* is 0, expected 1"):
            upload_to_port([mission], port)
        upload_to_port([mission], port, set_parameters=True)
    assert ardupilot.write_requests[0].mission_type == mav.MAV_MISSION_TYPE_FENCE
    changes = [
        (m.param_id, m.param_value) for m in ardupilot.write_requests if m.get_type() == "PARAM_SET"
    ]
    assert list(dict.fromkeys(changes)) == [("FENCE_TYPE", 4), ("FENCE_ENABLE", 1)]


def test_the_operators_own_limits_are_checked_and_never_relaxed(mission, port):
    mission.fences = [create_fence(200, 100)]
    parameters = {"FENCE_ENABLE": 1, "FENCE_TYPE": 3, "FENCE_ALT_MAX": 40.0}
    with ScriptedArduPilot(
        port, mission.home, parameters=parameters
    ).run_in_background() as ardupilot:
        with pytest.raises(RefusalError, match=r"RADIUS .* 300 m.* 40\d\n.*ALT_MAX .* 40 m.* 42"):
            upload_to_port([mission], port, set_parameters=True)
        assert ardupilot.write_requests == []
        ardupilot.parameters |= {"FENCE_RADIUS": 500.0, "FENCE_ALT_MAX": 50.0}
        upload_to_port([mission], port, set_parameters=True)
    assert ardupilot.parameters["FENCE_TYPE"] == 7
    assert ardupilot.received_messages[-1].command == mav.MAV_CMD_DO_FENCE_ENABLE


def test_stored_fence_or_rally_point_that_changes_the_flight_is_refused(mission, port):
    rally_point = mission.items[2]
    previous_mission = replace(mission, fences=[create_fence(200, 100)])
    previous_mission.rally_points = [GeoPoint(rally_point.latitude_deg, rally_point.longitude_deg)]
    with ScriptedArduPilot(port, mission.home).run_in_background():
        upload_to_port([previous_mission], port, set_parameters=True)
        upload_to_port([mission], port)
        rows = [b.make_wpl_row(22, 0, 0, 40), b.make_wpl_row(16, 400, 200, 40), b.make_wpl_row(20)]
        with pytest.raises(RefusalError, match=r"stored fence 1.*\n.*1 stored rally"):
            upload_to_port(b.make_wpl_file("north-east", rows).routes, port)


@pytest.mark.parametrize(
    ("autopilot", "row", "message"),
    [
        ("px4", b.make_wpl_row(16, 9, 9, 30, b.FRAME_TERRAIN), "not MAVLink frame 10"),
        ("px4", b.make_wpl_row(82, 9, 9, 30), "SPLINE_WAYPOINT.: px4 does not support"),
        ("px4", b.make_wpl_row(18, 9, 9, 30), "LOITER_TURNS.: px4 does not support"),
        ("px4", b.make_wpl_row(22, 9, 9, 30), "take-off follows a waypoint"),
        ("px4", b.make_wpl_row(400, params=(1, 0, 0, 0)), "never uploads a command that arms"),
        (
            "ardupilot",
            b.make_wpl_row(16, 9, 9, 30, params=(2.5, 0, 0, 0)),
            r"whole seconds, not 2\.5",
        ),
    ],
)
def test_unsupported_item_is_reported(autopilot, row, message):
    [mission] = b.make_wpl_file("route", [b.make_wpl_row(22, 0, 0, 30), row]).routes
    with pytest.raises(RefusalError, match=f"item 2 .*{message}"):
        build_item_lists(mission, autopilot, None, None)


@pytest.mark.parametrize(
    ("autopilot", "max_fence_points", "fence_count"),
    [
        ("px4", None, 64),
        ("ardupilot", None, 42),
        ("ardupilot", 100, 43),
    ],  # 42 take 551 of 560 bytes.
)
def test_fences_within_the_limit_are_accepted(mission, autopilot, max_fence_points, fence_count):
    mission.fences = [create_fence(0, 100)] * fence_count
    item_lists = build_item_lists(mission, autopilot, None, max_fence_points)
    assert len(item_lists[mav.MAV_MISSION_TYPE_FENCE]) == fence_count


@pytest.mark.parametrize(
    ("autopilot", "list_name", "count", "message"),
    [
        ("px4", "fences", 65, "need 65 points, and px4 stores 64.*`max_fence_points`"),
        ("ardupilot", "fences", 43, "need 71 points, and ardupilot stores 70"),
        ("px4", "rally_points", 33, "33 rally points, and px4 stores 32"),
        ("px4", "items", 126, "needs 504 items.*`max_items`"),
    ],
)
def test_list_over_its_limit_is_rejected(mission, autopilot, list_name, count, message):
    lists = {
        "fences": [create_fence(0, 100)],
        "rally_points": [mission.home],
        "items": mission.items,
    }
    mission = replace(mission, **{list_name: lists[list_name] * count})
    with pytest.raises(RefusalError, match=message):
        build_item_lists(mission, autopilot, None, None)


def test_ardupilots_encoding_is_converted_for_px4():
    rows = [
        b.make_wpl_row(22, 0, 0, 30),
        b.make_wpl_row(178, params=(1, 8, 0, 0)),
        b.make_wpl_row(201, 5, 5),
        b.make_wpl_row(20, 1, 1),
    ]
    [items] = build_item_lists(b.make_wpl_file("route", rows).routes[0], "px4", None, None).values()
    assert [item[:2] for item in items] == [(22, 3), (178, 2), (195, 3), (20, 2)]
    assert math.isnan(items[0].params[3])
    assert not any(items[3].params)


@pytest.fixture
def flight_directory(mission, tmp_path):
    mission.fences = [create_fence(200, 100)]
    files = {
        "drone-1.plan": qgc.write_qgc_plan(mission),
        "drone-1.waypoints": wpl.write_wpl(mission),
    }
    report = {
        "files": list(files),
        "vehicles": [{"return_altitude_m": 52.5}],
        "rules": {"descent_rate_mps": 1},
        "autopilots": {".plan": ["px4"], ".waypoints": ["ardupilot", "px4"]},
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    }
    for name, content in {**files, "report.json": json.dumps(report).encode()}.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def test_command_takes_expected_parameters_from_the_report(flight_directory, mission, port):
    arguments = [str(flight_directory), "--to", f"udpin:127.0.0.1:{port}", "--set-parameters"]
    with ScriptedArduPilot(port, mission.home).run_in_background() as ardupilot:
        result = CliRunner().invoke(command, [*arguments, "--climb-rate", "2"])
    assert result.exit_code == 0, result.exception
    names = "RTL_ALT_M", "WP_SPD_DN", "WP_SPD_UP", "FENCE_ENABLE"
    assert [ardupilot.parameters[name] for name in names] == [52.5, 1, 2, 1]
    assert [item.command for item in ardupilot.item_lists[mav.MAV_MISSION_TYPE_FENCE]] == [5004]


def test_command_names_flags_in_errors(flight_directory, mission, port):
    arguments = [str(flight_directory), "--to", f"udpin:127.0.0.1:{port}"]
    with ScriptedArduPilot(port, mission.home).run_in_background():
        result = CliRunner().invoke(command, arguments)
    assert "--set-parameters sets the expected values. --ignore-parameter " in str(result.exception)


def test_report_autopilots_do_not_apply_to_an_edited_file(flight_directory):
    path, warnings = flight_directory / "drone-1.waypoints", []
    assert set(read_upload_requests([path], warnings)[0].missions_by_autopilot) == {
        "ardupilot",
        "px4",
    }
    path.write_bytes(path.read_bytes() + b"\n")
    assert set(read_upload_requests([path], warnings)[0].missions_by_autopilot) == {"ardupilot"}
    assert ["was changed after it was planned" in warning for warning in warnings] == [True]


def test_damaged_report_is_an_error(flight_directory):
    (flight_directory / "report.json").write_text('{"files": ["drone-1.plan"], "vehicles": 3}')
    with pytest.raises(InputError, match=r"report\.json: vehicles"):
        read_upload_requests([flight_directory / "drone-1.plan"], [])


def test_fence_file_applies_to_every_mission(tmp_path):
    (path := tmp_path / "fence.waypoints").write_text(
        b.format_wpl([b.make_wpl_row(5004, 0, 90, frame=b.FRAME_SEA_LEVEL, params=(30, 0, 0, 0))])
    )
    [request] = read_upload_requests([b.EXAMPLES_DIRECTORY / "eastbound.plan", path], [])
    [mission] = request.missions_by_autopilot.values()
    assert mission.fences == read_file(path).missions[0].fences != []


def test_regular_file_is_rejected_as_a_link(mission, tmp_path):
    (tmp_path / "flight.tlog").touch()
    with pytest.raises(InputError, match="is not udpin"):
        upload_missions([mission], [str(tmp_path / "flight.tlog")])
