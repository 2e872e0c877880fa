"""The MOT text format, with one box per line: `frame, id, left, top, width, height, ...`."""

from collections import defaultdict

import numpy as np

from wingline.errors import InputError
from wingline.files import StrPath, decode_text, read_bytes
from wingline.vision.detections import MOTION_CLASS_ID, Detections

_FILE_LIMIT_MB = 256
_MAX_MAGNITUDE = 2**31 - 1


def format_mot_lines(frame_index: int, detections: Detections) -> str:
    """Return the lines of one frame. `frame_index` counts from 0, and the text from 1."""
    return "".join(
        f"{frame_index + 1},{track_id},{left:.1f},{top:.1f},{right - left:.1f},{bottom - top:.1f},"
        f"{confidence:.3f},{class_id},-1,-1\n"
        for (left, top, right, bottom), confidence, class_id, track_id, *_ in detections.iter_rows()
    )


def read_mot_file(path: StrPath) -> dict[int, Detections]:
    """Return the detections by zero-based frame index. Frames with none are absent."""
    text = decode_text(read_bytes(path, _FILE_LIMIT_MB))
    rows_by_frame: dict[int, list[list[float]]] = defaultdict(list)
    for line_number, line in enumerate(text.splitlines(), 1):
        cells = _split_cells(line)
        if not any(cells) or (not rows_by_frame and _is_header(cells)):
            continue
        try:
            frame_number, *row = _parse_row(cells)
        except ValueError as error:
            raise InputError(f"{path}, line {line_number}: {error}: {line[:60]!r}") from error
        rows_by_frame[int(frame_number) - 1].append(row)
    return {index: _build_detections(rows) for index, rows in sorted(rows_by_frame.items())}


def _split_cells(line: str) -> list[str]:
    line = line.partition("#")[0].strip()
    # With any other separator, a comma is a decimal mark.
    separator = next((character for character in ";\t," if character in line), None)
    cells = map(str.strip, (line if separator == "," else line.replace(",", ".")).split(separator))
    return [cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell for cell in cells]


def _is_header(cells: list[str]) -> bool:
    return len(cells) >= 6 and cells[0].lstrip("<").lower().startswith("frame")


def _parse_row(cells: list[str]) -> list[float]:
    """Return the six required values, then the confidence and the class id."""
    try:
        frame_number, track_id, left, top, width, height = map(float, cells[:6])
        confidence_cell, class_cell = [*cells[6:], "", ""][:2]
        confidence, class_id = float(confidence_cell or 1), float(class_cell or MOTION_CLASS_ID)
    except ValueError:
        raise ValueError("expected the numbers frame, id, left, top, width, height") from None
    values = [frame_number, track_id, left, top, width, height, confidence, class_id]
    if not all(abs(value) <= _MAX_MAGNITUDE for value in values):  # False for NaN too.
        raise ValueError("a number is out of range")
    if frame_number < 1 or not frame_number.is_integer():
        raise ValueError("frame must be an integer, counted from 1")
    if width < 0 or height < 0:
        raise ValueError("width or height is negative")
    if class_id < 0 or not class_id.is_integer():
        values[7] = MOTION_CLASS_ID  # MOT15 stores a world coordinate in this column.
    return values


def _build_detections(rows: list[list[float]]) -> Detections:
    table = np.array(rows)
    boxes = np.hstack([table[:, 1:3], table[:, 1:3] + table[:, 3:5]])
    return Detections.from_arrays(boxes, table[:, 5], *table[:, [6, 0]].astype(int).T)
