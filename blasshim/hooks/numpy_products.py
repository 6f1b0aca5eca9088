"""`@` and NumPy's other products, which `tensordot`, `einsum`, `cov` and `multi_dot` call."""

from typing import Any

import numpy as np

from blasshim import ops
from blasshim.hooks.call import (
    IS_NUMPY_2_6,
    Call,
    matrix,
    operand,
    product_dtype,
    require_underflow_ignored,
)
from blasshim.hooks.registry import PRODUCT, hook
from blasshim.ops.job import Job, Result, require

_MATRIX_AXES = [(-2, -1)] * 3


def _factors(a: Any, b: Any, out: Any = None) -> tuple[np.ndarray, np.ndarray, np.dtype]:
    require_underflow_ignored()
    if out is not None:
        operand(out[0] if type(out) is tuple else out)
    a, b = operand(a), operand(b)
    return a, b, product_dtype(a, b)


def _require_plain_result(a: Any, b: Any) -> None:
    require(not type(a) is type(b) is np.memmap, "the result would be a memmap")


@hook("numpy.matmul", "matmul", PRODUCT, example=lambda make: make.factors())
def matmul(a: Any, b: Any, /, out: Any = None, *, axes: Any = None) -> Call:
    require(axes is None or axes == _MATRIX_AXES, "axes= is not supported")  # `@=` passes these
    factors = _factors(a, b, out)
    require(axes is None or factors[0].ndim > 1 < factors[1].ndim, "an operand is not a matrix")
    return Call(ops.matmul.matmul(*factors), rehearsal=((a, b), {"out": out}))


@hook("numpy.ndarray.dot", "matmul", PRODUCT)
@hook("numpy.dot", "matmul", PRODUCT, example=lambda make: (x := make.single().matrix(), x.T))
def dot(a: Any, b: Any, out: Any = None) -> Job:
    _require_plain_result(a, b)
    a, b, dtype = _factors(a, b, out)
    require(not (IS_NUMPY_2_6 and a.ndim > 1 and b.ndim > 2), "this form of dot is deprecated")
    return ops.matmul.contract(a, np.moveaxis(b, -2, 0) if b.ndim > 2 else b, dtype)


@hook("numpy.inner", "matmul", PRODUCT, example=lambda make: make.matrix_and_vectors())
def inner(a: Any, b: Any, /) -> Job:
    _require_plain_result(a, b)
    a, b, dtype = _factors(a, b)
    return ops.matmul.contract(a, np.moveaxis(b, -1, 0), dtype)


def _without_axis(job: Job, axis: int) -> Job:
    (shape, dtype, *_), kept = job.results[0], len(job.results[0].shape) + axis
    return job._replace(results=(Result(shape[:kept] + shape[kept + 1 :], dtype),))


if hasattr(np, "matvec"):  # from NumPy 2.2

    @hook("numpy.matvec", "matmul", PRODUCT)
    def matvec(a: Any, x: Any, /, out: Any = None) -> Job:
        a, x, dtype = _factors(matrix(a), x, out)
        if x.ndim == 1:
            return ops.matmul.matmul(a, x, dtype)
        if a.ndim == 2:
            return ops.matmul.contract(x, a.T, dtype)
        return _without_axis(ops.matmul.matmul(a, x[..., None], dtype), -1)

    @hook("numpy.vecmat", "matmul", PRODUCT)
    def vecmat(x: Any, a: Any, /, out: Any = None) -> Job:
        x, a, dtype = _factors(x, matrix(a), out)
        if a.ndim == 2:
            return ops.matmul.contract(x, a, dtype, conjugate_a=True)
        return _without_axis(ops.matmul.matmul(x[..., None, :], a, dtype, conjugate_a=True), -2)


@hook("numpy.linalg.matrix_power", "matmul", example=lambda make: (make.contraction(), 5))
def matrix_power(a: Any, n: Any) -> Call:
    require(isinstance(n, int | np.integer) and bool(n > 2), "it is a single product or an inverse")
    plain, _, dtype = _factors(matrix(a), a)
    return Call(ops.matmul.power(plain, int(n), dtype), rehearsal=((a, 3), {}))
