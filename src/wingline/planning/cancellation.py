"""Cancellation of a planning call from another thread."""

import numpy as np

from wingline.errors import WinglineError


class CancellationToken:
    """Python code calls `raise_if_cancelled`; kernels poll `flag`."""

    def __init__(self) -> None:
        self.flag = np.zeros(1, np.int64)

    def cancel(self) -> None:
        self.flag[0] = 1

    def is_cancelled(self) -> bool:
        return bool(self.flag[0])

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled():
            raise WinglineError("planning was stopped")
