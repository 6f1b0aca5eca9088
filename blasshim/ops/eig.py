"""The general eigenproblem."""

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu, is_eig_batched
from blasshim.ops.checks import is_rounding_error, norms, require_scaled_lines
from blasshim.ops.eigh import INACCURATE, require_converged
from blasshim.ops.job import Job, Shape, complex_of, double_of, matrix_job, require
from blasshim.ops.matrices import diagonal, holds, probe

_IMBALANCE = 1e4


def _require_balanced(gpu: Gpu, a: DeviceArray, columns: DeviceArray) -> None:
    """LAPACK balances rows against columns first, which matters where they differ greatly."""
    rows = gpu.reduce("abs_sum", a, 2)
    is_even = (rows < _IMBALANCE * columns) & (columns < _IMBALANCE * rows)
    require(holds(gpu, is_even | (rows == 0) | (columns == 0)), "the matrix is badly balanced")


def _unpacked(gpu: Gpu, w: DeviceArray, v: DeviceArray) -> DeviceArray:
    """Complex vectors from a real matrix's pairs of real and imaginary columns."""
    xp, side = gpu.xp, w.imag[:, None, :]
    out = xp.empty(v.shape, w.dtype)
    out.real = xp.where(side < 0, xp.roll(v, 1, axis=2), v)
    out.imag = xp.where(side > 0, xp.roll(v, -1, axis=2), xp.where(side < 0, -v, 0))
    return out


def eig(a: np.ndarray, dtype: np.dtype, vectors: bool) -> Job:
    """Complex eigenvalues, and complex right vectors if asked for."""
    n = a.shape[-1]

    def compute(gpu: Gpu, a: DeviceArray) -> list[DeviceArray]:
        _require_balanced(gpu, a, require_scaled_lines(gpu, a))
        w, v, info = gpu.geev(a, vectors)
        require_converged(gpu, info)
        if vectors:
            v = v if dtype.kind == "c" else _unpacked(gpu, w, v)
            z = probe(gpu, v)
            error = gpu.matmul(gpu.cast(a, v.dtype), gpu.matmul(v, z))
            error -= gpu.matmul(v, w[:, :, None] * z)
        else:
            error = gpu.reduce("total_sum", w - diagonal(a), 1)[:, None, None]
        require(is_rounding_error(norms(gpu, error), n**0.5 * norms(gpu, a), a), INACCURATE)
        return [w, v] if vectors else [w]

    is_batched = is_eig_batched(a.size // n**2, n)
    results: list[tuple[Shape, np.dtype]] = [((n,), complex_of(dtype)), ((n, n), complex_of(dtype))]
    return matrix_job(
        "eig" if vectors else "eigvals",
        compute,
        [a],
        results[: 1 + vectors],
        double_of(dtype) if is_batched else dtype,
        flops=(40 if vectors else 25) * n**3,
        steps=6 * n * n if is_batched else 300 * n,
        scratch=7,
        has_fixed_route=True,
    )
