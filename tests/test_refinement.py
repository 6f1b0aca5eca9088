"""Solves large enough to be tried without pivoting."""

import numpy as np
import numpy.linalg as nl
import pytest
import scipy.linalg as sl

import blasshim
from blasshim.ops import lu, refinement
from tests.parity import Operands, assert_same

N = refinement.SMALLEST + 6

UNPIVOTED = {
    "random": lambda a: a,
    "zero corner": lambda a: a * (1 - np.eye(len(a))),
    "tiny corner": lambda a: a - np.diag(np.diag(a) * (1 - 1e-15)),
    "scaled rows": lambda a: a * np.geomspace(1, 1e-6, len(a))[:, None],
    "dominant": lambda a: a + len(a) * np.eye(len(a)),
    "permutation": lambda a: np.eye(len(a))[::-1],
}


@pytest.mark.parametrize("kind", UNPIVOTED)
@pytest.mark.parametrize("solve", [nl.solve, sl.solve])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_large_solves_are_as_accurate_as_with_pivoting(kind, solve, dtype):
    make = Operands(dtype)
    a, b = make.of(UNPIVOTED[kind](make.noise(N, N))), make.array(N, 3)
    with blasshim.gpu(), blasshim.profile() as p:
        ours = solve(a, b)
    assert p.calls[0].route == "gpu"
    with blasshim.cpu():
        assert nl.norm(a @ ours - b) <= 3 * nl.norm(a @ solve(a, b) - b)


SINGULAR = {
    "repeated row": lambda a: np.vstack([a[:-1], a[0]]),
    "repeated column, tiny": lambda a: 1e-50 * np.hstack([a[:, :-1], a[:, :1]]),
    "one rank short, huge": lambda a: 1e50 * a[:, 1:] @ a[1:],
    "graph Laplacian": lambda a: np.diag(abs(a).sum(1)) - abs(a),
    "small block": lambda a: sl.block_diag(a[2:, 2:], [[0.1, 0.2], [0.3, 0.6]]),
}


@pytest.mark.parametrize("kind", SINGULAR)
@pytest.mark.parametrize("solve", [nl.solve, sl.solve])
def test_a_singular_system_is_left_to_the_cpu_even_if_it_is_consistent(kind, solve):
    with blasshim.cpu():
        a = SINGULAR[kind](Operands().noise(N, N))
    assert_same(lambda m: solve(m.of(a), m.of(a[:, 0])), route="cpu", rtol=0)


def noisy_kernel(make):
    points = np.linspace(0, 7, N)
    return np.exp(-((points[:, None] - points) ** 2)) + 1e-5 * np.eye(N), make.noise(N, 1)


def with_unit_solutions(make):
    a = make.noise(N, N)
    return a, a[:, :8]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("system", [noisy_kernel, with_unit_solutions])
def test_a_regular_system_is_factored_only_once(system, order, monkeypatch):
    monkeypatch.setattr(lu, "factor", lambda *_: pytest.fail("it was factored again"))
    a, b = (np.asarray(x, order=order) for x in system(Operands()))
    with blasshim.gpu(), blasshim.profile() as p:
        ours = nl.solve(a, b)
    assert p.calls[0].route == "gpu"
    with blasshim.cpu():
        assert nl.norm(a @ ours - b) <= 3 * nl.norm(a @ nl.solve(a, b) - b)
