"""Cholesky factorisation, and solves with its factor."""

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops.checks import negligible, require_scaled
from blasshim.ops.job import Job, Result, as_columns, matrix_job, optional_system, require
from blasshim.ops.matrices import adjoint, diagonal, fetched, hermitian, holds, spliced
from blasshim.ops.triangular import UNCHECKED, require_invertible, substitute, substitution_job

INDEFINITE = "the matrix is not positive definite to working precision"


def try_factor(gpu: Gpu, a: DeviceArray) -> DeviceArray | None:
    """The lower factor, with anything above it, unless a member is not clearly definite."""
    factor, info = gpu.potrf(a)
    is_clear = diagonal(factor).real ** 2 > negligible(a) * diagonal(a).real
    return factor if holds(gpu, is_clear) and not fetched(gpu, info).any() else None


def solve_with(gpu: Gpu, factor: DeviceArray, b: DeviceArray, lower: bool = True) -> DeviceArray:
    y = substitute(gpu, factor, b, lower=lower, trans=0 if lower else 2)
    return substitute(gpu, factor, y, lower=lower, trans=2 if lower else 0)


def cholesky(
    a: np.ndarray, dtype: np.dtype, *, lower: bool, clean: bool = True, b: np.ndarray | None = None
) -> Job:
    """The factor, beside zeros or else beside what was there, and with `b` its solution."""

    def compute(gpu: Gpu, a: DeviceArray, *b: DeviceArray) -> list[DeviceArray]:
        full = hermitian(gpu, a, lower)
        for operand in (full, *b):
            require_scaled(gpu, operand)
        factor = try_factor(gpu, full)
        require(factor is not None, INDEFINITE)
        del full
        solutions = [solve_with(gpu, factor, columns) for columns in b]
        factor = factor if lower else adjoint(factor)
        return [spliced(gpu, factor, dtype.type(0) if clean else a, lower), *solutions]

    n, side = a.shape[-1], lower if clean else None
    sides, solutions, columns = optional_system(b, dtype)
    operands, results = [a, *sides], [Result(a.shape[-2:], dtype, lower=side), *solutions]
    flops = n * n * (n / 3 + 2 * columns)
    job = matrix_job("cholesky", compute, operands, results, dtype, flops=flops, steps=0.45 * n)
    return job._replace(reads_lower=side)


def cho_solve(factor: np.ndarray, b: np.ndarray, dtype: np.dtype, lower: bool) -> Job:
    b, trailing = as_columns(b)

    def compute(gpu: Gpu, factor: DeviceArray, b: DeviceArray) -> list[DeviceArray]:
        require_scaled(gpu, b)
        require_invertible(gpu, factor)
        return [solve_with(gpu, factor, b, lower)]

    op, n = UNCHECKED + "cho_solve", factor.shape[-1]
    job = substitution_job(op, compute, (factor, b), trailing, dtype, n, b.shape[-1], 2)
    return job._replace(reads_lower=lower)
