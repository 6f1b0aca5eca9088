"""The matrix exponential, by Al-Mohy and Higham's scaling and squaring (2009) at degree 13."""

from math import factorial

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops import lu
from blasshim.ops.checks import require_scaled
from blasshim.ops.job import Job, double_of, matrix_job, require
from blasshim.ops.matrices import diagonal, fetched, holds, identity, norm1, triangle, with_diagonal
from blasshim.ops.patterns import apparent_pattern

_DEGREE = 13
_PADE = [
    factorial(2 * _DEGREE - k) * factorial(_DEGREE)
    / (factorial(2 * _DEGREE) * factorial(k) * factorial(_DEGREE - k))
    for k in range(_DEGREE + 1)
]  # fmt: skip
_LARGEST_NORM = 4.25
_LEADING_ERROR = factorial(_DEGREE) ** 2 / (factorial(2 * _DEGREE) * factorial(2 * _DEGREE + 1))


def _halvings(gpu: Gpu, a: DeviceArray, a4: DeviceArray, a6: DeviceArray) -> DeviceArray:
    """How often to halve each member. Norms of powers avoid halving a non-normal one too often."""
    xp = gpu.xp
    d6 = norm1(gpu, a6) ** (1 / 6)
    d8, d10 = norm1(gpu, gpu.matmul(a4, a4)) ** (1 / 8), norm1(gpu, gpu.matmul(a4, a6)) ** (1 / 10)
    growth = xp.minimum(xp.maximum(d6, d8), xp.maximum(d8, d10))
    by_growth = xp.log2(growth / _LARGEST_NORM)
    # The approximant's leading error term, without cancellation, must also be rounding error.
    size = xp.maximum(norm1(gpu, a), 1e-300)
    magnitudes = abs(a) / size[:, None, None]
    row = xp.ones((len(a), 1, a.shape[1]))
    for _ in range(2 * _DEGREE + 1):
        row = gpu.matmul(row, magnitudes)
    relative_error = xp.log2(gpu.reduce("abs_max", row) * (_LEADING_ERROR * 2.0**53))
    by_error = xp.log2(size) + relative_error / (2 * _DEGREE)
    return xp.ceil(xp.maximum(xp.maximum(by_growth, by_error), 0))


def _pade(
    gpu: Gpu, a: DeviceArray, a2: DeviceArray, a4: DeviceArray, a6: DeviceArray
) -> DeviceArray:
    def even_polynomial(c: list[float]) -> DeviceArray:
        high = gpu.matmul(a6, c[6] * a6 + c[5] * a4 + c[4] * a2)
        return high + c[3] * a6 + c[2] * a4 + c[1] * a2 + c[0] * identity(gpu, a)

    odd, even = gpu.matmul(a, even_polynomial(_PADE[1::2])), even_polynomial(_PADE[::2])
    return identity(gpu, a) + lu.Lu(*gpu.getrf(even - odd)).solve(gpu, 2 * odd)


def _compute(gpu: Gpu, a: DeviceArray) -> list[DeviceArray]:
    xp = gpu.xp
    require_scaled(gpu, a)
    a2 = gpu.matmul(a, a)
    a4 = gpu.matmul(a2, a2)
    a6 = gpu.matmul(a4, a2)
    halvings = _halvings(gpu, a, a4, a6)[:, None, None]
    most = fetched(gpu, halvings).max()
    require(most < 64, "the matrix's norm is extremely large")
    step = 0.5**halvings
    x = _pade(gpu, a * step, a2 * step**2, a4 * step**4, a6 * step**6)
    # A triangle's exponential is a triangle, with a diagonal that is known exactly.
    lower, upper = (
        gpu.reduce("abs_max", triangle(gpu, a, side) != a) == 0 for side in (True, False)
    )
    is_triangle = (lower | upper)[:, None, None]
    has_triangles = not holds(gpu, ~is_triangle)
    if has_triangles:
        x = xp.where(lower[:, None, None], triangle(gpu, x, True), x)
    for left in range(int(most), -1, -1):
        if has_triangles:
            exact = xp.exp(diagonal(a)[:, None, :] * xp.maximum(step, 0.5**left))
            x = xp.where(is_triangle, with_diagonal(gpu, x, exact), x)
        if left:
            x = xp.where(halvings >= left, gpu.matmul(x, x), x)
    return [x]


def expm(a: np.ndarray, dtype: np.dtype) -> Job:
    n = a.shape[-1]
    return matrix_job(
        "diagonal expm" if apparent_pattern(a) == "diagonal" else "expm",
        _compute,
        [a],
        [((n, n), dtype)],
        double_of(dtype),
        flops=22 * n**3,
        steps=1500 + 3 * n,
        scratch=8,
    )
