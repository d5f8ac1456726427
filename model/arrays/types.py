"""Short names for the NumPy array types in use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
AnyArray = np.ndarray[Any, Any]
Arrays = dict[str, AnyArray]
