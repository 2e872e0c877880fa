"""The full frame's loss, against stock x264 with equally good targets."""

import av
import numpy as np
import pytest

from tests.video.scenes import RATE_FPS, CodecLoopback, get_luma, render_scene_frame
from wingline.video.access_units import open_decoder
from wingline.video.block_coder import EFFORT_LEVELS
from wingline.video.comparison import FullFrameEncoder
from wingline.video.pixel_format import get_planes

pytestmark = pytest.mark.slow


def compute_errors_db(scene, outputs):
    """Return the mean squared error in the boxes, and that of the full frame."""
    rows = []
    for (image, detections), output in zip(scene, outputs, strict=True):
        left, top, right, bottom = detections.boxes[0].astype(int)
        errors = np.square(get_luma(image) - get_luma(output))
        rows.append([errors[top:bottom, left:right].mean(), errors.mean()])
    return 10 * np.log10(np.mean(rows, 0))


def encode_stock(scene, crf):
    encoder, decoder = FullFrameEncoder(RATE_FPS, crf), open_decoder("h264")
    return [decoder.decode(av.Packet(encoder.encode(get_planes(image))))[0] for image, _ in scene]


@pytest.mark.parametrize(
    "options",
    [{}, {"pan_px": 1, "noise": 1}, {"pan_px": 7}, {"pan_px": 12, "stop_index": 14}],
    ids=str,
)
def test_the_full_frame_loses_less_than_10_db_at_the_highest_and_lowest_effort(options):
    scene = [render_scene_frame(index, **options) for index in range(75)]
    curve = np.array([compute_errors_db(scene, encode_stock(scene, crf)) for crf in (14, 20, 26)])
    # The lowest effort keeps a wider margin, and its slices depend on the number of cores.
    for effort_index, min_loss_db in ((0, 5), (len(EFFORT_LEVELS["h264"]) - 1, 3)):
        loopback = CodecLoopback(fixed_effort_index=effort_index)
        outputs = [loopback.send_frame(*each) and loopback.decoded_frame for each in scene]
        target_db, frame_db = compute_errors_db(scene, outputs)
        assert target_db < curve[-1, 0]
        assert min_loss_db < frame_db - np.interp(target_db, *curve.T) < 10


def test_measurement_resumes_at_a_keyframe():
    loopback = CodecLoopback(is_loss_measured=False)

    def send_frames_and_get_gap_qp():
        loopback.send_scene_frames(9, pan_px=1, noise=2)
        loopback.encoder.is_loss_measured = True
        return loopback.encoder._qp_control.background_qp_offset

    initial_gap_qp = send_frames_and_get_gap_qp()
    assert send_frames_and_get_gap_qp() == initial_gap_qp
    loopback.encoder.request_keyframe()
    assert send_frames_and_get_gap_qp() > initial_gap_qp
