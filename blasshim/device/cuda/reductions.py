"""Reductions, fused with the magnitudes that they sum."""

import cupy

from blasshim.device.cuda.arrays import CONVERSIONS, Arrays
from blasshim.device.interface import DeviceArray

_MAGNITUDES = """
__device__ double square(double x) { return x * x; }
__device__ double square(complex<double> x) { return square(x.real()) + square(x.imag()); }
__device__ double length(double x) { return fabs(x); }
__device__ double length(complex<double> x) { return hypot(x.real(), x.imag()); }
"""
_PREAMBLE = CONVERSIONS + _MAGNITUDES

# The second input keeps CuPy from its CUB variant, which compiles for 3 s at each new size.
_KERNELS = {
    name: cupy.ReductionKernel(
        "T x, int32 unused", f"{out} y", term, join, "y = a", start, name, preamble=_PREAMBLE
    )
    for name, out, term, join, start in (
        ("abs_sum", "float64", "length(wide(x))", "a + b", "0"),
        ("square_sum", "float64", "square(wide(x))", "a + b", "0"),
        ("abs_max", "float64", "length(wide(x))", "(a > b || a != a) ? a : b", "0"),
        ("total_sum", "T", "x", "a + b", "0"),
        ("total_product", "T", "x", "a * b", "1"),
    )
}
# Each output gets one block of threads, so a few outputs cannot read much more than this.
_LONGEST = 1 << 15


class Reductions(Arrays):
    def reduce(self, kind: str, a: DeviceArray, axis: int | None = None) -> DeviceArray:
        if axis is None and a.shape[1] * a.shape[2] <= _LONGEST:
            return _KERNELS[kind](a, 0, axis=(1, 2))
        rest = _KERNELS["abs_sum" if kind == "square_sum" else kind]
        if axis is None:
            return rest(self.reduce(kind, a, 1 if a.shape[1] <= a.shape[2] else 2), 0, axis=1)
        length = a.shape[axis]
        if length <= _LONGEST:
            return _KERNELS[kind](a, 0, axis=axis)
        # Fold a long axis in two, and treat what does not fill the last fold apart.
        a, whole = cupy.moveaxis(a, axis, -1), length - length % 1024
        parts = [_KERNELS[kind](a[..., :whole].reshape(*a.shape[:-1], -1, 1024), 0, axis=-1)]
        if whole < length:
            parts.append(_KERNELS[kind](a[..., whole:], 0, axis=-1, keepdims=True))
        return rest(cupy.concatenate(parts, axis=-1), 0, axis=-1)
