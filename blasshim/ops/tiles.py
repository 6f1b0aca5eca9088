"""Splits a job into tiles: to fit the card, and so that copying and computing overlap."""

import itertools
from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import NamedTuple

from blasshim.ops.job import Cut, Decline, Job, Shape

Index = tuple[slice, ...]
Lengths = Sequence[int]
"""A tile's, along each of the job's cuts."""

UPLOADS_AHEAD = 2
_OVERLAP_BYTES = 160 << 20
_MOST_OVERLAPPED = 8
_ALIGNMENT = 32
# A tile's fixed cost, and a pass over a byte on the card, in bytes uploaded in that time.
_TILE_BYTES = 16 << 20
_CARD_BYTE = 0.02


class Tile(NamedTuple):
    operands: tuple[Index, ...]
    result: Index
    is_last_term: bool
    """False while later tiles still add to this part of the result."""


class Plan(NamedTuple):
    tiles: list[Tile]
    memory: float
    downloads_behind: int = 0
    """How many tiles' results may still be on the card while the next is computed."""


def _index(axes: Sequence[int | None], spans: Sequence[slice]) -> Index:
    by_axis = {axis: span for axis, span in zip(axes, spans) if axis is not None}
    return tuple(by_axis.get(axis, slice(None)) for axis in range(max(by_axis, default=-1) + 1))


def _elements(shape: Shape, axes: Sequence[int | None], lengths: Lengths) -> int:
    by_axis = dict(zip(axes, lengths))
    return prod(by_axis.get(axis, size) for axis, size in enumerate(shape))


def _tile_bytes(job: Job, lengths: Lengths) -> tuple[int, int]:
    """Of its operands, and of its results."""
    operands = sum(
        _elements(operand.shape, [cut.operand_axes[i] for cut in job.cuts], lengths)
        for i, operand in enumerate(job.operands)
    )
    result_axes = [cut.result_axis for cut in job.cuts]
    results = sum(_elements(result.shape, result_axes, lengths) for result in job.results)
    return operands * job.dtype.itemsize, results * job.dtype.itemsize


def _whole_footprint(job: Job) -> float:
    sizes = [x.size for x in job.operands] + [prod(result.shape) for result in job.results]
    return job.scratch * sum(sizes) * job.dtype.itemsize


def _footprint(job: Job, lengths: Lengths) -> float:
    """The GPU memory that tiles of these lengths need, with the uploads that run ahead."""
    operands, results = _tile_bytes(job, lengths)
    dtype, order = job.results[0].dtype, job.results[0].order
    is_copied = job.is_symmetric or dtype != job.dtype or (order and list(order) != sorted(order))
    return (job.scratch + UPLOADS_AHEAD) * operands + (job.scratch + 2 * bool(is_copied)) * results


def _cost(job: Job, lengths: Lengths) -> float:
    """The time of all tiles beyond their arithmetic and downloads, in bytes uploaded."""
    operands, results = _tile_bytes(job, lengths)
    count = prod(cut.length / length for cut, length in zip(job.cuts, lengths))
    return count * (operands + _CARD_BYTE * results + _TILE_BYTES) / (1 + job.is_symmetric)


def _divided(length: int, pieces: int) -> int:
    size = ceil(length / pieces)
    return size + -size % _ALIGNMENT if size > 8 * _ALIGNMENT else size


def _shortened(job: Job, lengths: Lengths) -> Iterator[list[int]]:
    for i, (cut, length) in enumerate(zip(job.cuts, lengths)):
        if length > 1:
            shorter = _divided(cut.length, ceil(cut.length / int(0.8 * length)))
            tied = (0, 1) if job.is_symmetric and i < 2 else (i,)
            yield [shorter if j in tied else old for j, old in enumerate(lengths)]


def _fitted(job: Job, lengths: Lengths, budget: float) -> Lengths:
    """Shortens the tiles wherever that frees the most memory for the time that it costs."""
    needed = _footprint(job, lengths) if job.cuts else _whole_footprint(job)
    while needed > budget:
        cost = _cost(job, lengths)
        prices = [
            ((_cost(job, option) - cost) / (needed - max(smaller, budget)), smaller, option)
            for option in _shortened(job, lengths)
            if (smaller := _footprint(job, option)) < needed
        ]
        if not prices:
            raise Decline(
                f"it needs {needed / 2**20:.0f} MiB of GPU memory, "
                f"and {budget / 2**20:.0f} MiB may be used"
            )
        _, needed, lengths = min(prices)
    return lengths


def extra_upload(job: Job, budget: float) -> float:
    """What fitting into `budget` adds to a job's time, in bytes uploaded. Raises Decline."""
    if _whole_footprint(job) <= budget:
        return 0
    whole = [cut.length for cut in job.cuts]
    return _cost(job, _fitted(job, whole, budget)) - _cost(job, whole)


def plan(job: Job, traffic: int, budget: float, resident: int) -> Plan:
    """For a job that moves `traffic` bytes, and finds `resident` bytes of operands on the card."""
    whole, needed = [cut.length for cut in job.cuts], _whole_footprint(job) - resident
    independent = [i for i, cut in enumerate(job.cuts) if cut.result_axis is not None]
    if traffic >= 2 * _OVERLAP_BYTES and independent and not job.is_symmetric:
        longest = max(independent, key=lambda i: (min(whole[i], _MOST_OVERLAPPED), -i))
        lengths = whole.copy()
        pieces = min(_MOST_OVERLAPPED, traffic // _OVERLAP_BYTES)
        lengths[longest] = _divided(whole[longest], pieces)
        overlapped = _footprint(job, lengths) + 2 * _tile_bytes(job, lengths)[1]
        if overlapped <= budget:
            return Plan(_tiles(job, lengths), overlapped, downloads_behind=2)
    if needed <= budget:
        return Plan([Tile(((),) * len(job.operands), (), True)], needed)
    fitted = _fitted(job, whole, budget)
    return Plan(_tiles(job, fitted), _footprint(job, fitted))


def _tiles(job: Job, lengths: Lengths) -> list[Tile]:
    """Of a symmetric result, those of its lower triangle."""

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

    return [
        tile(where)
        for where in itertools.product(*map(spans, job.cuts, lengths))
        if not job.is_symmetric or where[0].start >= where[1].start
    ]
