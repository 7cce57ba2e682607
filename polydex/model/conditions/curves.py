"""Curves, by which a row's popularity or age raises its score gently."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Curve(NamedTuple):
    """Turns a field's value into a factor of at least 1. Dates count in microseconds."""

    name: str
    weight: float
    scale: float = 1.0
    """The `pivot` of a saturation, or the `half_life` of a decay."""
    origin: float = 0.0

    def factors(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """NaN stands for a missing value, which changes nothing."""
        with np.errstate(over="ignore"):
            if self.name == "decay":
                gains = np.exp2(-np.abs(values - self.origin) / self.scale)
            elif self.name == "log":
                gains = np.log10(1 + np.maximum(values, 0))
            else:
                gains = 1 - 1 / (1 + np.maximum(values, 0) / self.scale)
        factors: NDArray[np.float64] = 1 + self.weight * np.nan_to_num(gains)
        return factors
