from collections import deque

import numpy as np
import pytest

from wingline.link.rate_control import MIN_BITRATE_BPS, RateController, ViewerFeedback

STEP_S = 0.1
REQUESTED_BPS = 2e6


def simulate_link(get_capacity_bps, duration_s, report_steps=1, requested_bps=REQUESTED_BPS):
    """Simulate video through a 64 kB queue, and return each step's rate and delay."""
    controller, feedback = RateController(), ViewerFeedback(0, 0)
    queue_bits, delivered, rows = 0.0, deque(maxlen=max(5, report_steps)), []
    for step in range(round(duration_s / STEP_S)):
        capacity_bps = get_capacity_bps(step * STEP_S)
        rate_bps = min(
            requested_bps, controller.update_target_bps(step * STEP_S, [feedback]) or requested_bps
        )
        queue_bits += rate_bps * STEP_S
        delivered.append(min(queue_bits / STEP_S, capacity_bps))
        queue_bits = min(queue_bits - delivered[-1] * STEP_S, 8 * 64_000)
        rows.append((rate_bps, queue_bits / capacity_bps))
        if step % report_steps == 0:
            feedback = ViewerFeedback(rows[-1][1], np.mean(delivered))
    return np.array(rows).T


@pytest.mark.parametrize("fade_s", [5, 11, 12, 13, 14, 15, 60])
def test_the_rate_tracks_a_fade_and_its_recovery(fade_s):
    rates_bps, delays_s = simulate_link(
        lambda time_s: 0.4e6 if 2 < time_s < 2 + fade_s else 4e6, fade_s + 20
    )
    recovery_step = 10 * (2 + fade_s)
    assert delays_s[50:].max() < 0.5
    assert rates_bps[50:recovery_step].mean() > 0.3e6
    assert (rates_bps[recovery_step + 100 :] == REQUESTED_BPS).all()


def test_the_queue_drains_with_one_report_per_second():
    rates_bps, delays_s = simulate_link(
        lambda time_s: 0.4e6 if time_s > 2 else 4e6, 60, report_steps=10
    )
    assert delays_s[70:].max() < 0.5
    assert rates_bps[70:].mean() > 0.3e6


def test_video_returns_soon_after_an_outage():
    rates_bps, _ = simulate_link(lambda time_s: 1 if 2 < time_s < 32 else 4e6, 50)
    assert rates_bps[300] == MIN_BITRATE_BPS
    assert (rates_bps[420:] == REQUESTED_BPS).all()


def test_a_low_bitrate_scene_does_not_remove_the_limit():
    controller = RateController()
    controller.update_target_bps(0, [ViewerFeedback(0.3, 400e3)])
    limits = [
        controller.update_target_bps(step * STEP_S, [ViewerFeedback(0, 100e3)])
        for step in range(1, 600)
    ]
    assert max(limits) < 500e3


@pytest.mark.parametrize(
    ("viewers", "is_limited"),
    [
        ([], False),
        ([ViewerFeedback(0, 1e6, loss_fraction=0.02)], False),
        ([ViewerFeedback(0, 1e6, loss_fraction=0.35)], True),
        ([ViewerFeedback(0, 1e6, loss_fraction=0.2, can_repair=True)], False),
        ([ViewerFeedback(0, 1e6, loss_fraction=0.5, can_repair=True)], True),
        ([ViewerFeedback(5, 0), ViewerFeedback(0.01, 1e6)], False),
        ([ViewerFeedback(0.5, 2e5), ViewerFeedback(0.4, 2e5)], True),
        ([ViewerFeedback(0.5, 4e5), ViewerFeedback(0, 1e6, is_local=True)], True),
    ],
)
def test_only_congestion_of_all_remote_viewers_limits_the_rate(viewers, is_limited):
    assert (RateController().update_target_bps(1, viewers) is not None) == is_limited


def test_a_capacity_estimate_caps_the_rate_until_it_expires():
    controller = RateController()
    controller.set_capacity_estimate(0, 400e3)
    controller.set_capacity_estimate(1, 0)
    assert 300e3 < controller.update_target_bps(2, []) < 400e3
    assert controller.update_target_bps(10, []) is None


@pytest.mark.parametrize(("before_bps", "is_removed"), [(400e3, True), (4e6, False)])
def test_only_an_increased_capacity_estimate_removes_the_limit(before_bps, is_removed):
    controller = RateController()
    controller.set_capacity_estimate(0, before_bps)
    controller.update_target_bps(0, [ViewerFeedback(0.3, 400e3)])
    controller.set_capacity_estimate(1, 4e6)
    assert (controller.update_target_bps(1, [ViewerFeedback(0, 300e3)]) > 3e6) == is_removed
