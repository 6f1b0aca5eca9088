"""Splits a job into tiles: to fit the card, and so that copying and computing overlap."""

import itertools
from collections.abc import Sequence
from math import ceil, prod
from typing import NamedTuple

from blasshim.ops.job import Cut, Decline, Job, Shape

Index = tuple[slice, ...]

UPLOADS_AHEAD = 2
_OVERLAP_BYTES = 160 << 20
_MOST_OVERLAPPED = 8
_ALIGNMENT = 128


class Tile(NamedTuple):
    operands: tuple[Index, ...]
    result: Index
    is_last_term: bool
    """False while later tiles still add to this part of the result."""


def _index(axes: Sequence[int | None], spans: Sequence[slice]) -> Index:
    by_axis = {axis: span for axis, span in zip(axes, spans) if axis is not None}
    return tuple(by_axis.get(axis, slice(None)) for axis in range(max(by_axis, default=-1) + 1))


def _elements(shape: Shape, axes: Sequence[int | None], lengths: Sequence[int]) -> int:
    by_axis = dict(zip(axes, lengths))
    return prod(by_axis.get(axis, size) for axis, size in enumerate(shape))


def _footprint(job: Job, lengths: Sequence[int]) -> float:
    """The GPU memory that tiles of these lengths need, with the uploads that run ahead."""
    if all(length >= cut.length for length, cut in zip(lengths, job.cuts)):
        sizes = (*(x.size for x in job.operands), *(prod(result.shape) for result in job.results))
        return job.scratch * sum(sizes) * job.dtype.itemsize
    operands = sum(
        _elements(operand.shape, [cut.operand_axes[i] for cut in job.cuts], lengths)
        for i, operand in enumerate(job.operands)
    )
    result_axes = [cut.result_axis for cut in job.cuts]
    results = sum(_elements(result.shape, result_axes, lengths) for result in job.results)
    in_flight = UPLOADS_AHEAD * operands + 2 * results
    return (job.scratch * (operands + results) + in_flight) * job.dtype.itemsize


def _divided(length: int, pieces: int) -> int:
    size = ceil(length / pieces)
    return size + -size % _ALIGNMENT if size > 2 * _ALIGNMENT else size


def tile_lengths(job: Job, traffic: int, budget: float) -> tuple[list[int], float]:
    """The tiles' length along each cut, for a job that moves `traffic` bytes, and their memory."""
    lengths = [cut.length for cut in job.cuts]
    independent = [i for i, cut in enumerate(job.cuts) if cut.result_axis is not None]
    if independent and traffic >= 2 * _OVERLAP_BYTES:
        longest = max(independent, key=lambda i: (min(lengths[i], _MOST_OVERLAPPED), -i))
        pieces = min(_MOST_OVERLAPPED, traffic // _OVERLAP_BYTES)
        lengths[longest] = _divided(lengths[longest], pieces)
    while (needed := _footprint(job, lengths)) > budget:
        halved = [
            [*lengths[:i], _divided(length, 2), *lengths[i + 1 :]]
            for i, length in enumerate(lengths)
            if length > 1
        ]
        if not halved:
            raise Decline(
                f"it needs {needed / 2**20:.0f} MiB of GPU memory, "
                f"and {budget / 2**20:.0f} MiB may be used"
            )
        lengths = min(halved, key=lambda option: _footprint(job, option))
    return lengths, needed


def tiles(job: Job, lengths: Sequence[int]) -> list[Tile]:
    def spans(cut: Cut, length: int) -> list[slice]:
        return [slice(start, start + length) for start in range(0, cut.length, length)]

    def tile(where: tuple[slice, ...]) -> Tile:
        operand_axes = zip(*(cut.operand_axes for cut in job.cuts))
        sums = [(span, cut) for span, cut in zip(where, job.cuts) if cut.result_axis is None]
        return Tile(
            tuple(_index(axes, where) for axes in operand_axes),
            _index([cut.result_axis for cut in job.cuts], where),
            all(span.stop >= cut.length for span, cut in sums),
        )

    if all(length >= cut.length for length, cut in zip(lengths, job.cuts)):
        return [Tile(((),) * len(job.operands), (), True)]
    return [tile(where) for where in itertools.product(*map(spans, job.cuts, lengths))]
