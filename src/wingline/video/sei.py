"""A frame's metadata as an SEI message. docs/video.md gives the layout."""

from dataclasses import astuple, replace

import av
import numpy as np
from av.sidedata.sidedata import Type
from numpy.typing import NDArray

from wingline.geo.pose import CameraPose
from wingline.video.exp_golomb import BitReader, BitWriter
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.vision.detections import Detections

SEI_UUID = bytes.fromhex("77696e676c696e65 9c3e5ba1d27f4801")  # The last byte is the version.
MAX_BOXES = 1000

_MAX_PAYLOAD_BYTES = 2**16
_MAX_NAMES = 256
_MAX_NAME_CHARACTERS = 32
_MODES = list(EncodingMode)
_TIME_BITS = 42
_GRID_PX = 2
_CONFIDENCE_STEPS = 15
# For each field of a pose: its steps in one unit, and the order of its code.
_POSE_CODES = ((1e7, 30), (1e7, 30), (100, 14), (10, 11), (10, 11), (10, 11))
# The same for the field of view and the ground's elevation.
_GEOLOCATION_CODES = ((100, 14), (10, 12))
_MOTION_STEPS = np.array([2**16, 2**16, 16, 16])


def pack_frame_info(info: FrameInfo) -> bytes:
    """Return a user_data_unregistered payload. The boxes must be inside the frame."""
    bits = BitWriter()
    bits.write_bits(_MODES.index(info.mode), 2)
    for flag in (info.stale, info.pose is not None, info.motion is not None):
        bits.write_bits(flag, 1)
    bits.write_bits(round(info.captured_s * 1000) % 2**_TIME_BITS, _TIME_BITS)
    bits.write_unsigned(len(info.class_names))
    for class_id, name in info.class_names.items():
        text = name[:_MAX_NAME_CHARACTERS].encode()
        bits.write_signed(class_id)
        bits.write_unsigned(len(text), 3)
        for byte in text:
            bits.write_bits(byte, 8)
    _write_boxes(bits, info.detections)
    if info.mode is EncodingMode.FUSION:
        bits.write_unsigned(int(np.ceil(info.background_age_s * 1000)), 10)
    if info.pose is not None:
        for value, (steps, order) in zip(astuple(info.pose), _POSE_CODES, strict=True):
            bits.write_signed(round(value * steps), order)
    if info.motion is not None:
        (cosine, _, x), (sine, _, y) = info.motion
        for value in np.array([cosine - 1, sine, x, y]) * _MOTION_STEPS:
            bits.write_signed(round(value), 8)
    if info.pose is not None:
        values = info.fov_deg, info.ground_elevation_m
        for optional, (steps, order) in zip(values, _GEOLOCATION_CODES, strict=True):
            bits.write_bits(optional is not None, 1)
            if optional is not None:
                bits.write_signed(round(optional * steps), order)
    return SEI_UUID + bits.to_bytes()


def unpack_frame_info(payload: bytes) -> FrameInfo:
    """Parse a payload from `pack_frame_info`. Raise ValueError for any other data."""
    if not payload.startswith(SEI_UUID) or len(payload) > _MAX_PAYLOAD_BYTES:
        raise ValueError("not Wingline's SEI")
    bits = BitReader(payload[len(SEI_UUID) :])
    mode = _MODES[_check_limit(len(_MODES) - 1, bits.read_bits(2))]
    stale, has_pose, has_motion = (bool(bits.read_bits(1)) for _ in range(3))
    captured_s = bits.read_bits(_TIME_BITS) / 1000
    names = {}
    for _ in range(_check_limit(MAX_BOXES, bits.read_unsigned())):
        class_id = bits.read_signed()
        length = _check_limit(4 * _MAX_NAME_CHARACTERS, bits.read_unsigned(3))
        names[class_id] = bytes(bits.read_bits(8) for _ in range(length)).decode()
    detections = _read_boxes(bits)
    age_s = bits.read_unsigned(10) / 1000 if mode is EncodingMode.FUSION else 0.0
    pose = None
    if has_pose:
        pose = CameraPose(*(bits.read_signed(order) / steps for steps, order in _POSE_CODES))
    motion = _read_motion(bits) if has_motion else None
    # Older messages end here, or continue with zero padding.
    fov_deg, elevation_m = (
        bits.read_signed(order) / steps if not bits.is_at_end and bits.read_bits(1) else None
        for steps, order in _GEOLOCATION_CODES
    )
    return FrameInfo(
        captured_s, mode, detections, names, stale, pose, age_s, motion, fov_deg, elevation_m
    )


class InfoReader:
    """Reads one stream's SEI, and caches the class names, which few frames carry."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}

    def read(self, frame: av.VideoFrame) -> FrameInfo | None:
        """Return the decoded frame's metadata, or None if it is absent or invalid."""
        try:
            info = unpack_frame_info(bytes(frame.side_data.get(Type.SEI_UNREGISTERED) or b""))
        except ValueError:
            return None
        names = self._names if len(self._names) < _MAX_NAMES else {}
        self._names = {**names, **info.class_names}
        return replace(info, class_names=self._names)


def _write_boxes(bits: BitWriter, detections: Detections) -> None:
    """Write the boxes from left to right, with delta coding."""
    detections = detections[np.argsort(detections.boxes[:, 0], kind="stable")]
    top_left = np.floor(detections.boxes[:, :2] / _GRID_PX)
    bottom_right = np.ceil(detections.boxes[:, 2:] / _GRID_PX)
    confidences = np.rint(np.nan_to_num(detections.confidences).clip(0, 1) * _CONFIDENCE_STEPS)
    columns = detections.class_ids, detections.track_ids, confidences, detections.still
    table = np.column_stack([top_left, bottom_right - top_left, *columns]).astype(np.int64)
    table[:, [0, 4, 5]] = np.diff(table[:, [0, 4, 5]], axis=0, prepend=0)
    bits.write_unsigned(len(table), 2)
    for left, top, width, height, class_id, track_id, confidence, is_stationary in table.tolist():
        bits.write_unsigned(left, 4)
        bits.write_unsigned(top, 8)
        bits.write_unsigned(width, 4)
        bits.write_unsigned(height, 4)
        bits.write_signed(class_id)
        bits.write_signed(track_id, 1)
        bits.write_bits(confidence, 4)
        bits.write_bits(is_stationary, 1)


def _read_boxes(bits: BitReader) -> Detections:
    rows = [
        [
            *(bits.read_unsigned(order) for order in (4, 8, 4, 4)),
            *(bits.read_signed(), bits.read_signed(1), bits.read_bits(4), bits.read_bits(1)),
        ]
        for _ in range(_check_limit(MAX_BOXES, bits.read_unsigned(2)))
    ]
    table = np.array(rows, np.int64).reshape(-1, 8)
    table[:, [0, 4, 5]] = table[:, [0, 4, 5]].cumsum(axis=0)
    _check_limit(2**31 - 1, np.abs(table).max(initial=0))
    boxes = _GRID_PX * np.column_stack([table[:, :2], table[:, :2] + table[:, 2:4]])
    return Detections.from_arrays(
        boxes, table[:, 6] / _CONFIDENCE_STEPS, table[:, 4], table[:, 5], table[:, 7]
    )


def _read_motion(bits: BitReader) -> NDArray[np.float64]:
    cosine, sine, x, y = np.array([bits.read_signed(8) for _ in _MOTION_STEPS]) / _MOTION_STEPS
    return np.array([[cosine + 1, -sine, x], [sine, cosine + 1, y]])


def _check_limit(limit: int, value: int) -> int:
    if value > limit:
        raise ValueError(f"{value} is over the limit of {limit}")
    return value
