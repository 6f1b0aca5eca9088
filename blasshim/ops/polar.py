"""The Hermitian factor of the polar decomposition, by Nakatsukasa, Bai and Gygi's QDWH."""

from collections.abc import Iterator

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops import cholesky
from blasshim.ops.matrices import adjoint, identity
from blasshim.ops.qr import householder

# Singular values below this, relative to one, may stay unconverged: they are rounding error.
_SMALLEST = 1e-17
# Above this weight the Cholesky form of a step is unstable.
_CHOLESKY_WEIGHT = 100


def _weights(low: float) -> Iterator[tuple[float, float, float]]:
    """Each step's rational function, which moves [low, 1] as close to one as it can."""
    while 1 - low > 1e-15:
        d = (4 * (1 - low**2) / low**4) ** (1 / 3)
        root = (1 + d) ** 0.5
        a = root + (8 - 4 * d + 8 * (2 - low**2) / (low**2 * root)) ** 0.5 / 2
        b = (a - 1) ** 2 / 4
        c = a + b - 1
        yield a, b, c
        low = low * (a + b * low**2) / (1 + c * low**2)


def hermitian_factor(gpu: Gpu, matrix: DeviceArray) -> DeviceArray:
    """H in `matrix` = U H, for square matrices of norm at most one and of any rank."""
    x, eye, n = matrix, identity(gpu, matrix), matrix.shape[2]
    for a, b, c in _weights(_SMALLEST):
        if c > _CHOLESKY_WEIGHT:
            q, _ = householder(gpu, gpu.xp.concatenate([c**0.5 * x, eye], axis=1), n)
            damped = gpu.matmul(q[:, :n], adjoint(q[:, n:])) / c**0.5
        else:
            factor, _ = gpu.potrf(eye + c * gpu.matmul(adjoint(x), x))
            damped = adjoint(cholesky.solve_with(gpu, factor, adjoint(x)))
        x = (b / c) * x + (a - b / c) * damped
    h = gpu.matmul(adjoint(x), matrix)
    return (h + adjoint(h)) / 2
