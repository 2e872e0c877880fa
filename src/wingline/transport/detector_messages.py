"""Conversions between the detector's types and their protobuf messages."""

from collections.abc import Mapping, Sequence
from typing import Any

from wingline.transport.frame_ring import RingFrame
from wingline.v1 import bus_pb2, detector_pb2
from wingline.vision.detections import Detections, get_class_name
from wingline.vision.tiles import SearchedRegion


def build_settings_message(settings: Mapping[str, Any]) -> detector_pb2.DetectorSettings:
    return detector_pb2.DetectorSettings(**{**settings, "classes": {"names": settings["classes"]}})


def parse_settings_message(message: detector_pb2.DetectorSettings) -> dict[str, Any]:
    """Return the fields that are set, by name."""
    values = {field.name: value for field, value in message.ListFields()}
    return values | ({"classes": message.classes.names[:]} if "classes" in values else {})


def build_detections_message(
    frame: RingFrame,
    targets: Detections,
    class_names: Sequence[str],
    searched_regions: Sequence[SearchedRegion],
) -> bus_pb2.Detections:
    message = bus_pb2.Detections(
        writer_id=frame.writer_id,
        frame_sequence=frame.sequence,
        capture_time_ns=frame.capture_time_ns,
        frame_width_px=frame.width_px,
        frame_height_px=frame.height_px,
    )
    for box, confidence, class_id, track_id, is_stationary, velocity in targets.iter_rows():
        item = message.detections.add(confidence=confidence, track_id=track_id, still=is_stationary)
        item.left_px, item.top_px, item.right_px, item.bottom_px = box
        item.velocity_x_px_per_s, item.velocity_y_px_per_s = velocity
        item.class_name = get_class_name(class_names, class_id)
    for region, scale in searched_regions:
        entry = message.searched_regions.add(scale=scale)
        entry.left_px, entry.top_px, entry.right_px, entry.bottom_px = region
    return message
