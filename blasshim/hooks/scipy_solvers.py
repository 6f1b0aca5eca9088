"""scipy.linalg's linear systems, with their factorisations."""

import sys
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
import scipy

from blasshim import ops
from blasshim.hooks import results
from blasshim.hooks.call import Call, common_dtype, matrix, operand
from blasshim.hooks.registry import hook
from blasshim.hooks.rehearsal import Zeros
from blasshim.ops.job import Decline, Job, double_of, require

# SciPy 1.18 changed three conventions that depend on values, so no rehearsal shows them.
IS_1_18 = tuple(map(int, scipy.__version__.split(".")[:2])) >= (1, 18)

_STRUCTURES: dict[Any, str] = {
    None: "unknown",
    **dict.fromkeys(("gen", "general"), "general"),
    **dict.fromkeys(("pos", "positive definite"), "definite"),
    **dict.fromkeys(("her", "hermitian"), "hermitian"),
    **dict.fromkeys(("sym", "symmetric"), "symmetric"),
    **dict.fromkeys(("upper triangular", "lower triangular"), "triangular"),
}
_TRANS = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


def checked(job: Job, check_finite: Any) -> Job:
    if not check_finite:
        return job
    work = job.work._replace(op=job.work.op.removeprefix(ops.triangular.UNCHECKED))
    return job._replace(work=work, checks_finite=True)


def indexable(job: Job) -> Job:
    """SciPy's `svd` raises beyond LAPACK's 32-bit indices, where a large card could answer."""
    stack_axes = job.operands[0].ndim - 2
    largest = max(prod(result.shape[stack_axes:]) for result in job.results)
    require(largest < 2**31, "SciPy refuses singular vectors of 2^31 elements")
    return job


def _proper_matrix(value: Any) -> np.ndarray:
    a = matrix(value)
    require(a.shape[-2:] != (1, 1), "SciPy treats a 1 x 1 matrix as a scalar")
    return a


def _solve(a: Any, b: Any, assume_a: Any, lower: Any, transposed: Any, check_finite: Any) -> Call:
    a = _proper_matrix(a)
    dtype = common_dtype(a) if b is None else common_dtype(a, b)
    if assume_a not in _STRUCTURES:
        raise Decline(f"no GPU routine exists for assume_a={assume_a!r}")
    kind = _STRUCTURES[assume_a]
    kind = "hermitian" if kind == "symmetric" and dtype.kind == "f" else kind
    lower = assume_a == "lower triangular" if kind == "triangular" else bool(lower)
    structure = ops.solve.Structure(kind, lower and kind != "general")
    job = ops.solve.solve(a, b, dtype, structure, transpose=bool(transposed), with_condition=True)
    emit = sys.modules["scipy.linalg._basic"]._format_emit_errors_warnings

    def warning(_: np.ndarray, rcond: np.ndarray) -> Callable[[], object] | None:
        flags = {"is_singular": False, "is_ill_conditioned": True, "lapack_info": 0}
        low = rcond[rcond < np.finfo(dtype).eps].tolist()
        return partial(emit, [{**flags, "rcond": value} for value in low]) if low else None

    return Call(checked(job, check_finite), notice=warning)


@hook(
    "scipy.linalg.solve", "solve", example=lambda make: make.system(make.patterned(make.dominant()))
)
def solve(
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> Call:
    return _solve(a, operand(b), assume_a, lower, transposed, check_finite)


@hook("scipy.linalg.inv", "inv", example=lambda make: (make.patterned(make.dominant()),))
def inv(
    a: Any,
    overwrite_a: Any = False,
    check_finite: Any = True,
    *,
    assume_a: Any = None,
    lower: Any = False,
) -> Call:
    return _solve(a, None, assume_a, lower, False, check_finite)


@hook("scipy.linalg.det", "det", example=lambda make: (make.contraction(),))
def det(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Call:
    a = _proper_matrix(a)
    dtype = common_dtype(a)

    def product(_: Any, factors: np.ndarray) -> list[np.ndarray]:
        with np.errstate(all="ignore"):  # SciPy overflows silently
            value = factors.prod(-1, dtype if IS_1_18 else None)
        require(not np.isnan(value).any(), "the complex determinant overflows")
        return [np.asarray(value, double_of(dtype))]

    return Call(ops.lu.determinant_factors(a, dtype), product)


@hook("scipy.linalg.lu", "lu")
def lu(
    a: Any,
    permute_l: Any = False,
    overwrite_a: Any = False,
    check_finite: Any = True,
    p_indices: Any = False,
) -> Job:
    a = _proper_matrix(a)
    permutation = "applied" if permute_l else "indices" if p_indices else "matrix"
    return ops.lu.lu_explicit(a, common_dtype(a), permutation)


@hook("scipy.linalg.lu_factor", "lu", example=lambda make: (make.square(),))
def lu_factor(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Job:
    a = matrix(a)
    return ops.lu.lu_factor(a, common_dtype(a))


def _lu_example(make: Any) -> tuple[Any, ...]:
    packed = make._replace(order="F").dominant()
    if not make.is_blank:
        packed /= 4 * packed.shape[-1] ** 0.5  # else solving with the unit triangle overflows
    return (packed, np.zeros(packed.shape[:-1], np.int32)), make.columns(packed)


@hook("scipy.linalg.lu_solve", "lu_solve", example=_lu_example)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: Any = False, check_finite: Any = True
) -> Call:
    packed, swaps, columns = matrix(lu_and_piv[0]), operand(lu_and_piv[1]), operand(b)
    job = ops.lu.lu_solve(packed, swaps, columns, common_dtype(packed, columns), _TRANS[trans])
    return Call(job, rehearsal=(((packed, Zeros(swaps)), b, trans, overwrite_b), {}))


@hook("scipy.linalg.cholesky", "cholesky", example=lambda make: (make.dominant(),))
def cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Job:
    a = matrix(a)
    return checked(ops.cholesky.cholesky(a, common_dtype(a), lower=bool(lower)), check_finite)


@hook("scipy.linalg.cho_factor", "cholesky")
def cho_factor(
    a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True
) -> Call:
    a = matrix(a)
    is_in_place = overwrite_a and a.ndim == 2 and a.flags.forc and a.dtype.kind in "fc"
    clean = IS_1_18 and not is_in_place
    job = ops.cholesky.cholesky(a, common_dtype(a), lower=bool(lower), clean=clean)

    def with_side(rehearsed: list[Any], factor: np.ndarray) -> list[Any]:
        is_array = isinstance(rehearsed[1], np.ndarray)
        return [factor, np.full(a.shape[:-2], lower) if is_array else lower]

    return Call(checked(job, check_finite), with_side)


def _cho_example(make: Any) -> tuple[Any, ...]:
    factor, b = make.system(make.dominant())
    return (factor, True), b, False, make.check_finite


@hook("scipy.linalg.cho_solve", "cho_solve", example=_cho_example)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Call:
    factor, columns, sides = matrix(c_and_lower[0]), operand(b), np.asarray(c_and_lower[1])
    lower = bool(sides.flat[0])  # cho_factor gives one for each member of a stack
    job = ops.cholesky.cho_solve(factor, columns, common_dtype(factor, columns), lower)
    return Call(checked(job, check_finite), rehearsal=(((factor, lower), b, overwrite_b), {}))


def _triangular_example(make: Any) -> tuple[Any, ...]:
    return *make.system(make.dominant()), 0, False, False, False, make.check_finite


@hook("scipy.linalg.solve_triangular", "solve_triangular", example=_triangular_example)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Job:
    a, b = matrix(a), operand(b)
    job = ops.triangular.solve_triangular(
        a, b, common_dtype(a, b), lower=bool(lower), trans=_TRANS[trans], unit=bool(unit_diagonal)
    )
    return checked(job, check_finite)


@hook("scipy.linalg.lstsq", "lstsq", example=lambda make: make.system(make.matrix()))
def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    lapack_driver: Any = None,
) -> Call:
    a, b = matrix(a), operand(b)
    dtype, (m, n) = common_dtype(a, b), a.shape[-2:]
    driver = lapack_driver or scipy.linalg.lstsq.default_lapack_driver
    require(driver != "gelsy", "no GPU routine exists for gelsy's pivoted QR")
    rtol = float(np.finfo(dtype).eps if cond is None else cond)
    require(driver == "gelsd" or 0 < rtol < 1, "gelss has its own rule for this cutoff")

    def adjust(_: Any, x: Any, residuals: Any, rank: Any, s: Any) -> list[Any]:
        if IS_1_18 and m > n:
            residuals[rank < n] = np.nan
        else:
            is_even = m <= n or (rank == n).all() or (rank < n).all()
            require(is_even, "the stack's residuals differ in shape")
            kept = results.residuals_at_full_rank(a, residuals, rank)
            residuals = kept if kept.size else kept.astype(x.dtype)
        return [x, residuals, rank, s]

    return Call(ops.least_squares.lstsq(a, b, dtype, rtol), adjust)


def _pseudo_inverse(a: Any, atol: Any, rtol: Any, lower: bool | None) -> Job:
    a = matrix(a)
    dtype = common_dtype(a)
    rtol = max(a.shape[-2:]) * np.finfo(dtype).eps if rtol is None else rtol
    return ops.least_squares.pinv(a, dtype, rtol=float(rtol), atol=float(atol or 0), lower=lower)


@hook("scipy.linalg.pinv", "pinv")
def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: Any = False,
    check_finite: Any = True,
) -> Job:
    return indexable(_pseudo_inverse(a, atol, rtol, None))


@hook("scipy.linalg.pinvh", "pinv", example=lambda make: (make.square(),))
def pinvh(
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: Any = True,
    return_rank: Any = False,
    check_finite: Any = True,
) -> Job:
    return checked(_pseudo_inverse(a, atol, rtol, bool(lower)), check_finite)
