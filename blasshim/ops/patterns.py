"""Patterns of zeros that SciPy finds in a matrix, and takes a shortcut for.

A few rows stand for the whole, so the answer is good for a cost and never for a result.
"""

import numpy as np

_SAMPLED_ROWS = 8


def apparent_pattern(a: np.ndarray) -> str:
    """One of general, triangular, tridiagonal and diagonal, for a square or a stack of them."""
    n = a.shape[-1]
    if a.item(-n) != 0 and a.item(-1 - n * (n - 1)) != 0:  # the last member's far corners
        return "general"
    steps = np.arange(_SAMPLED_ROWS)
    index = [steps * (size - 1) // (_SAMPLED_ROWS - 1) for size in a.shape[:-1]]
    is_set = (a.mT if a.flags.f_contiguous else a)[*index] != 0
    # A row of zeros counts as full, since it says nothing of where the others have entries.
    below = (index[-1] - is_set.argmax(1)).max()
    above = (n - 1 - is_set[:, ::-1].argmax(1) - index[-1]).max()
    if min(below, above) <= 0:
        return "diagonal" if max(below, above) <= 0 else "triangular"
    return "tridiagonal" if below == above == 1 else "general"
