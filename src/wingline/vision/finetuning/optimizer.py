"""An optimizer for a convolutional network whose batch normalization is folded into its weights."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_SECOND_MOMENT_DECAY = 0.99
_ADAM_GAIN = 3.0
_MIN_MATRIX_SIDE = 16
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEP_COUNT = 4


class RelativeOptimizer:
    """Muon for dense convolutions, and Adam for depthwise ones, biases and output layers.

    Folding scales each output channel by its own factor, over orders of magnitude. So each
    channel's step is relative to the RMS of its initial weights, and one learning rate suits all.
    `torch.optim.Muon` has no such scale, takes only matrices, and computes in bfloat16, which
    many processors emulate.
    """

    def __init__(self, parameters: Iterable[tuple[str, Tensor]]) -> None:
        self._parameters = {name: tensor for name, tensor in parameters if tensor.requires_grad}
        self.state: dict[str, Tensor] = {}
        """Everything that a checkpoint needs to restore."""
        for name, tensor in self._parameters.items():
            self.state[f"{name}.scale"] = _compute_row_scales(tensor.detach())
            self.state[f"{name}.momentum"] = torch.zeros_like(tensor)
            if not _is_dense(name, tensor):
                self.state[f"{name}.variance"] = torch.zeros_like(tensor)

    @torch.no_grad()
    def apply_gradients(self, learning_rate: float, step_number: int) -> None:
        """Update the parameters and clear their gradients. `step_number` starts at 1."""
        for name, tensor in self._parameters.items():
            if (gradient := tensor.grad) is None:
                continue
            scale, momentum = self.state[f"{name}.scale"], self.state[f"{name}.momentum"]
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            if (variance := self.state.get(f"{name}.variance")) is None:
                direction = _orthogonalize(gradient.lerp_(momentum, _MOMENTUM).mul_(scale))
            else:
                variance.lerp_(gradient.square(), 1 - _SECOND_MOMENT_DECAY)
                deviation = (variance / (1 - _SECOND_MOMENT_DECAY**step_number)).sqrt_()
                direction = momentum * _ADAM_GAIN / deviation.add_(1e-12)
            tensor.addcmul_(direction, scale, value=-learning_rate)
            tensor.grad = None


def _is_dense(name: str, tensor: Tensor) -> bool:
    """Whether it is the weight of a hidden convolution that mixes channels."""
    return name.endswith("conv.weight") and min(tensor.shape[:2]) >= _MIN_MATRIX_SIDE


def _compute_row_scales(tensor: Tensor) -> Tensor:
    if tensor.ndim == 1:  # A bias is added to activations whose deviation is about 1.
        return torch.ones_like(tensor)
    scales = tensor.square().mean((1, 2, 3), keepdim=True).sqrt()
    return scales.clamp(min=0.1 * float(scales.median()))


def _orthogonalize(update: Tensor) -> Tensor:
    """Return `update` with about equal singular values and an RMS of about 1."""
    channels_last = update.permute(0, 2, 3, 1)
    matrix = channels_last.reshape(len(update), -1)
    is_tall = matrix.shape[0] > matrix.shape[1]
    matrix = matrix.T if is_tall else matrix
    matrix = matrix / matrix.norm().clamp(min=1e-20)
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    matrix *= matrix.shape[1] ** 0.5
    return (matrix.T if is_tall else matrix).reshape(channels_last.shape).permute(0, 3, 1, 2)
