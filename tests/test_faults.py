"""Whatever fails on the device, the caller gets the CPU's answer."""

import itertools
import operator
import signal
import weakref
from collections import Counter

import numpy as np
import pytest
import scipy.linalg as sl

import blasshim
from blasshim.device import residency, spinners, startup
from blasshim.device.lanes import Lanes
from blasshim.device.sharing import Janitor
from blasshim.ops import tiles
from blasshim.routing import recovery
from tests import double
from tests.parity import Operands


@pytest.fixture
def card(monkeypatch):
    """The double, also where there is a real card."""
    card = double.Card()
    device = startup.Device(card, Lanes(card), Janitor(card))
    blasshim.release()
    monkeypatch.setattr(startup, "_device", device)
    monkeypatch.setattr(startup, "_failure", None)
    monkeypatch.setattr(recovery, "_failures", Counter())
    monkeypatch.setattr(recovery, "_given_up", {})
    monkeypatch.setattr(residency, "automatic", False)
    monkeypatch.setattr(spinners, "are_cores_busy", lambda: False)
    yield card
    device.close()


def fail_at(card, is_due, error):
    steps = itertools.count()

    def step(name):
        if is_due(next(steps)):
            raise error(f"injected into {name}")

    card.step = step


def attempt(call):
    with blasshim.gpu(), blasshim.profile() as p:
        return call(), p.calls[-1]


@pytest.mark.parametrize(
    "call",
    [
        operator.imatmul,
        lambda a, b: np.matmul(a, b, out=a[::-1]),
        lambda a, b: sl.solve(b, a.T, overwrite_a=True, overwrite_b=True),
    ],
)
def test_a_failure_at_any_step_leaves_the_operands_for_the_cpu(call, card, monkeypatch):
    monkeypatch.setattr(tiles, "_OVERLAP_BYTES", 12 << 20)
    make = Operands(n=20)
    a, b = make.array(80_000, 20), np.asfortranarray(make.square())
    with blasshim.cpu():
        expected = call(a.copy(), b.copy("F"))
    allocated, allocate = [], double.Namespace.empty

    def followed(*arguments):
        allocated.append(weakref.ref(array := allocate(*arguments)))
        return array

    monkeypatch.setattr(double.Namespace, "empty", followed)
    for failing in itertools.count():
        recovery._failures.clear()
        fail_at(card, failing.__eq__, RuntimeError)
        result, record = attempt(lambda: call(a.copy(), b.copy("F")))
        assert all(array() is None for array in allocated)
        if record.route == "gpu":
            break
        assert "injected" in record.reason and np.array_equal(result, expected)
    assert failing > 12 and allocated
    np.testing.assert_allclose(result, expected, atol=1e-12)


def product():
    return np.eye(3) @ np.ones(3)


def test_running_out_of_memory_is_retried_once(card):
    fail_at(card, lambda step: step == 0, MemoryError)
    assert attempt(product)[1].route == "gpu"
    fail_at(card, lambda step: True, MemoryError)
    assert attempt(product)[1].reason == "the GPU is out of memory"
    fail_at(card, lambda step: False, MemoryError)
    assert attempt(product)[1].route == "gpu"


def test_a_failure_that_repeats_is_reported_once_and_not_retried(card, caplog):
    steps = []
    fail_at(card, lambda step: steps.append(step) or True, RuntimeError)
    records = [attempt(product)[1] for _ in range(10)]
    assert len(steps) == 3 and len(caplog.records) == 1 and "keeps failing" in records[-1].reason


def test_a_sticky_error_ends_the_use_of_the_gpu_with_one_warning(card, caplog):
    card.healthy = False
    fail_at(card, lambda step: step == 0, RuntimeError)
    records = [attempt(call)[1] for call in (product, lambda: np.fft.fft(np.ones(4)))]
    assert [record.route for record in records] == ["cpu", "cpu"] and len(caplog.records) == 1


def test_an_exception_from_the_programs_signal_handler_is_not_swallowed(card):
    def handler(number, frame):
        raise TimeoutError

    card.step = lambda name: signal.raise_signal(signal.SIGUSR1)
    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError):
            attempt(product)
    finally:
        signal.signal(signal.SIGUSR1, previous)
