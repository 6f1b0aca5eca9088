"""A NumPy-backed card, so that everything above blasshim.device.cuda runs without a GPU."""

from contextlib import contextmanager

import numpy as np
from scipy.linalg import blas, lapack

from blasshim.device import startup
from blasshim.device.interface import SOLVE_STACK_SIDE, STAGING_BYTES


def each(function, *stacks):
    results = [function(*members) for members in zip(*stacks)]
    return tuple(np.stack(parts) for parts in zip(*results))


def bytes_of(array):
    assert array.flags.c_contiguous
    return array.reshape(-1).view(np.uint8)


class Namespace:
    """NumPy, with allocations that can be made to fail and that hold no accidental zeros."""

    def __init__(self, card):
        self._card = card

    def __getattr__(self, name):
        return getattr(np, name)

    def empty(self, shape, dtype):
        self._card.step("allocate")
        array = np.empty(shape, dtype)
        bytes_of(array)[:] = 0xFF
        return array


class Gpu:
    def __init__(self, card):
        self._step, self.xp, self.channel = card.step, Namespace(card), Channel(card)

    def put(self, host):
        self._step("upload")
        assert host.flags.c_contiguous
        return host.copy()

    def get(self, array, host):
        self._step("download")
        bytes_of(host)[:] = bytes_of(array)

    def view(self, memory, offset, like):
        return np.ndarray(like.shape, like.dtype, memory, offset, like.strides)

    def synchronize(self):
        pass

    def by_side(self, below, on, above):
        assert below.dtype == on.dtype == above.dtype
        rows, columns = np.indices((below if below.ndim else above).shape[-2:], sparse=True)
        return np.where(rows == columns, on, np.where(rows > columns, below, above))

    def cast(self, a, dtype):
        return a.astype(dtype, copy=False)

    def total(self, a):
        return float(abs(a.real).sum() + abs(a.imag).sum())

    def norm(self, a):
        return float(np.sqrt(self.reduce("square_sum", a)[0]))

    def reduce(self, kind, a, axis=None):
        axis = (1, 2) if axis is None else axis
        if kind.startswith("total"):
            return a.sum(axis) if kind == "total_sum" else a.prod(axis)
        sizes = abs(a.astype(complex)) ** (2 if kind == "square_sum" else 1)
        return sizes.max(axis) if kind == "abs_max" else sizes.sum(axis)

    def matmul(self, a, b, total=None):
        self._step("compute")
        assert a.dtype == b.dtype and a.ndim == b.ndim == 3 and len(a) == len(b)
        return np.ascontiguousarray(a @ b) if total is None else np.add(total, a @ b, out=total)

    def trsm(self, t, b, *, lower, unit=False):
        self._step("compute")
        assert t.dtype == b.dtype and len(t) == len(b)
        trsm = blas.get_blas_funcs("trsm", (t,))
        return each(lambda t, b: (trsm(1, t, b, lower=lower, diag=unit),), t, b)[0]

    def getrf(self, a, as_lapack=False):
        self._step("compute")
        lu, swaps, _ = each(lapack.get_lapack_funcs("getrf", (a,)), a)
        return lu, swaps.astype(np.int64)

    def getrf_unpivoted(self, a):
        lu = a[0].copy()
        for j in range(len(lu)):
            lu[j, j:] -= lu[j, :j] @ lu[:j, j:]
            lu[j + 1 :, j] = (lu[j + 1 :, j] - lu[j + 1 :, :j] @ lu[:j, j]) / lu[j, j]
        return lu[None]

    def solve_small(self, a, b):
        assert a.dtype == b.dtype and max(b.shape[1:]) <= SOLVE_STACK_SIDE[a.dtype.kind]
        lu, swaps = self.getrf(a)
        y = np.take_along_axis(b, self.row_order(swaps, b.shape[1])[:, :, None], 1)
        x = self.trsm(lu, self.trsm(lu, y, lower=True, unit=True), lower=False)
        pivots = abs(lu.diagonal(0, 1, 2))
        return x, pivots.min(1) / pivots.max(1)

    def row_order(self, swaps, rows):
        order = np.tile(np.arange(rows), (len(swaps), 1))
        for member, member_swaps in zip(order, swaps.tolist()):
            for here, there in enumerate(member_swaps):
                member[here], member[there] = member[there], member[here]
        return order

    def potrf(self, a):
        self._step("compute")
        potrf = lapack.get_lapack_funcs("potrf", (a,))
        return each(lambda a: potrf(a, lower=1, clean=0), a)

    def sytrf(self, a, lower):
        self._step("compute")
        sytrf = lapack.get_lapack_funcs("sytrf", (a,))
        return each(lambda a: sytrf(a, lower=lower, lwork=64 * len(a))[:2], a)

    def geqrf(self, a):
        self._step("compute")
        geqrf = lapack.get_lapack_funcs("geqrf", (a,))
        return each(lambda a: geqrf(a, lwork=64 * a.shape[1])[:2], a)

    def orgqr(self, packed, tau, columns):
        orgqr = lapack.get_lapack_funcs("orgqr", (packed,))
        q = np.zeros((*packed.shape[:2], columns), packed.dtype)
        q[:, :, : tau.shape[1]] = packed[:, :, : tau.shape[1]]
        return each(lambda q, tau: orgqr(q, tau, lwork=64 * columns)[:1], q, tau)[0]

    def syevd(self, a, vectors):
        self._step("compute")
        evd = lapack.get_lapack_funcs("heevd" if a.dtype.kind == "c" else "syevd", (a,))
        w, v, info = each(lambda a: evd(a, compute_v=vectors, lower=1), a)
        # Other signs than the CPU's, as on a real card, but for unit vectors.
        return w, np.where(abs(v).max(1, keepdims=True) == 1, v, -v), info

    def geev(self, a, vectors):
        self._step("compute")
        geev = lapack.get_lapack_funcs("geev", (a,))
        *parts, _, v, info = each(lambda a: geev(a, compute_vl=0, compute_vr=vectors), a)
        return parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0], v, info

    def fft(self, x, kind, length, forward):
        self._step("compute")
        assert x.dtype.kind == ("f" if kind == "r2c" else "c")
        if kind == "r2c":
            return np.fft.rfft(x)
        if kind == "c2c":
            return np.fft.fft(x) if forward else np.fft.ifft(x, norm="forward")
        assert not x[..., 0].imag.any(), "cuFFT does not ignore an imaginary DC term"
        y = np.fft.irfft(x, length, norm="forward")
        x[...] = np.nan
        return y


class Channel:
    """Copies as late as it may, so that a missing wait shows."""

    def __init__(self, card):
        self._card, self.staging, self._copies = card, np.empty(STAGING_BYTES, np.uint8), []

    def _sides(self, staged, array, offset, pitch):
        strides = (pitch, staged.itemsize) if pitch else None
        return staged, np.ndarray(staged.shape, staged.dtype, bytes_of(array), offset, strides)

    def copy(self, target, source):
        self._copies.append((target, source, "unsafe"))

    def send(self, *arguments):
        self._card.step("upload")
        self._copies.append(self._sides(*arguments)[::-1])

    def receive(self, *arguments):
        self._card.step("download")
        self._copies.append(self._sides(*arguments))

    def wait(self):
        while self._copies:
            np.copyto(*self._copies.pop(0))


class Card:
    name = "test double"
    memory_total, memory_limit = 8 << 30, 4 << 30
    healthy = True

    def step(self, name):
        """Tests replace this to inject failures."""

    @contextmanager
    def session(self, label):
        with np.errstate(all="ignore"):
            yield Gpu(self)

    def channel(self):
        return Channel(self)

    def memory_held(self):
        return 0

    def memory_free(self):
        return self.memory_limit

    def release(self):
        pass

    def may_have_pinned(self, address, size):
        return False

    def is_out_of_memory(self, error):
        return isinstance(error, MemoryError)

    def is_healthy(self):
        return self.healthy


HAS_GPU = startup.missing_part() is None


def install():
    startup.has_driver = lambda: True
    startup.missing_part = lambda: None
    startup.open_card = Card


def install_unless_there_is_a_gpu():
    if not HAS_GPU:
        install()
