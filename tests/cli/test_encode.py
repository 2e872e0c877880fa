from fractions import Fraction

import av
import pytest
from click.testing import CliRunner

from tests.support import run_wingline
from tests.video.scenes import CodecLoopback, decode_file, get_luma, render_scene_frame
from wingline.cli.encode import command
from wingline.errors import InputError
from wingline.video.sei import InfoReader
from wingline.vision.mot import format_mot_lines

FRAME_COUNT = 20


def write_clip(path, images):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 30, width=images[0].width, height=images[0].height)
        for index, image in enumerate(images):
            image.pts = index
            container.mux(stream.encode(image))
        container.mux(stream.encode(None))


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, detections = zip(*map(render_scene_frame, range(FRAME_COUNT)), strict=True)
    write_clip("clip.avi", images)
    (tmp_path / "boxes.txt").write_text(
        "".join(map(format_mot_lines, range(FRAME_COUNT), detections, strict=False))
    )
    return tmp_path


def invoke_encode(arguments):
    return CliRunner().invoke(command, arguments.split(), catch_exceptions=False)


@pytest.mark.slow
def test_the_file_matches_the_live_encoders_output(working_directory):
    assert invoke_encode("clip.avi --boxes boxes.txt --max-effort -o out.mkv").exit_code == 0
    loopback = CodecLoopback()
    frames = decode_file("out.mkv")
    assert len(frames) == FRAME_COUNT
    for frame in frames:
        loopback.send_scene_frames(1)
        assert (get_luma(frame) == get_luma(loopback.decoded_frame)).all()


@pytest.mark.slow
def test_without_boxes_the_detector_finds_the_targets(working_directory):
    result = invoke_encode("clip.avi --model motion --mode fusion --codec h265 -o out.mp4")
    assert result.exit_code == 0
    reader = InfoReader()
    *_, last = (reader.read(frame) for frame in decode_file("out.mp4"))
    assert last.class_names == {-1: "motion"}
    left, top, right, bottom = render_scene_frame(FRAME_COUNT - 1)[1].boxes[0]
    boxes = last.detections.boxes
    assert ((boxes[:, :2] < [right, bottom]) & (boxes[:, 2:] > [left, top])).all(axis=1).any()


def test_boxes_of_another_clip_cause_warnings(working_directory):
    (working_directory / "other.txt").write_text("99,1,10,10,20,20\n")
    output = invoke_encode("clip.avi --boxes other.txt -o out.mkv").output
    assert "no frame contains a box" in output
    assert "runs to frame 99" in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.avi --boxes boxes.txt -o out.mkv", "absent.avi"),
        ("clip.avi --boxes absent.txt -o out.mkv", "absent.txt"),
        ("clip.avi --boxes clip.avi -o out.mkv", "clip.avi"),
        ("clip.avi --boxes boxes.txt -o out.gif", ".mkv"),
        ("out.mkv --boxes boxes.txt -o out.mkv", "would overwrite"),
        ("clip.avi --boxes boxes.txt --model motion -o out.mkv", "neither"),
    ],
)
def test_invalid_input_is_reported_and_preserves_the_existing_output(
    working_directory, arguments, cause
):
    (working_directory / "out.mkv").write_text("existing")
    with pytest.raises(InputError, match=cause):
        invoke_encode(arguments)
    assert (working_directory / "out.mkv").read_text() == "existing"
    assert len(list(working_directory.iterdir())) == 3


@pytest.mark.slow
def test_the_independent_judge_finds_a_saving_and_no_fault(shared, judges, tmp_path):
    with av.open(shared / "data/clips/night_nadir.mp4") as container:
        images = [frame for frame, _ in zip(container.decode(video=0), range(12), strict=False)]
    clip, boxes = tmp_path / "clip.mkv", shared / "data/clips/night_nadir.boxes.txt"
    write_clip(clip, images)
    run_wingline(
        "encode", clip, "--boxes", boxes, "--max-effort", "-o", tmp_path / "out.mkv", check=True
    )
    metrics = judges("judge_video").judge(clip, boxes, tmp_path / "out.mkv")
    assert metrics["faults"] == []
    assert metrics["saving"] > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("options", ["-o out.mkv", "-o out.mp4 --codec h265"])
def test_the_pixel_aspect_ratio_and_the_hlg_tags_are_kept(working_directory, options):
    with av.open("hlg.mp4", "w") as container:
        stream = container.add_stream("libx264", 30, width=96, height=64, pix_fmt="yuv420p10le")
        context = stream.codec_context
        context.sample_aspect_ratio = Fraction(4, 3)
        context.colorspace, context.color_primaries, context.color_trc = tags = 9, 9, 18
        container.mux(
            stream.encode(render_scene_frame(0)[0].reformat(96, 64)) + stream.encode(None)
        )
    invoke_encode(f"hlg.mp4 --boxes boxes.txt {options}")
    with av.open(options.split()[1]) as container:
        frame = next(container.decode(video=0))
        assert container.streams.video[0].sample_aspect_ratio == Fraction(4, 3)
        assert (frame.colorspace, frame.color_primaries, frame.color_trc) == tags
