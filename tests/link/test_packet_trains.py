import pytest
from hypothesis import given
from hypothesis import strategies as st

from wingline.link.packet_trains import TRAIN_PACKET_BYTES, PacketTrainScheduler


def simulate_shaper(packet_count, rate_bps, burst_bytes=0):
    """Return the departure times of a train from a token bucket that starts full."""
    return [
        max(count * 1e-5, 8 * (count * TRAIN_PACKET_BYTES - burst_bytes) / rate_bps)
        for count in range(1, packet_count + 1)
    ]


@given(st.floats(1e5, 2e7), st.integers(0, 16_000))
def test_trains_estimate_the_capacity_at_any_burst_size_with_5_percent_load(rate_bps, burst_bytes):
    scheduler = PacketTrainScheduler()
    for _ in range(20):
        packet_count = scheduler.select_train_length(0.01)
        if estimate := scheduler.estimate_capacity(
            simulate_shaper(packet_count, rate_bps, burst_bytes)
        ):
            assert estimate.capacity_bps == pytest.approx(rate_bps, rel=0.01)
    assert estimate
    assert 8 * packet_count * TRAIN_PACKET_BYTES / scheduler.interval_s <= 0.0501 * rate_bps


def test_a_train_within_the_shapers_burst_gives_no_estimate():
    scheduler = PacketTrainScheduler()
    assert (
        scheduler.estimate_capacity(simulate_shaper(scheduler.select_train_length(0.01), 4e5, 8000))
        is None
    )


def test_a_congested_link_gets_the_shortest_train():
    scheduler = PacketTrainScheduler()
    for _ in range(10):
        scheduler.estimate_capacity(simulate_shaper(scheduler.select_train_length(0.01), 4e6))
    assert scheduler.select_train_length(0.01) > 8
    assert scheduler.select_train_length(0.4) == 4


def test_a_lost_train_gives_no_capacity():
    scheduler = PacketTrainScheduler()
    scheduler.select_train_length(0.01)
    estimate = scheduler.estimate_capacity([0.01])
    assert (estimate.capacity_bps, estimate.loss_fraction) == (0, 0.75)
