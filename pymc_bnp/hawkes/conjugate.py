"""Sufficient statistics and draws that the Gibbs and variational updates share."""

from typing import Any

import numpy as np


def totals(positions: np.ndarray, amounts: Any, like: np.ndarray) -> np.ndarray:
    """Add up amounts by the element of a variable that each belongs to."""
    sums = np.bincount(positions.ravel(), np.ravel(amounts), like.size)
    return sums.reshape(like.shape)


def log_gamma(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    """Draw the logarithm of a Gamma variable, which itself underflows at small shapes."""
    size = np.shape(shape)
    return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(size) / shape
