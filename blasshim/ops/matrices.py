"""Small helpers on stacks of device matrices."""

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu


def transposed(a: DeviceArray) -> DeviceArray:
    return a.swapaxes(-1, -2)


def conjugated(a: DeviceArray) -> DeviceArray:
    return a.conj() if a.dtype.kind == "c" else a


def adjoint(a: DeviceArray) -> DeviceArray:
    return transposed(conjugated(a))


def diagonal(a: DeviceArray) -> DeviceArray:
    return a.diagonal(0, -2, -1)


def identity(gpu: Gpu, like: DeviceArray) -> DeviceArray:
    """A read-only stack of identities with the shape and dtype of `like`."""
    return gpu.xp.broadcast_to(gpu.xp.eye(*like.shape[1:], dtype=like.dtype), like.shape)


def triangle_mask(gpu: Gpu, a: DeviceArray, lower: bool) -> DeviceArray:
    """True on the diagonal and on one side of it."""
    m, n = a.shape[1:]
    return gpu.xp.tri(m, n, dtype=bool) if lower else gpu.xp.tri(n, m, dtype=bool).T


def triangle(gpu: Gpu, a: DeviceArray, lower: bool) -> DeviceArray:
    return gpu.xp.where(triangle_mask(gpu, a, lower), a, a.dtype.type(0))


def with_diagonal(gpu: Gpu, a: DeviceArray, values: DeviceArray) -> DeviceArray:
    return gpu.xp.where(gpu.xp.eye(*a.shape[1:], dtype=bool), values, a)


def symmetric(gpu: Gpu, a: DeviceArray, lower: bool) -> DeviceArray:
    """One triangle and its mirror image."""
    return gpu.xp.where(triangle_mask(gpu, a, lower), a, transposed(a))


def hermitian(gpu: Gpu, a: DeviceArray, lower: bool) -> DeviceArray:
    """The matrix that LAPACK reads from one triangle: the diagonal counts as real."""
    full = gpu.xp.where(triangle_mask(gpu, a, lower), a, adjoint(a))
    return with_diagonal(gpu, full, a.real) if a.dtype.kind == "c" else full


def norm1(a: DeviceArray) -> DeviceArray:
    """Each member's largest column sum."""
    return abs(a).sum(1).max(1)


def squared_norms(a: DeviceArray) -> DeviceArray:
    """Each member's squared Frobenius norm. Two reductions use the card better than one."""
    return (abs(a) ** 2).sum(1).sum(1)


def probe(gpu: Gpu, like: DeviceArray) -> DeviceArray:
    """For each member of `like`, the same random-looking column to multiply it by."""
    count, _, n = like.shape
    column = np.sin(np.arange(1.0, n + 1) ** 2).astype(like.dtype)
    return gpu.xp.broadcast_to(gpu.put(column.reshape(n, 1)), (count, n, 1))
