"""LU factors of a complex stack with LAPACK's pivots, which are the largest by |re| + |im|.

cuBLAS's batched routine is faster, but goes by the modulus.
"""

import cupy
import numpy as np

from blasshim.device.cuda.arrays import column_major
from blasshim.device.interface import DeviceArray

_SOURCE = r"""
#include <cupy/complex.cuh>
#define A(row, column) a[(column) * m + (row)]

extern "C" __global__ void stacked_lu(complex<REAL> *a, long long *swaps, int m, int n) {
    int first = threadIdx.x, step = blockDim.x;
    a += (size_t)blockIdx.x * m * n, swaps += (size_t)blockIdx.x * min(m, n);
    for (int k = 0; k < min(m, n); k++) {
        int pivot = k, below = m - k - 1;
        REAL largest = 0;
        for (int i = k; i < m; i++) {
            REAL size = fabs(A(i, k).real()) + fabs(A(i, k).imag());
            if (size > largest) largest = size, pivot = i;
        }
        swaps[k] = pivot;
        __syncthreads();
        for (int j = first; j < n; j += step) {
            complex<REAL> top = A(k, j);
            A(k, j) = A(pivot, j), A(pivot, j) = top;
        }
        __syncthreads();
        for (int i = k + 1 + first; i < m && largest > 0; i += step) A(i, k) /= A(k, k);
        __syncthreads();
        for (int entry = first; entry < below * (n - k - 1); entry += step) {
            int i = k + 1 + entry % below, j = k + 1 + entry / below;
            A(i, j) -= A(i, k) * A(k, j);
        }
        __syncthreads();
    }
}
"""
_KERNELS = {
    code: cupy.RawKernel(_SOURCE, "stacked_lu", (f"-DREAL={real}",))
    for code, real in (("F", "float"), ("D", "double"))
}


def factor(a: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    count, m, n = a.shape
    lu, swaps = column_major(a), cupy.empty((count, min(m, n)), np.int64)
    threads = min(512, 32 * (1 + m * n // 256))
    _KERNELS[a.dtype.char]((count,), (threads,), (lu, swaps, np.int32(m), np.int32(n)))
    return lu, swaps
