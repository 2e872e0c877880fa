import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest
import shapely

from tests.fleet.scenes import (
    BLUE_BGR,
    ORIGIN,
    START_S,
    add_drone,
    build_overhead_info,
    record_frames,
)
from tests.support import mount_small_disk
from wingline.errors import InputError
from wingline.fleet.incident import Incident, SightingFilter
from wingline.fleet.incident.database import DiskFullError
from wingline.fleet.incident.record_log import INITIAL_CURSORS, RecordLog
from wingline.fleet.incident.records import CropBody, Record, parse_record
from wingline.fleet.search_recorder import SearchRecorder


def add_two_sightings(incident):
    for number, east_m in ((1, -20), (2, 60)):
        recorder, forward = add_drone(incident, number)
        targets_m = [(east_m / 4, 8, 0)]
        build_info = partial(build_overhead_info, targets_m=targets_m, class_ids=number - 1)
        record_frames(recorder, build_info, 100 * number)
        forward()


@pytest.fixture
def incident(tmp_path):
    with Incident(tmp_path / "a b?.incident", create=True) as incident:
        add_two_sightings(incident)
        yield incident


def test_everything_is_there_after_reopening(incident):
    note = "'; DROP TABLE records; -- Zoë"
    incident.mark_sighting("1-1", "confirmed", "hiker", note)
    incident.mark_sighting("1-1", note="second")
    incident.add_event("team", "on the way")
    with Incident(incident.path) as reopened:
        hiker, car = reopened.list_sightings()
        assert (hiker.name, hiker.status, hiker.note) == ("hiker", "confirmed", f"{note}\nsecond")
        assert (car.name, car.status, car.thumbnail_jpeg[:2]) == (
            "car 2-1",
            "unreviewed",
            b"\xff\xd8",
        )
        assert [mark.number for mark in reopened.list_marks()] == ["1-1"] * 2
        assert [event.text for event in reopened.list_events()] == ["on the way"]
        assert [track.drone for track in reopened.list_tracks()] == ["drone-1", "drone-2"]
        assert reopened.compute_searched_area().contains(shapely.Point(ORIGIN))
        assert reopened.mark_sighting("1-1", name="").name == "person 1-1"


def test_each_field_of_the_filter_selects(incident):
    change_number = incident.get_change_number()
    incident.mark_sighting("2-1", "false", note="GRÜN 100%")
    for fields, expected in [
        ({"numbers": ["2-1", "7-7"]}, ["2-1"]),
        ({"statuses": "false"}, ["2-1"]),
        ({"class_names": ["person"]}, ["1-1"]),
        ({"drone": "drone-1"}, ["1-1"]),
        ({"text": "grün 100%"}, ["2-1"]),
        ({"since_s": START_S + 150}, ["2-1"]),
        ({"until_s": START_S + 150}, ["1-1"]),
        ({"min_confidence": 0.9}, []),
        ({"max_radius_m": 1}, []),
        ({"bounds_deg": (ORIGIN[0], -34, -179, -32)}, ["2-1"]),
        ({"changed_after": change_number}, ["2-1"]),
        ({"limit": 1}, ["2-1"]),
    ]:
        selection = SightingFilter(**fields)
        assert [each.number for each in incident.list_sightings(selection)] == expected, fields
        assert incident.count_sightings(selection) == len(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("9-9", "false"), "no sighting 9-9"),
        (("one", "false"), "not a sighting's number"),
        (("1-1", "maybe"), "status"),
        (("1-1", None, "x" * 101), "100 characters"),
        (("1-1", None, "\ud800"), "name"),
        (("1-1",), "needs a status"),
    ],
)
def test_an_invalid_mark_is_rejected(arguments, message):
    with Incident(":memory:") as incident:
        add_two_sightings(incident)
        with pytest.raises(InputError, match=message):
            incident.mark_sighting(*arguments)
        assert incident.list_marks() == []


def test_other_files_are_rejected_and_not_changed(incident, tmp_path):
    (tmp_path / "text").write_text("not a database" * 100)
    (tmp_path / "empty").touch()
    shutil.copy(incident.path, tmp_path / "newer")
    for name, sql in (("other", "CREATE TABLE t (a)"), ("newer", "PRAGMA user_version = 2")):
        with closing(sqlite3.connect(tmp_path / name)) as connection:
            connection.execute(sql)
    for name, message in {
        "text": "not a Wingline incident",
        "empty": "not a Wingline incident",
        "other": "not a Wingline incident",
        "newer": "format version 2",
    }.items():
        content = (tmp_path / name).read_bytes()
        with pytest.raises(InputError, match=message):
            Incident(tmp_path / name, create=True)
        assert (tmp_path / name).read_bytes() == content
    with pytest.raises(InputError, match="no such file"):
        Incident(tmp_path / "missing")


@pytest.mark.parametrize(
    "fields",
    [
        ("future", "k", 0, 1, "{}", b""),
        ("event", "k", float("nan"), 1, '{"source":"","type":"","text":""}', b""),
        ("report", "k", 0, 1, '{"source":"a"}', b""),
        ("coverage", "k", 0, 1, '{"source":"a","gsd_m":1}', b"junk"),
        ("coverage", "k", 0, 1, '{"source":"a","gsd_m":1}', shapely.box(0, 0, 1, 91).wkb),
    ],
)
def test_an_invalid_record_is_rejected(fields):
    with pytest.raises(InputError, match="record"):
        parse_record(*fields)


def test_the_feed_sends_reports_before_crops_and_crops_before_the_map(incident):
    cursors, priorities, has_more = INITIAL_CURSORS, [], True
    while has_more:
        batch = incident.log.read_changes(cursors, max_bytes=1)
        cursors, has_more = batch.cursors, batch.has_more
        priorities += [record.body.priority for record in batch.records]
    assert priorities == sorted(priorities)
    assert set(priorities) == {0, 1, 2}
    assert incident.log.read_changes(cursors, 1).records == []


def test_a_drones_file_merges_once(incident, tmp_path):
    with closing(RecordLog(tmp_path / "drone", create=True)) as log:
        log.database.run_transaction(lambda: log.database.set_meta("drone_number", 7))
        record_frames(SearchRecorder(log, None), build_overhead_info, color_bgr=BLUE_BGR)
    assert incident.merge_file(tmp_path / "drone") > 0
    assert incident.merge_file(tmp_path / "drone") == 0
    assert incident.get_sighting("7-1").drones == ("drone-7",)


MARKING_SCRIPT = """
import itertools, sys
from wingline.fleet.incident import Incident
incident = Incident(sys.argv[1])
for index in itertools.count():
    incident.mark_sighting("1-1", note=str(index))
    print(index, flush=True)
"""


@pytest.mark.slow
def test_every_acknowledged_mark_survives_sigkill(incident):
    command = [sys.executable, "-c", MARKING_SCRIPT, incident.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        acknowledged = [process.stdout.readline().strip() for _ in range(20)]
        process.kill()
        acknowledged += process.stdout.read().split()
    with Incident(incident.path) as reopened:
        assert reopened.get_sighting("1-1").note.split()[: len(acknowledged)] == acknowledged
        assert reopened.log.database.fetch_rows("PRAGMA integrity_check") == [("ok",)]


def test_a_full_disk_rejects_records_but_not_marks_or_reads(tmp_path):
    crop = Record("a-1", 0, CropBody(box_px=(0, 0, 1, 1)), blob=os.urandom(50_000))
    with mount_small_disk(tmp_path, 8) as fill_disk:
        with Incident(path := tmp_path / "a.incident", create=True) as incident:
            add_two_sightings(incident)
        existing_files = set(tmp_path.iterdir())
        fill_disk()
        with Incident(path) as incident:
            with pytest.raises(DiskFullError, match="full"):
                incident.log.write_records([crop])
            for index in range(30):
                incident.mark_sighting("1-1", "confirmed", note=f"{index}{'x' * 500}")
            with pytest.raises(DiskFullError):
                incident.log.write_records([crop])
            assert len(incident.list_marks()) == 30
            (set(tmp_path.iterdir()) - existing_files).pop().unlink()
            assert incident.log.write_records([crop]) == 1
            assert incident.log.database.fetch_rows("PRAGMA integrity_check") == [("ok",)]
