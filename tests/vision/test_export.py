"""Export, and the other runtimes' agreement with the graph that it writes."""

import sys

import numpy as np
import pytest
import torch

from tests.vision.models import write_model
from wingline.errors import InputError, WinglineError
from wingline.vision.backends.openvino_cpu import OpenVinoBackend
from wingline.vision.backends.parity import compute_output_deviation, generate_test_image
from wingline.vision.backends.torch_cuda import CudaBackend
from wingline.vision.backends.torch_network import TorchNetwork
from wingline.vision.export import export_model, import_ultralytics
from wingline.vision.onnx_graph import load_onnx_graph

IMAGE = generate_test_image(96, 160)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def custom_export(tmp_path_factory):
    """Export an untrained two-class YOLOv10n. Return its logits for IMAGE, and the graph."""
    directory = tmp_path_factory.mktemp("custom")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(directory))
        patch.setitem(sys.modules, "onnxruntime", None)  # As on Python 3.15.
        import_ultralytics()
        from ultralytics.nn.tasks import DetectionModel

        torch.manual_seed(0)
        network = DetectionModel("yolov10n.yaml", nc=2, verbose=False)
        network.names = {0: "swimmer", 1: "raft"}
        image = torch.from_numpy(IMAGE).permute(0, 3, 1, 2) / 255
        for layer in network.modules():
            layer.momentum = (
                1.0  # One batch sets the batch norm statistics, so that the logits vary.
            )
        network.train()(torch.cat([image, image.flip(2), image.flip(3), 1 - image]))
        torch.save({"model": network.eval(), "train_args": {}}, directory / "best.pt")
        logits = {}
        head = network.model[-1]
        for level in zip(head.one2one_cv2, head.one2one_cv3, strict=True):
            for branch in level:
                logits[branch] = None
                branch.register_forward_hook(lambda layer, _, out: logits.update({layer: out}))
        network.end2end = True
        network(image)
        export_model(str(directory / "best.pt"), directory / "out" / "model.onnx", (96, 160), None)
    assert not list(directory.glob("*.onnx"))
    logits = [out.detach().permute(0, 2, 3, 1).numpy() for out in logits.values()]
    return logits, load_onnx_graph(directory / "out" / "model.onnx")


def test_export_preserves_the_metadata(custom_export):
    _, graph = custom_export
    assert (graph.class_names, graph.is_nms_free) == (("swimmer", "raft"), True)


def test_export_preserves_the_outputs(custom_export):
    logits, graph = custom_export
    outputs = OpenVinoBackend(graph, 1, force_fp32=True).infer(IMAGE)
    assert compute_output_deviation(outputs, logits) < 0.01


def run_torch_network(graph, images):
    return [output.numpy() for output in TorchNetwork(graph, "cpu")(torch.from_numpy(images))]


def test_torch_runs_each_image_of_a_batch_in_fp32(custom_export):
    logits, graph = custom_export
    outputs = run_torch_network(graph, np.concatenate([255 - IMAGE, IMAGE, IMAGE // 2]))
    assert compute_output_deviation([output[1:2] for output in outputs], logits) < 0.01


def test_torch_runs_the_graph_in_fp16(custom_export):
    logits, graph = custom_export
    outputs = run_torch_network(graph.to_half_precision(), IMAGE)
    assert outputs[0].dtype == np.float32
    assert 0 < compute_output_deviation(outputs, logits) < 0.25


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch detects no GPU")
@pytest.mark.parametrize("batch_size", [1, 3, 8])
def test_cuda_graph_infers_each_new_input(custom_export, batch_size):
    logits, graph = custom_export
    backend = CudaBackend(graph)
    backend.infer(np.repeat(255 - IMAGE, batch_size, 0))
    outputs = backend.infer(np.repeat(IMAGE, batch_size, 0))
    rows = [output[batch_size - 1, None] for output in outputs]
    assert compute_output_deviation(rows, logits) < 0.25


def test_torch_reports_an_unsupported_operator(tmp_path):
    with pytest.raises(WinglineError, match="has no ArgMax"):
        TorchNetwork(load_onnx_graph(write_model(tmp_path / "m.onnx", "1xNx6")), "cpu")


def test_int8_without_onnxruntime_names_the_python_that_has_it(tmp_path, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(WinglineError, match=r"needs onnxruntime.*only on Python 3\.14"):
        export_model(str(model), tmp_path / "int8.onnx", (96, 160), "footage.mp4")


def test_invalid_weights_preserve_the_existing_export(tmp_path, model):
    output = tmp_path / "model.onnx"
    output.write_text("existing")
    (tmp_path / "bad.safetensors").write_text("not weights")
    causes = {"absent.pt": "no file", "bad.safetensors": "no YOLOv10 weights", model: "already"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            export_model(str(tmp_path / name), output, (96, 160), None)
    assert output.read_text() == "existing"
