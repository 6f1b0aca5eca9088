"""scipy.linalg's orthogonal decompositions, eigenproblems and matrix exponential."""

from functools import partial
from typing import Any

import numpy as np

from blasshim import ops
from blasshim.hooks import results
from blasshim.hooks.call import Call, common_dtype, matrix, no_gpu_routine
from blasshim.hooks.registry import hook
from blasshim.hooks.scipy_solvers import checked, indexable
from blasshim.ops.job import Job, require

_QR_RESULTS = {"full": "qr", "qr": "qr", "economic": "qr", "r": "r", "raw": ("packed", "tau", "r")}
_EIGH_OPTIONS = {
    *("lower", "type", "subset_by_index", "subset_by_value", "driver"),
    *("overwrite_a", "overwrite_b", "check_finite"),
}


def _read(a: Any) -> tuple[np.ndarray, np.dtype]:
    a = matrix(a)
    return a, common_dtype(a)


@hook("scipy.linalg.qr", "qr", example=lambda make: (make.matrix(),))
def qr(
    a: Any,
    overwrite_a: Any = False,
    lwork: Any = ...,
    mode: str = "full",
    pivoting: Any = False,
    check_finite: Any = True,
) -> Job:
    require(not pivoting, "no GPU routine exists for pivoted QR")
    require(lwork is ..., "lwork is given")
    return ops.qr.qr(*_read(a), *_QR_RESULTS[mode], full=mode not in ("economic", "raw"))


@hook("scipy.linalg.svd", "svd", example=lambda make: (make.matrix(), False))
def svd(
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    overwrite_a: Any = False,
    check_finite: Any = True,
    lapack_driver: str = "gesdd",
) -> Job:
    return indexable(ops.svd.svd(*_read(a), vectors=bool(compute_uv), full=bool(full_matrices)))


@hook("scipy.linalg.svdvals", "svd", example=lambda make: (make.matrix(),))
def svdvals(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Job:
    return svd(a, compute_uv=False)


def _within(bounds: Any, _: Any, w: np.ndarray, *v: np.ndarray) -> list[np.ndarray]:
    """The eigenvalues in a half-open interval, and their vectors."""
    starts, stops = ((w <= bound).sum(-1) for bound in bounds)
    counts = stops - starts
    require((counts == counts.flat[0]).all(), "the stack's subsets differ in size")
    if w.ndim == 1:
        return [part[..., starts:stops].copy("K") for part in (w, *v)]
    chosen = starts[..., None] + np.arange(counts.flat[0])
    vectors = (np.take_along_axis(part.mT, chosen[..., None], -2).mT for part in v)
    return [np.take_along_axis(w, chosen, -1), *vectors]


def _hermitian(a: Any, b: Any, vectors: bool, options: dict[str, Any]) -> Call:
    operands = [matrix(x) for x in (a, b) if x is not None]
    by_index, by_value = options.get("subset_by_index"), options.get("subset_by_value")
    subset, rehearsed = slice(None), dict(options)
    if by_index is not None:
        low, high = map(int, by_index)
        require(0 <= low <= high < operands[0].shape[-1], "the subset is invalid")
        subset = slice(low, high + 1)
        rehearsed["subset_by_index"] = (0, min(high - low, 1))
    if by_value is not None:
        require(bool(by_value[0] < by_value[1]), "the subset is invalid")
        rehearsed["subset_by_value"] = (-np.inf, np.inf)
    job = ops.eigh.eigh(
        operands[0],
        common_dtype(*operands),
        lower=bool(options.get("lower", True)),
        vectors=vectors,
        b=None if b is None else operands[1],
        kind=options.get("type", 1),
        subset=subset,
    )
    adjust = None if by_value is None else partial(_within, by_value)
    job = checked(job, options.get("check_finite", True))
    return Call(job, adjust, rehearsal=((a, b), rehearsed))


@hook("scipy.linalg.eigh", "eigh", example=lambda make: (make.square(),))
def eigh(a: Any, b: Any = None, **options: Any) -> Call:
    require(options.keys() - {"eigvals_only"} <= _EIGH_OPTIONS, "an option is unknown")
    return _hermitian(a, b, not options.get("eigvals_only"), options)


@hook("scipy.linalg.eigvalsh", "eigh", example=lambda make: (make.square(),))
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Call:
    require(options.keys() <= _EIGH_OPTIONS, "an option is unknown")
    return _hermitian(a, b, False, options)


@hook("scipy.linalg.eig", "eig", example=lambda make: (make.square(),))
def eig(
    a: Any,
    b: Any = None,
    left: Any = False,
    right: Any = True,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    homogeneous_eigvals: Any = False,
) -> Call:
    require(b is None, "no GPU routine exists for a generalised eig")
    require(not left, "no GPU routine exists for left eigenvectors")
    require(not homogeneous_eigvals, "homogeneous eigenvalues are not supported")
    return Call(ops.eig.eig(*_read(a), vectors=bool(right)), results.real_if_possible)


@hook("scipy.linalg.eigvals", "eig")
def eigvals(a: Any, b: Any = None, **options: Any) -> Call:
    return eig(a, b, right=False, **options)


@hook("scipy.linalg.expm", "expm", example=lambda make: (make.patterned(make.contraction()),))
def expm(A: Any) -> Job:
    return ops.expm.expm(*_read(A))


for _name in ("schur", "qz", "hessenberg", "rq", "sqrtm"):
    hook(f"scipy.linalg.{_name}", _name)(no_gpu_routine)
