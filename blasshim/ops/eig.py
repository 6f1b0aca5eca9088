"""The general eigenproblem."""

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops.checks import is_rounding_error, require, require_scaled_columns
from blasshim.ops.eigh import INACCURATE
from blasshim.ops.job import Job, Shape, complex_of, matrix_job
from blasshim.ops.matrices import diagonal, probe, squared_norms

# cuSOLVER has no batched geev, and a loop over many small matrices always loses to the CPU.
_LONGEST_LOOP = 64
_LARGE_MEMBER = 128
_IMBALANCE = 1e4


def _require_balanced(a: DeviceArray) -> None:
    """LAPACK balances rows against columns first, which matters where they differ greatly."""
    rows, columns = abs(a).sum(2), abs(a).sum(1)
    is_even = (rows < _IMBALANCE * columns) & (columns < _IMBALANCE * rows)
    require(is_even | (rows == 0) | (columns == 0), "the matrix is badly balanced")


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
        require_scaled_columns(gpu, a)
        _require_balanced(a)
        w, v, info = gpu.geev(a, vectors)
        require(info == 0, "the GPU's eigenvalue iteration did not converge")
        if vectors:
            v = v if dtype.kind == "c" else _unpacked(gpu, w, v)
            z = probe(gpu, v)
            error = gpu.matmul(gpu.cast(a, v.dtype), gpu.matmul(v, z))
            error -= gpu.matmul(v, w[:, :, None] * z)
        else:
            error = (w - diagonal(a)).sum(1)[:, None, None]
        require(is_rounding_error(error, n * squared_norms(a), n), INACCURATE)
        return [w, v] if vectors else [w]

    require(
        a.size <= _LONGEST_LOOP * n * n or n >= _LARGE_MEMBER,
        "no GPU routine takes a stack of many small general eigenproblems",
    )
    results: list[tuple[Shape, np.dtype]] = [((n,), complex_of(dtype)), ((n, n), complex_of(dtype))]
    return matrix_job(
        "eig" if vectors else "eigvals",
        compute,
        [a],
        results[: 1 + vectors],
        dtype,
        flops=(40 if vectors else 25) * n**3,
        steps=300 * n,
        scratch=6,
        has_fixed_route=True,
    )
