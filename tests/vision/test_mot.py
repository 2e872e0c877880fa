import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wingline.errors import InputError
from wingline.vision.detections import MOTION_CLASS_ID, Detections
from wingline.vision.mot import format_mot_lines, read_mot_file


@pytest.fixture(scope="module")
def parse_mot(tmp_path_factory):
    path = tmp_path_factory.mktemp("mot") / "boxes.txt"

    def read_text(text):
        path.write_bytes(text.encode())
        return read_mot_file(path)

    return read_text


@given(st.integers(0, 10**6), st.integers(1, 30))
def test_written_boxes_are_read_back(parse_mot, frame_index, count):
    rng = np.random.default_rng(frame_index)
    top_left = rng.uniform(0, 4000, (count, 2))
    boxes = np.hstack([top_left, top_left + rng.uniform(1, 500, (count, 2))])
    written = Detections.from_arrays(
        boxes, rng.random(count), rng.integers(-1, 80, count), range(count)
    )
    ((index, detections),) = parse_mot(format_mot_lines(frame_index, written)).items()
    assert index == frame_index
    assert detections.boxes == pytest.approx(written.boxes, abs=0.11)
    assert detections.confidences == pytest.approx(written.confidences, abs=0.001)
    assert detections.class_ids.tolist() == written.class_ids.tolist()
    assert detections.track_ids.tolist() == written.track_ids.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "2,7,10.5,20,30,40",
        "\ufeff2, 7, 10.5, 20, 30, 40, 1, -1, -1, -1\r\n\r\n,,,,,\r\n",
        'frame,id,left,top,width,height\n"2","7","10.5","20","30","40"\n',
        "2;7;10,5;20;30;40;;\n",
        "# a comment\n2.0 7  10.5 20 30 40 1 -4.15\n",
        "2\t7\t10.5\t20\t30\t40\n",
    ],
)
def test_delimiters_headers_and_comments_do_not_change_the_result(parse_mot, text):
    ((index, detections),) = parse_mot(text).items()
    assert index == 1
    assert next(detections.iter_rows())[:4] == ([10.5, 20, 40.5, 60], 1, MOTION_CLASS_ID, 7)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0,1,1,1,1,1", "counted from 1"),
        ("1,1,1,1,1", "expected the numbers"),
        ('1,1,"1,003.9",1,1,1', "expected the numbers"),
        ("1,1,1,1,-5,1", "negative"),
        ("1,1,nan,1,1,1", "out of range"),
        ("1,1e12,1,1,1,1", "out of range"),
    ],
)
def test_an_invalid_line_is_reported_with_its_number(parse_mot, line, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        parse_mot(f"1,1,1,1,1,1\n{line}\n")


@given(st.text('0123456789,,,,;. \t\n-e"#', max_size=60))
def test_any_text_is_read_or_rejected(parse_mot, text):
    try:
        frames = parse_mot(text)
    except InputError as error:
        assert "line" in str(error)
    else:
        assert all(np.isfinite(detections.boxes).all() for detections in frames.values())
