"""A job: everything that routing and execution need to know about one call."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from blasshim.device.interface import DeviceArray

Shape = tuple[int, ...]
Compute = Callable[..., Sequence[DeviceArray]]
INDEX = np.dtype(np.int64)


class Decline(Exception):
    """The CPU must take this call. The message is the recorded reason."""


def require(condition: bool | np.bool, reason: str) -> None:
    if not condition:
        raise Decline(reason)


class Work(NamedTuple):
    """The size of a job, as the cost model sees it."""

    op: str
    members: int
    """Matrices in the stack, or transforms in the batch."""
    dims: tuple[int, int, int]
    """What sets one member's efficiency: rows, columns and a third that depends on `op`."""
    flops: float
    """Per member, in real operations."""
    steps: float
    """Microseconds of one member's GPU time that go to waiting on dependent steps."""


class Result(NamedTuple):
    shape: Shape
    dtype: np.dtype
    order: Shape | None = None
    """The axes from the slowest to the fastest; None for C order."""
    lower: bool | None = None
    """Unless None, it is zero outside this triangle."""


class Cut(NamedTuple):
    """An index along which a job can be split into tiles."""

    length: int
    operand_axes: tuple[int | None, ...]
    result_axis: int | None
    """None for a sum, which comes last. `compute` then also gets the total so far, to add to."""


class Job(NamedTuple):
    work: Work
    compute: Compute
    """Takes the GPU and the uploaded operands, and returns one array per result."""
    operands: tuple[np.ndarray, ...]
    results: tuple[Result, ...]
    dtype: np.dtype
    """The type that is computed in."""
    cuts: tuple[Cut, ...] = ()
    is_stacked: bool = True
    """Operands arrive as 3-D stacks of `dtype`, not in their own shape and type."""
    scratch: float = 2
    """GPU memory, as a multiple of the operands and results."""
    has_fixed_route: bool = False
    """The result has freedoms, so every call on one matrix must take the same route."""
    agrees_with: "Job | None" = None
    """A call that returns a part of these results, and whose fixed route this one takes."""
    is_symmetric: bool = False
    """The result is its lower triangle, mirrored. Its first two cuts are its rows and columns."""
    checks_finite: bool = False
    """The caller raises on a non-finite entry, even one that the algorithm never reads."""
    reads_lower: bool | None = None
    """Unless None, `compute` may find anything outside this triangle of the first operand."""


def real_of(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.char.lower())


def complex_of(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.char.upper())


def double_of(dtype: np.dtype) -> np.dtype:
    return np.dtype("D" if dtype.kind == "c" else "d")


def flops_in(dtype: np.dtype, real_flops: float) -> float:
    return real_flops * (4 if dtype.kind == "c" else 1)


def as_columns(b: np.ndarray) -> tuple[np.ndarray, Shape]:
    """Right-hand sides as a matrix, and the trailing shape that their solutions have."""
    return (b[:, None], ()) if b.ndim == 1 else (b, b.shape[-1:])


def optional_system(
    b: np.ndarray | None, dtype: np.dtype
) -> tuple[list[np.ndarray], list[Result], int]:
    """The operands, results and columns that a factorisation gains if it also solves for `b`."""
    if b is None:
        return [], [], 0
    return [as_columns(b)[0]], [Result(b.shape, dtype)], b.size // len(b)


def matrix_job(
    op: str,
    compute: Compute,
    operands: Sequence[np.ndarray],
    results: Sequence[Result | tuple[Shape, np.dtype]],
    dtype: np.dtype,
    *,
    flops: float,
    steps: float = 0,
    columns: int = 1,
    scratch: float = 2,
    has_fixed_route: bool = False,
) -> Job:
    """A job on matrices, or on stacks that broadcast. `results` describe one member."""
    batch = operands[0].shape[:-2]
    if any(operand.shape[:-2] != batch for operand in operands):
        batch = np.broadcast_shapes(*(operand.shape[:-2] for operand in operands))
        operands = [np.broadcast_to(x, batch + x.shape[-2:]) for x in operands]
    m, n = operands[0].shape[-2:]
    cuts = tuple(Cut(size, (axis,) * len(operands), axis) for axis, size in enumerate(batch))
    return Job(
        Work(op, prod(batch), (m, n, columns), flops_in(dtype, flops), steps),
        compute,
        tuple(operands),
        tuple(Result(batch + shape, *rest) for shape, *rest in results),
        dtype,
        cuts,
        scratch=scratch,
        has_fixed_route=has_fixed_route,
    )
