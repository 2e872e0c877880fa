"""The fleet's budget over modelled radios with a 60 ms round trip, in simulated time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.link.radio_model import RadioChannel
from tests.link.simulation import LinkSimulation, SimulatedDrone
from wingline.link.fleet_budget import VideoPriority, compute_weights

IDLE, NEW_SIGHTING, WATCHED = VideoPriority
LINK_BPS = 500e3


def create_fleet(video_rates_bps=(1.2e6, 0.7e6, 0.4e6), **radio):
    simulation = LinkSimulation()
    downlink, uplink = (RadioChannel(LINK_BPS, seed=seed, **radio) for seed in (10, 11))
    return simulation, [
        SimulatedDrone(simulation, f"drone-{index}", downlink, uplink, video_bps)
        for index, video_bps in enumerate(video_rates_bps)
    ]


def measure_rates_bps(drones, duration_s):
    simulation = drones[0].simulation
    start_s = simulation.now_s
    simulation.run_until(start_s + duration_s)
    return np.array([drone.compute_wire_bps(start_s, simulation.now_s) for drone in drones])


@pytest.mark.slow
@pytest.mark.parametrize("loss_fraction", [0, 0.1])
def test_shares_follow_the_priorities_and_other_traffic_finds_a_short_queue(loss_fraction):
    simulation, drones = create_fleet(loss_fraction=loss_fraction)
    queue_delays = simulation.add_messages(drones[0].downlink)
    simulation.run_until(5)
    rates_bps = measure_rates_bps(drones, 15)
    assert rates_bps.min() > 0.85 * rates_bps.max()
    assert rates_bps.sum() > 0.7 * LINK_BPS
    for priorities in [
        (WATCHED, IDLE, IDLE),
        (IDLE, IDLE, NEW_SIGHTING),
        (IDLE, WATCHED, IDLE),
        (WATCHED, NEW_SIGHTING, IDLE),
    ]:
        for drone, priority in zip(drones, priorities, strict=True):
            drone.priority = priority
        simulation.run_until(simulation.now_s + 1)
        for duration_s in (1, 3):
            rates_bps = measure_rates_bps(drones, duration_s)
            assert rates_bps[np.argmax(priorities)] > 0.5 * rates_bps.sum()
            assert rates_bps.min() > 15e3
    assert np.percentile([delay_s for _, delay_s in queue_delays], 95) < 0.07


def test_one_packet_from_every_drone_occupies_the_link_for_under_40_ms():
    simulation, drones = create_fleet()
    simulation.run_until(4)
    sizes_bytes = [max(len(data) for at_s, data in each.datagrams if at_s > 3) for each in drones]
    assert 8 * sum(sizes_bytes) / LINK_BPS < 0.04


def test_a_share_that_a_drone_leaves_unused_goes_to_the_others():
    simulation, drones = create_fleet([1.2e6, 1.2e6, 20e3])
    simulation.run_until(8)
    assert measure_rates_bps(drones, 8)[:2].sum() > 0.7 * LINK_BPS
    drones[1].exit_stack.close()
    drones[1].is_receiver_running = False
    simulation.run_until(21)
    assert measure_rates_bps(drones, 4)[0] > 0.6 * LINK_BPS


def test_video_yields_to_other_traffic():
    simulation, drones = create_fleet()
    simulation.run_until(5)
    queue_delays = simulation.add_messages(drones[0].downlink, size_bytes=750, period_s=0.02)
    simulation.run_until(8)
    assert measure_rates_bps(drones, 8).sum() < LINK_BPS - 300e3
    assert np.median([delay_s for time_s, delay_s in queue_delays if time_s > 8]) < 0.07


@pytest.mark.slow
def test_a_drone_on_a_weak_link_of_its_own_does_not_limit_the_others():
    simulation = LinkSimulation()
    drones = [
        SimulatedDrone(simulation, str(rate_bps), RadioChannel(rate_bps), RadioChannel(), 600e3)
        for rate_bps in (150e3, 4e6, 5e6)
    ]
    simulation.run_until(10)
    assert measure_rates_bps(drones, 10)[1:].min() > 500e3
    assert np.percentile(drones[0].list_delays_s(10, 19), 95) < 0.8


def test_the_rate_follows_a_fade_and_its_recovery():
    simulation, [drone] = create_fleet([1.2e6])
    for end_s, rate_bps in ((6, 4e6), (16, 0.4e6), (26, 4e6)):
        drone.downlink.rate_bps = rate_bps
        simulation.run_until(end_s)
    assert drone.list_delays_s(8.5, 25).max() < 0.5
    assert drone.compute_wire_bps(9, 16) > 0.28e6
    assert drone.compute_wire_bps(24, 26) > 1.1e6


def test_a_link_with_no_buffer_limits_the_rate():
    simulation, drones = create_fleet([3e6], queue_bytes=1000)
    simulation.run_until(5)
    assert measure_rates_bps(drones, 10).sum() < 1.6 * LINK_BPS
    assert np.isfinite(drones[0].list_delays_s(5, 14)).mean() > 0.9


@given(st.lists(st.sampled_from([IDLE, NEW_SIGHTING]), max_size=15))
def test_the_watched_drone_has_the_majority_in_any_fleet(other_priorities):
    watched, *others = compute_weights([WATCHED, *other_priorities])
    assert watched >= 1.5 * sum(others)
