import json

import pytest

from wingline.errors import InputError
from wingline.execution.flight_log import (
    FlightEvent,
    LogDirectory,
    LogHeader,
    TrackSample,
    VehicleLog,
    save_tracks_geojson,
)
from wingline.transport.flight_messages import build_log_message, parse_log_message

HEADER = LogHeader(flight_id="a", vehicle_index=1, vehicle_name="../$x$\n")
SAMPLES = [
    TrackSample(time_s=1, phase="flying", latitude_deg=0, longitude_deg=10, altitude_m=0),
    TrackSample(time_s=3, phase="flying"),
    TrackSample(time_s=4, phase="landed", latitude_deg=1, longitude_deg=11, altitude_m=5),
]
LOG = VehicleLog(HEADER, SAMPLES, [FlightEvent(time_s=2, name="return", message="one\ntwo")])


def test_a_log_round_trips_through_its_file_and_its_message(tmp_path):
    LogDirectory(tmp_path).save_log(LOG)
    assert [path.name for path in tmp_path.iterdir()] == ["drone-2.jsonl"]
    assert LogDirectory(tmp_path).load_logs() == [LOG]
    assert parse_log_message(build_log_message(LOG)) == LOG


def test_an_interrupted_write_loses_only_its_own_record(tmp_path):
    directory, path = LogDirectory(tmp_path), tmp_path / "drone-2.jsonl"
    directory.append_records(HEADER, SAMPLES[:2])
    path.write_bytes(path.read_bytes()[:-9])
    directory.append_records(HEADER, SAMPLES[2:])
    assert directory.load_logs()[0].samples == [SAMPLES[0], SAMPLES[2]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"format_version":1', '"format_version":2', "format_version"), ("phase", "x", "line 2")],
)
def test_another_format_is_refused(tmp_path, old, new, message):
    LogDirectory(tmp_path).save_log(LOG)
    path = tmp_path / "drone-2.jsonl"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        LogDirectory(tmp_path).load_logs()


def test_geojson_omits_samples_with_no_position(tmp_path):
    save_tracks_geojson([LOG], tmp_path / "tracks.geojson")
    [feature] = json.loads((tmp_path / "tracks.geojson").read_text())["features"]
    assert feature["geometry"]["coordinates"] == [[10, 0, 0], [11, 1, 5]]
    assert feature["properties"] == {"name": HEADER.vehicle_name, "times_s": [1, 4]}
