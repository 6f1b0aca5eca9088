"""The routines of scipy.linalg.blas and scipy.linalg.lapack, in their four types.

Each reader takes the routine's dtype, and then the routine's own arguments.
"""

from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np
from scipy.linalg import lapack

from blasshim import ops
from blasshim.hooks.call import Call, no_gpu_routine, operand
from blasshim.hooks.registry import MATRIX, PRODUCT, ROUTINE_DTYPES, SUBSTITUTION, Example, R, hook
from blasshim.hooks.rehearsal import Zeros
from blasshim.ops.job import Job, require

# A substitution can take just microseconds at a size where a factorisation is large.
_GATES = {"gemm": PRODUCT} | dict.fromkeys(("trsm", "trtrs", "getrs", "potrs"), SUBSTITUTION)


def _routine(
    name: str, op: str, prefixes: str = "sdcz", example: Example | None = None
) -> Callable[[R], R]:
    module, _, stem = name.partition(".")

    def install(read: R) -> R:
        for prefix in prefixes:
            bound = MethodType(read, ROUTINE_DTYPES[prefix])
            hook(
                f"scipy.linalg.{module}.{prefix}{stem}",
                op,
                _GATES.get(stem, MATRIX),
                example if prefix == "d" else None,
            )(bound)
        return read

    return install


def _array(value: Any, dtype: np.dtype, may_be_vector: bool = False) -> np.ndarray:
    array = operand(value)
    require(np.can_cast(array.dtype, dtype), "an operand would lose precision")
    require(array.ndim == 2 or (may_be_vector and array.ndim == 1), "an operand is not a matrix")
    return array


def _scalar(value: Any, dtype: np.dtype) -> complex:
    require(np.ndim(value) == 0 and (dtype.kind == "c" or np.isrealobj(value)), "a factor is odd")
    return dtype.type(value).item()


def _require_workspace(lwork: Any, least: int) -> None:
    require(lwork is None or bool(lwork >= least), "it is a workspace query, or lwork is small")


@_routine("blas.gemm", "matmul")
def gemm(
    dtype: np.dtype,
    alpha: Any,
    a: Any,
    b: Any,
    beta: Any = 0,
    c: Any = None,
    trans_a: Any = 0,
    trans_b: Any = 0,
    overwrite_c: Any = 0,
) -> Job:
    a, b, c = _array(a, dtype), _array(b, dtype), None if c is None else _array(c, dtype)
    return ops.matmul.update(
        a.T if trans_a else a,
        b.T if trans_b else b,
        c,
        dtype,
        alpha=_scalar(alpha, dtype),
        beta=_scalar(beta, dtype),
        conjugate=(trans_a == 2, trans_b == 2),
    )


def _rank_update(is_hermitian: bool) -> Callable[..., Job]:
    def read(
        dtype: np.dtype,
        alpha: Any,
        a: Any,
        beta: Any = 0,
        c: Any = None,
        trans: Any = 0,
        lower: Any = 0,
        overwrite_c: Any = 0,
    ) -> Job:
        require(dtype.kind == "f" or trans in (0, 2 if is_hermitian else 1), "trans is invalid")
        a, c = _array(a, dtype), None if c is None else _array(c, dtype)
        alpha, beta = _scalar(alpha, dtype), _scalar(beta, dtype)
        require(alpha != 0, "alpha is zero")
        return ops.matmul.update(
            *((a.T, a) if trans else (a, a.T)),
            c,
            dtype,
            alpha=alpha.real if is_hermitian else alpha,
            beta=beta.real if is_hermitian else beta,
            conjugate=(is_hermitian and bool(trans), is_hermitian and not trans),
            lower=bool(lower),
        )

    return read


_routine("blas.syrk", "matmul")(_rank_update(is_hermitian=False))
_routine("blas.herk", "matmul", "cz")(_rank_update(is_hermitian=True))


@_routine("blas.trsm", "solve_triangular")
def trsm(
    dtype: np.dtype,
    alpha: Any,
    a: Any,
    b: Any,
    side: Any = 0,
    lower: Any = 0,
    trans_a: Any = 0,
    diag: Any = 0,
    overwrite_b: Any = 0,
) -> Job:
    a, b = _array(a, dtype), _array(b, dtype, may_be_vector=not side)
    require(a.shape == (b.shape[1 if side else 0],) * 2, "the shapes do not match")
    return ops.triangular.solve_triangular(
        a,
        b,
        dtype,
        lower=bool(lower),
        trans=trans_a,
        unit=bool(diag),
        alpha=_scalar(alpha, dtype),
        from_right=bool(side),
    )


@_routine("lapack.trtrs", "solve_triangular")
def trtrs(
    dtype: np.dtype,
    a: Any,
    b: Any,
    lower: Any = 0,
    trans: Any = 0,
    unitdiag: Any = 0,
    *,
    overwrite_b: Any = 0,
) -> Job:
    return trsm(dtype, 1, a, b, 0, lower, trans, unitdiag)


@_routine("lapack.gesv", "solve")
def gesv(dtype: np.dtype, a: Any, b: Any, overwrite_a: Any = 0, overwrite_b: Any = 0) -> Job:
    return ops.lu.lu_factor(_array(a, dtype), dtype, _array(b, dtype, may_be_vector=True))


@_routine("lapack.getrf", "lu")
def getrf(dtype: np.dtype, a: Any, overwrite_a: Any = 0) -> Job:
    return ops.lu.lu_factor(_array(a, dtype), dtype)


@_routine("lapack.getrs", "lu_solve")
def getrs(dtype: np.dtype, lu: Any, piv: Any, b: Any, trans: Any = 0, overwrite_b: Any = 0) -> Call:
    swaps = operand(piv)
    job = ops.lu.lu_solve(_array(lu, dtype), swaps, _array(b, dtype, True), dtype, trans)
    return Call(job, rehearsal=((lu, Zeros(swaps), b, trans, overwrite_b), {}))


@_routine("lapack.posv", "solve")
def posv(
    dtype: np.dtype, a: Any, b: Any, lower: Any = 0, overwrite_a: Any = 0, overwrite_b: Any = 0
) -> Job:
    a, b = _array(a, dtype), _array(b, dtype, may_be_vector=True)
    return ops.cholesky.cholesky(a, dtype, lower=bool(lower), clean=False, b=b)


@_routine("lapack.potrf", "cholesky")
def potrf(dtype: np.dtype, a: Any, lower: Any = 0, clean: Any = 1, overwrite_a: Any = 0) -> Job:
    return ops.cholesky.cholesky(_array(a, dtype), dtype, lower=bool(lower), clean=bool(clean))


@_routine("lapack.potrs", "cho_solve")
def potrs(dtype: np.dtype, c: Any, b: Any, lower: Any = 0, overwrite_b: Any = 0) -> Job:
    c, b = _array(c, dtype), _array(b, dtype, may_be_vector=True)
    return ops.cholesky.cho_solve(c, b, dtype, bool(lower))


@_routine("lapack.trtri", "inv", example=lambda make: (make.single().dominant(), 1))
def trtri(dtype: np.dtype, c: Any, lower: Any = 0, unitdiag: Any = 0, overwrite_c: Any = 0) -> Job:
    triangle = _array(c, dtype)
    return ops.factor_inverse.of_triangle(triangle, dtype, lower=bool(lower), unit=bool(unitdiag))


@_routine("lapack.potri", "inv", example=lambda make: (make.single().dominant(), 1))
def potri(dtype: np.dtype, c: Any, lower: Any = 0, overwrite_c: Any = 0) -> Job:
    return ops.factor_inverse.of_definite(_array(c, dtype), dtype, lower=bool(lower))


def _ldl(dtype: np.dtype, a: Any, lower: Any, lwork: Any, b: np.ndarray | None = None) -> Job:
    a = _array(a, dtype)
    _require_workspace(lwork, 1)
    is_blocked = lwork is not None and lwork >= 8 * len(a)
    return ops.ldl.ldl(a, dtype, lower=bool(lower), is_blocked=is_blocked, b=b)


@_routine("lapack.sytrf", "ldl", example=lambda make: (make.single().square(), 0, 64 * make.size))
def sytrf(dtype: np.dtype, a: Any, lower: Any = 0, lwork: Any = None, overwrite_a: Any = 0) -> Job:
    return _ldl(dtype, a, lower, lwork)


@_routine("lapack.sysv", "ldl", example=lambda make: make.system(make.single().square()))
def sysv(
    dtype: np.dtype,
    a: Any,
    b: Any,
    lwork: Any = None,
    lower: Any = 0,
    overwrite_a: Any = 0,
    overwrite_b: Any = 0,
) -> Job:
    return _ldl(dtype, a, lower, lwork, _array(b, dtype, may_be_vector=True))


@_routine("lapack.geqrf", "qr")
def geqrf(dtype: np.dtype, a: Any, lwork: Any = None, overwrite_a: Any = 0) -> Call:
    array = _array(a, dtype)
    _require_workspace(lwork, array.shape[1])

    def with_workspace(_: Any, packed: np.ndarray, tau: np.ndarray) -> list[np.ndarray]:
        work = np.zeros(lwork or 3 * array.shape[1], dtype)
        work[0] = lapack.get_lapack_funcs("geqrf_lwork", dtype=dtype)(*array.shape)[0]
        return [packed, tau, work]

    job = ops.qr.qr(array, dtype, "packed", "tau")
    return Call(job, with_workspace, rehearsal=((a,), {"overwrite_a": overwrite_a}))


@_routine("lapack.gesdd", "svd")
def gesdd(
    dtype: np.dtype,
    a: Any,
    compute_uv: Any = 1,
    full_matrices: Any = 1,
    lwork: Any = None,
    overwrite_a: Any = 0,
) -> Call:
    array = _array(a, dtype)
    _require_workspace(lwork, 3 * min(array.shape))
    job = ops.svd.svd(array, dtype, vectors=bool(compute_uv), full=bool(full_matrices))
    rehearsal = ((a, compute_uv, full_matrices), {"overwrite_a": overwrite_a})
    if compute_uv:
        return Call(job, rehearsal=rehearsal)
    # The values come second, between two placeholders.
    return Call(job, lambda leaves, s: [leaves[0].copy(), s.real.copy()], rehearsal=rehearsal)


@_routine("lapack.heevd", "eigh", "cz")
@_routine("lapack.syevd", "eigh", "sd")
def syevd(
    dtype: np.dtype,
    a: Any,
    compute_v: Any = 1,
    lower: Any = 0,
    lwork: Any = None,
    liwork: Any = None,
    *,
    lrwork: Any = None,
    overwrite_a: Any = 0,
) -> Call:
    array = _array(a, dtype)
    _require_workspace(lwork, len(array) ** 2 if compute_v else len(array))
    job = ops.eigh.eigh(array, dtype, lower=bool(lower), vectors=bool(compute_v))
    # Without vectors, LAPACK leaves its scratch in their place.
    adjust = None if compute_v else lambda _, w: [w, np.zeros(array.shape, dtype, order="F")]
    return Call(job, adjust, rehearsal=((a, compute_v, lower), {"overwrite_a": overwrite_a}))


_routine("lapack.hesv", "hesv", "cz")(no_gpu_routine)
_routine("lapack.hetrf", "hetrf", "cz")(no_gpu_routine)
_routine("lapack.trsyl", "trsyl")(no_gpu_routine)
