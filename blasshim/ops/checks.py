"""Checks on the device that send any doubtful call to the CPU."""

from math import isfinite

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.device.transfer import without_repeats
from blasshim.ops.job import Decline, double_of
from blasshim.ops.matrices import adjoint, probe, squared_norms

# LAPACK rescales entries whose squares would overflow or vanish, and cuSOLVER may not.
_MAGNITUDES = {"f": (1e-12, 1e16), "d": (1e-100, 1e100)}
_SMALLEST_LINE = {"f": 1e-16, "d": 1e-140}

NOT_FINITE = "an operand has a NaN or an infinity"
BADLY_SCALED = "an operand's entries are extremely large or small"


def require(condition: DeviceArray | bool, reason: str) -> None:
    if not (condition if isinstance(condition, bool) else condition.all()):
        raise Decline(reason)


def require_finite(gpu: Gpu, a: DeviceArray, reason: str = NOT_FINITE) -> None:
    require(isfinite(gpu.total(a)), reason)


def require_scaled(gpu: Gpu, a: DeviceArray) -> None:
    """Every member of the stack is finite, and zero or of moderate magnitude."""
    smallest, largest = _MAGNITUDES[a.dtype.char.lower()]
    a = without_repeats(a)
    total = gpu.total(a)
    require(isfinite(total), NOT_FINITE)
    require(total < largest, BADLY_SCALED)
    least = smallest * (a.size // len(a))
    if len(a) == 1:
        require(total == 0 or total > least, BADLY_SCALED)
    else:
        totals = abs(gpu.cast(a, double_of(a.dtype))).sum(1).sum(1)
        require((totals == 0) | (totals > least), BADLY_SCALED)


def require_scaled_columns(gpu: Gpu, a: DeviceArray) -> None:
    """Also, no column is so small that a reflector's norm would underflow."""
    require_scaled(gpu, a)
    sums = abs(gpu.cast(a, double_of(a.dtype))).sum(1)
    require((sums == 0) | (sums > _SMALLEST_LINE[a.dtype.char.lower()]), BADLY_SCALED)


def negligible(a: DeviceArray) -> float:
    """The relative size at which a pivot may be rounding error, and zero on the CPU."""
    return min(4 * max(a.shape[1:]) * float(np.finfo(a.dtype).eps), 1e-5)


def is_rounding_error(error: DeviceArray, squared_scale: DeviceArray, size: int) -> bool:
    tolerance = min(50 * max(size, 10) * float(np.finfo(error.dtype).eps), 1e-3)
    return bool((squared_norms(error) ** 0.5 <= tolerance * squared_scale**0.5).all())


def is_orthonormal(gpu: Gpu, q: DeviceArray) -> bool:
    z = probe(gpu, q)
    error = gpu.matmul(adjoint(q), gpu.matmul(q, z)) - z
    return is_rounding_error(error, squared_norms(z), max(q.shape[1:]))


def is_product(gpu: Gpu, a: DeviceArray, *factors: DeviceArray) -> bool:
    """Whether the factors multiply to `a`, going by one random vector."""
    z = image = probe(gpu, a)
    for factor in reversed(factors):
        image = gpu.matmul(factor, image)
    return is_rounding_error(gpu.matmul(a, z) - image, squared_norms(a), max(a.shape[1:]))
