"""Uploads to the ArduCopter and PX4 SITL simulators."""

from contextlib import closing
from dataclasses import replace
from unittest import mock

import pytest
from pymavlink.dialects.v20 import common as mav

from tests.missions import builders as b
from tests.missions.simulated_vehicles import PAD, connect_ground_station, run_with_simulator
from tests.simulators.process import MAVLINK_ADDRESS, start_simulator
from wingline.errors import RefusalError
from wingline.geo.points import Altitude, AltitudeFrame, Circle, GeoPoint
from wingline.mavlink.connection import MavlinkConnection
from wingline.mavlink.items import (
    POSITION_COMMANDS,
    SUPPORTED_COMMANDS,
    MissionItem,
    normalize_for_px4,
)
from wingline.mavlink.mission_protocol import rewind_mission, store_items
from wingline.missions.model import build_circular_fence
from wingline.missions.uploading.upload import ParameterMismatchError, upload_missions

pytestmark = [pytest.mark.simulator, pytest.mark.slow]
for_each_autopilot = pytest.mark.parametrize("autopilot", ["ardupilot", "px4"])

SPEEDUP = 4  # Above this, the autopilots' transfer timeouts expire before a retransmission.


def create_mission(autopilot):
    """Create a climb to 6 m, and a 15 m square that ends over the pad."""
    corners = [b.make_wpl_row(16, *corner, 6) for corner in [(15, 0), (15, 15), (0, 15), (0, 0)]]
    rows = [b.make_wpl_row(22, 0, 0, 6), *corners, b.make_wpl_row(21, 0, 0)]
    return replace(b.make_wpl_file("square", rows).routes[0], autopilot=autopilot)


def create_fence(east_m):
    return build_circular_fence(
        "mast", Circle(GeoPoint(*b.to_lat_lon(east_m, 0)), 10), keep_in=False
    )


def upload_mission(mission, **options):
    lines = []
    upload_missions([mission], [MAVLINK_ADDRESS], wait_s=60, on_stored=lines.append, **options)
    return lines


def call_with_vehicle(function):
    with closing(MavlinkConnection(MAVLINK_ADDRESS)) as link:
        while not link.vehicles:
            link.receive_message(1)
        function(link.vehicles[1])


def upload_with_dropped_acks(autopilot):
    mission, dropped_types, receive = (
        create_mission(autopilot),
        [],
        MavlinkConnection.receive_message,
    )
    mission.fences = [create_fence(100)]
    mission.rally_points = [GeoPoint(*b.to_lat_lon(5, 5), Altitude(20, AltitudeFrame.HOME))]

    def receive_with_loss(link, timeout_s):
        message = receive(link, timeout_s)
        is_acknowledgement = message and message.get_type() == "MISSION_ACK"
        if is_acknowledgement and message.mission_type not in dropped_types:
            return dropped_types.append(message.mission_type)
        return message

    with start_simulator(autopilot, PAD, speedup=SPEEDUP):
        with connect_ground_station(autopilot):
            pass
        with mock.patch.object(MavlinkConnection, "receive_message", receive_with_loss):
            return upload_mission(mission, set_parameters=True), dropped_types


@for_each_autopilot
def test_upload_succeeds_if_the_final_ack_of_each_list_is_dropped(autopilot):
    lines, dropped_types = run_with_simulator(upload_with_dropped_acks, autopilot)
    assert dropped_types == [1, 2, 0]
    assert "read back the same" in lines[-1]


def abort_and_upload_again(autopilot):
    mission, first_index = create_mission(autopilot), int(autopilot == "ardupilot")

    def read_current_index(station):
        if autopilot == "ardupilot":  # PX4 streams it by default.
            station.set_interval(mav.MAVLINK_MSG_ID_MISSION_CURRENT, 200_000)
        station.wait_for_duration(2)
        return station.receive_next_message("MISSION_CURRENT").seq - first_index

    with start_simulator(autopilot, PAD, speedup=SPEEDUP):
        with connect_ground_station(autopilot):
            pass
        upload_mission(mission)
        with connect_ground_station(autopilot) as station:
            station.start_mission()
            station.wait_until(lambda: read_current_index(station) >= 2)
            station.send_command(mav.MAV_CMD_NAV_RETURN_TO_LAUNCH)
            station.wait_until(lambda: not station.is_armed, 300)
            indices = {"aborted": read_current_index(station)}
        upload_mission(mission)
        with connect_ground_station(autopilot) as station:
            indices["uploaded"] = read_current_index(station)
            station.protocol.mission_set_current_send(1, 1, first_index + 3)
            indices["advanced"] = read_current_index(station)
        call_with_vehicle(rewind_mission)  # Separately, since an upload may also rewind.
        with connect_ground_station(autopilot) as station:
            indices["rewound"] = read_current_index(station)
            station.start_mission()
            station.wait_until(lambda: read_current_index(station) > 0)
            indices["restarted"] = read_current_index(station)
    return indices


@for_each_autopilot
def test_aborted_mission_starts_from_its_first_item(autopilot):
    indices = run_with_simulator(abort_and_upload_again, autopilot)
    print(indices)
    assert (indices["uploaded"], indices["advanced"], indices["rewound"]) == (0, 3, 0)
    assert indices["restarted"] in (1, 2)


def upload_with_parameter_mismatches(autopilot, parameters):
    mission = create_mission(autopilot)
    mission.fences = [create_fence(100)]
    with start_simulator(autopilot, PAD, speedup=SPEEDUP, parameters=parameters):
        with connect_ground_station(autopilot):
            pass
        with pytest.raises(ParameterMismatchError) as error:
            upload_mission(mission, return_altitude_m=41.5)
        upload_mission(mission, return_altitude_m=41.5, set_parameters=True)
        lines = upload_mission(mission, return_altitude_m=41.5)
        crossing = b.make_wpl_file(
            "east", [b.make_wpl_row(22, 0, 0, 6), b.make_wpl_row(16, 200, 0, 6)]
        ).routes[0]
        with pytest.raises(RefusalError, match="crosses the vehicle's stored fence 1"):
            upload_mission(replace(crossing, autopilot=autopilot))
    return [line.strip() for line in error.value.details.splitlines()[1:]], lines


@for_each_autopilot
def test_parameter_mismatch_is_reported_and_set_on_request(autopilot):
    parameters = {"ardupilot": {"WP_ACC": 4}, "px4": {"NAV_ACC_RAD": 25, "GF_ACTION": 1}}[autopilot]
    mismatches, lines = run_with_simulator(upload_with_parameter_mismatches, autopilot, parameters)
    expected = {
        "ardupilot": [
            "WP_ACC (acceleration) is 4, expected 2.5",
            "RTL_ALT_M (return altitude) is 15, expected 41.5",
            "FENCE_TYPE (fence types) is 7, expected 4",
            "FENCE_ENABLE (fence enabled) is 0, expected 1",
        ],
        "px4": [
            "RTL_RETURN_ALT (return altitude) is 30, expected 41.5",
            "NAV_ACC_RAD (acceptance radius) is 25, expected 1 to 10",
            "GF_ACTION (fence enforcement) is 1, expected 2",
        ],
    }
    assert mismatches == expected[autopilot]
    assert len(lines) == 1


def fly_into_fence(autopilot, parameters):
    """Return the maximum east offset. The fence is at 190 m, beyond the default 150 m circle."""
    rows = [b.make_wpl_row(22, 0, 0, 6), b.make_wpl_row(16, 400, 0, 6), b.make_wpl_row(21, 400, 0)]
    mission = replace(b.make_wpl_file("east", rows).routes[0], fences=[create_fence(200)])
    with start_simulator(autopilot, PAD, speedup=SPEEDUP, parameters=parameters):
        with connect_ground_station(autopilot):
            pass
        upload_mission(mission, set_parameters=True)
        with connect_ground_station(autopilot) as station:
            station.fly_mission()
    return max(
        b.LOCAL_PROJECTION(longitude, latitude)[0]
        for _, latitude, longitude, _ in station.position_samples
    )


@pytest.mark.parametrize("parameters", [{}, {"FENCE_ENABLE": 1, "FENCE_TYPE": 1}])
def test_arducopter_enforces_the_uploaded_fence_and_no_other(parameters):
    assert 190 < run_with_simulator(fly_into_fence, "ardupilot", parameters) < 260


def store_every_command(autopilot):
    rejections = []

    def store(vehicle):
        position = PAD.latitude_deg, PAD.longitude_deg, 10
        waypoint = MissionItem(mav.MAV_CMD_NAV_WAYPOINT, 3, (0, 0, 0, 0, *position))
        for command in sorted(SUPPORTED_COMMANDS[autopilot]):
            has_position = command in {*POSITION_COMMANDS, 80, 195, 201, 4501}
            values = (1, 1, 0, 0, *(position if has_position else (0, 0, 0)))
            item = MissionItem(command, 3, values)
            if autopilot == "px4":  # Whatever PX4 1.18 would reject must be cleared.
                item = normalize_for_px4(item._replace(params=(1, 1, 1, 1, *position)))
            try:
                store_items(vehicle, [waypoint, item], mav.MAV_MISSION_TYPE_MISSION)
            except RefusalError as error:
                rejections.append((command, str(error)))

    with start_simulator(autopilot, PAD, speedup=SPEEDUP):
        with connect_ground_station(autopilot):
            pass
        call_with_vehicle(store)
    return rejections


@for_each_autopilot
def test_every_command_listed_as_supported_is_stored(autopilot):
    assert run_with_simulator(store_every_command, autopilot) == []
