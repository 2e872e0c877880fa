"""A trainable YOLOv10 network, built from the weights of an ONNX export."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import nn

from wingline.errors import InputError
from wingline.vision.detections import Image
from wingline.vision.export import OFFICIAL_MODEL_NAMES, import_ultralytics
from wingline.vision.onnx_graph import parse_class_names
from wingline.vision.postprocessing import ModelOutputs

_CLASS_WEIGHT_NAME = "model.23.cv3.0.2.weight"


def load_network(path: Path, class_names: Sequence[str]) -> Any:
    """Return an ultralytics network for `class_names`, with the weights of the ONNX file `path`.

    Batch normalization stays folded into the convolutions, and there is only one head. Both make
    a training step cheaper, and an export contains nothing else.
    """
    proto = onnx.load(path, format="protobuf")
    weights = {
        tensor.name.replace("one2one_", ""): torch.tensor(numpy_helper.to_array(tensor)).float()
        for tensor in proto.graph.initializer
        if tensor.name.startswith("model.") and tensor.name.endswith((".weight", ".bias"))
    }
    if (network := _build_network(weights)) is None:
        raise InputError(f"{path} is not an unquantized export of YOLOv10: set base to one")
    base_names = parse_class_names(path, {entry.key: entry.value for entry in proto.metadata_props})
    _replace_classes(network, base_names, class_names)
    return network


@torch.no_grad()
def compute_head_outputs(network: Any, rgb: Image) -> ModelOutputs:
    """Return what a back end's `infer` returns for the same 1xHxWx3 input."""
    features, head = (
        network(torch.from_numpy(rgb).permute(0, 3, 1, 2) / 255)[1]["feats"],
        network.model[-1],
    )
    return [
        branches[level](tensor).permute(0, 2, 3, 1).numpy()
        for level, tensor in enumerate(features)
        for branches in (head.cv2, head.cv3)
    ]


def _build_network(weights: dict[str, torch.Tensor]) -> Any:
    """Return the size of YOLOv10 that `weights` fit, or None."""
    if _CLASS_WEIGHT_NAME not in weights:
        return None
    import_ultralytics()
    from ultralytics.nn.tasks import DetectionModel

    class_count, feature_count = weights[_CLASS_WEIGHT_NAME].shape[:2]
    for name in OFFICIAL_MODEL_NAMES:
        # The width of the class branch follows the class count that it was first trained with.
        network: Any = DetectionModel(f"{name}.yaml", nc=feature_count, verbose=False)
        head = network.model[-1]
        head.end2end = False
        network.fuse(verbose=False)
        for branch in head.cv3:
            branch[-1] = nn.Conv2d(branch[-1].in_channels, class_count, 1)
        state = network.state_dict()
        state |= {key: weights.get(key) for key in state if ".dfl." not in key}
        if all(
            state[key] is not None and state[key].shape == tensor.shape
            for key, tensor in network.state_dict().items()
        ):
            network.load_state_dict(state)
            return network
    return None


@torch.no_grad()
def _replace_classes(network: Any, base_names: Sequence[str], names: Sequence[str]) -> None:
    """Keep the output rows of the classes that the base has. A new class starts at their mean."""
    base_ids = {name.casefold(): index for index, name in enumerate(base_names)}
    rows = [base_ids.get(name.casefold(), -1) for name in names]
    head = network.model[-1]
    for branch in head.cv3:
        old, new = branch[-1], nn.Conv2d(branch[-1].in_channels, len(names), 1)
        for source, target in zip(old.parameters(), new.parameters(), strict=True):
            target.copy_(torch.cat([source, source.mean(0, keepdim=True)])[rows])
        branch[-1] = new
    head.nc, head.no = len(names), len(names) + 4 * head.reg_max
    # The base's spelling, such as `person` for `Person`, keeps settings and reports unchanged.
    spellings = [
        base_names[row] if row >= 0 else name for row, name in zip(rows, names, strict=True)
    ]
    network.names = dict(enumerate(spellings))
