"""Hard spectra finish on the device, within 10x of LAPACK's backward error or of n epsilon."""

import numpy as np
import numpy.linalg as nl
import pytest
import scipy.linalg as sl

import blasshim
from tests import double
from tests.parity import DTYPES, Operands, adjoint

SPECTRA = {
    "graded": lambda k: np.geomspace(1, 1e-15, k),
    "mildly graded": lambda k: np.geomspace(1, 1e-4, k),
    "clustered": lambda k: np.where(np.arange(k) % 3, 1e-3, 1),
    "one tiny": lambda k: np.r_[np.ones(k - 1), 1e-12],
    "rank one": lambda k: np.ones(1),
    "low rank": lambda k: np.linspace(1, 2, k // 5 + 1),
    "nearly full rank": lambda k: np.linspace(1, 2, k - 1),
}
MATRICES = {
    "random": lambda m: m.matrix(),
    "positive": lambda m: m.of(m.rng.random((*m.batch, m.m, m.n))),
    "zero": lambda m: m.of(np.zeros((*m.batch, m.m, m.n))),
    "ones": lambda m: m.of(np.ones((*m.batch, m.m, m.n))),
    "identity": lambda m: m.of(np.broadcast_to(np.eye(m.m, m.n), (*m.batch, m.m, m.n))),
    "repeated columns": lambda m: m.of(m.noise(*m.batch, m.m, 2)[..., np.arange(m.n) % 2]),
    "graded columns": lambda m: m.of(m.noise(*m.batch, m.m, m.n) * np.geomspace(1e-9, 1, m.n)),
    **{
        name: lambda m, spectrum=spectrum: m.with_spectrum(spectrum(min(m.m, m.n)))
        for name, spectrum in SPECTRA.items()
    },
}
SHAPES = [((), 4, 4), ((), 90, 90), ((), 150, 40), ((), 30, 70), ((20,), 12, 12), ((6,), 70, 40)]
if double.HAS_GPU:
    SHAPES += [((), 520, 500), ((3,), 210, 210)]

pytestmark = [
    pytest.mark.parametrize("kind", MATRICES),
    pytest.mark.parametrize("dtype", DTYPES),
    pytest.mark.parametrize(("batch", "m", "n"), SHAPES),
]


def on_both(function, *operands):
    with blasshim.gpu(), blasshim.profile() as p:
        gpu = function(*operands)
    assert [call.route for call in p.calls] == ["gpu"], p.calls[0].reason
    with blasshim.cpu():
        return gpu, function(*operands)


def wide(a):
    return a.astype(complex if a.dtype.kind == "c" else float)


def size(a):
    return nl.norm(a, axis=(-2, -1))


def relative(error, scale):
    return (size(error) / np.maximum(size(wide(scale)), 1e-300)).max()


def unitarity(q):
    eye = np.eye(q.shape[-1])
    return relative(adjoint(wide(q)) @ q - eye, eye)


def assert_as_accurate(errors, function, a, *others):
    gpu, cpu = on_both(function, a, *others)
    floor = max(a.shape[-2:]) * np.finfo(a.dtype).eps
    with blasshim.cpu():
        for ours, lapacks in zip(errors(*map(wide, gpu)), errors(*map(wide, cpu))):
            assert ours <= max(10 * lapacks, floor)
    return gpu, cpu


def test_svd(kind, dtype, batch, m, n):
    a = MATRICES[kind](Operands(dtype, batch=batch, m=m, n=n))

    def errors(u, s, vh):
        return relative(u * s[..., None, :] @ vh - a, a), unitarity(u), unitarity(adjoint(vh))

    gpu, cpu = assert_as_accurate(errors, lambda a: sl.svd(a, full_matrices=False), a)
    assert (np.diff(gpu[1]) <= 0).all() and (gpu[1] >= 0).all()
    assert abs(gpu[1] - cpu[1]).max() <= max(m, n, 10) * np.finfo(dtype).eps * cpu[1].max()


def test_qr(kind, dtype, batch, m, n):
    a = MATRICES[kind](Operands(dtype, batch=batch, m=m, n=n))

    def errors(q, r):
        return relative(q @ r - a, a), unitarity(q)

    assert_as_accurate(errors, lambda a: sl.qr(a, mode="economic"), a)


def test_eigh(kind, dtype, batch, m, n):
    a = MATRICES[kind](Operands(dtype, batch=batch, m=m, n=n))
    with blasshim.cpu():
        a = a @ adjoint(a) if kind != "graded columns" else a @ adjoint(a) - np.eye(m, dtype=dtype)
    a = (a + adjoint(a)) / 2

    def errors(w, v):
        return relative(a @ v - v * w[..., None, :], a), unitarity(v)

    gpu, _ = assert_as_accurate(errors, lambda a: sl.eigh(a, driver="evd"), a)
    assert (np.diff(gpu[0]) >= 0).all()


def test_rank_and_least_squares(kind, dtype, batch, m, n):
    make = Operands(dtype, batch=batch, m=m, n=n)
    a, b = MATRICES[kind](make), make.matrix(m, 2)
    is_gradual = "graded" in kind
    gpu, cpu = on_both(nl.matrix_rank, a)
    assert abs(gpu - cpu).max() <= is_gradual
    cutoff = 2.345e-3
    for function in (lambda: sl.pinv(a, rtol=cutoff), lambda: sl.lstsq(a, b, cutoff)[0]):
        gpu, cpu = on_both(function)
        assert relative(gpu - cpu, cpu) <= 50 * max(m, n) * np.finfo(dtype).eps / cutoff
