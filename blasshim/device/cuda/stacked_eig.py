"""General eigenproblems of a whole stack in one kernel, since cuSOLVER has no batched geev.

Each matrix gets a block of n threads, one per row and column, and goes through LAPACK's stages.
Real matrices are stored as complex ones. Double shifts keep them exactly real until a 2x2 block
splits off, so their eigenvalues are exactly real or exactly conjugate.
"""

import cupy
import numpy as np

from blasshim.device.interface import EIG_STACK_SIDE, DeviceArray

_SOURCE = r"""
#include <cupy/complex.cuh>
typedef complex<double> C;
#define H(row, column) h[(row) * n + (column)]
#define Z(row, column) z[(column) * n + (row)]
#define X(row) x[(row) * n + j]
#define EPSILON 2.220446049250313e-16

__device__ double size(C a) { return fabs(a.real()) + fabs(a.imag()); }
__device__ void exchange(C &a, C &b) { C first = a; a = b; b = first; }

struct Problem {
    C *h, *z, *u;  // the matrix, the similarity so far (or null) and a shared vector
    int n, j;      // the size, and this thread's row and column
    bool is_real;
    double floor;  // entries below this count as zero

    // Permutes to block triangular form, so that isolated eigenvalues come out exactly.
    __device__ void isolate(int *found) {
        for (int low = 0, high = n - 1; low < high;) {
            if (!j) *found = -1;
            __syncthreads();
            bool is_row = low <= j && j <= high, is_column = is_row;
            for (int i = low; i <= high && (is_row || is_column); i++) {
                is_row &= i == j || !size(H(j, i));
                is_column &= i == j || !size(H(i, j));
            }
            if (is_row || is_column) atomicMax(found, is_row ? n + j : j);
            __syncthreads();
            if (*found < 0) return;
            int from = *found % n, to = *found >= n ? high-- : low++;
            exchange(H(from, j), H(to, j));
            __syncthreads();
            exchange(H(j, from), H(j, to));
            if (z) exchange(Z(j, from), Z(j, to));
        }
    }

    // The Householder similarity on rows k to k + m - 1 that maps a vector onto its first axis.
    // Thread i gives its entry i. The vector stands in for column `cleared`, unless that is -1.
    __device__ void reflect(int k, int m, C entry, int cleared) {
        u[j] = entry;
        __syncthreads();
        double scale = 0, length = 0;
        for (int i = 1; i < m; i++) scale += size(u[i]);
        if (scale > 1e-290) {
            scale = 1 / (scale + size(u[0]));
            for (int i = 0; i < m; i++) length += norm(u[i] * scale);
            length = sqrt(length);
            double first = abs(u[0] * scale), weight = 1 / (length * (length + first));
            C head = first > 1e-290 ? u[0] * scale / first * (first + length) : C(length);
            __syncthreads();
            u[j] = j ? entry * scale : head;
            __syncthreads();
            C sum = 0;
            for (int i = 0; i < m; i++) sum += conj(u[i]) * H(k + i, j);
            for (int i = 0; i < m; i++) H(k + i, j) -= u[i] * (sum * weight);
            __syncthreads();
            times_reflector(&H(j, k), 1, m, weight);
            if (z) times_reflector(&Z(j, k), n, m, weight);
        }
        __syncthreads();
        if (cleared >= 0 && 0 < j && j < m) H(k + j, cleared) = 0;
    }

    __device__ void times_reflector(C *row, int step, int m, double weight) {
        C sum = 0;
        for (int i = 0; i < m; i++) sum += row[i * step] * u[i];
        for (int i = 0; i < m; i++) row[i * step] -= conj(u[i]) * (sum * weight);
    }

    __device__ void clear_column(int k, int m) { reflect(k + 1, m, j < m ? H(k + 1 + j, k) : C(0), k); }

    __device__ void split_pair(int k) {
        C c = H(k + 1, k), d = H(k + 1, k + 1), half = (H(k, k) - d) * 0.5;
        C square = half * half + H(k, k + 1) * c;
        bool is_pair = is_real && square.real() < 0;
        C root = is_pair ? C(0, sqrt(-square.real())) : is_real ? C(sqrt(square.real())) : sqrt(square);
        C offset = half + (!is_pair && (conj(half) * root).real() < 0 ? -root : root);
        reflect(k, 2, j ? c : offset, k);
        if (is_pair && !j) H(k, k) = d + offset, H(k + 1, k + 1) = conj(d + offset);
    }

    // One step of Francis's double-shift QR. Every tenth takes odd shifts, to break cycles.
    __device__ void sweep(int low, int high, bool is_odd) {
        C a = H(high - 1, high - 1), d = H(high, high), bc = H(high, high - 1) * H(high - 1, high);
        if (is_odd) {
            double s = size(H(high, high - 1)) + size(H(high - 1, high - 2));
            a = d = d + 0.75 * s, bc = -0.4375 * s * s;
        }
        C top = H(low, low), below = H(low + 1, low);
        a -= top, d -= top;
        C entry = j == 0 ? a * d - bc + H(low, low + 1) * below
                : below * (j == 1 ? H(low + 1, low + 1) - top - a - d : H(low + 2, low + 1));
        reflect(low, 3, entry, -1);
        for (int k = low; k < high - 1; k++) clear_column(k, min(3, high - k));
    }

    __device__ bool triangularise() {
        for (int k = 0; k < n - 2; k++) clear_column(k, n - 1 - k);
        for (int high = n - 1, sweeps = 0; high > 0;) {
            __syncthreads();
            int low = high;
            for (; low > 0; low--) {
                double beside = size(H(low, low)) + size(H(low - 1, low - 1));
                if (sweeps > 30) beside += floor / (EPSILON * EPSILON);  // settle for the norm
                if (size(H(low, low - 1)) <= fmax(floor, EPSILON * beside)) break;
            }
            __syncthreads();
            if (low && !j) H(low, low - 1) = 0;
            if (low < high - 1) {
                if (++sweeps > 30 * max(n, 10)) return false;
                sweep(low, high, sweeps % 10 == 0);
                continue;
            }
            if (low < high) split_pair(low);
            high = low - 1, sweeps = 0;
        }
        return true;
    }

    // Overwrites h with vectors of unit length whose largest entry is real. x is scratch.
    __device__ void find_vectors(C *x) {
        C value = H(j, j);
        double least = fmax(EPSILON * size(value), fmax(floor, 1e-140));
        X(j) = 1;
        for (int row = j - 1; row >= 0; row--) {
            C sum = 0, gap = value - H(row, row);
            for (int i = row + 1; i <= j; i++) sum += H(row, i) * X(i);
            X(row) = sum / (size(gap) < least ? C(least) : gap);
            double growth = size(X(row));
            if (growth > 1e20) for (int i = row; i <= j; i++) X(i) /= growth;
        }
        __syncthreads();
        bool stays_real = is_real && !value.imag();
        double length = 0;
        int largest = 0;
        for (int row = 0; row < n; row++) {
            C sum = 0;
            for (int i = 0; i <= j; i++) sum += Z(row, i) * X(i);
            H(row, j) = sum = stays_real ? C(sum.real()) : sum;
            length += norm(sum);
            if (norm(sum) > norm(H(largest, j))) largest = row;
        }
        C turn = stays_real ? C(1) : conj(H(largest, j)) / abs(H(largest, j));
        for (int row = 0; row < n; row++) H(row, j) *= turn / sqrt(length);
        H(largest, j) = H(largest, j).real();
    }
};

extern "C" __global__ void __launch_bounds__(LARGEST) stacked_eig(C *a, C *work, C *values, int *info, bool is_real) {
    __shared__ __align__(16) double u[2 * LARGEST];
    __shared__ int found;
    int n = blockDim.x, j = threadIdx.x;
    size_t member = blockIdx.x;
    C *h = a + member * n * n, *z = work ? work + 2 * member * n * n : 0;
    double largest = 0, total = 0;
    for (int i = 0; i < n; i++) {
        largest = fmax(largest, size(H(i, j)));
        if (z) Z(j, i) = i == j;
    }
    u[j] = largest;
    __syncthreads();
    for (int i = 0; i < n; i++) total = fmax(total, u[i]);
    Problem problem = {h, z, (C *)u, n, j, is_real, EPSILON * EPSILON * total};
    problem.isolate(&found);
    __syncthreads();
    bool is_converged = problem.triangularise();
    __syncthreads();
    if (!j) info[member] = !is_converged;
    values[member * n + j] = H(j, j);
    if (z) problem.find_vectors(z + n * n);
}
"""  # noqa: E501
_kernel = cupy.RawKernel(_SOURCE, "stacked_eig", (f"-DLARGEST={EIG_STACK_SIDE}",))


def solve(a: DeviceArray, vectors: bool) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    """`Gpu.geev` for a stack in double precision."""
    (count, n, _), is_real = a.shape, a.dtype.kind == "f"
    v, work = a.astype(complex, order="C"), cupy.empty((2 * count * vectors, n, n), complex)
    w, info = cupy.empty((count, n), complex), cupy.empty(count, np.int32)
    _kernel((count,), (n,), (v, work, w, info, np.bool_(is_real)))
    del work
    if vectors and is_real:
        v = cupy.where(w.imag[:, None] < 0, cupy.roll(v.imag, 1, axis=2), v.real)
    return w, v, info
