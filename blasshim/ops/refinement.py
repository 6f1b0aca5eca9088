"""Solves without pivoting, where a refined solution can be shown to be at least as good.

On the card, the search for pivots takes five sixths of an LU factorisation's time.
"""

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops.matrices import holds

SMALLEST = 1024
_REFINEMENTS = 2
_TERMS = 64


def is_worth_trying(a: DeviceArray, b: DeviceArray) -> bool:
    """Refinement needs digits to spare, and repeats the work for each right-hand side."""
    count, n, columns = b.shape
    return bool(count == 1 and a.dtype.char in "dD" and n >= max(SMALLEST, 8 * columns))


def _residual(gpu: Gpu, a: DeviceArray, x: DeviceArray, b: DeviceArray) -> DeviceArray:
    """Summed in groups, because a long sum with one dominant term rounds by more than the bound."""
    _, n, columns = x.shape
    terms = min(n, max(_TERMS, 8 * columns))  # so the groups' sums fill at most an eighth of `a`
    whole = n - n % terms
    groups = a[0, :, :whole].reshape(n, -1, terms).swapaxes(0, 1)
    sums = gpu.matmul(groups, x[0, :whole].reshape(-1, terms, columns))
    if whole < n:
        gpu.matmul(a[:, :, whole:], x[:, whole:], sums[:1])
    return b - gpu.reduce("total_sum", sums, 0)


def try_solve(gpu: Gpu, a: DeviceArray, b: DeviceArray) -> DeviceArray | None:
    """An exact solution for some `a` and `b` whose every entry is off by rounding alone."""
    factors = gpu.getrf_unpivoted(a)

    def solve(columns: DeviceArray) -> DeviceArray:
        return gpu.trsm(factors, gpu.trsm(factors, columns, lower=True, unit=True), lower=False)

    x, sizes = solve(b), abs(a)
    residual = _residual(gpu, a, x, b)
    for _ in range(_REFINEMENTS):
        if not np.isfinite(gpu.total(residual)):
            break
        x = x + solve(residual)
        residual = _residual(gpu, a, x, b)
        # Oettli and Prager's bound. LAPACK's pivoting only promises the weaker one by norms.
        allowed = 8 * float(np.finfo(a.dtype).eps) * (gpu.matmul(sizes, abs(x)) + abs(b))
        if holds(gpu, abs(residual) <= allowed):
            return x
    return None
