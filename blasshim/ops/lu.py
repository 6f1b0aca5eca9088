"""LU factorisation, and the solves and determinants that come from it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from blasshim.device.interface import SOLVE_STACK_SIDE, DeviceArray, Gpu
from blasshim.ops.checks import negligible, require_scaled
from blasshim.ops.job import (
    INDEX,
    Compute,
    Job,
    Result,
    Shape,
    as_columns,
    matrix_job,
    optional_system,
    real_of,
    require,
)
from blasshim.ops.matrices import adjoint, diagonal, holds, holds_for, triangle, unit_lower
from blasshim.ops.triangular import require_invertible, substitute, substitution_job

_SINGULAR = "the matrix is singular to working precision"


class Lu(NamedTuple):
    packed: DeviceArray
    swaps: DeviceArray

    def row_order(self, gpu: Gpu) -> DeviceArray:
        return gpu.row_order(self.swaps, self.packed.shape[1])

    def solve(
        self, gpu: Gpu, b: DeviceArray, trans: int = 0, order: DeviceArray | None = None
    ) -> DeviceArray:
        order = self.row_order(gpu) if order is None else order
        if not trans:
            y = gpu.trsm(self.packed, _gathered(gpu, b, order), lower=True, unit=True)
            return gpu.trsm(self.packed, y, lower=False)
        y = substitute(gpu, self.packed, b, lower=False, trans=trans)
        y = substitute(gpu, self.packed, y, lower=True, trans=trans, unit=True)
        return _scattered(gpu, y, order)


def _flat(gpu: Gpu, order: DeviceArray) -> DeviceArray:
    count, rows = order.shape
    return order[0] if count == 1 else (order + gpu.xp.arange(0, order.size, rows)[:, None]).ravel()


def _gathered(gpu: Gpu, a: DeviceArray, order: DeviceArray) -> DeviceArray:
    """Row `order[i]` of each member as row `i`."""
    return a.reshape(order.size, -1).take(_flat(gpu, order), axis=0).reshape(a.shape)


def _scattered(gpu: Gpu, a: DeviceArray, order: DeviceArray) -> DeviceArray:
    """Row `i` of each member as row `order[i]`."""
    out = gpu.xp.empty((order.size, a.shape[2]), a.dtype)
    out[_flat(gpu, order)] = a.reshape(order.size, -1)
    return out.reshape(a.shape)


def factor(gpu: Gpu, a: DeviceArray, is_returned: bool = False) -> Lu:
    """Factors that the caller will see must be LAPACK's own."""
    require_scaled(gpu, a)
    lu = Lu(*gpu.getrf(a, as_lapack=is_returned))
    pivots = abs(diagonal(lu.packed))
    least = negligible(a) * gpu.reduce("abs_max", pivots, 1)[:, None]
    require(holds(gpu, pivots > least), _SINGULAR)
    return lu


def is_small_stack(a: DeviceArray, columns: int) -> bool:
    return len(a) > 1 and max(a.shape[1], columns) <= SOLVE_STACK_SIDE[a.dtype.kind]


def solve_small(gpu: Gpu, a: DeviceArray, b: DeviceArray, trans: int = 0) -> DeviceArray:
    """Factors a scaled stack anew, which takes less time than reading kept factors."""
    x, pivot_ratios = gpu.solve_small(adjoint(a) if trans else a, b)
    require(holds_for(gpu, pivot_ratios, lambda ratio: ratio > negligible(a)), _SINGULAR)
    return x


def lu_job(
    op: str,
    compute: Compute,
    operands: Sequence[np.ndarray],
    results: Sequence[Result | tuple[Shape, np.dtype]],
    dtype: np.dtype,
    columns: int = 0,
) -> Job:
    """A job that factors its first operand and solves for `columns` right-hand sides."""
    k, n = sorted(operands[0].shape[-2:])
    flops, steps = k * k * (n - k / 3 + 2 * columns), k * (3 if columns else 2.4)
    return matrix_job(
        op, compute, operands, results, dtype, flops=flops, steps=steps, columns=columns or 1
    )


def lu_factor(a: np.ndarray, dtype: np.dtype, b: np.ndarray | None = None) -> Job:
    """The packed factors and the row swaps, and with `b` its solution."""

    def compute(gpu: Gpu, a: DeviceArray, *b: DeviceArray) -> list[DeviceArray]:
        for columns in b:
            require_scaled(gpu, columns)
        lu = factor(gpu, a, is_returned=True)
        return [*lu, *(lu.solve(gpu, columns) for columns in b)]

    sides, solutions, columns = optional_system(b, dtype)
    results = [Result(a.shape[-2:], dtype), Result((min(a.shape[-2:]),), INDEX), *solutions]
    return lu_job("lu", compute, [a, *sides], results, dtype, columns)


def lu_explicit(a: np.ndarray, dtype: np.dtype, permutation: str) -> Job:
    """L and U, after the permutation as a "matrix" or "indices", or with it "applied" to L."""
    m, n = a.shape[-2:]
    k = min(m, n)

    def compute(gpu: Gpu, a: DeviceArray) -> list[DeviceArray]:
        lu = factor(gpu, a, is_returned=True)
        order = lu.row_order(gpu)
        lower = unit_lower(gpu, lu.packed[:, :, :k])
        upper = triangle(gpu, lu.packed[:, :k], False)
        rows = gpu.xp.arange(m)
        if permutation == "applied":
            return [_scattered(gpu, lower, order), upper]
        if permutation == "matrix":
            return [(order[:, None, :] == rows[:, None]).astype(real_of(dtype)), lower, upper]
        positions = gpu.xp.broadcast_to(rows[:, None], (len(a), m, 1))
        return [_scattered(gpu, positions, order), lower, upper]

    leading: dict[str, list[tuple[Shape, np.dtype]]]
    leading = {"matrix": [((m, m), real_of(dtype))], "indices": [((m,), INDEX)], "applied": []}
    results = [*leading[permutation], ((m, k), dtype), ((k, n), dtype)]
    return lu_job("lu", compute, [a], results, dtype)


def lu_solve(
    packed: np.ndarray, swaps: np.ndarray, b: np.ndarray, dtype: np.dtype, trans: int
) -> Job:
    b, trailing = as_columns(b)
    n = packed.shape[-1]
    require(swaps.dtype.kind == "i" and swaps.shape[-1] == n, "the pivots do not fit the factors")
    require(swaps.min() >= 0 and swaps.max() < n, "a pivot index is out of range")

    def compute(
        gpu: Gpu, packed: DeviceArray, b: DeviceArray, swaps: DeviceArray
    ) -> list[DeviceArray]:
        require_scaled(gpu, b)
        require_invertible(gpu, packed)
        return [Lu(packed, swaps[:, 0].real.astype(INDEX)).solve(gpu, b, trans)]

    operands = (packed, b, swaps[..., None, :])
    return substitution_job("lu_solve", compute, operands, trailing, dtype, n, b.shape[-1], 2)


def _signed_diagonal(gpu: Gpu, a: DeviceArray) -> DeviceArray:
    lu = factor(gpu, a)
    pivots = diagonal(lu.packed)
    return gpu.xp.where(lu.swaps == gpu.xp.arange(a.shape[1]), pivots, -pivots)


def determinant_factors(a: np.ndarray, dtype: np.dtype) -> Job:
    """Numbers whose product is the determinant."""
    results = [(a.shape[-1:], dtype)]
    return lu_job("det", lambda gpu, a: [_signed_diagonal(gpu, a)], [a], results, dtype)


def slogdet(a: np.ndarray, dtype: np.dtype) -> Job:
    def compute(gpu: Gpu, a: DeviceArray) -> list[DeviceArray]:
        pivots = _signed_diagonal(gpu, a)
        sizes = abs(pivots)
        return [
            gpu.reduce("total_product", pivots / sizes, 1),
            gpu.reduce("total_sum", gpu.xp.log(sizes), 1),
        ]

    return lu_job("det", compute, [a], [((), dtype), ((), real_of(dtype))], dtype)
