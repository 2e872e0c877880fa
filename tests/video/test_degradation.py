import numpy as np
import pytest

from tests.video.scenes import RATE_FPS, CodecLoopback, compute_psnr_db, render_scene_frame
from wingline.video.degradation import DegradationController


def simulate_stream(controller, target_bps, duration_s, start_s=0):
    """Return each frame's size in bits, for a 4 Mbit/s source that is half background."""
    sizes_bits = []
    for index in range(duration_s * RATE_FPS):
        bits = 0
        if controller.try_admit_frame(start_s + index / RATE_FPS, target_bps):
            qp_offsets = np.array(
                [controller.compute_background_qp(34) - 34, controller.target_qp_offset]
            )
            bits = 2e6 / RATE_FPS * (2 ** (-qp_offsets / 6)).sum()
            controller.record_sent_frame(int(bits))
        sizes_bits.append(bits)
    return np.array(sizes_bits)


@pytest.mark.parametrize(
    ("target_bps", "level"),
    [(None, "full"), (5e6, "full"), (3.3e6, "background"), (1.3e6, "frame_rate"), (2e5, "targets")],
)
def test_stages_degrade_in_order(target_bps, level):
    controller = DegradationController(RATE_FPS)
    final_sizes_bits = simulate_stream(controller, target_bps, 8)[-4 * RATE_FPS :]
    assert controller.degradation_level == level
    assert final_sizes_bits.all() == (level in ("full", "background"))
    assert np.count_nonzero(final_sizes_bits) >= 4 * 7
    if level != "full":
        assert 0.8 < final_sizes_bits.sum() / 4 / target_bps <= 1


def test_a_tenfold_drop_in_the_target_is_met_within_a_second():
    controller = DegradationController(RATE_FPS)
    simulate_stream(controller, 4.5e6, 3)
    queued_bits = np.cumsum(simulate_stream(controller, 4e5, 3, start_s=3) - 4e5 / RATE_FPS)
    assert queued_bits.max() / 4e5 < 0.5
    assert queued_bits[RATE_FPS:].max() / 4e5 < 0.3


def test_full_quality_returns_within_five_seconds_of_the_links_recovery():
    controller = DegradationController(RATE_FPS)
    simulate_stream(controller, 4.5e6, 3)
    simulate_stream(controller, 4e5, 3, start_s=3)
    simulate_stream(controller, 8e6, 5, start_s=6)
    assert controller.degradation_level == "full"


def test_a_camera_slower_than_its_nominal_rate_uses_the_full_target_bitrate():
    controller = DegradationController(4 * RATE_FPS)
    assert simulate_stream(controller, 1.3e6, 8)[-4 * RATE_FPS :].sum() / 4 > 1e6


@pytest.mark.parametrize("target_bps", [0, 1, -5])
def test_video_resumes_within_a_second_of_a_link_outage(target_bps):
    controller = DegradationController(RATE_FPS)
    simulate_stream(controller, target_bps, 5)
    assert simulate_stream(controller, 1e6, 1, start_s=5).any()


def encode_one_second(loopback):
    """Return the bitrate in bit/s and the target's mean PSNR in dB."""
    size_bytes, target_psnrs_db = 0, []
    for _ in range(RATE_FPS):
        image, detections = render_scene_frame(loopback.frame_index, pan_px=1, noise=3)
        if encoded := loopback.send_frame(image, detections):
            size_bytes += len(encoded.data)
            psnr_db = compute_psnr_db(image, loopback.decoded_frame, detections.boxes[0])
            target_psnrs_db.append(psnr_db)
    return 8 * size_bytes, np.mean(target_psnrs_db)


def test_the_encoder_halves_its_bitrate_without_degrading_the_targets():
    loopback = CodecLoopback()
    encode_one_second(loopback)
    unconstrained_bps, unconstrained_psnr_db = encode_one_second(loopback)
    loopback.encoder.target_bps = target_bps = unconstrained_bps / 2
    rates_bps, psnrs_db = np.transpose([encode_one_second(loopback) for _ in range(3)])
    assert max(rates_bps) < 1.25 * target_bps
    assert np.mean(rates_bps[1:]) < 1.05 * target_bps
    assert min(psnrs_db) > unconstrained_psnr_db - 1
