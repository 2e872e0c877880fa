import av
import numpy as np
import pytest

from tests.video.scenes import (
    HEIGHT_PX,
    RATE_FPS,
    WIDTH_PX,
    CodecLoopback,
    build_frame_from_luma,
    compute_psnr_db,
    get_luma,
    render_scene_frame,
)
from wingline.errors import InputError
from wingline.geo.pose import CameraPose
from wingline.video.annexb import extract_parameter_sets
from wingline.video.comparison import FullFrameBitrateMeter
from wingline.video.encoder import RoiEncoder
from wingline.video.frame_metadata import EncodingMode
from wingline.video.sei import MAX_BOXES, InfoReader
from wingline.vision.detections import Detections

parametrize_codec = pytest.mark.parametrize("codec", ["h264", "h265"])
BACKGROUND_BOX = 200, 0, WIDTH_PX, 64


def find_keyframe_indices(frames):
    return [index for index, frame in enumerate(frames) if frame.is_keyframe]


def measure_psnrs_db(loopback, **options):
    """Send ten frames, and return the last one's PSNR in the target and in the background."""
    for _ in range(10):
        image, detections = render_scene_frame(loopback.frame_index, pan_px=3, noise=2)
        loopback.send_frame(image, detections, **options)
    boxes = detections.boxes[0], BACKGROUND_BOX
    return [compute_psnr_db(image, loopback.decoded_frame, box) for box in boxes]


@parametrize_codec
def test_encoding_leaves_extended_precision_arithmetic_working(codec):
    encoder = RoiEncoder(RATE_FPS, codec)
    for index in range(4):
        image, detections = render_scene_frame(index, pan_px=3, noise=2)
        encoder.encode(image, index / RATE_FPS, detections)
        assert np.longdouble(index) + 1 == index + 1


@parametrize_codec
def test_targets_are_sharper_than_the_background_until_the_mode_is_full(codec):
    loopback = CodecLoopback(codec)
    loopback.send_scene_frames(40, pan_px=3, noise=2)
    target_db, background_db = measure_psnrs_db(loopback)
    assert target_db > background_db + 3
    loopback.encoder.mode = EncodingMode.FULL
    assert measure_psnrs_db(loopback)[1] > background_db + 3


def test_stale_detections_raise_the_background_quality():
    loopbacks = CodecLoopback(), CodecLoopback()
    assert measure_psnrs_db(loopbacks[0], stale=True)[1] > measure_psnrs_db(loopbacks[1])[1] + 1
    assert InfoReader().read(loopbacks[0].decoded_frame).stale


@parametrize_codec
def test_a_viewer_can_start_at_a_requested_keyframe(codec):
    loopback = CodecLoopback(codec)
    assert find_keyframe_indices(loopback.send_scene_frames(12)) == [0]
    loopback.encoder.request_keyframe()
    encoded = loopback.send_scene_frames(3)
    assert find_keyframe_indices(encoded) == [0]
    assert len(extract_parameter_sets(encoded[0].data, codec)) == {"h264": 2, "h265": 3}[codec]
    decoder = CodecLoopback(codec).decoder
    decoded = [image for frame in encoded for image in decoder.decode(av.Packet(frame.data))]
    assert np.array_equal(get_luma(decoded[2]), get_luma(loopback.decoded_frame))


def test_requested_keyframes_are_limited_to_four_per_second():
    loopback, encoded = CodecLoopback(), []
    for _ in range(RATE_FPS):
        loopback.encoder.request_keyframe()
        encoded += loopback.send_scene_frames(1)
    assert find_keyframe_indices(encoded) == [0, 8, 16, 24]


def test_periodic_refresh_can_be_disabled_mid_stream():
    loopback = CodecLoopback(is_refresh_enabled=True)
    assert find_keyframe_indices(loopback.send_scene_frames(61)) == [0, 30, 60]
    loopback.encoder.is_refresh_enabled = False
    assert find_keyframe_indices(loopback.send_scene_frames(40)) == []


@parametrize_codec
def test_metadata_arrives_with_its_frame(codec):
    loopback, reader = CodecLoopback(codec), InfoReader()
    pose = CameraPose(-33.8568, 151.2153, 87.5, 270, -45, 1.5)
    for index, name in enumerate(["person", "person", "Fußgänger"]):
        image, detections = render_scene_frame(index)
        captured_s = 1_800_000_000.25 + index
        encoded = loopback.send_frame(
            image, detections, captured_s=captured_s, pose=pose, class_names={0: name}
        )
        info = reader.read(loopback.decoded_frame)
        assert (info.captured_s, info.pose, info.class_names) == (captured_s, pose, {0: name})
        assert np.array_equal(info.detections.boxes, detections.boxes)
        assert b"x264" not in encoded.data


def send_fusion_frames(detections, **options):
    """Send three frames in fusion mode, and return the last one's decoded metadata."""
    loopback = CodecLoopback(mode=EncodingMode.FUSION)
    for index in range(3):
        loopback.send_frame(render_scene_frame(index)[0], detections, **options)
    return InfoReader().read(loopback.decoded_frame)


def test_a_pose_without_a_fix_is_omitted():
    pose = CameraPose(np.nan, np.nan, 0)
    assert send_fusion_frames(Detections.create_empty(), pose=pose).pose is None


def test_invalid_boxes_are_clipped_or_dropped():
    boxes = [[np.nan] * 4, [-1e30, -1e30, np.inf, 50], [90, 90, 10, 10], [1e4, 0, 2e4, 9]]
    info = send_fusion_frames(Detections.from_arrays(boxes))
    assert info.detections.boxes.tolist() == [[0, 0, WIDTH_PX, 50]]


def test_the_sei_is_truncated_to_max_boxes():
    corners = np.random.default_rng(0).random((3 * MAX_BOXES, 2)) * [1270, 710]
    loopback = CodecLoopback()
    loopback.send_frame(
        build_frame_from_luma(np.zeros((720, 1280), np.uint8)),
        Detections.from_arrays(np.c_[corners, corners + 5]),
    )
    assert len(InfoReader().read(loopback.decoded_frame).detections) == MAX_BOXES


@parametrize_codec
def test_odd_portrait_and_changing_sizes_keep_boxes_on_their_objects(codec):
    loopback = CodecLoopback(codec)
    for width, height in (321, 181), (99, 177), (320, 192):
        bgr = np.zeros((height, width, 3), np.uint8)
        bgr[140:170, 60:90] = 255
        encoded = loopback.send_frame(
            av.VideoFrame.from_ndarray(bgr, "bgr24"), Detections.from_arrays([60, 140, 90, 170])
        )
        assert encoded.is_keyframe
        assert get_luma(loopback.decoded_frame).shape == (height + height % 2, width + width % 2)
        rows, columns = np.nonzero(get_luma(loopback.decoded_frame) > 128)
        assert (columns.min(), rows.min(), columns.max(), rows.max()) == (60, 140, 89, 169)


def test_h265_encodes_frames_above_level_4():
    image = build_frame_from_luma(np.zeros((1440, 2560), np.uint8))
    assert CodecLoopback("h265").send_frame(image, Detections.create_empty()).width == 2560


def test_a_frame_below_the_minimum_size_is_rejected():
    with pytest.raises(InputError, match="8x8"):
        CodecLoopback().send_frame(av.VideoFrame(8, 8, "yuv420p"), Detections.create_empty())


@pytest.mark.parametrize(
    ("format_name", "color_range", "matrix"),
    [
        ("yuvj420p", "JPEG", "itu601"),
        ("yuv420p", "JPEG", "itu709"),
        ("yuv420p", "MPEG", "itu709"),
        ("yuv422p10le", "MPEG", "itu709"),
        ("nv12", "MPEG", "itu601"),
        ("yuyv422", "MPEG", "itu601"),
        ("rgba", "JPEG", "itu601"),
        ("gray", "JPEG", "itu601"),
    ],
)
def test_colors_are_preserved_in_every_pixel_format(format_name, color_range, matrix):
    colors = [(0, 0, 0), (255, 255, 255), (30, 30, 30), (220, 220, 220)]
    colors += [] if format_name == "gray" else [(200, 40, 40), (40, 200, 40)]
    rgb = np.array([colors], np.uint8).repeat(32, 0).repeat(32, 1)
    image = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
        format=format_name, dst_colorspace=matrix, dst_color_range=color_range
    )
    loopback = CodecLoopback(mode=EncodingMode.FULL)
    loopback.send_frame(image, Detections.create_empty())
    assert loopback.decoded_frame.color_range != av.video.reformatter.ColorRange.JPEG
    decoded = loopback.decoded_frame.to_ndarray(format="rgb24")[16, 16::32]
    assert np.abs(decoded.astype(int) - colors).max() <= 5


def test_the_input_frame_is_not_modified():
    loopback = CodecLoopback(mode=EncodingMode.FUSION)
    images = [render_scene_frame(index) for index in range(3)]
    for image, detections in images:
        loopback.send_frame(image, detections)
    for index, (image, _) in enumerate(images):
        assert np.array_equal(get_luma(image), get_luma(render_scene_frame(index)[0]))


@parametrize_codec
def test_a_scene_cut_stays_within_the_burst_limit_and_decodes(codec):
    loopback = CodecLoopback(codec, target_bps=200_000)
    loopback.send_scene_frames(20)
    noise = build_frame_from_luma(
        np.random.default_rng(0).integers(60, 200, (HEIGHT_PX, WIDTH_PX), np.uint8)
    )
    encoded = loopback.send_frame(noise, Detections.from_arrays([0, 0, WIDTH_PX, HEIGHT_PX]))
    assert encoded.is_keyframe
    assert 8 * len(encoded.data) <= 0.3 * 200_000
    loopback.send_scene_frames(90)
    image, detections = render_scene_frame(loopback.frame_index - 1)
    assert compute_psnr_db(image, loopback.decoded_frame, detections.boxes[0]) > 35


@pytest.fixture(scope="module")
def baseline_sizes_bytes():
    meter = FullFrameBitrateMeter(RATE_FPS)
    images = (render_scene_frame(index, pan_px=1, noise=4)[0] for index in range(61))
    return [meter.measure_frame_bytes(image) for image in images]


def test_the_baseline_has_a_keyframe_every_two_seconds(baseline_sizes_bytes):
    assert min(baseline_sizes_bytes[::60]) > 1.5 * np.median(baseline_sizes_bytes)


def test_the_roi_stream_is_smaller_than_the_baseline(baseline_sizes_bytes):
    frames = CodecLoopback().send_scene_frames(61, pan_px=1, noise=4)
    assert sum(len(frame.data) for frame in frames) < 0.7 * sum(baseline_sizes_bytes)


def test_the_baseline_accepts_a_gray_frame_of_odd_size():
    image = av.VideoFrame.from_ndarray(np.zeros((33, 65), np.uint8), "gray")
    assert FullFrameBitrateMeter(RATE_FPS).measure_frame_bytes(image) > 0
