"""Small helpers on stacks of device matrices."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu

_FEW_VALUES = 1 << 15


def transposed(a: DeviceArray) -> DeviceArray:
    return a.swapaxes(-1, -2)


def conjugated(a: DeviceArray) -> DeviceArray:
    return a.conj() if a.dtype.kind == "c" else a


def adjoint(a: DeviceArray) -> DeviceArray:
    return transposed(conjugated(a))


def diagonal(a: DeviceArray) -> DeviceArray:
    return a.diagonal(0, -2, -1)


def real_diagonal(gpu: Gpu, a: DeviceArray) -> DeviceArray:
    """As rows, in `a`'s dtype."""
    return gpu.cast(diagonal(a).real, a.dtype)[:, None, :]


def identity(gpu: Gpu, like: DeviceArray) -> DeviceArray:
    """A read-only stack of identities with the shape and dtype of `like`."""
    return gpu.xp.broadcast_to(gpu.xp.eye(*like.shape[1:], dtype=like.dtype), like.shape)


def spliced(gpu: Gpu, inside: DeviceArray, outside: DeviceArray, lower: bool) -> DeviceArray:
    """One triangle of `inside`, with its diagonal, and the rest of `outside`."""
    return gpu.by_side(inside, inside, outside) if lower else gpu.by_side(outside, inside, inside)


def triangle(gpu: Gpu, a: DeviceArray, lower: bool) -> DeviceArray:
    return spliced(gpu, a, a.dtype.type(0), lower)


def unit_lower(gpu: Gpu, a: DeviceArray) -> DeviceArray:
    return gpu.by_side(a, a.dtype.type(1), a.dtype.type(0))


def with_diagonal(gpu: Gpu, a: DeviceArray, values: DeviceArray) -> DeviceArray:
    return gpu.by_side(a, values, a)


def symmetric(gpu: Gpu, a: DeviceArray, lower: bool) -> DeviceArray:
    """One triangle and its mirror image."""
    return spliced(gpu, a, transposed(a), lower)


def hermitian(gpu: Gpu, a: DeviceArray, lower: bool) -> DeviceArray:
    """The matrix that LAPACK reads from one triangle: the diagonal counts as real."""
    # Built as its transpose, which is the order that the card's routines work in.
    sides = (conjugated(a), transposed(a)) if lower else (transposed(a), conjugated(a))
    return transposed(gpu.by_side(sides[0], real_diagonal(gpu, a), sides[1]))


def norm1(gpu: Gpu, a: DeviceArray) -> DeviceArray:
    """Each member's largest column sum."""
    return gpu.reduce("abs_max", gpu.reduce("abs_sum", a, 1), 1)


def largest_at(gpu: Gpu, sizes: DeviceArray) -> DeviceArray:
    """The place of each row's first maximum, for sizes that are not negative."""
    n = sizes.shape[1]
    is_lower = sizes < gpu.reduce("abs_max", sizes, 1)[:, None]
    countdown = gpu.xp.where(is_lower, 0.0, gpu.xp.arange(float(n), 0, -1))
    return (n - gpu.reduce("abs_max", countdown, 1)).astype(np.int64)


def fetched(gpu: Gpu, small: DeviceArray) -> np.ndarray:
    host = np.empty(small.shape, small.dtype)
    gpu.get(gpu.xp.ascontiguousarray(small), host)
    return host


def holds(gpu: Gpu, condition: DeviceArray) -> bool:
    """Whether it is true everywhere."""
    if condition.ndim == 3 and condition.size > 1 << 16:
        return not fetched(gpu, gpu.reduce("abs_max", ~condition)).any()
    return bool(fetched(gpu, condition).all())


def holds_for(gpu: Gpu, values: DeviceArray, test: Callable[[DeviceArray], DeviceArray]) -> bool:
    """For a test of several steps. On few values, the host takes less time than one kernel."""
    if values.size > _FEW_VALUES:
        return holds(gpu, test(values))
    return bool(test(fetched(gpu, values)).all())


@lru_cache(maxsize=16)
def _noise(n: int, dtype: np.dtype) -> np.ndarray:
    return np.sin(np.arange(1.0, n + 1) ** 2).astype(dtype).reshape(1, n, 1)


def probe(gpu: Gpu, like: DeviceArray) -> DeviceArray:
    """For each member of `like`, the same random-looking column, of squared norm about n / 2."""
    count, _, n = like.shape
    column = gpu.put(_noise(n, like.dtype))
    return column if count == 1 else gpu.xp.broadcast_to(column, (count, n, 1))
