"""Triangular systems."""

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops.checks import require_scaled
from blasshim.ops.job import Compute, Job, as_columns, matrix_job, require
from blasshim.ops.matrices import conjugated, diagonal, holds, transposed

UNCHECKED = "unchecked "
"""Marks the timings without `check_finite`, which for few columns is most of the CPU's time."""


def substitute(
    gpu: Gpu, t: DeviceArray, b: DeviceArray, *, lower: bool, trans: int = 0, unit: bool = False
) -> DeviceArray:
    """Solve with one triangle of `t` (trans 0), its transpose (1) or its adjoint (2)."""
    if trans:
        t, lower = transposed(t), not lower
    if trans == 2:  # conjugating the right-hand sides spares a copy of the matrix
        return conjugated(gpu.trsm(t, conjugated(b), lower=lower, unit=unit))
    return gpu.trsm(t, b, lower=lower, unit=unit)


def require_invertible(gpu: Gpu, t: DeviceArray) -> None:
    # Smaller than this, its reciprocal could overflow where LAPACK's division does not.
    least = float(np.finfo(t.dtype).tiny) ** 0.5
    is_clear = holds(gpu, abs(diagonal(t)) > least)
    require(is_clear, "the triangle has a zero or tiny entry on its diagonal")


def solve_triangular(
    t: np.ndarray,
    b: np.ndarray,
    dtype: np.dtype,
    *,
    lower: bool,
    trans: int,
    unit: bool,
    alpha: complex = 1,
    from_right: bool = False,
) -> Job:
    """Solve `op(t) x = alpha b` or, from the right, `x op(t) = alpha b`."""
    b, trailing = as_columns(b)

    def compute(gpu: Gpu, t: DeviceArray, b: DeviceArray) -> list[DeviceArray]:
        b = b if alpha == 1 else b * alpha
        require_scaled(gpu, b)
        if not unit:
            require_invertible(gpu, t)
        if from_right:
            t, b = transposed(t), transposed(b)
        x = substitute(gpu, t, b, lower=lower != from_right, trans=trans, unit=unit)
        return [transposed(x) if from_right else x]

    n, columns = t.shape[-1], b.shape[-2 if from_right else -1]
    op = UNCHECKED + "solve_triangular"
    job = substitution_job(op, compute, (t, b), trailing, dtype, n, columns, 1)
    return job._replace(reads_lower=lower)


def substitution_job(
    op: str,
    compute: Compute,
    operands: tuple[np.ndarray, ...],
    trailing: tuple[int, ...],
    dtype: np.dtype,
    n: int,
    columns: int,
    sweeps: int,
) -> Job:
    """A job that sweeps through triangles of its first operand for the columns of its second."""
    return matrix_job(
        op,
        compute,
        operands,
        [((operands[1].shape[-2], *trailing), dtype)],
        dtype,
        flops=sweeps * n * n * columns,
        steps=sweeps * n * 0.07 * min(columns, 4),
        columns=columns,
        scratch=1.2,
    )
