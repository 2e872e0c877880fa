"""The terrain grid inside a recording, as an SEI message that the live stream does not carry."""

from dataclasses import replace

import av
from av.sidedata.sidedata import Type

from wingline.fleet.terrain_grid import parse_terrain_grid
from wingline.geo.terrain import Terrain
from wingline.video.annexb import insert_user_data_sei
from wingline.video.encoder import EncodedFrame

TERRAIN_SEI_UUID = bytes.fromhex("77696e676c696e65 7465727261696e01")


class TerrainEmbedder:
    """Adds the grid to a recording's first keyframe, and to the next frame when it changes."""

    def __init__(self) -> None:
        self._grid = b""
        self._has_keyframe = False

    def embed_grid(self, frame: EncodedFrame, grid: bytes) -> EncodedFrame:
        self._has_keyframe |= frame.is_keyframe
        if not (grid and self._has_keyframe) or grid == self._grid:
            return frame
        self._grid = grid
        # It comes first, because PyAV returns a frame's last SEI message.
        sei = insert_user_data_sei(b"", TERRAIN_SEI_UUID + grid, frame.codec)
        return replace(frame, data=sei + frame.data)


def read_embedded_terrain(frame: av.VideoFrame) -> Terrain | None:
    """Return the grid that the decoded `frame` carries. Raise `InputError` if it is corrupt."""
    for index in range(len(frame.side_data)):  # Iteration gives only the types.
        data = frame.side_data[index]
        payload = bytes(data) if data.type == Type.SEI_UNREGISTERED else b""
        if payload.startswith(TERRAIN_SEI_UUID):
            return parse_terrain_grid(payload[len(TERRAIN_SEI_UUID) :])
    return None
