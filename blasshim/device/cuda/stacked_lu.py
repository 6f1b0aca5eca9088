"""LU of a stack with one block of threads per matrix, and LAPACK's pivots: the largest |re| + |im|.

cuBLAS's batched routine goes by the modulus. It also needs a dozen launches and as many passes
over the stack for a checked solve, where a small matrix can stay in shared memory throughout.
"""

import cupy
import numpy as np

from blasshim.device.cuda.arrays import CONVERSIONS, column_major
from blasshim.device.interface import SOLVE_STACK_SIDE, DeviceArray

_SOURCE = r"""
#define A(row, column) a[(column) * pitch + (row)]
#define EACH_ROW(from, to) for (int i = from + threadIdx.x; i < to; i += 32)
typedef decltype(wide(T())) Wide;
typedef long long Long;

__device__ double size(double x) { return fabs(x); }
template <class R> __device__ R size(complex<R> x) { return fabs(x.real()) + fabs(x.imag()); }
template <class V> __device__ void exchange(V &x, V &y) { V first = x; x = y; y = first; }

template <class V> __device__ void eliminate(V *a, int pitch, int m, int n, Long *swaps) {
    int first = threadIdx.x + 32 * threadIdx.y, step = 32 * blockDim.y;
    for (int k = 0; k < min(m, n); k++) {
        int pivot = k;
        decltype(size(V())) largest = 0;
        for (int i = k; i < m; i++)
            if (size(A(i, k)) > largest) largest = size(A(i, k)), pivot = i;
        swaps[k] = pivot;
        __syncthreads();
        for (int j = first; j < n; j += step) exchange(A(k, j), A(pivot, j));
        __syncthreads();
        for (int i = k + 1 + first; i < m && largest > 0; i += step) A(i, k) /= A(k, k);
        __syncthreads();
        EACH_ROW(k + 1, m) {
            V multiplier = A(i, k);
            for (int j = k + 1 + threadIdx.y; j < n; j += blockDim.y)
                A(i, j) -= multiplier * A(k, j);
        }
        __syncthreads();
    }
}

extern "C" __global__ void stacked_lu(T *a, Long *swaps, Long m, Long n) {
    eliminate(a + blockIdx.x * m * n, m, m, n, swaps + blockIdx.x * min(m, n));
}

extern "C" __global__ void stacked_solve(
    const T *matrices, Long a_member, Long a_row, Long a_column,
    const T *b, Long b_member, Long b_row, Long b_column,
    T *x, double *pivot_ratios, int n, int columns
) {
    extern __shared__ double2 memory[];
    __shared__ Long swaps[SIDE];
    __shared__ int order[SIDE];
    int pitch = n | 1;  // an even one would put a row in few memory banks
    Wide *a = (Wide *)memory, *y = a + pitch * n + threadIdx.y * n;
    matrices += blockIdx.x * a_member, b += blockIdx.x * b_member;
    x += (Long)blockIdx.x * n * columns;

    for (int entry = threadIdx.x + 32 * threadIdx.y; entry < n * n; entry += 32 * blockDim.y) {
        int i = entry % n, j = entry / n;
        if (llabs(a_column) < llabs(a_row)) exchange(i, j);
        A(i, j) = wide(matrices[i * a_row + j * a_column]);
    }
    EACH_ROW(0, n) order[i] = i;
    __syncthreads();
    eliminate(a, pitch, n, n, swaps);
    if (!threadIdx.x && !threadIdx.y) {
        double least = size(A(0, 0)), most = least;
        for (int k = 0; k < n; k++) {
            exchange(order[k], order[swaps[k]]);
            least = min(least, size(A(k, k))), most = max(most, size(A(k, k)));
        }
        pivot_ratios[blockIdx.x] = least / most;
    }
    __syncthreads();

    for (int column = threadIdx.y; column < columns; column += blockDim.y) {
        EACH_ROW(0, n) y[i] = wide(b[order[i] * b_row + column * b_column]);
        for (int k = 0; k < n; k++) {
            __syncwarp();
            EACH_ROW(k + 1, n) y[i] -= A(i, k) * y[k];
        }
        for (int k = n - 1; k >= 0; k--) {
            __syncwarp();
            Wide solved = y[k] / A(k, k);
            EACH_ROW(0, k) y[i] -= A(i, k) * solved;
            if (!threadIdx.x) assign(x[k * columns + column], solved);
        }
        __syncwarp();
    }
}
"""
_TYPES = {"f": "float", "d": "double", "F": "complex<float>", "D": "complex<double>"}
_KERNELS = {
    (name, code): cupy.RawKernel(
        f"{CONVERSIONS}typedef {type_name} T;{_SOURCE}", name, (f"-DSIDE={SOLVE_STACK_SIDE['f']}",)
    )
    for name in ("stacked_lu", "stacked_solve")
    for code, type_name in _TYPES.items()
}


def factor(a: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    count, m, n = a.shape
    lu, swaps = column_major(a), cupy.empty((count, min(m, n)), np.int64)
    warps = min(16, 1 + m * n // 256)
    _KERNELS["stacked_lu", a.dtype.char]((count,), (32, warps), (lu, swaps, m, n))
    return lu, swaps


def solve(a: DeviceArray, b: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    count, n, columns = b.shape
    x, pivot_ratios = cupy.empty(b.shape, b.dtype), cupy.empty(count)
    strided = [item for y in (a, b) for item in (y, *(step // y.itemsize for step in y.strides))]
    arguments = (*strided, x, pivot_ratios, np.int32(n), np.int32(columns))
    warps = min(4, 1 + n * (n + 2 * columns) // 2048)
    shared_bytes = ((n | 1) + warps) * n * (16 if a.dtype.kind == "c" else 8)
    kernel = _KERNELS["stacked_solve", a.dtype.char]
    kernel((count,), (32, warps), arguments, shared_mem=shared_bytes)
    return x, pivot_ratios
