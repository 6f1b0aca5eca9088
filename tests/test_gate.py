"""The hooks catch calls however they are spelt, and change nothing else about their targets."""

import copy
import gc
import inspect
import pickle
import sys
import weakref

import numpy as np
import pytest
import scipy.fft
import scipy.linalg

import blasshim
from blasshim.hooks import registry
from tests import programs
from tests.cases import CASES
from tests.parity import Operands


def caught(call):
    with blasshim.cpu(), blasshim.profile() as p:
        call()
    return [record.op for record in p.calls]


@pytest.mark.parametrize("first", ["import blasshim", "pass"])
def test_names_imported_earlier_or_later_are_caught_in_hot_loops(first):
    programs.run(f"""
        {first}
        from numpy import dot, matmul, ones, eye
        from numpy.fft import fft
        from scipy.linalg import lu_factor
        from scipy.linalg.blas import dgemm
        from scipy.fft import dct
        bound = eye(200).dot
        def program(a):
            dot(a, a), matmul(a, a), bound(eye(200)), fft(a), lu_factor(a), dgemm(1, a, a), dct(a)
        for _ in range(200):  # so that the interpreter specialises the calls
            program(eye(2))
        import blasshim
        with blasshim.profile() as p:
            for _ in range(3):
                program(eye(200))
        ops = ["matmul"] * 3 + ["fft", "lu", "matmul", "dct"]
        assert [call.op for call in p.calls] == ops * 3, p
    """)


def test_importing_loads_nothing_heavy():
    programs.run("""
        import sys, blasshim
        assert not {"numpy", "scipy", "cupy", "rich", "logging"} & set(sys.modules)
        import numpy as np
        np.linalg.solve(np.eye(9) @ np.eye(9), np.fft.fft(np.ones(9)))
        assert not {"scipy", "cupy", "nvmath", "rich", "threadpoolctl"} & set(sys.modules)
    """)


@pytest.mark.parametrize("module", ["routing.store", "device.startup", "ops.svd", "calibrating"])
def test_our_own_modules_may_be_the_first_to_import_numpy(module):
    programs.run(f"import blasshim.{module}")


def test_small_and_cheap_calls_never_reach_python():
    a, x = np.ones((100, 100)), np.ones(1_000_000)
    assert caught(lambda: (a @ a, a.dot(a), np.linalg.svd(a), x @ x, np.fft.fft(a))) == []
    assert caught(lambda: (np.dot(2.0, x), scipy.linalg.blas.dgemm(1, a, a))) == []


@pytest.mark.parametrize(("columns", "recorded"), [(1, 0), (50, 4)])
def test_a_substitution_passes_the_gate_by_its_work(columns, recorded):
    a, b, pivots = np.eye(170), np.ones((170, columns)), np.arange(170)
    with blasshim.profile() as p:
        scipy.linalg.blas.dtrsm(1, a, b)
        scipy.linalg.lapack.dtrtrs(a, b)
        scipy.linalg.lapack.dpotrs(a, b)
        scipy.linalg.lapack.dgetrs(a, pivots, b)
    assert len(p.calls) == recorded


def test_small_operands_with_a_large_result_are_caught():
    column = np.ones((3000, 2))
    assert caught(lambda: column @ column.T) == ["matmul"]
    assert caught(lambda: np.fft.rfft(np.ones(9), n=1 << 18)) == ["fft"]
    assert caught(lambda: scipy.fft.fft2(np.ones((3, 3)), [512, 512])) == ["fft"]


def test_a_call_is_recorded_once_whatever_it_calls_inside():
    assert caught(lambda: scipy.linalg.lu_factor(np.eye(200))) == ["lu"]
    assert caught(lambda: np.fft.fftn(np.ones((200, 200)))) == ["fft"]


@pytest.mark.parametrize(
    "function", [np.matmul, np.dot, np.ndarray.dot, np.linalg.qr, np.fft.fft, scipy.linalg.eigh]
)
def test_hooked_objects_keep_their_identity(function):
    assert pickle.loads(pickle.dumps(function)) is function
    assert copy.deepcopy(function) is function


def test_hooked_functions_can_be_inspected():
    assert inspect.isfunction(scipy.linalg.solve) and "Solve" in scipy.linalg.solve.__doc__
    assert list(inspect.signature(scipy.linalg.solve).parameters)[:2] == ["a", "b"]
    assert inspect.getsource(scipy.linalg.solve).startswith("def solve(")


def test_numba_compiles_hooked_functions():
    numba = pytest.importorskip("numba")
    a = Operands(n=200).square()
    compiled = numba.njit(lambda a: np.linalg.solve(a, np.dot(a, a) @ a))
    np.testing.assert_allclose(compiled(a), a @ a, atol=1e-11)


def test_dask_arrays_stay_lazy_and_their_chunks_are_caught():
    da = pytest.importorskip("dask.array")
    a = Operands().array(400, 400)
    lazy = np.dot(a, da.from_array(a, chunks=200))
    assert isinstance(lazy, da.Array)
    with blasshim.gpu(), blasshim.profile() as p:
        result = lazy.compute(scheduler="synchronous")
    assert "gpu" in {call.route for call in p.calls}
    np.testing.assert_allclose(result, a @ a, atol=1e-11)


@pytest.mark.parametrize("route", [blasshim.gpu, blasshim.cpu])
@pytest.mark.parametrize("is_finite", [True, False])
def test_no_operand_or_result_outlives_its_call(route, is_finite):
    """Without the cycle collector: a stray reference to an array can hold gigabytes."""
    gc.disable()
    try:
        for name in ("numpy matmul out", "numpy qr reduced", "scipy solve", "scipy dct 2 None"):
            make = Operands(m=1200 if name.startswith("numpy") else 200, n=500)
            if not is_finite:
                make.noise = lambda *shape: np.full(shape, np.inf)
                make.square = lambda make=make: make.matrix(500)
            with route(), blasshim.profile(), np.errstate(all="ignore"):
                try:
                    result = CASES[name].call(make)
                except ValueError:
                    result = np.zeros(1)
            arrays = [*make.made, result[-1] if isinstance(result, tuple) else result]
            references = list(map(weakref.ref, arrays))
            make.made.clear()
            del result, arrays
            assert [reference() for reference in references] == [None] * len(references), name
    finally:
        gc.enable()


def test_results_own_their_data():
    a = Operands().array(1100, 1100)
    with blasshim.gpu():
        results = [a @ a, *np.linalg.qr(a), np.fft.fft(a), scipy.linalg.lu_factor(a)[0]]
    assert all(x.flags.owndata and x.flags.writeable and x.base is None for x in results)


@pytest.mark.parametrize(
    ("function", "problem"),
    [(lambda b, a: 1, "parameter b"), (lambda a, lower=True: 1, "parameter lower"), (3, "pointer")],
)
def test_an_unexpected_hook_point_stays_unhooked(function, problem, monkeypatch):
    monkeypatch.setattr(registry, "hooks", {})
    monkeypatch.setattr(sys.modules[__name__], "changed", function, raising=False)
    for name in ("changed", "removed"):
        registry.hook(f"{__name__}.{name}", "solve")(lambda a, lower=False: pytest.fail())
    changed, removed = registry.hooks.values()
    assert problem in changed.problem and "removed" in removed.problem
    if callable(function):
        assert caught(lambda: function(np.eye(200), 0)) == []


def test_objects_that_pickle_looks_for_in_every_module_still_pickle():
    program = "import blasshim, pickle, scipy.special as s; print(len(pickle.dumps(s.erf)) > 0)"
    assert programs.run(program).stdout == "True\n"
