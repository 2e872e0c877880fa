import logging
import signal
import threading
from itertools import islice

import cv2
import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner

from tests.vision.models import BLUE_BGR, RED_BGR, draw_square, generate_ground_image
from wingline.cli import finetune
from wingline.errors import InputError, WinglineError
from wingline.vision.detections import Detections
from wingline.vision.finetuning import run
from wingline.vision.finetuning.checkpoint import load_checkpoint
from wingline.vision.finetuning.dataset import load_dataset
from wingline.vision.finetuning.evaluation import MatchTable, match_labels
from wingline.vision.finetuning.mosaics import MosaicBatches
from wingline.vision.finetuning.optimizer import RelativeOptimizer


@pytest.fixture
def yaml_path(tmp_path):
    """Write 22 images, each with a red square of class 0 and a blue one of class 1."""
    rng = np.random.default_rng(0)
    for index in range(22):
        bgr, lines = generate_ground_image(160, 96, index), []
        for class_id, color in enumerate((RED_BGR, BLUE_BGR)):
            x, y = rng.integers(12, 68) + 80 * class_id, rng.integers(12, 84)
            bgr = draw_square(bgr, (x - 10, y - 10, x + 10, y + 10), color)
            lines.append(f"{class_id} {x / 160} {y / 96} {20 / 160} {20 / 96}\n")
        cv2.imwrite(tmp_path / f"{index}.png", bgr)
        (tmp_path / f"{index}.txt").write_text("".join(lines))
    (path := tmp_path / "data.yaml").write_text("train: .\nnames: [Person, raft]")
    return path


@pytest.fixture(autouse=True)
def restore_process_state(monkeypatch, caplog):
    """The command configures logging, signal handlers and threads for the whole process."""
    caplog.set_level(logging.INFO, "wingline")
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


@pytest.mark.parametrize("scale", [0.5, 1.5])
def test_a_mosaics_boxes_stay_on_their_targets(yaml_path, scale):
    batches = MosaicBatches(load_dataset([yaml_path]).training_sets, scale, (192, 320), 2, seed=0)
    for batch in islice(batches, 3):
        assert len(batch["cls"]) >= 8
        rows = zip(*(batch[key].tolist() for key in ("batch_idx", "cls", "bboxes")), strict=True)
        for index, class_id, (x, y, width, height) in rows:
            corners = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
            left, top, right, bottom = (corners * [320, 192, 320, 192]).round().astype(int)
            rgb = batch["img"][int(index), top:bottom, left:right].float()
            assert (rgb[..., 2 * int(class_id)] - rgb[..., 1] > 50).float().mean() > 0.7


def test_the_optimizer_fits_rows_of_very_different_scales_alike():
    generator = torch.Generator().manual_seed(0)
    scales = torch.logspace(-1, 0.5, 16).reshape(16, 1, 1, 1)
    weight, expected = (scales * torch.randn(16, 16, 3, 3, generator=generator) for _ in range(2))
    optimizer = RelativeOptimizer([("conv.weight", weight.requires_grad_())])
    for step in range(100):
        ((weight - expected) / scales).square().sum().backward()
        optimizer.apply_gradients(0.1 * (1 - step / 100), step + 1)
    assert ((weight - expected) / scales).abs().mean((1, 2, 3)).max() < 0.1


def test_a_label_matches_only_its_most_confident_box():
    labels = Detections.from_arrays([[0, 0, 10, 10], [50, 50, 60, 60]])
    boxes = [[0, 0, 10, 10], [2, 0, 12, 10], [57, 50, 67, 60]]
    assert match_labels(Detections.from_arrays(boxes, [0.5, 0.9, 0.7]), labels).tolist() == [
        -1,
        0,
        -1,
    ]


def test_the_best_threshold_separates_true_from_false_boxes():
    is_matched = np.array([True, True, False, False])
    table = MatchTable(np.array([0.8, 0.6, 0.2, 0.1]), is_matched, is_matched, label_count=2)
    assert table.find_best_threshold() == pytest.approx(0.4, abs=0.01)
    assert (table.compute_scores().precision, table.compute_scores(0.4).f1) == (0.5, 1)


def invoke_finetune(*arguments):
    return CliRunner().invoke(finetune.command, [*map(str, arguments)], catch_exceptions=False)


@pytest.mark.slow
def test_an_interrupted_run_resumes_and_learns_the_new_classes(yaml_path, yolo, monkeypatch):
    class StopAfterFiveSteps(threading.Event):
        poll_count = 0

        def is_set(self):
            self.poll_count += 1
            return self.poll_count > 5

    monkeypatch.setattr(run, "INPUT_SIZE", (96, 160))
    output_path = yaml_path.with_name("model.onnx")
    arguments = yaml_path, "--base", yolo, "--steps", 25, "--threads", 1, "-o", output_path
    with monkeypatch.context() as patch, pytest.raises(WinglineError, match="interrupted"):
        patch.setattr(finetune, "create_stop_event", StopAfterFiveSteps)
        invoke_finetune(*arguments)
    checkpoint_path = yaml_path.with_name("model.onnx.checkpoint")
    with pytest.raises(InputError, match="another data set or base"):
        load_checkpoint(checkpoint_path, "other digest")
    assert not output_path.exists()

    result = invoke_finetune(*arguments)
    assert "20%" in result.stderr and "after 25 steps" in result.stdout
    f1_before, f1_after = (float(line.split()[3]) for line in result.stdout.splitlines()[2:4])
    assert f1_before < 0.3 and f1_after > 0.6
    assert not checkpoint_path.exists()
    metadata = {entry.key: entry.value for entry in onnx.load(output_path).metadata_props}
    assert float(metadata["wingline_scale"]) == pytest.approx(1)
    assert float(metadata["wingline_target_size_px"]) == pytest.approx(20)
    assert metadata["names"] == "{0: 'person', 1: 'raft'}"
    assert 0.05 <= float(metadata["wingline_confidence"]) <= 0.9


def test_a_base_that_is_not_yolov10_is_rejected(yaml_path, model):
    with pytest.raises(InputError, match="not an unquantized export of YOLOv10"):
        invoke_finetune(yaml_path, "--base", model, "-o", yaml_path.with_name("model.onnx"))


def test_a_corrupt_checkpoint_is_reported(tmp_path):
    (path := tmp_path / "model.onnx.checkpoint").write_bytes(b"truncated")
    with pytest.raises(InputError, match="delete it to start again"):
        load_checkpoint(path, "")
