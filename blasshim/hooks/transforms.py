"""What the hooks of numpy.fft and scipy.fft share."""

from typing import Any

import numpy as np

from blasshim.hooks.registry import Example
from blasshim.ops.job import Shape


def default_lengths(x: np.ndarray, axes: Shape, kind: str) -> Shape:
    *leading, last = (x.shape[axis] for axis in axes)
    return (*leading, 2 * (last - 1) if kind == "c2r" else last)


def small(lengths: Any) -> Any:
    """Lengths to rehearse with in place of these."""
    if lengths is None:
        return None
    return (4,) * len(lengths) if isinstance(lengths, tuple) else 4


def example(kind: str, axes: int = 1, *leading: Any) -> Example:
    def arguments(make: Any) -> tuple[Any, ...]:
        shape, letter = make.signal_shape(axes), make.dtype.char
        if kind == "c2r":
            return (
                *leading,
                make.array(*shape[:-1], shape[-1] // 2 + 1, dtype=letter.upper()),
                shape[-1],
            )
        return *leading, make.array(*shape, dtype=letter if kind == "c2c" else letter.lower())

    return arguments
