"""numpy.linalg. `matrix_rank`, `cond` and the 2-norm call the functions here."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from blasshim import ops
from blasshim.hooks import results
from blasshim.hooks.call import Call, matrix, numpy_dtype, operand, require_underflow_ignored
from blasshim.hooks.registry import hook
from blasshim.ops.job import Job, require

_QR_RESULTS = {"reduced": "qr", "complete": "qr", "r": "r", "raw": ("packed.T", "tau")}


def _read(a: Any) -> tuple[np.ndarray, np.dtype]:
    a = matrix(a)
    return a, numpy_dtype(a)


@hook("numpy.linalg.solve", "solve", example=lambda make: make.system(make.square()))
def solve(a: Any, b: Any) -> Job:
    a, b = matrix(a), operand(b)
    return ops.solve.solve(a, b, numpy_dtype(a, b))


@hook("numpy.linalg._umath_linalg.inv", "inv")  # `cond` calls it directly
@hook("numpy.linalg.inv", "inv", example=lambda make: (make.square(),))
def inv(a: Any, *, signature: Any = None) -> Job:
    a, dtype = _read(a)
    return ops.solve.solve(a, None, dtype)


@hook("numpy.linalg.slogdet", "det", example=lambda make: (make.square(),))
def slogdet(a: Any) -> Job:
    return ops.lu.slogdet(*_read(a))


@hook("numpy.linalg.det", "det")
def det(a: Any) -> Call:
    require_underflow_ignored()

    def value(sign: np.ndarray, log: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.multiply(sign, np.exp(log), out=np.empty_like(sign))

    def overflow(sign: np.ndarray, log: np.ndarray) -> Callable[[], object] | None:
        """NumPy's own warning, from a small matrix that overflows in the same way."""
        if np.isfinite(value(sign, log)).all():
            return None
        stand_in = np.eye(16, dtype=sign.dtype) * np.exp(min(float(log.max()), 800) / 16).item()
        return partial(np.linalg.det, stand_in)

    return Call(ops.lu.slogdet(*_read(a)), lambda _, *parts: [value(*parts)], overflow)


@hook("numpy.linalg.cholesky", "cholesky", example=lambda make: (make.dominant(),))
def cholesky(a: Any, /, *, upper: Any = False) -> Job:
    return ops.cholesky.cholesky(*_read(a), lower=not upper)


@hook("numpy.linalg.qr", "qr", example=lambda make: (make.matrix(),))
def qr(a: Any, mode: str = "reduced") -> Job:
    require(mode in _QR_RESULTS, "the mode is deprecated or unknown")
    return ops.qr.qr(*_read(a), *_QR_RESULTS[mode], full=mode == "complete")


@hook("numpy.linalg.svd", "svd", example=lambda make: (make.matrix(), False))
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Job:
    require(not hermitian, "a Hermitian SVD is left to the eigh that it calls")
    return ops.svd.svd(*_read(a), vectors=bool(compute_uv), full=bool(full_matrices))


@hook("numpy.linalg.svdvals", "svd", example=lambda make: (make.matrix(),))
def svdvals(x: Any, /, *, signature: Any = None) -> Job:
    return svd(x, compute_uv=False)


if hasattr(sys.modules["numpy.linalg._linalg"], "_cond_svdvals"):  # which skips `svd`
    hook("numpy.linalg._umath_linalg.svd", "svd")(svdvals)


@hook("numpy.linalg.eigh", "eigh", example=lambda make: (make.square(),))
def eigh(a: Any, UPLO: str = "L") -> Job:
    return ops.eigh.eigh(*_read(a), lower=UPLO.upper() == "L", vectors=True)


@hook("numpy.linalg.eigvalsh", "eigh", example=lambda make: (make.square(),))
def eigvalsh(a: Any, UPLO: str = "L") -> Job:
    return ops.eigh.eigh(*_read(a), lower=UPLO.upper() == "L", vectors=False)


@hook("numpy.linalg.eig", "eig", example=lambda make: (make.square(),))
def eig(a: Any) -> Call:
    return Call(ops.eig.eig(*_read(a), vectors=True), results.real_if_possible)


@hook("numpy.linalg.eigvals", "eig", example=lambda make: (make.square(),))
def eigvals(a: Any) -> Call:
    return Call(ops.eig.eig(*_read(a), vectors=False), results.real_if_possible)


@hook("numpy.linalg.lstsq", "lstsq", example=lambda make: make.system(make.matrix()))
def lstsq(a: Any, b: Any, rcond: Any = None) -> Call:
    a, b = matrix(a), operand(b)
    dtype = numpy_dtype(a, b)
    rtol = float(np.finfo(dtype).eps * max(a.shape) if rcond is None else rcond)

    def adjust(_: Any, x: Any, residuals: Any, rank: Any, s: Any) -> list[Any]:
        return [x, results.residuals_at_full_rank(a, residuals.reshape(-1), rank), rank, s]

    return Call(ops.least_squares.lstsq(a, b, dtype, rtol), adjust)


@hook("numpy.linalg.pinv", "pinv", example=lambda make: (make.matrix(),))
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = 1e-15) -> Job:
    a, dtype = _read(a)
    cutoff = rtol if rcond is None else rcond
    if cutoff is None:
        cutoff = max(a.shape[-2:]) * np.finfo(a.dtype).eps
    require(np.ndim(cutoff) == 0, "a cutoff for each matrix is left to the svd that it calls")
    return ops.least_squares.pinv(a, dtype, rtol=float(cutoff), lower=True if hermitian else None)
