"""Execution of mission items as steps."""

import pytest

from tests.missions import builders as b
from wingline.errors import InputError
from wingline.geo.points import Altitude, AltitudeFrame
from wingline.missions.checking.check import check_missions
from wingline.missions.interpreter import list_executed_steps, list_steps_in_file_order


def test_zero_coordinates_repeat_the_current_position():
    rows = [
        b.make_wpl_row(22, altitude_m=20),
        b.make_wpl_row(16, 0, 100, 30),
        b.make_wpl_row(16, altitude_m=50),
        b.make_wpl_row(16),
    ]
    positions = [
        step.geo_point for step in list_steps_in_file_order(b.make_wpl_file("m", rows).routes[0])
    ]
    assert positions[0][:2] == pytest.approx((54, 10))
    assert positions[2][:2] == positions[3][:2] == positions[1][:2]
    assert positions[3].altitude == Altitude(50, AltitudeFrame.HOME)


def test_jump_is_executed_for_its_repeat_count():
    rows = [
        b.make_wpl_row(22, 0, 0, 20),
        b.make_wpl_row(16, 0, 90, 20),
        b.make_wpl_row(16, 9, 0, 20),
    ]
    mission = b.make_wpl_file("m", [*rows, b.make_wpl_row(177, params=(2, 2, 0, 0))]).routes[0]
    assert [step.item_number for step in list_executed_steps(mission)] == [1, 2, 3, 2, 3, 2, 3]


@pytest.mark.parametrize(
    ("last_row", "reason"),
    [
        (b.make_wpl_row(177, params=(9, 1, 0, 0)), "does not exist"),
        (b.make_wpl_row(16, 5, 5, 5, frame=1), "frame 1"),
        (b.make_wpl_row(179), "command 179"),
    ],
)
def test_undefined_path_is_reported_and_fails_the_check(last_row, reason):
    contents = b.make_wpl_file("m", [b.make_wpl_row(22, 0, 0, 20), last_row])
    assert reason in contents.warnings[0]
    with pytest.raises(InputError, match=reason):
        check_missions([contents])
