"""The training step and its learning rate schedule."""

import ctypes
import os
import platform
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.data import DataLoader

from wingline.errors import WinglineError
from wingline.vision.finetuning.dataset import LabelledImage
from wingline.vision.finetuning.mosaics import MosaicBatches
from wingline.vision.finetuning.optimizer import RelativeOptimizer

_PEAK_LEARNING_RATE = 0.004
_WARMUP_STEP_COUNT = 15
_MAX_GRADIENT_NORM = 10.0
# The first layers detect edges, and their high resolution makes their gradients the most costly.
_FROZEN_LAYER_COUNT = 3
# Finding a target matters more than the last pixel of its box: ultralytics has 7.5, 0.5 and 1.5.
_LOSS_GAINS = SimpleNamespace(box=3.0, cls=1.0, dfl=0.6)
_BATCH_SIZES = {"cpu": 2, "cuda": 8}
_MAX_WORKER_COUNT = 8
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h.


class Trainer:
    """Trains `network` in place, on CUDA where it is present."""

    def __init__(
        self,
        network: Any,
        image_sets: Sequence[Sequence[LabelledImage]],
        scale: float,
        input_size: tuple[int, int],
        step_count: int = 0,
    ) -> None:
        from ultralytics.utils.loss import v8DetectionLoss

        _retain_freed_memory()
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.step_count = step_count
        self._network = network.to(self.device, memory_format=torch.channels_last).train()
        network.requires_grad_(False).model[_FROZEN_LAYER_COUNT:].requires_grad_(True)
        network.model[-1].dfl.requires_grad_(False)
        loss_model: Any = SimpleNamespace(
            model=network.model, parameters=network.parameters, args=_LOSS_GAINS
        )
        self._compute_loss = v8DetectionLoss(loss_model)
        self._optimizer = RelativeOptimizer(network.named_parameters())
        batch_size = _BATCH_SIZES[self.device.type]
        # The seed differs after a resumption, which would otherwise repeat the first batches.
        batches = MosaicBatches(image_sets, scale, input_size, batch_size, seed=step_count)
        worker_count = min(_MAX_WORKER_COUNT, os.cpu_count() or 1) * (self.device.type == "cuda")
        self._batches = iter(DataLoader(batches, batch_size=None, num_workers=worker_count))

    def run_step(self, progress: float) -> float:
        """Train on one batch and return its loss. The learning rate is 0 at `progress=1`."""
        batch = {key: tensor.to(self.device) for key, tensor in next(self._batches).items()}
        outputs = self._network(batch["img"].permute(0, 3, 1, 2) / 255)
        loss = self._compute_loss(outputs, batch)[0].sum() / len(batch["img"])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self._network.parameters(), _MAX_GRADIENT_NORM)
        if not norm.isfinite():
            raise WinglineError(f"training diverged at step {self.step_count}")
        self.step_count += 1
        warmup = min(1.0, self.step_count / _WARMUP_STEP_COUNT)
        learning_rate = _PEAK_LEARNING_RATE * warmup * (1 - progress)
        self._optimizer.apply_gradients(learning_rate, self.step_count)
        return loss.item()

    def get_state(self) -> dict[str, torch.Tensor]:
        """Return the network's and the optimizer's tensors, which are not copies."""
        return self._network.state_dict() | self._optimizer.state

    def set_state(self, state: Mapping[str, torch.Tensor]) -> None:
        for name, tensor in self.get_state().items():
            tensor.copy_(state[name])


def _retain_freed_memory() -> None:
    """Keep glibc from unmapping each activation, which costs page faults in every step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
