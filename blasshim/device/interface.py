"""What the rest of blasshim may ask of a GPU. `cuda/` implements it, and so does the test double.

Matrix routines take stacks: 3-D arrays of any strides, one matrix per leading index. They return
new arrays and never write to an argument, which may be a resident copy.
"""

from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

import numpy as np

DeviceArray: TypeAlias = Any

STAGING_BYTES = 4 << 20
EIG_STACK_SIDE = 256
_EIG_SINGLE_SIDE = 48
SOLVE_STACK_SIDE = {"f": 64, "c": 48}
"""The most rows or columns for `solve_small`, for real and for complex matrices."""


def is_eig_batched(count: int, side: int) -> bool:
    """Whether `geev` takes the whole stack at once. It must then be in double precision."""
    return side <= (EIG_STACK_SIDE if count > 1 else _EIG_SINGLE_SIDE)


class Gpu(Protocol):
    """A stream and its library handles, used by one thread at a time."""

    xp: Any
    """The array namespace. Its arithmetic may flush single-precision subnormals to zero, and its
    reductions are slow to compile: use `reduce`."""

    @property
    def channel(self) -> "Channel":
        """The calling thread's, for its share of a transfer."""

    def put(self, host: np.ndarray) -> DeviceArray:
        """Upload a small C-contiguous array."""

    def get(self, array: DeviceArray, host: np.ndarray) -> None:
        """Download a small array; both are C-contiguous."""

    def view(self, memory: DeviceArray, offset: int, like: np.ndarray) -> DeviceArray:
        """An array with `like`'s shape, dtype and strides, `offset` bytes into `memory`."""

    def synchronize(self) -> None: ...

    def by_side(self, below: DeviceArray, on: DeviceArray, above: DeviceArray) -> DeviceArray:
        """Matrices made of one source's entries below the diagonal, one's on it and one's above.

        All have one dtype. `on` is broadcast, and one of the other two may be a NumPy scalar.
        """

    def cast(self, a: DeviceArray, dtype: np.dtype) -> DeviceArray:
        """Convert, keeping subnormals. Gives `a` itself if it has that dtype."""

    def total(self, a: DeviceArray) -> float:
        """The sum of the real and imaginary parts' magnitudes; finite only if all of them are."""

    def norm(self, a: DeviceArray) -> float:
        """The Frobenius norm of a stack of one."""

    def reduce(self, kind: str, a: DeviceArray, axis: int | None = None) -> DeviceArray:
        """Along an axis, or over each member of a stack.

        "abs_sum", "square_sum" and "abs_max" give float64, and count subnormals.
        "total_sum" and "total_product" keep the dtype.
        """

    def matmul(self, a: DeviceArray, b: DeviceArray, total: DeviceArray = None) -> DeviceArray:
        """Added to `total` in place, if that earlier product is given."""

    def trsm(
        self, t: DeviceArray, b: DeviceArray, *, lower: bool, unit: bool = False
    ) -> DeviceArray:
        """Solve t x = b, reading one triangle of t."""

    def getrf(self, a: DeviceArray, as_lapack: bool = False) -> tuple[DeviceArray, DeviceArray]:
        """Packed LU factors and zero-based row swaps. A singular matrix gets a zero pivot.

        Unless `as_lapack`, the pivots may be others than LAPACK's.
        """

    def getrf_unpivoted(self, a: DeviceArray) -> DeviceArray:
        """Packed LU factors of a stack of one, which a small pivot makes useless."""

    def solve_small(self, a: DeviceArray, b: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        """Solve a x = b by LU. Also gives each member's smallest pivot over its largest."""

    def row_order(self, swaps: DeviceArray, rows: int) -> DeviceArray:
        """The permutation that `swaps` make of `rows` rows, as indices."""

    def potrf(self, a: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        """The lower triangle's Cholesky factor, with anything above it, and LAPACK's info."""

    def sytrf(self, a: DeviceArray, lower: bool) -> tuple[DeviceArray, DeviceArray]:
        """LAPACK's factors and pivots from one triangle of a stack of one. The other stays."""

    def geqrf(self, a: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        """LAPACK's packed QR factors and the reflectors' scales."""

    def orgqr(self, packed: DeviceArray, tau: DeviceArray, columns: int) -> DeviceArray:
        """The first columns of Q. It takes the stack's matrices one by one."""

    def syevd(self, a: DeviceArray, vectors: bool) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
        """The lower triangle's ascending eigenvalues, its vectors if asked for, and info."""

    def geev(self, a: DeviceArray, vectors: bool) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
        """Complex eigenvalues, right vectors packed as by LAPACK, and info."""

    def fft(self, x: DeviceArray, kind: str, length: int, forward: bool) -> DeviceArray:
        """An unscaled "c2c", "r2c" (forward) or "c2r" (backward) transform of the last axis.

        The exception to the rule: "c2r" destroys x.
        """


class Channel(Protocol):
    """A pinned staging buffer and a stream, owned by one thread.

    Its copies run in order, and are only sure to be over after `wait`. `staged` is a contiguous
    view of the buffer, and `offset` and `pitch` place a `Piece` in `array`.
    """

    staging: np.ndarray

    def copy(self, target: np.ndarray, source: np.ndarray) -> None:
        """Between host arrays of any layouts and dtypes."""

    def send(self, staged: np.ndarray, array: DeviceArray, offset: int, pitch: int) -> None: ...

    def receive(self, staged: np.ndarray, array: DeviceArray, offset: int, pitch: int) -> None: ...

    def wait(self) -> None: ...


class Card(Protocol):
    """A started GPU."""

    name: str
    memory_total: int
    memory_limit: int

    def session(self, label: str) -> AbstractContextManager[Gpu]:
        """NVIDIA's profilers show it as a range with that label."""

    def channel(self) -> Channel:
        """A new one, for the calling lane."""

    def memory_held(self) -> int:
        """Bytes that blasshim has taken from the card."""

    def memory_free(self) -> int:
        """Bytes that nobody has taken."""

    def release(self) -> None:
        """Give back all memory that no running call uses."""

    def may_have_pinned(self, address: int, size: int) -> bool:
        """False only if CUDA has pinned no byte of this host memory, which DMA could write to."""

    def is_out_of_memory(self, error: Exception) -> bool: ...

    def is_healthy(self) -> bool:
        """False once an error has spoilt the context for good."""
