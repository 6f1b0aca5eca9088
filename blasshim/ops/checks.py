"""Checks on the device that send any doubtful call to the CPU."""

from math import isfinite

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.device.transfer import without_repeats
from blasshim.ops.job import Decline, require
from blasshim.ops.matrices import conjugated, fetched, holds_for, probe, transposed

# LAPACK rescales entries whose squares would overflow or vanish, and cuSOLVER may not.
_MAGNITUDES = {"f": (1e-12, 1e16), "d": (1e-100, 1e100)}
_SMALLEST_LINE = {"f": 1e-16, "d": 1e-140}

NOT_FINITE = "an operand has a NaN or an infinity"
BADLY_SCALED = "an operand's entries are extremely large or small"


def require_finite(gpu: Gpu, a: DeviceArray, reason: str = NOT_FINITE) -> None:
    require(isfinite(gpu.total(a)), reason)


def require_scaled(gpu: Gpu, a: DeviceArray) -> None:
    """Every member of the stack is finite, and zero or of moderate magnitude."""
    smallest, largest = _MAGNITUDES[a.dtype.char.lower()]
    a = without_repeats(a)

    def is_moderate(total: DeviceArray) -> DeviceArray:
        return (total == 0) | (total > smallest * (a.size // len(a))) & (total < largest)

    if len(a) == 1:
        is_scaled = is_moderate(gpu.total(a))
    else:
        is_scaled = holds_for(gpu, gpu.reduce("abs_sum", a), is_moderate)
    if not is_scaled:
        require_finite(gpu, a)
        raise Decline(BADLY_SCALED)


def can_be_squared(gpu: Gpu, sizes: DeviceArray, dtype: np.dtype) -> bool:
    """Whether these magnitudes are numbers whose squares do not underflow in `dtype`."""
    least = _SMALLEST_LINE[dtype.char.lower()]
    return holds_for(gpu, sizes, lambda size: (size == 0) | (size > least))


def require_scaled_lines(gpu: Gpu, a: DeviceArray, axes: tuple[int, ...] = (1,)) -> DeviceArray:
    """Also, no column (axis 1) or row (2) is so small that a reflector's norm would underflow.

    Returns the sums of magnitudes along the last of `axes`.
    """
    require_scaled(gpu, a)
    for axis in axes:
        sums = gpu.reduce("abs_sum", a, axis)
        require(can_be_squared(gpu, sums, a.dtype), BADLY_SCALED)
    return sums


def negligible(a: DeviceArray) -> float:
    """The relative size at which a pivot may be rounding error, and zero on the CPU."""
    return min(4 * max(a.shape[1:]) * float(np.finfo(a.dtype).eps), 1e-5)


def norms(gpu: Gpu, a: DeviceArray) -> np.ndarray:
    """Each member's Frobenius norm, on the host."""
    if len(a) == 1:
        return np.array([gpu.norm(a)])
    return np.sqrt(fetched(gpu, gpu.reduce("square_sum", a)))


def is_rounding_error(error: np.ndarray, scale: np.ndarray | float, a: DeviceArray) -> bool:
    """A loose bound, for catching a routine that has gone wrong on matrices like `a`."""
    tolerance = min(50 * max(*a.shape[1:], 10) * float(np.finfo(a.dtype).eps), 1e-3)
    return bool((error <= tolerance * scale).all())


def is_orthonormal(gpu: Gpu, q: DeviceArray) -> bool:
    z = probe(gpu, q)
    # Conjugating the vectors spares a copy of the matrix.
    error = conjugated(gpu.matmul(transposed(q), conjugated(gpu.matmul(q, z)))) - z
    return is_rounding_error(norms(gpu, error), q.shape[2] ** 0.5, q)


def is_product(gpu: Gpu, a: DeviceArray, *factors: DeviceArray) -> bool:
    """Whether the factors multiply to `a`, going by one random vector."""
    z = image = probe(gpu, a)
    for factor in reversed(factors):
        image = gpu.matmul(factor, image)
    return is_rounding_error(norms(gpu, gpu.matmul(a, z) - image), norms(gpu, a), a)
