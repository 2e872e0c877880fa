"""One session over a modelled radio with a 60 ms round trip, in simulated time.

The simulation checks that each returned frame is exact, and that its reference was returned.
"""

import math
import random

import numpy as np
import pytest

from tests.link.radio_model import RadioChannel
from tests.link.simulation import LinkSimulation, SimulatedDrone
from wingline.streaming.srtp_sender import FEEDBACK_TIMEOUT_S

START_S, END_S = 5, 20
CODING_DELAY_S = 0.08  # Generous for capture, encoding and decoding, which are not simulated.


def create_drone(**radio):
    downlink, uplink = (RadioChannel(seed=seed, **radio) for seed in (10, 11))
    return SimulatedDrone(LinkSimulation(), "drone", downlink, uplink)


@pytest.mark.parametrize(
    ("radio", "min_intact_fraction"),
    [({"loss_fraction": 0.1}, 0.99), ({"loss_fraction": 0.2}, 0.95), ({"outage_s": 0.3}, 0.9)],
    ids=str,
)
def test_frames_arrive_intact_and_in_time_at_the_full_rate(radio, min_intact_fraction):
    drone = create_drone(**radio)
    drone.simulation.run_until(END_S + 1)
    delays_s = drone.list_delays_s(START_S, END_S)
    assert np.isfinite(delays_s).mean() >= min_intact_fraction
    assert np.percentile(delays_s, 95) + CODING_DELAY_S < 0.4
    assert drone.compute_video_bps(START_S, END_S) > 0.9 * drone.video_bps


def test_a_clean_link_has_under_5_percent_overhead_with_ip_headers_and_feedback():
    drone = create_drone()
    drone.video_bps = 0.6e6  # Headers weigh more at lower rates.
    drone.simulation.run_until(START_S)
    drone.feedback_bytes = 0
    drone.simulation.run_until(END_S)
    wire_bps = drone.compute_wire_bps(START_S, END_S) + 8 * drone.feedback_bytes / (END_S - START_S)
    assert wire_bps < 1.05 * drone.compute_video_bps(START_S, END_S)


def test_video_resumes_at_a_keyframe_after_an_outage_too_long_to_repair():
    for outage_s in (1.2, 2.5):
        drone = create_drone()
        drone.simulation.run_until(1)
        drone.downlink.loss_fraction = drone.uplink.loss_fraction = 1
        drone.simulation.run_until(1 + outage_s)
        drone.downlink.loss_fraction = drone.uplink.loss_fraction = 0.1
        drone.simulation.run_until(4 + outage_s)
        assert math.inf in drone.list_delays_s(1, 2)
        assert 0 < drone.list_delays_s(2 + outage_s, 3 + outage_s).max() < 0.5


def test_a_drone_stops_sending_when_its_receiver_stops():
    drone = create_drone()
    drone.simulation.run_until(1)
    drone.is_receiver_running = False
    drone.simulation.run_until(4)
    assert drone.datagrams[-1][0] < 1.1 + FEEDBACK_TIMEOUT_S
    assert not drone.stream.viewers
    assert drone.stream.max_video_bps == math.inf


def test_a_keyframe_request_is_served():
    drone = create_drone()
    drone.simulation.run_until(2)
    drone.receiver.request_keyframe()
    drone.simulation.run_until(3.5)
    assert np.isfinite(drone.list_delays_s(2.5, 3)).all()


def test_a_keyframe_far_above_the_allowance_is_replaced():
    drone = create_drone(rate_bps=200e3)
    drone.simulation.run_until(3)
    drone.publish_frame(200_000, is_keyframe=True)
    drone.simulation.run_until(6)
    assert 0 < drone.list_delays_s(4, 5).max() < 1


def test_repair_continues_across_the_wrap_of_every_counter():
    drone = create_drone(loss_fraction=0.2)
    drone.clock_offset_s = 2**16 - 2  # The send time and the report's time wrap here.
    drone.sender._next_index = drone.receiver._next_index = drone.receiver._end_index = 2**16 - 150
    drone.simulation.run_until(6)
    assert drone.sender._next_index > 2**16 + 150
    assert drone.list_delays_s(0, 5).max() < 0.6


def test_corrupt_and_replayed_datagrams_change_nothing():
    drone, rng = create_drone(), random.Random(0)
    drone.simulation.run_until(1)
    feedback = drone.receiver.build_feedback(2)
    replies = []
    arrival_s, activity_s = drone.receiver.last_arrival_s, drone.sender.last_activity_s

    def corrupt_datagram(datagram):
        index = rng.randrange(len(datagram))
        changed = bytes([datagram[index] ^ rng.randrange(1, 256)])
        return datagram[:index] + rng.choice([b"", changed + datagram[index + 1 :], bytes(2000)])

    for time_s, datagram in drone.datagrams:
        assert not drone.receiver.handle_datagram(corrupt_datagram(datagram), 2)
        assert time_s > 0.8 or not drone.receiver.handle_datagram(datagram, 2)
        for invalid in (datagram, corrupt_datagram(feedback)):
            drone.sender.handle_datagram(invalid, replies.append, 2000)
    assert (drone.receiver.last_arrival_s, drone.sender.last_activity_s) == (arrival_s, activity_s)
    assert not replies
