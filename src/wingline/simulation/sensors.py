"""The errors of a virtual drone's sensors."""

import numpy as np

from wingline.geo.arrays import Floats


class SensorErrorModel:
    """Drift and jitter of east, north and up in metres, and of yaw, pitch and roll in degrees."""

    _SIGMAS = np.array([1.5, 1.5, 3.0, 2.0, 1.0, 1.0])
    _JITTER_FRACTION = 0.05
    _DRIFT_S = 60.0

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._rates = self._rng.standard_normal((8, 6)) / self._DRIFT_S
        self._phases = self._rng.uniform(0, 2 * np.pi, (8, 6))

    def sample_errors(self, time_s: float) -> Floats:
        drift = np.sin(self._rates * time_s + self._phases).sum(axis=0) / 2
        return self._SIGMAS * (drift + self._JITTER_FRACTION * self._rng.standard_normal(6))
