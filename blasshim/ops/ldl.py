"""Bunch and Kaufman's factorisation of a symmetric matrix that need not be definite."""

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops import lu
from blasshim.ops.checks import require_scaled
from blasshim.ops.job import INDEX, Job, Result, matrix_job, optional_system, require
from blasshim.ops.matrices import symmetric


def ldl(
    a: np.ndarray, dtype: np.dtype, *, lower: bool, is_blocked: bool, b: np.ndarray | None = None
) -> Job:
    """LAPACK's packed factors and pivots, and with `b` its solution.

    `is_blocked` is whether the CPU has the workspace for its faster algorithm.
    """
    n = len(a)
    require(n * n < 2**31, "cuSOLVER cannot factor a symmetric matrix of 2^31 elements")

    def compute(gpu: Gpu, a: DeviceArray, *b: DeviceArray) -> list[DeviceArray]:
        for columns in b:
            require_scaled(gpu, columns)
        # An LU takes a tenth of the time, shows a singular matrix and solves at full speed.
        factors = lu.factor(gpu, symmetric(gpu, a, lower))
        return [*gpu.sytrf(a, lower), *(factors.solve(gpu, columns) for columns in b)]

    sides, solutions, columns = optional_system(b, dtype)
    operands, results = [a, *sides], [Result(a.shape, dtype), Result((n,), INDEX), *solutions]
    op, flops = "ldl" if is_blocked else "unblocked ldl", n * n * (n + 2 * columns)
    return matrix_job(
        op, compute, operands, results, dtype, flops=flops, steps=40 * n, columns=columns or 1
    )
