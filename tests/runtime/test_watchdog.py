import math

import pytest

from wingline.errors import InputError
from wingline.runtime.process_tree import ThreadStat
from wingline.runtime.watchdog import StallMeter, read_hang_timeout_s

PID, WORKER_ID = 100, 101
SAMPLE_INTERVAL_S = 0.1


def measure_stall_s(main, worker=("S", 0), is_starting=False, interval_s=SAMPLE_INTERVAL_S):
    """Take 100 samples. Each thread is a cycle of states, and its fraction of a core."""
    meter = StallMeter()
    for index in range(100):
        threads = [
            ThreadStat(thread_id, 1, states[index % len(states)], index * interval_s * fraction)
            for thread_id, (states, fraction) in {PID: main, WORKER_ID: worker}.items()
        ]
        meter.add_sample(threads, [PID], interval_s, is_starting)
    return meter.stall_s


@pytest.mark.parametrize(
    ("main", "worker"),
    [(("T", 0), ("T", 0)), (("S", 0), ("S", 0)), (("R", 1), ("S", 0)), (("S", 0), ("SRR", 0.6))],
    ids=["stopped", "deadlocked", "spinning", "deadlocked beside an active thread"],
)
def test_hang_counts_in_full(main, worker):
    assert measure_stall_s(main, worker) == pytest.approx(10, abs=0.15)


@pytest.mark.parametrize(
    ("main", "worker"),
    [(("R", 0.02), ("S", 0)), (("S", 0), ("R", 0.02)), (("D", 0), ("S", 0)), (("S", 0), ("R", 1))],
    ids=["starved", "waiting for a starved thread", "slow disk", "long call on another thread"],
)
def test_busy_machine_counts_little(main, worker):
    assert measure_stall_s(main, worker) < 1


def test_only_a_stop_counts_during_start_up():
    stalls_s = [measure_stall_s(main, is_starting=True) for main in [("R", 1), ("S", 0), ("T", 0)]]
    assert stalls_s == pytest.approx([0, 0, 10])


def test_suspension_of_the_watchdog_itself_counts_little():
    meter = StallMeter()
    meter.add_sample([ThreadStat(PID, 1, "S", 0)], [PID], elapsed_s=3600, is_starting=False)
    assert meter.stall_s < 1


def test_hang_timeout_is_validated():
    assert read_hang_timeout_s({"WINGLINE_HANG_TIMEOUT_S": "0"}) == math.inf
    for text in ("nan", "-1", "0.1", "5 s"):
        with pytest.raises(InputError, match="WINGLINE_HANG_TIMEOUT_S"):
            read_hang_timeout_s({"WINGLINE_HANG_TIMEOUT_S": text})
