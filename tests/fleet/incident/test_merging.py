"""Reports from several drones, and stores that receive the same records in different orders."""

import random
from functools import partial

import numpy as np
import pytest

from tests.fleet.scenes import (
    BLUE_BGR,
    RED_BGR,
    add_drone,
    build_frame_info,
    build_overhead_info,
    copy_records,
    measure_error_m,
    record_frames,
)
from wingline.fleet.incident import Incident
from wingline.fleet.incident.record_log import INITIAL_CURSORS


@pytest.fixture
def incident():
    with Incident(":memory:") as incident:
        yield incident


def fly_drone(incident, number, build_info=build_overhead_info, **options):
    recorder, forward = add_drone(incident, number)
    record_frames(recorder, build_info, **options)
    forward()
    return incident.list_sightings()


def list_numbers(incident):
    return [sighting.number for sighting in incident.list_sightings()]


def test_two_drones_give_one_sighting_that_both_numbers_select(incident):
    fly_drone(incident, 2)
    (sighting,) = fly_drone(incident, 1, start_s=3600)
    assert (sighting.name, sighting.drones) == ("person 2-1", ("drone-1", "drone-2"))
    assert incident.get_sighting("1-1") == sighting
    assert measure_error_m(sighting, (5, 8)) < 0.05
    assert [crop.drone for crop in incident.list_crops("2-1")] == ["drone-2", "drone-1"]


def test_targets_of_different_colors_stay_apart(incident):
    fly_drone(incident, 1)
    assert len(fly_drone(incident, 2, color_bgr=BLUE_BGR)) == 2


def test_each_of_two_adjacent_targets_matches_once(incident):
    build_info = partial(build_overhead_info, targets_m=[(5, 8, 0), (7, 8, 0)])
    fly_drone(incident, 1, build_info)
    assert [len(each.drones) for each in fly_drone(incident, 2, build_info)] == [2, 2]


@pytest.mark.parametrize("is_close_view_first", [True, False])
def test_the_better_position_wins_in_either_order(incident, is_close_view_first):
    def build_high_info(time_s):
        info = build_frame_info(time_s, (0, -60, 140), (0, -60, 0), [(9, 12, 0)])
        info.detections.boxes[:] += np.array([1, 1, -1, -1]) * 3
        return info

    views = [build_overhead_info, build_high_info][:: 1 if is_close_view_first else -1]
    fly_drone(incident, 1, views[0])
    (sighting,) = fly_drone(incident, 2, views[1], start_s=100)
    assert measure_error_m(sighting, (5, 8)) < 0.05
    assert sighting.position.radius_m < 7


def build_driving_info(time_s):
    east_m = 8 * time_s
    return build_frame_info(time_s, (east_m, 0, 50), (0, -85, 0), [(east_m, 8, 0)], class_ids=1)


@pytest.mark.slow
def test_a_moving_target_matches_on_its_path_after_a_link_cut(incident):
    fly_drone(incident, 1, build_driving_info, duration_s=25)
    (sighting,) = fly_drone(incident, 2, build_driving_info, start_s=2, duration_s=3)
    assert measure_error_m(sighting, (8 * 24.8, 8)) < 0.1


def test_matched_reports_split_when_their_targets_diverge(incident):
    drones = [add_drone(incident, number) for number in (1, 2)]
    for start_s in (0, 2, 4):
        for speed_mps, (recorder, forward) in zip((0, 6), drones, strict=True):

            def build_info(time_s, speed_mps=speed_mps):
                return build_overhead_info(time_s, [(speed_mps * max(time_s - 2, 0) - 10, 8, 0)])

            record_frames(recorder, build_info, start_s, 1.9)
            forward()
        assert start_s or list_numbers(incident) == ["1-1"]
    assert sorted(list_numbers(incident)) == ["1-1", "2-1"]


def test_the_operator_can_split_and_merge(incident):
    fly_drone(incident, 1)
    fly_drone(incident, 2, start_s=10)
    incident.mark_sighting("2-1", "confirmed")
    parts = incident.split_sighting("1-1")
    assert [(each.number, each.status) for each in parts] == [
        ("1-1", "confirmed"),
        ("2-1", "unreviewed"),
    ]
    fly_drone(incident, 3, start_s=20)
    assert len(list_numbers(incident)) == 2
    assert incident.merge_sightings("2-1", "1-1").status == "confirmed"
    assert list_numbers(incident) == ["2-1"]


def test_a_drone_whose_number_is_taken_gets_the_lowest_unused_one(incident):
    fly_drone(incident, 1)
    fly_drone(incident, 1, color_bgr=BLUE_BGR)
    assert sorted(list_numbers(incident)) == ["1-1", "2-1"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_stations_converge_after_a_partition_and_lose_no_mark(seed):
    rng, stations = random.Random(seed), [Incident(":memory:") for _ in range(3)]
    notes = set()
    for number in range(1, 5):
        targets_m = [(rng.uniform(-12, 12), rng.uniform(0, 12), 0) for _ in range(3)]
        recorder, forward = add_drone(station := rng.choice(stations[:2]), rng.choice([1, number]))
        build_info = partial(build_overhead_info, targets_m=targets_m)
        record_frames(recorder, build_info, 10 * number, color_bgr=rng.choice([RED_BGR, BLUE_BGR]))
        forward()
        notes.add(note := f"note {number}")
        status = rng.choice(["confirmed", "false"])
        station.mark_sighting(rng.choice(list_numbers(station)), status, note=note)
    for source, target in [stations[:2], stations[1::-1]] * 2:
        records = source.log.read_changes(INITIAL_CURSORS, 2**30).records
        for record in rng.sample(records, len(records)):
            target.log.write_records([record])
    copy_records(stations[0].log, stations[2].log)
    for source, target in [stations[2::-2], stations[:2], stations[1:]] * 2:
        copy_records(source.log, target.log)
    sightings = stations[0].list_sightings()
    assert sightings == stations[1].list_sightings() == stations[2].list_sightings()
    assert {line for each in sightings for line in each.note.splitlines()} == notes
    assert len({each.number for each in sightings}) == len(sightings) < 12
    for station in stations:
        station.close()
