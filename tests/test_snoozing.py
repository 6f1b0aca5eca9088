"""Verdicts for the CPU spare later calls the handler, and only calls that they are right for."""

import itertools

import numpy as np
import pytest
import scipy.fft
import scipy.linalg

import blasshim
from blasshim.hooks import handler
from blasshim.routing import decision, recovery


def counted(monkeypatch, module, name):
    """The calls of a function. A profile would end every snooze."""
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(1) or function(*args))
    return calls


@pytest.fixture(autouse=True)
def reference_machine(simulate, monkeypatch):
    simulate("reference")
    monkeypatch.setattr(decision, "_attempts", {})


@pytest.fixture
def asked(monkeypatch):
    return counted(monkeypatch, handler, "handle")


@pytest.fixture
def offloaded(monkeypatch):
    return counted(monkeypatch, recovery, "run")


class Subclass(np.ndarray):
    pass


@pytest.mark.parametrize(
    "call",
    [
        lambda a: a @ a,
        lambda a: a.view(Subclass) @ a,
        lambda a: np.matmul(a, a, dtype=float),
        lambda a: scipy.fft.rfft(a.astype(np.int16)),
        lambda a: scipy.fft.rfft(a.astype(np.float16)),
        lambda a: scipy.linalg.lapack.dtrtrs(a, a[:, :20]),
        lambda a: scipy.linalg.solve(a, a[0], assume_a="diagonal"),
    ],
)
def test_a_loop_on_the_cpu_seldom_reaches_the_handler(call, asked):
    a = np.eye(170)
    for _ in range(100):
        call(a)
    assert 1 <= len(asked) <= 2
    with blasshim.profile() as p:
        call(a)
    assert [record.route for record in p.calls] == ["cpu"]


@pytest.mark.parametrize(
    "call",
    [lambda n: np.ones((n, 64)) @ np.ones((64, 64)), lambda n: np.fft.rfft(np.ones((n, 16)))],
)
def test_a_clear_verdict_stands_for_similar_shapes_only(call, asked):
    for rows in range(1024, 1074):
        call(rows)
    assert len(asked) == 1
    call(1300)
    assert len(asked) == 2


@pytest.mark.parametrize("axis", [0, 1])
def test_each_length_of_a_transform_is_judged_anew(axis, simulate, asked):
    simulate("slow bus")
    for length in (1024, 1031):
        np.fft.fft(np.ones((length, 16) if axis == 0 else (16, length)), axis=axis)
    assert len(asked) == 2


def test_a_call_just_below_the_crossover_does_not_hold_back_one_above(offloaded):
    values = itertools.count()

    def product(n):
        # Equal values at a reused address would look like a reused operand, and change the route.
        return np.full((n, n), next(values), float) @ np.full((n, n), next(values), float)

    with blasshim.profile() as p:
        for n in range(200, 900, 4):
            product(n)
    offloaded.clear()
    for n in range(200, 900, 4):
        product(n)
    assert 0 < len(offloaded) == [call.route for call in p.calls].count("gpu") < len(p.calls)


def test_a_verdict_inside_cpu_stands_there_alone(asked, offloaded):
    blasshim.set_crossover("matmul", 0)
    a = np.eye(170)
    for _ in range(3):
        with blasshim.cpu():
            a @ a, a @ a
        a @ a
    assert (len(asked), len(offloaded)) == (4, 3)


def test_a_verdict_on_a_subclass_leaves_plain_arrays_alone(offloaded):
    blasshim.set_crossover("matmul", 0)
    a = np.eye(170)
    a.view(Subclass) @ a, a @ a
    assert len(offloaded) == 1


def test_the_inner_calls_of_a_declined_one_stay_offloaded(asked, offloaded):
    blasshim.set_crossover("matmul", 0)
    for _ in range(5):
        np.linalg.matrix_power(np.eye(170), 2)
    assert (len(asked), len(offloaded)) == (6, 5)


def test_a_declined_call_does_not_move_one_that_returns_vectors(offloaded):
    blasshim.set_crossover("eig", 0)
    a = np.diag(np.arange(1.0, 131))
    for left in (np.True_, np.False_):  # which have one signature
        scipy.linalg.eig(a, left=left)
    assert len(offloaded) == 1


def test_a_loop_that_the_checks_keep_refusing_stops_trying(offloaded):
    blasshim.set_crossover("matmul", 0)
    a = np.full((171, 171), np.nan)
    assert all(np.isnan(a @ a).all() for _ in range(100))
    assert len(offloaded) == 5
