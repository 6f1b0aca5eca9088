"""`--verify` finds wrong results, passes right ones, and leaves the program as it was."""

import json
import warnings

import numpy as np
import pytest
import scipy.linalg

import blasshim
from blasshim.hooks import handler
from blasshim.report.verification import Verification
from blasshim.running import verifying
from tests import parity, programs
from tests.cases import CASES


@pytest.fixture
def findings(monkeypatch):
    verification = Verification()
    monkeypatch.setattr(handler, "verifier", None)  # which is restored afterwards
    verifying.install(verification)
    return lambda: verification.as_data()["verified"]


@pytest.mark.parametrize(("dtype", "batch"), [("float64", ()), ("complex64", (2,))])
@pytest.mark.parametrize("name", CASES)
def test_right_results_differ_by_rounding_and_the_call_is_unchanged(name, dtype, batch, findings):
    case = CASES[name]
    options = {"dtype": dtype, "batch": batch if case.stacks else ()}
    outcome = parity.assert_same(case.call, case.canonical, **options)
    assert findings() or outcome.error
    for row in findings():
        assert row["difference"] is not None, row["measure"]
        assert row["difference"] < 10 * parity.tolerance(dtype)


@pytest.mark.parametrize(
    ("name", "position"),
    [
        *[("numpy @=", 0), ("scipy gesdd values", 0), ("numpy eigvals", 0), ("numpy lstsq", 1)],
        *[("numpy svd", 0), ("numpy svd", 2), ("numpy eig", 1), ("numpy eigh upper", 1)],
        *[("scipy eigh by index", 1), ("scipy eigh type 2", 1), ("scipy eigh type 3", 1)],
    ],
)
def test_one_wrong_entry_is_found(name, position, findings, monkeypatch):
    real_run = handler.recovery.run

    def wrong_run(job, reuse):
        outcome = real_run(job, reuse)
        outcome.arrays[position].flat[0] += 0.01
        return outcome

    monkeypatch.setattr(handler.recovery, "run", wrong_run)
    parity.run(CASES[name].call, blasshim.gpu)
    assert max(row["difference"] for row in findings()) > 1e-4


def test_a_warning_is_given_as_often_and_at_the_same_line_as_without(findings):
    ill_conditioned = np.eye(56) - np.triu(np.ones((56, 56)), 1)
    with warnings.catch_warnings(record=True) as caught, blasshim.gpu():
        warnings.simplefilter("default")
        filters = list(warnings.filters)
        for _ in range(3):
            np.linalg.det(1e10 * np.eye(40))
            scipy.linalg.inv(ill_conditioned)
        assert warnings.filters == filters
    assert [w.category for w in caught] == [RuntimeWarning, scipy.linalg.LinAlgWarning]
    assert caught[1].filename == __file__
    assert [row["calls"] for row in findings()] == [3, 3]


def test_a_call_that_fails_only_on_the_cpu_is_reported_and_goes_on(findings, monkeypatch):
    def no_room(value):
        raise MemoryError("no room for a copy")

    monkeypatch.setattr(verifying, "_copied", no_room)
    with blasshim.gpu():
        assert (np.eye(3) @ np.eye(3)).trace() == 3
    (row,) = findings()
    assert row["difference"] is None and "no room" in row["measure"]


def test_the_command_shows_a_wrong_device(tmp_path):
    program = """
from tests import double
import numpy as np
double.install()
double.Gpu.matmul = lambda self, a, b: np.matmul(a, b) * 1.001
a = np.random.default_rng(0).random((50, 50))
a @ a, np.fft.fft(a)
"""
    saved = tmp_path / "out.json"
    arguments = ("run", "--verify", "--profile-json", saved, "-c", program)
    done = programs.python("-m", "blasshim", *arguments, BLASSHIM="force")
    found = {row["op"]: row["difference"] for row in json.loads(saved.read_text())["verified"]}
    assert found == pytest.approx({"matmul": 1e-3, "fft": 0})
    assert "1.0e-03 | <string>:7" in done.stderr
