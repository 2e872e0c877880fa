from dataclasses import replace
from typing import NamedTuple

import av
import numpy as np
import pytest

from tests.video.scenes import (
    WIDTH_PX,
    CodecLoopback,
    build_frame_from_luma,
    compute_psnr_db,
    get_luma,
    render_scene_frame,
)
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.video.fusion import Fuser
from wingline.video.sei import InfoReader
from wingline.vision.detections import Detections

UNLABELED_BOX = 0, 0, WIDTH_PX, 160


class FusionSample(NamedTuple):
    source: av.VideoFrame
    detections: Detections
    decoded: av.VideoFrame
    fused: av.VideoFrame
    info: FrameInfo


def iter_fusion_samples(count, pan_px=0, transform=lambda index, *scene: scene):
    """Encode, decode and fuse `count` frames. `transform` may replace a frame and its boxes."""
    loopback, reader, fuser = CodecLoopback(mode=EncodingMode.FUSION), InfoReader(), Fuser()
    for index in range(count):
        image, detections = transform(index, *render_scene_frame(index, pan_px))
        loopback.send_frame(image, detections)
        decoded = loopback.decoded_frame
        info = reader.read(decoded)
        yield FusionSample(image, detections, decoded, fuser.fuse(decoded, info), info)


@pytest.fixture(scope="module")
def static_camera_samples():
    return list(iter_fusion_samples(125))


def find_background_indices(samples):
    return [index for index, sample in enumerate(samples) if not sample.info.background_age_s]


@pytest.mark.parametrize("pan_px", [0, 1, 3])
def test_the_target_appears_once_on_a_motion_compensated_background(pan_px):
    for image, detections, _, fused, _ in iter_fusion_samples(70, pan_px):
        left, top, right, bottom = detections.boxes[0].astype(int)
        background = get_luma(fused)[:160]
        background[top - 2 : bottom + 2, left - 2 : right + 2] = 0
        assert background.max() < 185  # Only the target is brighter.
        assert compute_psnr_db(image, fused, detections.boxes[0]) > 33
        assert compute_psnr_db(image, fused, UNLABELED_BOX) > 29


def test_the_unfused_stream_holds_the_background_constant():
    *_, (image, _, decoded, fused, info) = iter_fusion_samples(20, pan_px=1)
    assert info.motion[:, 2] == pytest.approx([-19, 0], abs=0.5)
    fused_psnr_db = compute_psnr_db(image, fused, UNLABELED_BOX)
    assert compute_psnr_db(image, decoded, UNLABELED_BOX) < fused_psnr_db - 5


def test_the_background_is_renewed_every_two_seconds(static_camera_samples):
    assert find_background_indices(static_camera_samples) == [0, 60, 120]


def test_the_label_displays_the_backgrounds_age(static_camera_samples):
    labels = {i: get_luma(static_camera_samples[i].fused)[-12:, :100] for i in (0, 45, 60)}
    assert np.array_equal(labels[0], labels[60])
    assert not np.array_equal(labels[0], labels[45])


def test_a_target_that_stops_renews_the_background():
    def stop_target(index, image, detections):
        return image, replace(detections, still=np.array([index >= 20]))

    assert find_background_indices(iter_fusion_samples(50, transform=stop_target)) == [0, 20]


def test_a_scene_cut_renews_the_background():
    def insert_scene_cut(index, image, detections):
        if index >= 9:
            image = build_frame_from_luma(get_luma(image)[::-1].astype(np.uint8))
        return image, detections

    assert find_background_indices(iter_fusion_samples(15, transform=insert_scene_cut)) == [0, 9]


def test_an_older_background_is_not_used_when_the_current_one_was_lost():
    fuser, fused_grays = Fuser(), []
    for gray, age_s in (200, 1.0), (40, 0.0), (200, 1.9), (200, 0.1):
        image = build_frame_from_luma(np.full((192, 320), gray, np.uint8))
        info = FrameInfo(0, EncodingMode.FUSION, Detections.create_empty(), background_age_s=age_s)
        fused_grays.append(get_luma(fuser.fuse(image, info))[0, 0])
    assert fused_grays == [200, 40, 40, 200]


def test_other_streams_pass_through():
    image, detections = render_scene_frame(0)
    assert Fuser().fuse(image, None) is image
    assert Fuser().fuse(image, FrameInfo(0, EncodingMode.LIVE, detections)) is image


@pytest.mark.parametrize("value", [0, 1e12])
def test_extreme_metadata_is_fused_without_error(value):
    image, fuser = render_scene_frame(0)[0], Fuser()
    info = FrameInfo(0, EncodingMode.FUSION, Detections.from_arrays([value, value, 4e9, 4e9]))
    fuser.fuse(image, info)
    moved = replace(info, background_age_s=1e9, motion=np.full((2, 3), float(value)))
    assert fuser.fuse(image, moved).width == WIDTH_PX
