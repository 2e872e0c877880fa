"""Fly a split search over hills in each autopilot's simulator. See docs/measurements.md."""

import numpy as np
import pytest
import shapely
from pymavlink.dialects.v20 import ardupilotmega as mavlink
from scipy.spatial import KDTree

from tests.missions import builders as b
from tests.missions import search_cases as cases
from tests.simulators.flight import fly_mission_file
from tests.simulators.test_flights import autopilot  # noqa: F401
from wingline.missions.flight.planner import plan_flight

pytestmark = [pytest.mark.slow, pytest.mark.simulator, pytest.mark.timeout(900)]

# The pads are in a valley, because a simulator's ground is level with them.
CASE = cases.SearchCase(
    shapely.box(-150, 0, 450, 560) - shapely.box(120, 330, 200, 420),
    {"drones": 2, "altitude_m": 50, "speed_mps": 8, "pads": [b.make_pad(-140, 220)]},
    terrain=cases.make_hills(14, 90, 70),
)
TRIGGER_DISTANCE_M = 26
# A servo gimbal and a servo shutter.
ARDUCOPTER_PARAMETERS = {
    "MNT1_TYPE": 1,
    "SERVO7_FUNCTION": 7,
    "MNT1_PITCH_MIN": -135,
    "CAM1_TYPE": 1,
}
MESSAGE_IDS = {
    "ardupilot": [
        mavlink.MAVLINK_MSG_ID_ATTITUDE,
        mavlink.MAVLINK_MSG_ID_GIMBAL_DEVICE_ATTITUDE_STATUS,
    ],
    "px4": [mavlink.MAVLINK_MSG_ID_COMMAND_LONG],
}


def list_messages(record, message_type):
    return [(time_s, m) for time_s, m in record.messages if m["mavpackettype"] == message_type]


def check_arducopter_payload(record, track):
    """The gimbal looks down at each photo, and the photos are the trigger distance apart."""
    statuses = list_messages(record, "GIMBAL_DEVICE_ATTITUDE_STATUS")
    times_s = [time_s for time_s, _ in statuses]
    attitudes = np.array([(t, m["pitch"]) for t, m in list_messages(record, "ATTITUDE")])
    # A servo gimbal reports its angle to the airframe.
    servos_rad = [2 * np.arctan2(m["q"][2], m["q"][0]) for _, m in statuses]
    pitches_deg = np.degrees(servos_rad + np.interp(times_s, *attitudes.T))
    photo_times_s = [time_s for time_s, _ in list_messages(record, "CAMERA_FEEDBACK")]
    photo_pitches_deg = np.interp(photo_times_s, times_s, pitches_deg)
    print(f"pitch from {photo_pitches_deg.min():.1f} to {photo_pitches_deg.max():.1f}")
    assert photo_pitches_deg == pytest.approx(-90, abs=5)
    assert pitches_deg[-1] == pytest.approx(0, abs=2)
    photos_m = np.column_stack([np.interp(photo_times_s, track[:, 0], m) for m in track.T[1:3]])
    gaps_m = np.hypot(*np.diff(photos_m, axis=0).T)
    print(f"{len(photos_m)} photos, a median of {np.median(gaps_m):.1f} m apart")
    assert np.median(gaps_m) == pytest.approx(TRIGGER_DISTANCE_M, abs=1.5)


def check_px4_payload(record):
    """PX4 passes the commands on to the gimbal and the camera."""
    commands = [
        (m["command"], round(m["param1"])) for _, m in list_messages(record, "COMMAND_LONG")
    ]
    commands = [command for command in commands if command[0] in (205, 206)]
    expected = [(205, -90), (206, TRIGGER_DISTANCE_M), (206, 0), (205, 0)]
    assert list(dict.fromkeys(commands)) == expected


def test_a_search_is_flown_as_planned(autopilot, tmp_path):  # noqa: F811
    flight = plan_flight(CASE.files, **CASE.settings, autopilot=autopilot)
    flight.save(tmp_path)
    tracks, heights_m = [], []
    for vehicle in flight.report["vehicles"]:
        record = fly_mission_file(
            autopilot,
            tmp_path / f"{vehicle['name']}.plan",
            speedup=40,
            parameters=ARDUCOPTER_PARAMETERS if autopilot == "ardupilot" else {},
            message_ids=MESSAGE_IDS[autopilot],
        )
        times_s, latitudes_deg, longitudes_deg, altitudes_m = record.track.T
        points_m = b.LOCAL_PROJECTION(longitudes_deg, latitudes_deg)
        tracks.append(track := np.column_stack([times_s, *points_m, altitudes_m]))
        heights_m += [
            altitudes_m - CASE.terrain.terrain.sample_elevations_m(record.track[:, 2:0:-1])
        ]
        touchdown_s = times_s[altitudes_m > altitudes_m[-1] + 0.3][-1]
        print(f"{touchdown_s:.0f} s flown, {vehicle['duration_s']:.0f} s predicted")
        assert touchdown_s == pytest.approx(vehicle["duration_s"], rel=0.08)
        if autopilot == "ardupilot":
            check_arducopter_payload(record, track)
        else:
            check_px4_payload(record)
    lines = [shapely.LineString(track[:, 1:3]).simplify(0.1) for track in tracks]
    footprints = shapely.union_all(shapely.buffer(lines, 50 * np.tan(np.radians(30))))
    coverage = (footprints & CASE.area_m).area / CASE.area_m.area
    first_m, second_m = (cases.sample_track(track, 1) for track in tracks)
    gap_m = KDTree(first_m).query(second_m)[0].min()
    max_height_m = np.hstack(heights_m).max()
    print(f"coverage {coverage:.4f}, paths {gap_m:.1f} m apart, up to {max_height_m:.0f} m high")
    assert coverage > 0.99
    assert gap_m >= 6
    assert max_height_m <= 120
    assert not shapely.intersects(lines, CASE.closed_m).any()
