"""numpy.fft. N-D transforms are caught whole, so that their data crosses the bus once."""

from operator import index
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from blasshim import ops
from blasshim.hooks.call import IS_NUMPY_2_6, Call, numpy_dtype, operand, require_underflow_ignored
from blasshim.hooks.registry import TRANSFORM, Example, Reader, hook
from blasshim.hooks.transforms import default_lengths, example, small
from blasshim.ops.job import require


def _call(a: Any, s: Any, axes: Any, norm: Any, out: Any, kind: str, forward: bool) -> Call:
    require_underflow_ignored()
    a = operand(a)
    axes = tuple(normalize_axis_index(axis, a.ndim) for axis in axes)
    require(0 < len(axes) == len(set(axes)), "the axes are empty or repeated")
    lengths = default_lengths(a, axes, kind) if s is None else tuple(map(index, s))
    require(len(lengths) == len(axes) and min(lengths) > 0, "the lengths are invalid")
    job = ops.fft.fft(a, numpy_dtype(a), kind, axes, lengths, forward=forward, norm=norm)
    if out is not None:
        letter = np.result_type(a.dtype, 1.0).char
        result = (job.results[0].shape, letter.lower() if kind == "c2r" else letter.upper())
        fits = (operand(out).shape, out.dtype.char) == result and out.flags.writeable
        # Before 2.6, NumPy also puts each step's result there, unless the real step is last.
        is_steady = kind == "c2r" or lengths[:-1] == default_lengths(a, axes, kind)[:-1]
        require(fits and (is_steady or IS_NUMPY_2_6), "out= is not simply the result's place")
    return Call(job, out=out, threads=1)


def _one_axis(kind: str, forward: bool) -> Reader:
    def read(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Call:
        call = _call(a, None if n is None else [n], [axis], norm, out, kind, forward)
        return call._replace(rehearsal=((a, small(n), axis, norm), {}))

    return read


def _many_axes(kind: str, forward: bool, default_axes: tuple[int, int] | None) -> Reader:
    def read(
        a: Any, s: Any = None, axes: Any = default_axes, norm: Any = None, out: Any = None
    ) -> Call:
        require(s is None or (axes is not None and None not in s), "this form of s is deprecated")
        axes = tuple(range(operand(a).ndim) if axes is None else axes)
        if s is not None:
            require(len(s) == len(axes), "the lengths are invalid")
            s = tuple(np.shape(a)[axis] if n == -1 else n for n, axis in zip(s, axes))
        call = _call(a, s, axes, norm, out, kind, forward)
        return call._replace(rehearsal=((a, small(s), axes, norm), {}))

    return read


def _hook(name: str, read: Reader, timed_with: Example | None = None) -> None:
    hook(f"numpy.fft.{name}", "fft", TRANSFORM, timed_with)(read)


for _name, _kind, _forward in (
    ("fft", "c2c", True),
    ("ifft", "c2c", False),
    ("rfft", "r2c", True),
    ("irfft", "c2r", False),
):
    _hook(_name, _one_axis(_kind, _forward), None if _name == "ifft" else example(_kind))
    _hook(
        f"{_name}2", _many_axes(_kind, _forward, (-2, -1)), example(_kind, 2) if _forward else None
    )
    _hook(f"{_name}n", _many_axes(_kind, _forward, None))
_hook("hfft", _one_axis("c2r", True))
_hook("ihfft", _one_axis("r2c", False))
