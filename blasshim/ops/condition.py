"""Reciprocal condition numbers in the 1-norm, for SciPy's warning."""

from collections.abc import Callable

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops.matrices import holds, identity, largest_at, norm1, probe

Solver = Callable[..., DeviceArray]
"""Takes right-hand sides and `trans`, which is 2 for the adjoint's system."""

# One random solve underestimates the inverse's norm by this much once in a million.
PROBE_MARGIN = 1e6
_LARGEST_INVERTED = 2500


def _inverse_norm(gpu: Gpu, a: DeviceArray, solve: Solver) -> DeviceArray:
    """Hager and Higham's estimate of the inverse's 1-norm, which LAPACK's `gecon` uses too."""
    xp, (count, n, _) = gpu.xp, a.shape
    rows = xp.arange(n)[:, None]
    alternating = ((1 - 2 * (rows % 2)) * (1 + rows / max(n - 1, 1))).astype(a.dtype)
    estimate = norm1(gpu, solve(xp.broadcast_to(alternating, (count, n, 1)))) * (2 / (3 * n))
    x, best = xp.full((count, n, 1), 1 / n, a.dtype), 0
    for _ in range(5):
        y = solve(x)
        found = norm1(gpu, y)
        if holds(gpu, found <= best):
            break
        best = xp.maximum(found, best)
        signs = xp.where(y == 0, a.dtype.type(1), y / abs(y))
        steepest = largest_at(gpu, abs(solve(signs, trans=2))[:, :, 0])
        x = (rows == steepest[:, None, None]).astype(a.dtype)
    return xp.maximum(estimate, best)


def from_solution(gpu: Gpu, a: DeviceArray, solved: DeviceArray) -> DeviceArray:
    """The reciprocal condition: exact from the inverse, and rough from the probe's solution."""
    return 1 / (norm1(gpu, a) * norm1(gpu, solved))


def if_far_from_singular(gpu: Gpu, a: DeviceArray, probed: DeviceArray) -> DeviceArray | None:
    """The rough reciprocal condition, if all are far above epsilon."""
    rough = from_solution(gpu, a, probed)
    return rough if holds(gpu, rough > PROBE_MARGIN * float(np.finfo(a.dtype).eps)) else None


def is_best_inverted(dtype: np.dtype, n: int) -> bool:
    """Single precision has no room for the probe's margin, and an estimate takes many steps."""
    return dtype.char in "fF" and n <= _LARGEST_INVERTED


def reciprocal(gpu: Gpu, a: DeviceArray, solve: Solver) -> DeviceArray:
    """Each member's or, if all are far above epsilon, a cheaper and higher figure."""
    if is_best_inverted(a.dtype, a.shape[1]):
        return from_solution(gpu, a, solve(identity(gpu, a)))
    rough = if_far_from_singular(gpu, a, solve(probe(gpu, a)))
    return 1 / (norm1(gpu, a) * _inverse_norm(gpu, a, solve)) if rough is None else rough
