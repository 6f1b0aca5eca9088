"""Runs one call on both routes, and compares all that a program could tell apart."""

import warnings
from dataclasses import dataclass, field

import numpy as np

import blasshim

DTYPES = ["float32", "float64", "complex64", "complex128"]
LAYOUTS = ["C", "F", "strided", "reversed", "swapped", "unaligned"]


def laid_out(a, layout):
    if layout in ("C", "F"):
        return np.array(a, order=layout)
    if layout == "swapped":
        return a.astype(a.dtype.newbyteorder())
    if layout == "strided":
        out = np.zeros((*a.shape[:-1], 2 * a.shape[-1]), a.dtype)[..., ::2]
    elif layout == "reversed":
        out = np.flip(np.zeros(a.shape, a.dtype))
    else:
        out = np.ndarray(a.shape, a.dtype, np.zeros(a.nbytes + 1, np.uint8), offset=1)
    out[...] = a
    return out


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


class Operands:
    """Makes the same operands each time that it is built with the same arguments."""

    def __init__(self, dtype="float64", layout="C", batch=(), m=9, n=6, seed=0):
        self.dtype, self.layout, self.batch = np.dtype(dtype), layout, batch
        self.m, self.n, self.rng = m, n, np.random.default_rng(seed)
        self.made, self.originals = [], []

    def noise(self, *shape):
        real, imag = self.rng.standard_normal((2, *shape))
        return real + 1j * imag if self.dtype.kind == "c" else real

    def of(self, values, dtype=None):
        self.made.append(laid_out(np.asarray(values).astype(dtype or self.dtype), self.layout))
        self.originals.append(self.made[-1].copy())
        return self.made[-1]

    def array(self, *shape):
        return self.of(self.noise(*shape))

    def real(self):
        return self.of(self.noise(*self.batch, self.m, self.n).real, self.dtype.char.lower())

    def matrix(self, m=None, n=None):
        return self.array(*self.batch, m or self.m, n or self.n)

    def _unitary(self, m, n):
        with blasshim.cpu():
            return np.linalg.qr(self.noise(*self.batch, m, n))[0]

    def with_spectrum(self, values, m=None, n=None):
        m, n, k = m or self.m, n or self.n, len(values)
        with blasshim.cpu():
            return self.of(self._unitary(m, k) * values @ adjoint(self._unitary(n, k)))

    def square(self):
        """Well conditioned, but in need of pivoting."""
        return self.with_spectrum(np.linspace(1, 2, self.n), self.n, self.n)

    def hermitian(self, values=None):
        values = np.linspace(-1, 2, self.n) + 0.013 if values is None else values
        q = self._unitary(self.n, self.n)
        with blasshim.cpu():
            a = q * values @ adjoint(q)
        return self.of((a + adjoint(a)) / 2)

    def definite(self):
        return self.hermitian(np.linspace(1, 3, self.n))

    def dominant(self):
        """Each triangle is well conditioned and, mirrored, definite; they are unrelated."""
        a = self.noise(*self.batch, self.n, self.n) / (2 * self.n)
        return self.of(a * (1 - np.eye(self.n)) + 2 * np.eye(self.n))

    def indefinite(self):
        """Like `dominant`, but with a random diagonal, so that pivots are of both sizes."""
        pairs = np.eye(self.n)[::-1] * 2 + np.diag(self.rng.uniform(-1.5, 1.5, self.n) ** 3 / 2)
        return self.of(pairs + self.noise(*self.batch, self.n, self.n) / (4 * self.n))

    def columns(self):
        return self.matrix(self.n, 4)

    def vector(self):
        return self.array(self.n)

    def swaps(self):
        return self.rng.integers(np.arange(self.n), self.n, (*self.batch, self.n), np.int32)


@dataclass
class Run:
    operands: list
    originals: list
    result: object = None
    error: Exception = None
    warnings: list = field(default_factory=list)
    calls: list = field(default_factory=list)


def run(call, route, maker=Operands, **options):
    make = maker(**options)
    outcome = Run(make.made, make.originals)
    with warnings.catch_warnings(record=True) as caught, blasshim.profile() as p, route():
        warnings.simplefilter("always")
        try:
            outcome.result = call(make)
        except Exception as error:
            outcome.error = error
    outcome.warnings = caught
    outcome.calls = [c for c in p.calls if c.reason != "inside blasshim.cpu()"]
    return outcome


def leaves(value):
    return (
        [leaf for item in value for leaf in leaves(item)]
        if isinstance(value, tuple | list)
        else [value]
    )


def form(value, operands):
    """All about a result but its values."""
    if isinstance(value, tuple | list):
        return type(value), [form(item, operands) for item in value]
    if not isinstance(value, np.ndarray):
        return type(value)
    axes = [axis for axis in np.argsort(value.strides, kind="stable") if value.shape[axis] > 1]
    shared = [np.shares_memory(value, operand) for operand in operands]
    return type(value), value.dtype, value.shape, axes if value.size else None, shared


def tolerance(dtype, size=20):
    return 20 * max(size, 20) * np.finfo(dtype).eps


def assert_close(got, expected, rtol):
    for actual, desired in zip(leaves(got), leaves(expected), strict=True):
        actual, desired = np.asarray(actual), np.asarray(desired)
        if desired.dtype.kind in "fc":
            scale = np.abs(desired[np.isfinite(desired)]).max(initial=0)
            np.testing.assert_allclose(actual, desired, rtol=0, atol=float(scale) * rtol)
        else:
            np.testing.assert_array_equal(actual, desired)


def assert_same(call, canonical=None, route="gpu", rtol=None, **options):
    """`call` takes Operands. `canonical` removes a result's mathematical freedoms.

    `route` is where the call must have run, or None if that may be either side.
    """
    cpu, gpu = run(call, blasshim.cpu, **options), run(call, blasshim.gpu, **options)
    assert repr(gpu.error) == repr(cpu.error)

    def noticed(outcome):
        # The digits of a condition estimate are rounding error.
        return [
            (w.category, str(w.message).partition("rcond")[0], w.filename) for w in outcome.warnings
        ]

    assert noticed(gpu) == noticed(cpu)
    if route is not None and cpu.error is None:
        assert gpu.calls, "the call was not caught"
        assert gpu.calls[-1].route == route, [c.reason for c in gpu.calls]
    if rtol is None:
        size = max(options.get("m", 0), options.get("n", 0))
        rtol = tolerance(options.get("dtype", "float64"), size)
    if cpu.error is None:
        assert form(gpu.result, gpu.operands) == form(cpu.result, cpu.operands)
        canonical = canonical or (lambda result: result)
        assert_close(canonical(gpu.result), canonical(cpu.result), rtol)
    for before, after_cpu, after_gpu in zip(cpu.originals, cpu.operands, gpu.operands):
        if np.array_equal(before, after_cpu, equal_nan=before.dtype != object):
            np.testing.assert_array_equal(after_gpu, before)
    return gpu
