import math
import struct
from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fleet.locate import footage
from wingline.fleet.locate.dji_srt import parse_srt
from wingline.fleet.locate.misb_klv import parse_klv
from wingline.fleet.locate.telemetry import CameraSample, Telemetry
from wingline.fleet.locate.video_telemetry import read_telemetry_file
from wingline.geo import pinhole

FLIGHT = footage.Flight(duration_s=0.3)
SRT_TEXTS = [
    footage.format_srt(FLIGHT, format_cue)
    for format_cue in (footage.format_bracket_cue, footage.format_phantom_cue)
]
KLV_ITEMS = [footage.build_klv_items(FLIGHT.measure_pose(t), t) for t in FLIGHT.times_s]


@pytest.mark.parametrize(
    ("name", "count", "expected"),
    [
        ("air2s.srt", 17, (41.424724, 2.234156, math.nan, math.nan, 71.6)),
        ("mavic_air2.srt", 25, (41.420684, 2.162162, math.nan, math.nan, 71.6)),
        ("broken_incomplete.SRT", 19, (-34.7383, -58.4563, 20.1, math.nan, 69.4)),
        ("matrice_300.srt", 381, (36.6146, -6.112, 0.3, math.nan, math.nan)),
        ("mavic_mini.SRT", 117, (48.0771, -121.7458, 200.7, math.nan, 69.4)),
        ("mavic_pro.SRT", 468, (-20.2533, 149.0251, 1.9, math.nan, 69.4)),
        ("p4_rtk.SRT", 55, (-34.237922, -58.851745, 85.8, -24.4, 69.4)),
    ],
)
def test_real_dji_subtitles_are_read(shared, name, count, expected):
    samples = read_telemetry_file(shared / "data" / "telemetry" / name).samples
    first = samples[0]
    actual = *first.point[:2], first.takeoff_height_m, first.pitch_deg, round(first.fov_deg, 1)
    assert len(samples) == count and actual == pytest.approx(expected, abs=1e-7, nan_ok=True)


@pytest.mark.parametrize("name", ["DynamicConstant", "DynamicOnly"])
def test_real_klv_packets_are_read(shared, name):
    path = shared / "data" / "telemetry" / f"{name}MISMMSPacketData.bin"
    (sample,) = read_telemetry_file(path).samples
    assert sample.point[:2] == pytest.approx((60.176823, 128.426759), abs=1e-6)
    assert (sample.altitude_m, sample.ground_elevation_m) == pytest.approx(
        (14190.72, 3216.04), 1e-5
    )
    assert sample.unix_time_s == 1231798102 and math.isfinite(sample.yaw_deg)


@pytest.mark.parametrize("text", SRT_TEXTS, ids=["brackets", "phantom"])
def test_a_truncated_srt_file_never_gives_a_wrong_value(text):
    complete = parse_srt(text.encode(), UTC).samples
    assert len(complete) == 3
    for length in range(text.rindex("-->"), len(text)):
        samples = parse_srt(text[:length].encode(), UTC).samples
        for sample, expected in zip(samples, complete, strict=False):
            for name in ("latitude_deg", "longitude_deg", "takeoff_height_m", "pitch_deg"):
                value = getattr(sample, name)
                assert math.isnan(value) or value == getattr(expected, name)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_an_srt_file_saved_on_windows_reads_the_same(encoding):
    text = SRT_TEXTS[1]
    saved = parse_srt(text.replace("\n", "\r\n").encode(encoding))
    assert repr(saved.samples) == repr(parse_srt(text.encode()).samples)


@given(st.integers(0, 80), st.integers(1, 255))
def test_a_corrupt_klv_packet_is_skipped(index, mask):
    first, second, third = map(footage.encode_klv, KLV_ITEMS)
    corrupt = bytearray(second)
    corrupt[index] ^= mask
    expected = parse_klv(first + third).samples
    assert repr(parse_klv(first + bytes(corrupt) + third).samples) == repr(expected)


def test_klv_values_persist_and_ellipsoidal_heights_are_converted():
    first = KLV_ITEMS[0] | {75: struct.pack(">H", round(1300 / 19900 * 65535))}
    second = {tag: KLV_ITEMS[1][tag] for tag in (2, 13, 14)}
    third = {2: KLV_ITEMS[2][2], 6: b"\x80\x00"}  # The pitch is out of range.
    samples = parse_klv(b"".join(map(footage.encode_klv, (first, second, third)))).samples
    assert (samples[1].yaw_deg, samples[1].pitch_deg) == pytest.approx((120, -60), abs=0.02)
    assert 400 - 45 < samples[1].altitude_m < 400 - 25  # The geoid is about 35 m up there.
    assert math.isnan(samples[2].pitch_deg)


def test_interpolation_crosses_the_antimeridian_and_the_nadir():
    telemetry = Telemetry(
        [
            CameraSample(0, 10, 179.9999, yaw_deg=0, pitch_deg=-80),
            CameraSample(1, 10, -179.9999, yaw_deg=180, pitch_deg=-80, roll_deg=180),
            CameraSample(9, 10, -179.9999),
        ]
    )
    sample = telemetry.interpolate_sample(0.5)
    assert abs(sample.longitude_deg) == pytest.approx(180)
    rotation = pinhole.compute_rotation_matrix(sample.yaw_deg, sample.pitch_deg, sample.roll_deg)
    assert rotation == pytest.approx(pinhole.compute_rotation_matrix(0, -90), abs=1e-6)
    assert sample.tilt_sigma_deg == pytest.approx(0.4 * 20)
    assert telemetry.interpolate_sample(5) is None and telemetry.interpolate_sample(11) is None
