"""Conventions for results that depend on their values, which NumPy and SciPy share."""

from typing import Any

import numpy as np


def real_if_possible(rehearsed: list[Any], *parts: np.ndarray) -> list[np.ndarray]:
    """`eig`'s results. The rehearsal's eigenvalues are real, so it shows which may be real."""
    is_real = not parts[0].imag.any()
    return [
        part.real.copy("K") if is_real and model.dtype.kind == "f" else part
        for model, part in zip(rehearsed, parts)
    ]


def residuals_at_full_rank(a: np.ndarray, residuals: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """`lstsq`'s residuals, which are empty unless `a` is tall and of full rank."""
    m, n = a.shape[-2:]
    return residuals if m > n and (rank == n).all() else np.empty((*rank.shape, 0), residuals.dtype)
