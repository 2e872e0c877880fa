"""The array types. Importing them does not require pyproj."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Float32Array = NDArray[np.float32]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
