"""The two regressions behind the cost model. Both work on logarithms of times."""

from collections.abc import Sequence

import numpy as np

_PRIOR_WEIGHT = 0.1
_STEPS = 8


def term_weights(terms: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Positive weights, near one where the samples say little, for rows of terms to sum."""
    logs, prior = np.zeros(terms.shape[1]), _PRIOR_WEIGHT * np.eye(terms.shape[1])
    for _ in range(_STEPS):  # Gauss-Newton
        parts = terms * np.exp(logs)
        totals = parts.sum(1)
        shares, misses = parts / totals[:, None], np.log(seconds / totals)
        step = np.linalg.solve(shares.T @ shares + prior, shares.T @ misses - prior @ logs)
        logs += step.clip(-1, 1)
    return np.exp(logs)


class Interpolation:
    """Of several quantities between scattered, noisy points: kriging with a linear variogram.

    `noise` is a value's variance, in units of its change over one unit of distance.
    """

    def __init__(self, points: Sequence[Sequence[float]], values: np.ndarray, noise: float) -> None:
        self._points, count = np.array(points), len(points)
        system = np.ones((count + 1, count + 1))
        products = np.einsum("ik,jk", self._points, self._points)
        squares = products.diagonal() + products.diagonal()[:, None] - 2 * products
        system[:count, :count] = noise * np.eye(count) - np.sqrt(abs(squares))
        system[count, count] = 0
        self._weights = np.linalg.solve(system, np.vstack([values, np.zeros(values.shape[1])]))
        self._bounds = values.min(0), values.max(0)

    def __call__(self, point: Sequence[float]) -> np.ndarray:
        offsets = self._points - point
        estimate = self._weights[-1] - np.sqrt((offsets * offsets).sum(1)) @ self._weights[:-1]
        return np.minimum(np.maximum(estimate, self._bounds[0]), self._bounds[1])
