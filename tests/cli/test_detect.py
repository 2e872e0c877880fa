"""`wingline detect` and `wingline selfcheck`."""

import av
import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from tests.support import run_wingline
from tests.vision.models import BLUE_BGR, draw_square, generate_ground_image, write_model
from wingline.cli import wingline
from wingline.errors import InputError
from wingline.vision.mot import read_mot_file
from wingline.vision.sources import Source

pytestmark = pytest.mark.slow


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("squares.onnx")
    (tmp_path / "images").mkdir()
    for index in range(4):
        frame = draw_square(generate_ground_image(361, 481), (200, 300, 260, 350), BLUE_BGR)
        cv2.imwrite(
            f"images/{index}.png", draw_square(frame, (50 + 3 * index, 60, 100 + 3 * index, 120))
        )
    return tmp_path


def invoke_cli(arguments):
    return CliRunner().invoke(wingline, arguments.split(), catch_exceptions=False)


def test_detect_writes_tracked_boxes(working_directory):
    options = "--model", "squares.onnx", "--classes", "person", "--sequence"
    result = run_wingline("detect", "images", *options, "-o", "boxes.txt")
    assert result.returncode == 0, result.stderr
    assert "in 4 frames" in result.stderr
    frames = read_mot_file("boxes.txt")
    assert [detections.track_ids.tolist() for detections in frames.values()] == [[1]] * 4
    assert frames[3].boxes[0] == pytest.approx([59, 60, 109, 120], abs=3)


def test_an_annotated_video_is_padded_to_even_dimensions(working_directory):
    invoke_cli("detect images --model squares.onnx -o boxes.txt --annotate annotated.mp4")
    with Source("annotated.mp4") as video:
        assert [frame.to_bgr().shape for frame in video] == [(482, 362, 3)] * 4


def test_detect_annotates_a_directory_of_images(working_directory):
    invoke_cli("detect images --model squares.onnx -o boxes.txt --annotate annotated")
    assert {path.name for path in (working_directory / "annotated").iterdir()} == {
        f"{index}.png" for index in range(4)
    }


def test_each_photo_is_searched_alone_and_keeps_its_name(working_directory, caplog):
    (working_directory / "images/1.png").write_bytes(b"")
    (working_directory / "images/3.png").move(working_directory / "3.png")
    invoke_cli("detect . --model squares.onnx --classes person -o boxes.txt")
    frames = read_mot_file("boxes.txt")
    assert [each.track_ids.tolist() for each in frames.values()] == [[1], [2], [3]]
    assert [each.boxes[0, 0] for each in frames.values()] == pytest.approx([59, 50, 56], abs=2)
    rows = (working_directory / "boxes.photos.csv").read_text().split()
    assert rows == ["frame,file", "1,./3.png", "2,./images/0.png", "3,./images/2.png"]
    assert "1.png: not an image" in caplog.text


def test_an_annotated_video_keeps_a_variable_frame_rate(working_directory):
    times_ms = [0, 33, 66, 500, 533, 1500]
    with av.open("clip.mkv", "w") as container:
        stream = container.add_stream("ffv1", 1000, width=64, height=64)
        for time_ms in times_ms:
            frame = av.VideoFrame.from_ndarray(generate_ground_image(64, 64), "bgr24")
            frame.pts = time_ms
            container.mux(stream.encode(frame))
    invoke_cli("detect clip.mkv --model motion -o boxes.txt --annotate annotated.mp4")
    with Source("annotated.mp4") as video:
        assert [1000 * frame.time_s for frame in video] == pytest.approx(times_ms, abs=1)


def test_detect_annotates_one_image(working_directory):
    invoke_cli("detect images/0.png --model squares.onnx -o boxes.txt --annotate annotated.png")
    changed = np.argwhere((cv2.imread("annotated.png") != cv2.imread("images/0.png")).any(axis=2))
    assert changed.max(axis=0) == pytest.approx([350, 260], abs=3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("absent.mp4 --model motion", "no such file"),
        ("images --model absent.onnx", "no model file"),
        ("images --model squares.onnx --classes dragon", "no class 'dragon'"),
        ("images --model motion --confidence 7", "confidence"),
        ("images --model motion --annotate annotated.gif", "expected a directory"),
        ("images --model motion --annotate images", "overwrite"),
        ("images/0.png --model squares.onnx --annotate images", "overwrite"),
        ("images/9.png --model motion", "9.png: not an image"),
    ],
)
def test_a_failure_reports_its_cause_and_preserves_the_existing_output(
    working_directory, options, cause
):
    (working_directory / "boxes.txt").write_text("existing")
    (working_directory / "images" / "9.png").write_text("corrupt")
    with pytest.raises(InputError, match=cause):
        invoke_cli(f"detect {options} -o boxes.txt")
    assert (working_directory / "boxes.txt").read_text() == "existing"


def test_selfcheck_reports_every_back_end(working_directory):
    lines = invoke_cli("selfcheck --model squares.onnx --source images").output.splitlines()
    assert [line.split()[0].strip(":") for line in lines] == ["tensorrt", "cuda", "cpu", "cpu"]
    assert ": ok, " in lines[2] and "ms from a 361x481 frame" in lines[2]
