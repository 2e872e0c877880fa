"""A small ONNX model that detects red and blue squares, and test images for it."""

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

RED_BGR, BLUE_BGR = (0, 0, 255), (255, 0, 0)
OUTPUT_LAYOUTS = ("head", "1x6xN", "1xNx6")
_KERNEL_LENGTH = 128


def write_model(path, layout="head", size=(192, 320), names=("person", "car"), **metadata):
    """Write a model in which each cell inside a square outputs its distance to the four sides."""
    rows, columns = size[0] // 8, size[1] // 8
    nodes, weights = [], []

    def add_node(operator, *inputs, name=None, **attributes):
        arguments = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32) if array.dtype.kind == "f" else array
                value = f"weight{len(weights)}"
                weights.append(numpy_helper.from_array(array, value))
            arguments.append(value)
        outputs = [f"tensor{len(nodes)}"]
        nodes.append(helper.make_node(operator, arguments, outputs, name, **attributes))
        return outputs[0]

    colors = np.array([[40.0, -40, -40], [-40, -40, 40]]).reshape(2, 3, 1, 1)
    masks = add_node("Sigmoid", add_node("Conv", "images", colors, [-20.0, -20.0]))
    kernels = np.kron(np.eye(2), np.ones(_KERNEL_LENGTH) / 8)
    center_kernels = np.zeros((2, 2, 8, 8))
    center_kernels[[0, 1], [0, 1], 4, 4] = 12
    prefix = "/model.23/" if layout == "head" else None
    any_mask = add_node("Conv", masks, np.ones((1, 2, 1, 1)))
    end, padding = [2**30], _KERNEL_LENGTH - 4
    # A cell on an edge that scaling has blurred measures along the line next to it.
    dilated_y = add_node("MaxPool", any_mask, kernel_shape=[3, 1], pads=[1, 0] * 2)
    dilated_x = add_node("MaxPool", any_mask, kernel_shape=[1, 3], pads=[0, 1] * 2)
    horizontal = add_node("Slice", dilated_y, [4], end, [2], [8])
    horizontal = add_node(
        "Conv", horizontal, kernels[:, None, None], strides=[1, 8], pads=[0, padding] * 2
    )
    vertical = add_node("Slice", dilated_x, [4], end, [3], [8])
    vertical = add_node(
        "Conv", vertical, kernels[:, None, :, None], strides=[8, 1], pads=[padding, 0] * 2
    )
    order = np.eye(4)[[0, 2, 1, 3], :, None, None]
    distances = add_node("Concat", horizontal, vertical, axis=1)
    sides = add_node("Conv", distances, order, name=prefix and f"{prefix}cv2.0.2/Conv")
    logits = add_node(
        "Conv",
        masks,
        center_kernels,
        [-10.0] * 2,
        name=prefix and f"{prefix}cv3.0.2/Conv",
        strides=[8, 8],
    )

    sides = add_node("Reshape", add_node("Mul", sides, 8.0), [1, 4, -1])
    scores = add_node("Reshape", add_node("Sigmoid", logits), [1, 2, -1])
    centers = np.indices((rows, columns))[::-1].reshape(1, 2, -1) * 8.0 + 4
    top_left = add_node("Sub", centers, add_node("Slice", sides, [0], [2], [1]))
    bottom_right = add_node("Add", centers, add_node("Slice", sides, [2], [4], [1]))
    if layout == "1xNx6":
        best_scores = add_node("ReduceMax", scores, axes=[1])
        classes = add_node("Cast", add_node("ArgMax", scores, axis=1), to=TensorProto.FLOAT)
        output = add_node(
            "Transpose",
            add_node("Concat", top_left, bottom_right, best_scores, classes, axis=1),
            perm=[0, 2, 1],
        )
    else:
        box_centers = add_node("Mul", add_node("Add", top_left, bottom_right), 0.5)
        output = add_node(
            "Concat", box_centers, add_node("Sub", bottom_right, top_left), scores, axis=1
        )
    graph = helper.make_graph(
        nodes,
        "squares",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, *size])],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, [None] * 3)],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"names": str(dict(enumerate(names))), **metadata})
    onnx.save(model, path)
    return path


def generate_ground_image(width=640, height=360, seed=0):
    """Return a gray texture, which has corners for optical flow and no color to detect."""
    coarse = np.random.default_rng(seed).integers(60, 190, (height // 9 + 2, width // 9 + 2))
    gray = cv2.resize(coarse.astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)
    return np.dstack([gray] * 3)


def draw_square(bgr, box, color=RED_BGR):
    left, top, right, bottom = map(int, box)
    bgr = bgr.copy()
    bgr[top:bottom, left:right] = color
    return bgr
