import math
import random

import pytest

from wingline.errors import InputError
from wingline.execution.reports import (
    Acknowledgement,
    Goal,
    PeerReport,
    PeerState,
    Route,
    RouteType,
    parse_peer_report,
)

REPORT = PeerReport(
    3,
    70_000,
    PeerState.OFF_ROUTE,
    Route(9, RouteType.DIRECT, b"abcd", (1.5, 2.0, 30.0), 42.0, (-8.0, 4.25, 0.0)),
    12.5,
    15.0,
    0.5,
    0.25,
    (100.5, -20.25, 30.0),
    (8.0, -0.25, 1.5),
    False,
    True,
    Goal.LAND,
    {0: Acknowledgement(7, True, False), 49: Acknowledgement(8, False, True)},
    lag_s=-0.25,
)


def test_report_round_trips():
    data = REPORT.to_bytes()
    assert parse_peer_report(data, 3) == REPORT
    assert len(data) == REPORT.size_bytes


def test_encoding_never_overstates_progress_or_understates_the_reservation():
    rng = random.Random(0)
    for _ in range(500):
        progress_s = rng.uniform(0, 5000)
        reserved_s = progress_s + rng.choice([0, rng.uniform(0, 10), 1000, math.inf])
        report = REPORT._replace(progress_s=progress_s, reserved_s=reserved_s)
        parsed = parse_peer_report(report.to_bytes(), 3)
        assert progress_s - 0.002 < parsed.progress_s <= progress_s
        assert parsed.reserved_s >= reserved_s - 1e-9


def test_corrupt_report_is_parsed_or_refused():
    rng, refusal_count = random.Random(1), 0
    for _ in range(2000):
        data = bytearray(REPORT.to_bytes()[: rng.choice([None, rng.randrange(1, 70)])])
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            assert math.isfinite(sum(parse_peer_report(bytes(data), 0).position_m))
        except InputError:
            refusal_count += 1
    assert 500 < refusal_count < 2000


def test_other_format_version_is_refused():
    with pytest.raises(InputError, match="format version 2 is not 1"):
        parse_peer_report(b"\x20" + REPORT.to_bytes()[1:], 0)
