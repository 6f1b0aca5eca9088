"""cuSOLVER, and cuBLAS's batched factorisations for stacks of small matrices."""

import mmap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from nvmath.bindings import cublas, cusolver, cusolverDn

from blasshim._gate import address
from blasshim.device.cuda import stacked_eig, stacked_lu
from blasshim.device.cuda.arrays import DATA_TYPE, LETTER, batches, column_major, pointers
from blasshim.device.cuda.blas import Blas
from blasshim.device.interface import DeviceArray, is_eig_batched

_LOWER = cublas.FillMode.LOWER

# Jacobi's batched routine ends here, and below it is the faster one.
_JACOBI_SIZE = 32
# xsyev_batched takes about 1 MiB of workspace per member, however small.
_SYEV_BATCH = 512
# Beyond these sides, by precision, xsyev_batched takes as long as four to eight single calls.
_SYEV_SIDES = {"f": 256, "d": 128}
_SYEV_FEWEST = 6
_PINNED_BYTES = 2 << 20

# Each thread follows one row back through the swaps.
_trace_rows = cupy.ElementwiseKernel(
    "raw int64 swaps, int64 steps, int64 rows",
    "int64 origin",
    """
    const long long *own = &swaps[i / rows * steps];
    int row = i % rows;
    #pragma unroll 8
    for (int step = steps - 1; step >= 0; step--) {
        int other = own[step];
        row = row == step ? other : row == other ? step : row;
    }
    origin = row;
    """,
    "trace_rows",
)


def _typed(a: DeviceArray) -> tuple[int, int]:
    return DATA_TYPE[a.dtype.char], a.data.ptr


class Solver(Blas):
    @cached_property
    def solver(self) -> int:
        handle = cusolverDn.create()
        cusolverDn.set_stream(handle, self.stream.ptr)
        cusolverDn.set_deterministic_mode(handle, cusolver.DeterministicMode.DETERMINISTIC_RESULTS)
        return handle

    @cached_property
    def _params(self) -> int:
        return cusolverDn.create_params()

    @cached_property
    def _jacobi_params(self) -> int:
        return cusolverDn.create_syevj_info()

    def _call(
        self,
        name: str,
        arguments: tuple[Any, ...],
        info: DeviceArray,
        *,
        size_arguments: tuple[Any, ...] | None = None,
        tail: tuple[int, ...] = (),
    ) -> None:
        """Run a 64-bit routine with the workspaces that it asks for."""
        head = (self.solver, self._params)
        sizes = getattr(cusolverDn, f"{name}_buffer_size")(
            *head, *(size_arguments or arguments), *tail
        )
        device = cupy.empty(sizes[0], np.uint8)
        with self._host_workspace(sizes[1]) as host:
            workspaces = (device.data.ptr, sizes[0], host, sizes[1])
            getattr(cusolverDn, name)(*head, *arguments, *workspaces, info.data.ptr, *tail)

    @contextmanager
    def _host_workspace(self, size: int) -> Iterator[int]:
        """Its address. A large one is pinned, since `geev` copies to and from it all the time."""
        memory = np.empty(size + 2 * mmap.PAGESIZE, np.uint8)
        start = address(memory) + -address(memory) % mmap.PAGESIZE
        with ExitStack() as afterwards:
            if size >= _PINNED_BYTES:
                runtime.hostRegister(start, size, 0)
                afterwards.callback(runtime.hostUnregister, start)
            if size:
                afterwards.callback(self.synchronize)
            yield start

    def _call_legacy(
        self,
        name: str,
        dtype: np.dtype,
        arguments: tuple[Any, ...],
        info: DeviceArray,
        *,
        size_arguments: tuple[Any, ...] | None = None,
        tail: tuple[int, ...] = (),
    ) -> None:
        name = LETTER[dtype.char] + name
        size = getattr(cusolverDn, f"{name}_buffer_size")(
            self.solver, *(size_arguments or arguments), *tail
        )
        work = cupy.empty(size, dtype)
        getattr(cusolverDn, name)(
            self.solver, *arguments, work.data.ptr, size, info.data.ptr, *tail
        )

    def getrf(self, a: DeviceArray, as_lapack: bool = False) -> tuple[DeviceArray, DeviceArray]:
        count, m, n = a.shape
        # The batched routine gives each matrix one block of threads, so it needs many.
        if count > 1 and max(m, n) <= min(96 * count, 1536, 8 * min(m, n) + 64):
            is_own = as_lapack and a.dtype.kind == "c"
            return stacked_lu.factor(a) if is_own else self._getrf_batched(a)
        lu, swaps = column_major(a), cupy.empty((count, min(m, n)), np.int64)
        for member, member_swaps in zip(lu, swaps):
            self._getrf_in_place(member, member_swaps.data.ptr)
        return lu, swaps - 1

    def getrf_unpivoted(self, a: DeviceArray) -> DeviceArray:
        lu = column_major(a)
        self._getrf_in_place(lu[0], 0)
        return lu

    def _getrf_in_place(self, a: DeviceArray, swaps: int) -> None:
        matrix, compute = (*a.shape, *_typed(a), len(a)), DATA_TYPE[a.dtype.char]
        info = cupy.empty(1, np.int32)
        self._call("xgetrf", (*matrix, swaps, compute), info, size_arguments=(*matrix, compute))

    def _getrf_batched(self, a: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        count, m, n = a.shape
        size = max(m, n)
        # It takes square matrices only. Zero padding leaves the leading factors as they are.
        lu = (cupy.empty if m == n else cupy.zeros)((count, size, size), a.dtype).swapaxes(1, 2)
        lu[:, :m, :n] = a
        swaps, info = cupy.empty((count, size), np.int32), cupy.empty(count, np.int32)
        for part in batches(count):
            members = pointers(lu[part])
            outputs = (swaps[part].data.ptr, info.data.ptr, len(members))
            self.routine("getrf_batched", a)(self.blas, size, members.data.ptr, size, *outputs)
        return lu[:, :m, :n], swaps[:, : min(m, n)] - np.int64(1)

    def solve_small(self, a: DeviceArray, b: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        return stacked_lu.solve(a, b)

    def row_order(self, swaps: DeviceArray, rows: int) -> DeviceArray:
        count, steps = swaps.shape
        order = cupy.empty((count, rows), np.int64)
        return _trace_rows(cupy.ascontiguousarray(swaps, np.int64), steps, rows, order)

    def potrf(self, a: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        count, n, _ = a.shape
        factor, info = column_major(a), cupy.zeros(count, np.int32)
        if count == 1:
            self._call("xpotrf", (_LOWER, n, *_typed(factor), n, DATA_TYPE[a.dtype.char]), info)
            return factor, info
        potrf = getattr(cusolverDn, f"{LETTER[a.dtype.char]}potrf_batched")
        for part in batches(count):
            members = pointers(factor[part])
            potrf(self.solver, _LOWER, n, members.data.ptr, n, info[part].data.ptr, len(members))
        return factor, info

    def sytrf(self, a: DeviceArray, lower: bool) -> tuple[DeviceArray, DeviceArray]:
        n, packed = a.shape[1], column_major(a)
        pivots, info = cupy.empty((1, n), np.int32), cupy.empty(1, np.int32)
        arguments = (n, packed.data.ptr, n)
        fill = _LOWER if lower else cublas.FillMode.UPPER
        self._call_legacy(
            "sytrf", a.dtype, (fill, *arguments, pivots.data.ptr), info, size_arguments=arguments
        )
        return packed, pivots

    def geqrf(self, a: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        count, m, n = a.shape
        packed, tau = column_major(a), cupy.zeros((count, min(m, n)), a.dtype)
        # The batched routine takes about as long as one single call per 700 elements of a member.
        if count > 1 and count * 700 >= m * n:
            info = np.zeros(1, np.int32)
            for part in batches(count):
                members, taus = pointers(packed[part]), pointers(tau[part])
                self.routine("geqrf_batched", a)(
                    self.blas, m, n, members.data.ptr, m, taus.data.ptr, info.ctypes.data, len(taus)
                )
            return packed, tau
        for member, member_tau in zip(packed, tau):
            arguments = (m, n, *_typed(member), m, *_typed(member_tau), DATA_TYPE[a.dtype.char])
            self._call("xgeqrf", arguments, cupy.empty(1, np.int32))
        return packed, tau

    def orgqr(self, packed: DeviceArray, tau: DeviceArray, columns: int) -> DeviceArray:
        (count, m, _), k = packed.shape, tau.shape[1]
        q = cupy.zeros((count, columns, m), packed.dtype).swapaxes(1, 2)
        q[:, :, :k] = packed[:, :, :k]
        name = "ungqr" if q.dtype.kind == "c" else "orgqr"
        for member, member_tau in zip(q, tau):
            arguments = (m, columns, k, member.data.ptr, m, member_tau.data.ptr)
            self._call_legacy(name, q.dtype, arguments, cupy.empty(1, np.int32))
        return q

    def syevd(self, a: DeviceArray, vectors: bool) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
        count, n, _ = a.shape
        v, w = column_major(a), cupy.empty((count, n), a.dtype.char.lower())
        info = cupy.zeros(count, np.int32)
        jacobi = count > 1 and n <= _JACOBI_SIZE
        is_looped = count < _SYEV_FEWEST and n > _SYEV_SIDES[w.dtype.char]
        most = 1 if is_looped else max(1, min(_SYEV_BATCH, 2**27 // n**2))
        for part in batches(count) if jacobi else batches(count, most):
            members, head = len(w[part]), (int(vectors), _LOWER, n)
            arguments = (*head, *_typed(v[part]), n, *_typed(w[part]), DATA_TYPE[a.dtype.char])
            if jacobi:
                name = "heevj_batched" if a.dtype.kind == "c" else "syevj_batched"
                untyped = (*head, v[part].data.ptr, n, w[part].data.ptr)
                self._call_legacy(
                    name, a.dtype, untyped, info[part], tail=(self._jacobi_params, members)
                )
            elif members == 1:
                self._call("xsyevd", arguments, info[part])
            else:
                self._call("xsyev_batched", arguments, info[part], tail=(members,))
        return w, v, info

    def geev(self, a: DeviceArray, vectors: bool) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
        count, n, _ = a.shape
        if is_eig_batched(count, n):
            return stacked_eig.solve(a, vectors)
        work, w = column_major(a), cupy.zeros((count, n), a.dtype.char.upper())
        v, info = cupy.empty(a.shape, a.dtype).swapaxes(1, 2), cupy.zeros((count, 1), np.int32)
        compute = DATA_TYPE[a.dtype.char]
        for i in range(count):
            matrices = (*_typed(work[i]), n, *_typed(w[i]), compute, 0, 1, *_typed(v[i]), n)
            self._call("xgeev", (0, int(vectors), n, *matrices, compute), info[i])
        return w, v, info
