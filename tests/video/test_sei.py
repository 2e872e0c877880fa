import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.video.scenes import CodecLoopback, render_scene_frame
from wingline.geo.pose import CameraPose
from wingline.video import sei
from wingline.video.annexb import insert_user_data_sei, split_nal_units
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.vision.detections import Detections

_ROW = st.tuples(
    *(st.integers(0, 8000), st.integers(0, 8000), st.integers(1, 500), st.integers(1, 500)),
    *(st.floats(0, 1), st.integers(-1, 2000), st.integers(-1, 2**31 - 1), st.booleans()),
)


def build_frame_info(rows, **fields):
    table = np.array(rows, float).reshape(-1, 8)
    boxes = np.c_[table[:, :2], table[:, :2] + table[:, 2:4]]
    return FrameInfo(
        1.8e9, EncodingMode.FUSION, Detections.from_arrays(boxes, *table[:, 4:].T), **fields
    )


@given(st.lists(_ROW, max_size=30), st.dictionaries(st.integers(-1, 99), st.text(max_size=32)))
def test_boxes_and_names_round_trip(rows, names):
    info = build_frame_info(sorted(rows, key=lambda row: row[0]), class_names=names)
    unpacked = sei.unpack_frame_info(sei.pack_frame_info(info))
    sent, received = info.detections, unpacked.detections
    growth_px = (received.boxes - sent.boxes) * [-1, -1, 1, 1]
    assert np.isin(growth_px, [0, 1]).all()
    assert np.allclose(received.confidences, sent.confidences, atol=0.034)
    for column in "class_ids", "track_ids", "still":
        assert np.array_equal(getattr(received, column), getattr(sent, column))
    assert unpacked.class_names == names


@given(st.floats(-90, 90), st.floats(-180, 180), st.floats(-0.3, 0.3), st.floats(-400, 400))
def test_pose_and_motion_round_trip(latitude, longitude, angle, shift):
    motion = np.array(
        [[np.cos(angle), -np.sin(angle), shift], [np.sin(angle), np.cos(angle), -shift]]
    )
    info = build_frame_info([], pose=CameraPose(latitude, longitude, -12.5), motion=motion)
    unpacked = sei.unpack_frame_info(sei.pack_frame_info(info))
    assert unpacked.pose.latitude_deg == pytest.approx(latitude, abs=1e-7)
    assert unpacked.pose.longitude_deg == pytest.approx(longitude, abs=1e-7)
    assert unpacked.pose.altitude_m == -12.5
    assert np.allclose((unpacked.motion - motion) @ [1920, 1080, 1], 0, atol=0.1)


@given(st.none() | st.floats(0.5, 170), st.none() | st.floats(-400, 9000))
def test_the_geolocation_values_round_trip(fov_deg, elevation_m):
    pose = CameraPose(1, 2, 3)
    info = build_frame_info([], pose=pose, fov_deg=fov_deg, ground_elevation_m=elevation_m)
    unpacked = sei.unpack_frame_info(sei.pack_frame_info(info))
    assert unpacked.fov_deg == pytest.approx(fov_deg, abs=0.006)
    assert unpacked.ground_elevation_m == pytest.approx(elevation_m, abs=0.06)


def test_a_box_takes_about_five_bytes():
    rows = [(40 * n, 300 + 7 * n, 50, 30, 0.6, 2, 100 + n * 7 % 24, n % 2) for n in range(24)]
    empty_size_bytes = len(sei.pack_frame_info(build_frame_info([])))
    assert len(sei.pack_frame_info(build_frame_info(rows))) - empty_size_bytes <= 5.5 * 24


def pack_example_payload():
    rows = [(9, 8, 7, 6, 0.5, 4, 3, 1)] * 5
    fields = {"class_names": {4: "car"}, "pose": CameraPose(1, 2, 3), "motion": np.eye(2, 3)}
    return sei.pack_frame_info(build_frame_info(rows, **fields))


def test_a_corrupt_payload_raises_only_value_error():
    rng, payload = np.random.default_rng(0), pack_example_payload()
    parsed_count = 0
    for _ in range(4000):
        corrupt = np.frombuffer(payload, np.uint8).copy()
        indices = rng.integers(len(sei.SEI_UUID), len(payload), rng.integers(1, 12))
        corrupt[indices] = rng.choice([0, 255, rng.integers(256)], len(indices))
        try:
            info = sei.unpack_frame_info(corrupt.tobytes() + rng.bytes(rng.integers(40)))
        except ValueError:
            continue
        parsed_count += 1
        assert np.isfinite(info.detections.boxes).all()
    assert 0 < parsed_count < 4000


def test_a_truncated_payload_is_rejected():
    payload = pack_example_payload()
    for length in range(len(payload)):
        with pytest.raises(ValueError):
            sei.unpack_frame_info(payload[:length])


@pytest.mark.parametrize("codec", ["h264", "h265"])
@pytest.mark.parametrize(
    "payload", [bytes(255), b"\0\0\1\0\0\3\0\0" * 300, sei.SEI_UUID + bytes(9)]
)
def test_any_payload_passes_a_decoder_and_is_not_parsed_as_metadata(codec, payload):
    data = CodecLoopback(codec).send_frame(*render_scene_frame(0)).data
    data_with_sei = insert_user_data_sei(data, payload, codec)
    assert len(split_nal_units(data_with_sei)) == len(split_nal_units(data))
    (decoded,) = CodecLoopback(codec).decoder.decode(av.Packet(data_with_sei))
    assert bytes(decoded.side_data["SEI_UNREGISTERED"]) == payload
    assert sei.InfoReader().read(decoded) is None
