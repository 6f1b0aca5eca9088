"""Sums of products over labelled axes, as a chain of matrix products."""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops.checks import require_scaled
from blasshim.ops.job import Cut, Job, Result, Work, double_of, require

Labels = Sequence[int]


class Tensor(NamedTuple):
    array: DeviceArray
    labels: Labels
    """One for each axis, from 0 to 51."""

    def sizes(self, labels: Labels) -> list[int]:
        return [self.array.shape[self.labels.index(label)] for label in labels]

    def grouped(self, *groups: Labels) -> DeviceArray:
        """With one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        return self.array.transpose(order).reshape([prod(self.sizes(group)) for group in groups])


def _without_repeated_labels(x: Tensor) -> Tensor:
    """A view of the diagonals, without the axes of length one, which broadcast."""
    labels = [label for label, size in zip(x.labels, x.array.shape) if size > 1]
    distinct = list(dict.fromkeys(labels))
    require(bool(labels), "an operand is a scalar")
    array = x.array.squeeze()
    return Tensor(array if labels == distinct else np.einsum(array, labels, distinct), distinct)


def _product(gpu: Gpu, a: Tensor, b: Tensor, kept: set[int]) -> Tensor:
    """Summed over the labels that both have, unless they are `kept`."""
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    batch = [label for label in a.labels if label in b.labels and label in kept]
    summed = [label for label in a.labels if label in b.labels and label not in kept]
    c = gpu.matmul(a.grouped(batch, rows, summed), b.grouped(batch, summed, columns))
    return Tensor(c.reshape(a.sizes(batch + rows) + b.sizes(columns)), batch + rows + columns)


def _order(factors: Sequence[Tensor], output: Labels) -> Sequence[tuple[int, ...]]:
    """The positions to multiply next. Each product goes to the end of the list."""
    if len(factors) == 2:
        return [(0, 1)]
    arguments = [part for factor in factors for part in factor]
    return np.einsum_path(*arguments, output, optimize=("greedy", 1 << 62))[0][1:]


def einsum(operands: Sequence[Tensor], output: Labels, dtype: np.dtype) -> Job:
    factors = list(map(_without_repeated_labels, operands))
    sizes = {label: size for x in factors for label, size in zip(x.labels, x.array.shape)}
    shape = tuple(sizes.get(label, 1) for label in output)
    moved, loops = sum([x.array.size for x in factors]) + prod(shape), prod(sizes.values())
    require(loops >= 2 * moved, "it makes a single pass over its operands")
    kept = [label for label in output if label in sizes]
    owners = {label: sum([label in x.labels for x in factors]) for label in sizes}
    members = prod(sizes[label] for label in kept if owners[label] == len(factors))
    side = round((prod(shape) / members) ** 0.5)
    # NumPy loops over all labels at once. Even that many flops are nothing to the card.
    has_simd_loop = len(factors) == 2 and dtype.kind == "f"
    flops = (1 if has_simd_loop else 4) * len(factors) * loops / members
    work = Work("einsum", members, (side, loops // prod(shape), side), flops, 0)
    factors += [
        Tensor(np.ones(size, dtype), [label])
        for label, size in sizes.items()
        if owners[label] == 1 and label not in kept
    ]
    # Products in another order than the CPU's must not underflow where those do not.
    is_chain = len(factors) > 2
    wide = double_of(dtype) if is_chain else dtype
    order = cache(lambda: _order(factors, kept))  # not yet, since most jobs are only costed

    def compute(gpu: Gpu, *arrays: DeviceArray) -> list[DeviceArray]:
        left = [Tensor(gpu.cast(array, wide), x.labels) for array, x in zip(arrays, factors)]
        for positions in order():
            a, *others = [left.pop(position) for position in sorted(positions, reverse=True)]
            while others:
                b = others.pop()
                for x in (a, b) if is_chain else ():
                    require_scaled(gpu, x.array[None])
                a = _product(gpu, b, a, set(kept).union(*(x.labels for x in left + others)))
            left.append(a)
        return [left[0].grouped(*([label] for label in kept))]

    def cut(label: int) -> Cut:
        axes = tuple(x.labels.index(label) if label in x.labels else None for x in factors)
        return Cut(sizes[label], axes, output.index(label))

    arrays, results = tuple(x.array for x in factors), (Result(shape, dtype),)
    cuts = tuple(map(cut, kept))
    return Job(work, compute, arrays, results, wide, cuts, is_stacked=False, scratch=3)
