"""Frames, units and invalid values of the range and ADS-B messages."""

import math

import numpy as np
import pytest
from pymavlink.dialects.v20 import common as mav

from tests.mavlink.control.harness import run_flight_harness
from wingline.geo.points import GeoPoint
from wingline.mavlink.control.monitor import VehicleMonitor
from wingline.mavlink.proximity import ProximityMonitor

EAST, NORTH, WEST, SOUTH = 0, 18, 36, 54
CLEAR_CM, UNKNOWN_CM = 3001, 0xFFFF
ALL_VALID = 0x3F


def create_monitor(autopilot="px4", yaw_deg=90, pitch_deg=0, now_s=0):
    monitor = VehicleMonitor()
    monitor.autopilot = autopilot
    monitor.set_plan_origin(GeoPoint(0, 0), -100)
    angles_rad = 0, math.radians(pitch_deg), math.radians(yaw_deg)
    monitor.handle_message(mav.MAVLink_attitude_message(0, *angles_rad, 0, 0, 0), now_s)
    return ProximityMonitor(monitor), monitor


def create_scan(distances_cm, frame=mav.MAV_FRAME_BODY_FRD, increment=5, **fields):
    distances = [distances_cm.get(index, CLEAR_CM) for index in range(72)]
    return mav.MAVLink_obstacle_distance_message(
        0, 0, distances, increment, 20, 3000, frame=frame, **fields
    )


def create_reading(distance_cm, orientation, sensor_id=0, **fields):
    message = mav.MAVLink_distance_sensor_message(
        0, 20, 3000, distance_cm, 0, sensor_id, orientation, 0, **fields
    )
    message.pack(mav.MAVLink(None, 1, mav.MAV_COMP_ID_AUTOPILOT1))
    return message


def create_report(flags=ALL_VALID, callsign=b"TEST", tslc=0):
    return mav.MAVLink_adsb_vehicle_message(
        7, 0, 0, 1, 150_000, 9000, 1000, -200, callsign, 14, tslc, flags, 0
    )


def read_scan(*messages, **options):
    proximity, _ = create_monitor(**options)
    for message in messages:
        proximity.handle_message(message, 0)
    return proximity.get_scan(0.1)


def list_returns(scan):
    return {int(sector): scan.ranges_m[sector] for sector in np.flatnonzero(scan.ranges_m < 1e9)}


@pytest.mark.parametrize(
    ("fields", "expected_sector"),
    [
        ({}, SOUTH),
        ({"frame": mav.MAV_FRAME_GLOBAL}, EAST),
        ({"frame": mav.MAV_FRAME_LOCAL_NED}, EAST),
        ({"increment_f": -5.0}, NORTH),
        ({"angle_offset": 90.0}, WEST),
    ],
)
def test_scan_is_rotated_by_its_frame_direction_and_offset(fields, expected_sector):
    assert list_returns(read_scan(create_scan({18: 1250}, **fields))) == {expected_sector: 12.5}


@pytest.mark.parametrize("yaw_deg", [0, 2.5, 47.5, -179.9])
def test_full_scan_has_no_unknown_sector_at_any_heading(yaw_deg):
    assert np.isinf(read_scan(create_scan({}), yaw_deg=yaw_deg).ranges_m).all()


def test_narrow_scan_keeps_the_nearest_return_and_leaves_the_rest_unknown():
    scan = read_scan(create_scan({35: 900, 36: 700}, increment_f=1.0, angle_offset=-36.0))
    assert list_returns(scan) == {EAST: 7}
    assert np.isnan(scan.ranges_m[[NORTH, WEST, SOUTH]]).all()


def test_zero_is_contact_on_px4_and_invalid_on_ardupilot():
    message = create_scan({0: 0, 18: UNKNOWN_CM})
    assert read_scan(message).ranges_m[EAST] == 0
    assert np.isnan(read_scan(message, autopilot="ardupilot").ranges_m[[EAST, SOUTH]]).all()


@pytest.mark.parametrize(
    "fields", [{"frame": mav.MAV_FRAME_GLOBAL}, {"increment": 0}, {"angle_offset": math.nan}]
)
def test_ambiguous_scan_is_rejected_with_a_reason(fields):
    proximity, _ = create_monitor("ardupilot")
    proximity.handle_message(create_scan({}, **fields), 0)
    assert proximity.get_scan(0) is None
    assert proximity.has_range_sensor
    assert "OBSTACLE_DISTANCE has" in proximity.rejection_reason


def test_scan_of_a_pitched_vehicle_slopes_down_ahead():
    slopes = read_scan(create_scan({}), pitch_deg=-30).slopes
    assert slopes[[EAST, NORTH, WEST]] == pytest.approx([-0.5, 0, 0.5])


@pytest.mark.parametrize(
    ("orientation", "fields", "expected_sector"),
    [
        (mav.MAV_SENSOR_ROTATION_NONE, {}, EAST),
        (mav.MAV_SENSOR_ROTATION_YAW_90, {}, SOUTH),
        (mav.MAV_SENSOR_ROTATION_PITCH_180, {}, WEST),
        (mav.MAV_SENSOR_ROTATION_CUSTOM, {"quaternion": (0.7071, 0, 0, -0.7071)}, NORTH),
    ],
)
def test_rangefinder_faces_its_orientation(orientation, fields, expected_sector):
    assert list_returns(read_scan(create_reading(800, orientation, **fields))) == {
        expected_sector: 8
    }


def test_downward_rangefinder_is_not_a_range_sensor():
    proximity, _ = create_monitor()
    proximity.handle_message(create_reading(800, mav.MAV_SENSOR_ROTATION_PITCH_270), 0)
    assert not proximity.has_range_sensor


def test_invalid_rangefinder_reading_is_unknown_and_its_maximum_is_clear():
    assert np.isnan(read_scan(create_reading(800, 0, signal_quality=1)).ranges_m[EAST])
    assert np.isnan(read_scan(create_reading(0, 0)).ranges_m[EAST])
    assert np.isinf(read_scan(create_reading(3000, 0)).ranges_m[EAST])


def test_one_silent_sensor_makes_the_scan_stale():
    proximity, _ = create_monitor(now_s=0.4)
    proximity.handle_message(create_reading(800, 0, 0), 0.4)
    proximity.handle_message(create_reading(900, 4, 1), 0.7)
    assert list_returns(proximity.get_scan(0.8)) == {EAST: 8, WEST: 9}
    assert proximity.get_scan(1.0) is None


@pytest.mark.parametrize("is_healthy", [True, False])
def test_silent_ardupilot_faces_are_clear_only_while_it_reports_a_healthy_sensor(is_healthy):
    proximity, monitor = create_monitor("ardupilot")
    proximity.handle_message(create_reading(800, 2, sensor_id=12), 0)
    assert list(list_returns(proximity.get_scan(0))) == list(range(SOUTH - 4, SOUTH + 5))
    flag = mav.MAV_SYS_STATUS_SENSOR_PROXIMITY
    monitor.handle_message(
        mav.MAVLink_sys_status_message(flag, flag, flag * is_healthy, *[0] * 10), 2
    )
    monitor.handle_message(mav.MAVLink_attitude_message(0, 0, 0, math.pi / 2, 0, 0, 0), 2)
    scan = proximity.get_scan(2)
    assert (scan is not None) == is_healthy
    if scan:
        assert np.isinf(scan.ranges_m[[EAST, SOUTH]]).all()
        assert np.isnan(scan.ranges_m[WEST])


def test_intruder_is_converted_extrapolated_and_expires():
    proximity, _ = create_monitor()
    proximity.handle_message(create_report(tslc=1), 0)
    (intruder,) = proximity.get_surroundings(2).intruders
    assert intruder.position_m == pytest.approx((30, 0, 44), abs=1e-6)
    assert (intruder.callsign, intruder.is_unmanned) == ("TEST", True)
    assert not proximity.get_surroundings(9.5).intruders


def test_intruder_fields_without_their_flags_are_not_used():
    proximity, _ = create_monitor()
    for message in create_report(flags=0), create_report(callsign=b"OA_DB"):
        proximity.handle_message(message, 0)
    assert not proximity.get_surroundings(0).intruders
    proximity.handle_message(create_report(flags=mav.ADSB_FLAGS_VALID_COORDS), 0)
    (intruder,) = proximity.get_surroundings(1).intruders
    assert math.isnan(intruder.position_m[2])
    assert intruder.velocity_mps == (0, 0, 0)


def test_link_reads_the_sensors_of_its_own_system_only():
    with run_flight_harness("px4") as harness:
        drone = harness.drone
        for system_id in drone.system_id + 1, drone.system_id:
            mav.MAVLink(drone, system_id, mav.MAV_COMP_ID_OBSTACLE_AVOIDANCE).send(create_scan({}))
            harness.run(0.1)
            scan = harness.link.proximity.get_scan(harness.now_s)
            assert (scan is not None) == (system_id == drone.system_id)
