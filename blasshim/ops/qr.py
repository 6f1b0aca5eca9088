"""Householder QR, with LAPACK's signs."""

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops.checks import (
    can_be_squared,
    is_orthonormal,
    is_product,
    require,
    require_scaled_lines,
)
from blasshim.ops.job import Job, Shape, matrix_job
from blasshim.ops.matrices import adjoint, diagonal, identity, transposed, triangle, with_diagonal

INACCURATE = "the GPU's factors failed their accuracy check"


def reflect(gpu: Gpu, a: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    """The packed factors and the reflectors' scales, at any rank."""
    packed, tau = gpu.geqrf(a)
    if can_be_squared(gpu, abs(diagonal(packed)), a.dtype):
        return packed, tau
    # With equal columns, each step leaves rounding errors that are equal columns again, until
    # they underflow, which the card's routines do not survive. Noise in the last bit ends that.
    noise = gpu.xp.sin(gpu.xp.arange(float(a[0].size)) ** 2).reshape(a.shape[1:])
    return gpu.geqrf(a + (a * (noise * float(np.finfo(a.dtype).eps) * 2)).astype(a.dtype))


def form_q(gpu: Gpu, packed: DeviceArray, tau: DeviceArray, columns: int) -> DeviceArray:
    count, k = tau.shape
    if count == 1 or k > 100 * count:
        return gpu.orgqr(packed, tau, columns)
    # No batched orgqr exists. Q = I - V T V^H, and T's inverse is read off V^H V.
    is_used = (tau != 0)[:, None, :]
    v = with_diagonal(gpu, triangle(gpu, packed[:, :, :k], True), packed.dtype.type(1)) * is_used
    scales = 1 / gpu.xp.where(is_used, tau[:, None, :], packed.dtype.type(1))
    inverse_t = with_diagonal(gpu, gpu.matmul(adjoint(v), v), scales)
    reflected = gpu.matmul(v, gpu.trsm(inverse_t, adjoint(v[:, :columns]), lower=False))
    return identity(gpu, reflected) - reflected


def householder(gpu: Gpu, a: DeviceArray, columns: int) -> tuple[DeviceArray, DeviceArray]:
    """The first `columns` columns of Q, and R without its zero rows."""
    packed, tau = reflect(gpu, a)
    return form_q(gpu, packed, tau, columns), triangle(gpu, packed[:, : tau.shape[1]], False)


def qr(a: np.ndarray, dtype: np.dtype, *wanted: str, full: bool = False) -> Job:
    """The `wanted` of "q", "r", "tau", "packed" and "packed.T". If `full`, Q is square."""
    m, n = a.shape[-2:]
    k = min(m, n)
    inner = m if full else k

    def compute(gpu: Gpu, a: DeviceArray) -> list[DeviceArray]:
        require_scaled_lines(gpu, a)
        packed, tau = reflect(gpu, a)
        q = form_q(gpu, packed, tau, inner if "q" in wanted else k)
        r = triangle(gpu, packed[:, :inner], False)
        require(is_orthonormal(gpu, q) and is_product(gpu, a, q[:, :, :k], r[:, :k]), INACCURATE)
        parts = {"q": q, "r": r, "tau": tau, "packed": packed, "packed.T": transposed(packed)}
        return [parts[name] for name in wanted]

    shapes: dict[str, Shape]
    shapes = {"q": (m, inner), "r": (inner, n), "tau": (k,), "packed": (m, n), "packed.T": (n, m)}
    flops = 2 * k * k * (max(m, n) - k / 3)
    if "q" in wanted:
        flops += 2 * k * (2 * m * inner - (m + inner) * k + 2 * k * k / 3)
    results = [(shapes[name], dtype) for name in wanted]
    steps = k * (4 + m / 2000)
    return matrix_job("qr", compute, [a], results, dtype, flops=flops, steps=steps, scratch=4)
