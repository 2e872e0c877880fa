import platform

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

from wingline.vision.backends import openvino_cpu, openvino_float
from wingline.vision.backends.int8_rewrite import quantize_weights
from wingline.vision.backends.parity import compute_output_deviation
from wingline.vision.detections import compute_iou
from wingline.vision.inference import apply_letterbox
from wingline.vision.onnx_graph import load_onnx_graph


@given(st.integers(0, 2**32), st.integers(1, 9), st.sampled_from([1, 3, 7]))
def test_quantized_weights_cannot_saturate_a_16_bit_sum(seed, channel_count, side):
    weights = np.random.default_rng(seed).normal(0.5, 1, (4, channel_count, side, side))
    codes, scales = quantize_weights(weights)
    assert (np.abs(codes * scales - weights) <= scales).all()
    padded = np.pad(codes.astype(int), [(0, 0), (0, channel_count % 2), (0, 0), (0, 0)])
    assert 255 * np.abs(padded[:, ::2] + padded[:, 1::2]).max() < 2**15


def test_a_model_with_an_unknown_head_runs_in_float(model):
    assert "int8" not in openvino_cpu.load_backend(load_onnx_graph(model), 1).info.label


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="INT8 runs only on x86")
def test_int8_matches_float_and_is_reproducible(shared, yolo, tmp_path):
    graph, rgb = load_onnx_graph(yolo), np.zeros((1, 384, 640, 3), np.uint8)
    bgr = cv2.imread(shared / "data" / "coco" / "images" / "000000000139.jpg")
    apply_letterbox(bgr, (0, 0, 640, 384), rgb[0])
    backend, reference = openvino_cpu.load_backend(graph, 1), openvino_float.load_backend(graph, 1)
    assert len(list(tmp_path.rglob("*.npz"))) == 1
    assert backend.info.label == "cpu (OpenVINO, int8)"
    [actual], [expected] = backend.detect_batch(rgb, 0.1), reference.detect_batch(rgb, 0.4)
    assert len(expected) >= 3
    assert compute_iou(expected.boxes, actual.boxes).max(axis=1).min() > 0.85
    # The box logits of border cells depend on the emulated padding.
    for actual_logits, logits in zip(backend.infer(rgb), reference.infer(rgb), strict=True):
        assert compute_output_deviation([actual_logits[:, :1]], [logits[:, :1]]) < 0.2
    [cached] = openvino_cpu.load_backend(graph, 2).detect_batch(rgb, 0.1)
    assert (cached.boxes == actual.boxes).all()


@pytest.mark.slow
def test_a_model_that_int8_damages_runs_in_float(yolo):
    graph = load_onnx_graph(yolo)
    # The gains cancel in float, but one channel leaves the others no resolution in 8 bits.
    tensors = {tensor.name: tensor for tensor in graph.proto.graph.initializer}
    nodes = {node.name: node for node in graph.proto.graph.node}
    producer, consumer = nodes["/model.5/cv2/conv/Conv"], nodes["/model.6/cv1/conv/Conv"]
    changes = [(name, 0, 1e5) for name in producer.input[1:]]
    for name, index, gain in [*changes, (consumer.input[1], np.s_[:, 0], 1e-5)]:
        values = numpy_helper.to_array(tensors[name]).copy()
        values[index] *= gain
        tensors[name].CopyFrom(numpy_helper.from_array(values, name))
    assert "int8" not in openvino_cpu.load_backend(graph, 1).info.label
