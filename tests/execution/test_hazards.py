from types import SimpleNamespace

import numpy as np
import pytest

from wingline.execution.flight_plan import FlightLimits
from wingline.execution.hazards import create_traffic_hazard
from wingline.execution.reports import PeerState

PATH_M = np.linspace((0, 0, 10), (30, 0, 10), 61)


def create_hazard(position_m, descent_rate_mps):
    report = SimpleNamespace(
        position_m=position_m, velocity_mps=(0, 0, -descent_rate_mps), state=PeerState.TRAFFIC
    )
    return create_traffic_hazard(report, FlightLimits())


@pytest.mark.parametrize(
    ("traffic_m", "descent_rate_mps", "is_stopped"),
    [
        ((1, 0, 17), 1.5, False),
        ((3, 0, 17), 1.5, False),
        ((3, 0, 14), 1.5, True),
        ((6, 0, 14), 1.5, True),
        ((7, 0, 10), 1.5, True),
        ((6, 0, 21), 1.5, True),
        ((-6, 0, 21), 1.5, False),
        ((6, 0, 21), 0, False),
    ],
)
def test_a_vehicle_crosses_below_descending_traffic_only_from_right_below_it(
    traffic_m, descent_rate_mps, is_stopped
):
    hazard = create_hazard(traffic_m, descent_rate_mps)
    conflict_offset, exit_offset = hazard.find_first_conflict(PATH_M, 0)
    assert exit_offset > 0
    assert (conflict_offset is not None) == is_stopped


def test_a_new_route_leads_away_from_descending_traffic():
    assert create_hazard((3, 0, 21), 1.5).blocks_path(PATH_M)
    assert not create_hazard((-3, 0, 21), 1.5).blocks_path(PATH_M)
