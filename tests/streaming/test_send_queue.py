import pytest

from wingline.streaming.send_queue import SendQueueTracker


def simulate_link(link_bps, frames, rtt_s=0.0):
    """Send `frames` (size_bytes, is_keyframe) at 30 fps, and yield the tracker before each."""
    tracker, sent_bytes, delivered_bytes = SendQueueTracker(), 0, [0.0]
    for index, (size_bytes, is_keyframe) in enumerate(frames):
        delivered_bytes.append(min(sent_bytes, delivered_bytes[-1] + link_bps / 8 / 30))
        acknowledged = delivered_bytes[max(len(delivered_bytes) - 1 - round(rtt_s * 30), 0)]
        tracker.update(index / 30, sent_bytes - round(acknowledged))
        yield tracker
        tracker.add_frame(index / 30, size_bytes, size_bytes, is_keyframe)
        sent_bytes += size_bytes


def test_a_long_rtt_is_not_queue_delay():
    *_, tracker = simulate_link(4e6, [(4000, False)] * 90, rtt_s=0.6)
    assert tracker.delay_s < 0.05
    assert not tracker.is_congested


def test_an_overloaded_link_shows_its_rate_and_a_growing_delay():
    *_, tracker = simulate_link(4e5, [(100, False)] + [(5000, False)] * 30)
    assert tracker.drain_rate_bps == pytest.approx(4e5, rel=0.02)
    assert tracker.delay_s == pytest.approx(0.6, abs=0.07)
    assert tracker.is_congested


def test_a_slow_keyframe_is_not_congestion():
    frames = [(30_000, True)] + [(500, False)] * 90
    states = [(tracker.is_congested, tracker.delay_s) for tracker in simulate_link(4e5, frames)]
    assert max(delay_s for _, delay_s in states) > 0.5
    assert not any(is_congested for is_congested, _ in states)
