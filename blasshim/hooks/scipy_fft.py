"""scipy.fft, caught in its own backend: a backend that the user has set keeps its calls."""

import sys
from typing import Any

import numpy as np

from blasshim import ops
from blasshim.hooks.call import Call, common_dtype, operand
from blasshim.hooks.registry import TRANSFORM, Example, Reader, hook
from blasshim.hooks.transforms import default_lengths, example, small
from blasshim.ops.job import Shape, require

# SciPy 1.18 renamed it.
_BACKEND = "scipy.fft._duccfft" if "scipy.fft._duccfft" in sys.modules else "scipy.fft._pocketfft"


def _helper() -> Any:
    return sys.modules[f"{_BACKEND}.helper"]


def _dtype(x: np.ndarray) -> np.dtype:
    """Unlike scipy.linalg, it converts integers of every width to float64."""
    return np.dtype(float) if x.dtype.kind in "biu" else common_dtype(x)


def _lengths_and_axes(x: np.ndarray, s: Any, axes: Any, kind: str) -> tuple[Shape, Shape]:
    lengths, axes = map(tuple, _helper()._init_nd_shape_and_axes(x, s, axes))
    require(len(axes) > 0, "no axis is transformed")
    lengths = default_lengths(x, axes, kind) if s is None else lengths
    require(min(lengths) > 0, "the lengths are invalid")
    return lengths, axes


def _as_many_axes(read: Reader, position: int) -> Reader:
    """A 1-D function's reader. Its `n` and `axis` stand where the N-D one has `s` and `axes`."""

    def read_one_axis(*args: Any, n: Any = None, axis: Any = -1, **kwargs: Any) -> Call:
        require(len(args) >= position, "its arguments are not as expected")
        given = args[position : position + 2]
        n, axis = (*given, *(n, axis)[len(given) :])
        require(n is None or n > 0, "the length is invalid")
        s = None if n is None else (n,)
        call: Any = read(*args[:position], s, (axis,), *args[position + 2 :], **kwargs)
        rehearsed = list(call.rehearsal[0])
        rehearsed[position : position + 2] = [(rehearsed[position] or [None])[0], axis]
        return Call(call.job, rehearsal=(tuple(rehearsed), {}), threads=call.threads)

    return read_one_axis


def _rehearsed(
    x: np.ndarray, s: Any, axes: Shape, lengths: Shape, norm: Any, overwrite: Any
) -> Any:
    """The arguments from `s` to `overwrite_x`. A resized transform is not done in place."""
    if s is None or lengths == tuple(x.shape[axis] for axis in axes):
        return None, axes, norm, overwrite
    return small(lengths), axes, norm, False


def _fourier(kind: str) -> Reader:
    def read(
        forward: bool,
        x: Any,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Call:
        require(plan is None, "a plan is given")
        x = operand(x)
        lengths, axes = _lengths_and_axes(x, s, axes, kind)
        job = ops.fft.fft(x, _dtype(x), kind, axes, lengths, forward=forward, norm=norm)
        rehearsal = (forward, x, *_rehearsed(x, s, axes, lengths, norm, overwrite_x))
        return Call(job, rehearsal=(rehearsal, {}), threads=_helper()._workers(workers))

    return read


def _cosine(
    forward: bool,
    transform: Any,
    x: Any,
    type: Any = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
    orthogonalize: Any = None,
) -> Call:
    x = operand(x)
    lengths, axes = _lengths_and_axes(x, s, axes, "r2r")
    if orthogonalize is None or x.dtype.kind == "c":  # SciPy ignores it for complex input
        orthogonalize = norm == "ortho"
    job = ops.dct.dct(
        x,
        _dtype(x),
        type,
        axes,
        lengths,
        is_sine=transform.__name__ == "dst",
        forward=forward,
        norm=norm,
        orthogonalize=bool(orthogonalize),
    )
    rehearsal = (forward, transform, x, type, *_rehearsed(x, s, axes, lengths, norm, overwrite_x))
    return Call(job, rehearsal=(rehearsal, {}), threads=_helper()._workers(workers))


def _dct_example(make: Any) -> tuple[Any, ...]:
    return *example("r2r", 1, *sys.modules[_BACKEND].dct.args)(make), 2


def _hook(path: str, op: str, read: Reader, names: str, timed_with: Example | None) -> None:
    hook(f"{_BACKEND}.{path}", op, TRANSFORM, timed_with, f"scipy.fft.{names}")(read)


for _kind, _names in (("c2c", "fft/ifft"), ("r2c", "rfft/ihfft"), ("c2r", "irfft/hfft")):
    _read, _names_n = _fourier(_kind), _names.replace("fft", "fftn")
    _hook(f"basic.{_kind}", "fft", _as_many_axes(_read, 2), _names, example(_kind, 1, True))
    _hook(
        f"basic.{_kind}n",
        "fft",
        _read,
        _names_n,
        example(_kind, 2, True) if _kind == "c2c" else None,
    )
_hook("realtransforms._r2r", "dct", _as_many_axes(_cosine, 4), "dct/dst/idct/idst", _dct_example)
_hook("realtransforms._r2rn", "dct", _cosine, "dctn/dstn/idctn/idstn", None)
