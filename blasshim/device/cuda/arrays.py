"""A stream, and the copies, casts and layouts that every routine needs."""

from collections.abc import Iterator

import cupy
import numpy as np
from cupy.cuda import runtime

from blasshim._gate import address
from blasshim.device.interface import DeviceArray
from blasshim.device.transfer import memory_order, without_repeats

LETTER = {"f": "s", "d": "d", "F": "c", "D": "z"}
DATA_TYPE = {"f": 0, "d": 1, "F": 4, "D": 5}

# Some batched routines put the batch in a grid dimension, which ends at 65535.
_LONGEST_BATCH = 32768

# CuPy compiles with -ftz=true, which written-out conversions escape.
CONVERSIONS = """
#include <cupy/complex.cuh>
__device__ double wide(bool x) { return x; }
__device__ double wide(double x) { return x; }
__device__ double wide(float x) {
    double y;
    asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x));
    return y;
}
template <class R> __device__ complex<double> wide(complex<R> x) {
    return complex<double>(wide(x.real()), wide(x.imag()));
}
__device__ void assign(double &y, double x) { y = x; }
__device__ void assign(float &y, double x) { asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x)); }
template <class R> __device__ void assign(complex<R> &y, complex<double> x) {
    R real, imaginary;
    assign(real, x.real()), assign(imaginary, x.imag());
    y = complex<R>(real, imaginary);
}
"""
_convert = cupy.ElementwiseKernel(
    "T x", "U y", "assign(y, wide(x))", "convert", preamble=CONVERSIONS
)
_by_side = cupy.ElementwiseKernel(
    "T below, T on, T above, int64 rows, int64 columns",
    "T y",
    """
    long long row = i / columns, past = i - row * columns - row % rows;
    y = past < 0 ? below : past > 0 ? above : on;
    """,
    "by_side",
)
_addresses = cupy.ElementwiseKernel(
    "int64 first, int64 step", "int64 y", "y = first + i * step", "addresses"
)


def column_major(a: DeviceArray) -> DeviceArray:
    """A copy of a stack for a routine to work in."""
    return a.swapaxes(1, 2).copy().swapaxes(1, 2)


def dense(a: DeviceArray) -> DeviceArray:
    """The distinct elements, contiguous, in any order."""
    a = without_repeats(a)
    if a.flags.c_contiguous or a.flags.f_contiguous:
        return a
    return cupy.ascontiguousarray(a.transpose(memory_order(a)))


def pointers(a: DeviceArray) -> DeviceArray:
    """The address of each member of a stack."""
    return _addresses(a.data.ptr, a.strides[0], cupy.empty(len(a), np.int64))


def batches(count: int, longest: int = _LONGEST_BATCH) -> Iterator[slice]:
    return (slice(start, start + longest) for start in range(0, count, longest))


class Arrays:
    xp = cupy

    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)

    def synchronize(self) -> None:
        self.stream.synchronize()

    def put(self, host: np.ndarray) -> DeviceArray:
        array = cupy.empty(host.shape, host.dtype)
        # From pageable memory, this returns once the driver has taken its own copy.
        kind = runtime.memcpyHostToDevice
        runtime.memcpyAsync(array.data.ptr, address(host), host.nbytes, kind, self.stream.ptr)
        return array

    def get(self, array: DeviceArray, host: np.ndarray) -> None:
        kind = runtime.memcpyDeviceToHost
        runtime.memcpyAsync(address(host), array.data.ptr, host.nbytes, kind, self.stream.ptr)
        self.stream.synchronize()

    def view(self, memory: DeviceArray, offset: int, like: np.ndarray) -> DeviceArray:
        return cupy.ndarray(like.shape, like.dtype, memory.data + offset, like.strides)

    def by_side(self, below: DeviceArray, on: DeviceArray, above: DeviceArray) -> DeviceArray:
        shape = (below if below.ndim else above).shape
        return _by_side(below, on, above, *shape[-2:], cupy.empty(shape, on.dtype))

    def cast(self, a: DeviceArray, dtype: np.dtype) -> DeviceArray:
        if a.dtype == dtype:
            return a
        if (a.dtype.char + dtype.char).lower() in ("fd", "df"):
            return _convert(a, cupy.empty_like(a, dtype))
        return a.astype(dtype)
