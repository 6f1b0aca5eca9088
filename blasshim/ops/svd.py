"""The singular value decomposition, from a Hermitian eigenproblem.

Eigenvectors V make the columns of A V nearly orthogonal. In A V = Q R, the leading rows of R are
then diagonal to rounding: those singular values are final, and the rest of R is a smaller
problem of the same kind. Since R is measured, the result is backward stable at any rank.

V comes from A^H A where that resolves most singular values, and else from the polar factor,
which costs twice as much and resolves them all. All of it runs in double precision.
"""

from math import prod

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops import eigh, polar
from blasshim.ops.checks import is_orthonormal, is_product, require_scaled_lines
from blasshim.ops.job import Compute, Job, Shape, double_of, matrix_job, real_of, require
from blasshim.ops.matrices import (
    adjoint,
    diagonal,
    fetched,
    holds,
    probe,
    transposed,
    triangle,
    with_diagonal,
)
from blasshim.ops.qr import INACCURATE, householder, if_nearly_orthogonal, reflect

Factors = tuple[DeviceArray, DeviceArray, DeviceArray]
"""U, the singular values and V (not its adjoint)."""

_EPSILON = float(np.finfo(float).eps)
# A^H A resolves eigenvalues down to this share of its norm.
_RESOLUTION = 1e-8
_UNRESOLVED_SHARE = 0.3
# Up to this angle, a second-order rotation is orthogonal to rounding.
_SMALL_ANGLE = 2e-6


def _is_mostly_resolved(gpu: Gpu, gram: DeviceArray) -> bool:
    """Counts the eigenvalues below a shift by a stochastic trace of the shifted inverse."""
    shift = _RESOLUTION * gpu.reduce("square_sum", gram) ** 0.5 + 1e-200
    factor, _ = gpu.potrf(with_diagonal(gpu, gram, gram + shift[:, None, None]))
    below = shift * gpu.reduce("square_sum", gpu.trsm(factor, probe(gpu, gram), lower=True))
    return bool(fetched(gpu, below).mean() < _UNRESOLVED_SHARE * gram.shape[1] / 2)


def _descending_vectors(gpu: Gpu, a: DeviceArray) -> DeviceArray:
    _, v, info = gpu.syevd(-a, True)
    eigh.require_converged(gpu, info)
    return v / gpu.reduce("square_sum", v, 1)[:, None, :] ** 0.5  # their lengths scale the values


def _refined(gpu: Gpu, a: DeviceArray, v: DeviceArray) -> DeviceArray:
    """V after one simultaneous Jacobi step, which undoes most of what squaring A lost."""
    b = gpu.matmul(a, v)
    gram = gpu.matmul(adjoint(b), b)
    squares = diagonal(gram).real
    gaps = squares[:, None, :] - squares[:, :, None]
    angles = triangle(gpu, gpu.xp.where(abs(gram) < _SMALL_ANGLE * abs(gaps), gram / gaps, 0), True)
    angles = angles - adjoint(angles)
    return v + gpu.matmul(v, angles + gpu.matmul(angles, angles) / 2)


def _final_rows(gpu: Gpu, r: DeviceArray, tolerance: DeviceArray) -> int:
    """How many leading rows of R are diagonal to within `tolerance`, in every member."""
    beside = gpu.reduce("square_sum", with_diagonal(gpu, r, r.dtype.type(0)), 2) ** 0.5
    is_open = fetched(gpu, beside > tolerance[:, None]).any(0)
    return int(is_open.argmax()) if is_open.any() else r.shape[1]


def _tall(
    gpu: Gpu, a: DeviceArray, columns: int, tolerance: DeviceArray | None, may_square: bool
) -> Factors:
    """Unsorted factors with `columns` columns of U; the values may have any sign or phase."""
    xp, (_, m, n) = gpu.xp, a.shape
    scale = gpu.reduce("abs_max", a)
    scale = xp.where(scale > 0, scale, 1)
    a = a / scale[:, None, None]
    gram = gpu.matmul(adjoint(a), a)
    squares = may_square and _is_mostly_resolved(gpu, gram)
    if squares:
        v = _refined(gpu, a, _descending_vectors(gpu, gram))
    else:
        square = a if m == n else triangle(gpu, reflect(gpu, a)[0][:, :n], False)
        bound = xp.maximum(gpu.reduce("square_sum", gram) ** 0.25, 1)[:, None, None]
        v = _descending_vectors(gpu, polar.hermitian_factor(gpu, square / bound))
    del gram
    b = gpu.matmul(a, v)
    u, r = (columns == n and if_nearly_orthogonal(gpu, b)) or householder(gpu, b, columns)
    del b
    r = r * scale[:, None, None]
    values = diagonal(r).copy()
    if tolerance is None:
        tolerance = _EPSILON * (3 + n**0.5 / 2) * gpu.reduce("abs_max", values, 1)
    final = _final_rows(gpu, r, tolerance) if squares else n
    if final < n:
        rest = _tall(gpu, r[:, final:, final:], n - final, tolerance, may_square=final > n // 2)
        u[:, :, final:n] = gpu.matmul(u[:, :, final:n], rest[0])
        values[:, final:] = rest[1]
        v[:, :, final:] = gpu.matmul(v[:, :, final:], rest[2])
    return u, values, v


def decompose(gpu: Gpu, a: DeviceArray, full: bool = False) -> Factors:
    """Checked factors, with the singular values in descending order."""
    xp, (_, m, n) = gpu.xp, a.shape
    if m < n:
        v, s, u = decompose(gpu, adjoint(a), full)
        return u, s, v
    require_scaled_lines(gpu, a, axes=(1, 2))
    u, values, v = _tall(gpu, a, m if full else n, None, may_square=True)
    s = abs(values)
    v = v * xp.where(s > 0, values / s, 1).conj()[:, None, :]
    if not holds(gpu, s[:, 1:] <= s[:, :-1]):
        order = xp.argsort(-s, axis=1)
        s = xp.take_along_axis(s, order, 1)
        u[:, :, :n] = xp.take_along_axis(u[:, :, :n], order[:, None, :], 2)
        v = xp.take_along_axis(v, order[:, None, :], 2)
    is_unitary = is_orthonormal(gpu, u) and is_orthonormal(gpu, v)
    require(is_unitary and is_product(gpu, a, u[:, :, :n], s[:, :, None] * adjoint(v)), INACCURATE)
    return u, s, v


def _standard_phases(gpu: Gpu, v: DeviceArray) -> DeviceArray:
    """The factors that make a weighted sum of each column positive.

    The signs that the routines leave depend on rounding, and on how many columns U has.
    """
    sums = gpu.matmul(transposed(gpu.cast(abs(probe(gpu, transposed(v))), v.dtype)), v)
    return gpu.xp.where(sums != 0, abs(sums) / sums, 1)


def svd_job(
    op: str,
    compute: Compute,
    operands: list[np.ndarray],
    results: list[tuple[Shape, np.dtype]],
    dtype: np.dtype,
    extra_flops: float = 0,
) -> Job:
    """A job that decomposes its first operand."""
    k, m = sorted(operands[0].shape[-2:])
    require(k <= eigh.LARGEST, f"cuSOLVER's eigensolver is unreliable beyond size {eigh.LARGEST}")
    flops, steps = k * k * (6 * m + 14 * k) + extra_flops, 1500 + 12 * k + k * k / 200
    # At full rank, it needs this many copies of the matrix and of its shorter side's square.
    copies = 5.5 * m * k + 7 * k * k
    if operands[0].ndim > 2:  # smaller chunks leave room for low rank; one matrix can only try
        copies *= 1.6
    others = sum(prod(x.shape[-2:]) for x in operands[1:]) + sum(prod(x) for x, _ in results)
    scratch = max(3, copies / (m * k + others))
    return matrix_job(
        op, compute, operands, results, double_of(dtype), flops=flops, steps=steps, scratch=scratch
    )


def svd(a: np.ndarray, dtype: np.dtype, *, vectors: bool, full: bool) -> Job:
    m, n = a.shape[-2:]
    k = min(m, n)
    if not vectors:
        results: list[tuple[Shape, np.dtype]] = [((k,), real_of(dtype))]
        return svd_job("svdvals", lambda gpu, a: [decompose(gpu, a)[1]], [a], results, dtype)

    def compute(gpu: Gpu, a: DeviceArray) -> list[DeviceArray]:
        u, s, v = decompose(gpu, a, full)
        phases = _standard_phases(gpu, v[:, :, :k])
        u[:, :, :k] *= phases
        v[:, :, :k] *= phases
        return [u, s, adjoint(v)]

    u_shape, vh_shape = ((m, m), (n, n)) if full else ((m, k), (k, n))
    results = [(u_shape, dtype), ((k,), real_of(dtype)), (vh_shape, dtype)]
    completion = 4 * m * n * (max(m, n) - k) if full else 0
    thin = svd(a, dtype, vectors=True, full=False) if completion else None
    job = svd_job("svd", compute, [a], results, dtype, completion)
    return job._replace(has_fixed_route=True, agrees_with=thin)
