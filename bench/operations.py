"""Each operation as NumPy, SciPy and a hand port spell it, with operands of any size."""

from collections.abc import Callable
from functools import partial
from operator import matmul
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.linalg as sl

from bench.measuring import fresh


class Operation(NamedTuple):
    port: Callable
    """Takes NumPy, CuPy or PyTorch, and then the operands."""
    scipy: Callable
    shapes: Callable
    """Of the operands, from one size."""
    usual: int
    is_definite: bool = False

    def spelt(self, library):
        return self.scipy if library == "scipy" else partial(self.port, np)

    def operands(self, size, dtype="float64", layout="C"):
        arrays = [fresh(*shape, dtype=dtype, order=layout) for shape in self.shapes(size)]
        if self.is_definite:
            np.einsum("ii->i", arrays[0])[...] = 4 * size**0.5 + 4
        return arrays


def square(n):
    return [(n, n)]


def gemm(a, b):
    return sl.blas.get_blas_funcs("gemm", (a, b))(1, a, b)


def lstsq(xp, a, b):
    if xp.__name__ == "torch":
        raise NotImplementedError("on the GPU it gives no rank or singular values")
    return xp.linalg.lstsq(a, b, rcond=None)


def qr(shapes, usual):
    return Operation(
        lambda xp, a: xp.linalg.qr(a), lambda a: sl.qr(a, mode="economic"), shapes, usual
    )


def svd(shapes, usual):
    return Operation(
        lambda xp, a: xp.linalg.svd(a, False), lambda a: sl.svd(a, False), shapes, usual
    )


def solve(shapes, usual):
    return Operation(lambda xp, a, b: xp.linalg.solve(a, b), sl.solve, shapes, usual)


def product(shapes, usual, in_scipy):
    return Operation(lambda xp, a, b: a @ b, in_scipy, shapes, usual)


OPERATIONS = {
    "matmul": product(lambda n: 2 * square(n), 4096, gemm),
    "solve": solve(lambda n: [(n, n), (n, 8)], 4096),
    "inv": Operation(lambda xp, a: xp.linalg.inv(a), sl.inv, square, 4096),
    "cholesky": Operation(
        lambda xp, a: xp.linalg.cholesky(a), sl.cholesky, square, 4096, is_definite=True
    ),
    "qr": qr(square, 4096),
    "tall qr": qr(lambda m: [(m, 256)], 200_000),
    "svd": svd(square, 1024),
    "tall svd": svd(lambda m: [(m, 512)], 100_000),
    "eigh": Operation(lambda xp, a: xp.linalg.eigh(a), sl.eigh, square, 2048),
    "eig": Operation(lambda xp, a: xp.linalg.eig(a), sl.eig, square, 512),
    "lstsq": Operation(lstsq, sl.lstsq, lambda m: [(m, m // 20), (m,)], 20_000),
    "fft": Operation(lambda xp, x: xp.fft.fft(x), scipy.fft.fft, lambda n: [(n,)], 2**24),
    "fft2": Operation(lambda xp, x: xp.fft.fft2(x), scipy.fft.fft2, square, 4096),
    "stacked solve": solve(lambda count: [(count, 32, 32), (count, 32, 1)], 20_000),
    "stacked matmul": product(lambda count: 2 * [(count, 32, 32)], 20_000, matmul),
}


def einsum(subscripts, shapes, usual):
    return Operation(
        lambda xp, *operands: xp.einsum(subscripts, *operands),
        partial(np.einsum, subscripts),
        shapes,
        usual,
    )


# With one spelling each, and timed at their usual size.
OTHERS = {
    "einsum ij,jk": einsum("ij,jk", lambda n: 2 * square(n), 1000),
    "einsum ij,jk,ik->i": einsum("ij,jk,ik->i", lambda m: [(m, 150), (150, 150), (m, 150)], 20_000),
    "einsum nij,njk->nik": einsum("nij,njk->nik", lambda count: 2 * [(count, 6, 6)], 100_000),
    # The ports solve by LU, and give no factors.
    "dsysv": solve(lambda n: [(n, n), (n, 1)], 2000)._replace(scipy=sl.lapack.dsysv),
}
