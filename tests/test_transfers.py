"""Operands large enough for the lanes, and jobs that are split into tiles."""

import os
import threading

import numpy as np
import pytest
import scipy.linalg

import blasshim
from blasshim.device import interface, lanes, residency, spinners, startup
from blasshim.ops import tiles
from tests import programs
from tests.cases import CASES
from tests.parity import LAYOUTS, Operands, assert_same


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1000, 801), (3, 700_001), (700_001, 3), (2, 3, 300, 401)])
@pytest.mark.parametrize("is_busy", [False, True])
def test_large_operands_arrive_exactly(shape, layout, is_busy, monkeypatch):
    monkeypatch.setattr(spinners, "are_cores_busy", lambda: is_busy)
    make = Operands(layout=layout)
    a, out = make.array(*shape), make.array(*shape)
    left = shape[-2] < shape[-1]
    with blasshim.gpu(), blasshim.profile() as p:
        factors = (np.eye(shape[-2]), a) if left else (a, np.eye(shape[-1]))
        results = np.matmul(*factors), np.matmul(*factors, out=out)
    assert [call.route for call in p.calls] == ["gpu", "gpu"] and results[1] is out
    assert all(np.array_equal(result, a) for result in results)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("lower", [False, True])
def test_only_the_triangle_crosses_the_bus(lower, layout, monkeypatch):
    monkeypatch.setattr(residency, "automatic", False)  # equal copies can look like one array

    def definite(m):
        return m.of(m.noise(1261, 1261) + 250 * np.eye(1261))

    def with_one_triangle(m):
        factor = np.linalg.cholesky(definite(m), upper=not lower)
        solution = scipy.linalg.solve_triangular(
            definite(m), m.array(1261), lower=lower, check_finite=False
        )
        return factor, solution, np.linalg.eigvalsh(definite(m), "L" if lower else "U")

    outcome = assert_same(with_one_triangle, layout=layout, n=1261)
    factor = outcome.result[0]
    assert not (np.triu(factor, 1) if lower else np.tril(factor, -1)).any()
    moved = [outcome.calls[0].downloaded, *(call.uploaded for call in outcome.calls)]
    assert max(moved) < 0.8 * factor.nbytes


def test_a_nan_outside_the_triangle_is_found_where_scipy_looks_for_it():
    a = np.eye(901)
    a[0, -1] = np.nan
    with blasshim.gpu(), pytest.raises(ValueError, match="NaN"):
        scipy.linalg.cholesky(a, lower=True)


def test_repeated_elements_are_uploaded_once():
    a = Operands().array(300, 300)
    with blasshim.gpu(), blasshim.profile() as p:
        a @ a
        np.broadcast_to(a, (9, 300, 300)) @ a.T
    assert [call.uploaded for call in p.calls] == [a.nbytes] * 2


def test_overlapping_windows():
    windows = np.lib.stride_tricks.sliding_window_view
    assert_same(lambda m: (x := windows(m.array(50), 7)).T @ x)


def test_pinned_memory_is_bounded():
    assert lanes.MOST_LANES * interface.STAGING_BYTES < 256 << 20


def test_a_call_does_not_wait_for_lanes_that_are_held_up():
    free, held_up = threading.Event(), []
    crew = startup.start().lanes
    try:
        for _ in range(lanes.MOST_LANES):
            held_up.append(lanes.Batch(lambda pieces, _: (list(pieces), free.wait()), [0]))
            crew.submit(held_up[-1], 1)
        assert_same(lambda m: m.array(1000, 801) @ np.eye(801))
    finally:
        free.set()
    for batch in held_up:
        batch.wait()


@pytest.mark.parametrize("name", CASES)
def test_overlapped_tiles(name, monkeypatch):
    monkeypatch.setattr(tiles, "_OVERLAP_BYTES", 64)
    case = CASES[name]
    assert_same(case.call, case.canonical, m=23, n=10)
    if case.stacks:
        assert_same(case.call, case.canonical, batch=(2, 11), dtype="complex64", layout="F")


@pytest.fixture
def small_card(monkeypatch):
    monkeypatch.setattr(startup.start().card, "memory_limit", 200_000)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.array(300, 200) @ m.array(200, 250),
        lambda m: np.matmul(m.array(300, 200), m.array(200, 250), out=m.array(250, 300).T),
        lambda m: m.array(3, 40_000) @ m.array(40_000, 2),
        lambda m: m.array(40_000) @ m.of(m.made[0].conj()),
        lambda m: (x := m.array(9000, 20)).T @ x,
        lambda m: m.array(50, 1, 12, 12) @ m.array(40, 12, 12),
        lambda m: np.linalg.cholesky(m.of(m.noise(900, 8, 8) + 20 * np.eye(8))),
        lambda m: np.fft.rfft2(m.of(m.noise(16, 300, 20).real, m.dtype.char.lower()), axes=(0, 2)),
    ],
)
def test_what_exceeds_the_memory_limit_streams_through(call, dtype, small_card):
    assert_same(call, dtype=dtype, n=200)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_gram_matrix_beyond_the_limit_is_still_exactly_symmetric(dtype, small_card):
    gram = assert_same(lambda m: (x := m.array(90, 430)).T @ x, dtype=dtype, n=200).result
    assert np.array_equal(gram, gram.T)


def test_a_factorisation_that_cannot_fit_goes_to_the_cpu_at_once(small_card):
    (call,) = assert_same(lambda m: np.linalg.inv(m.square()), route="cpu", n=200).calls
    assert "MiB of GPU memory" in call.reason and call.uploaded == 0


@pytest.mark.real_gpu
def test_the_pool_stays_under_the_limit():
    program = """
        from blasshim.device import startup
        a = np.random.default_rng(0).random((4000, 4000))
        with blasshim.gpu(), blasshim.profile() as p:
            product = a @ a[::-1]
        assert p.calls[0].route == "gpu", p
        assert 0 < startup.start().card.memory_held() <= 64 << 20
        assert np.allclose(product @ a[0], a @ (a[::-1] @ a[0]), rtol=1e-12)
    """
    programs.run_with_device(program, BLASSHIM_MEMORY="64MiB")


@pytest.mark.parametrize("call", ["svd(a, False)[1]", "svdvals(a)", "lstsq(a, a[:, 0])[3]"])
def test_a_tall_svd_of_low_rank_fits_in_eight_times_its_matrix(call):
    program = f"""
        rng = np.random.default_rng(0)
        a = rng.random((40_000, 5)) @ rng.random((5, 200))
        with blasshim.gpu(), blasshim.profile() as p:
            s = np.linalg.{call}
        assert p.calls[0].route == "gpu", p
        assert (s > 1e-10 * s[0]).sum() == 5
    """
    programs.run_with_device(program, BLASSHIM_MEMORY="512MB")


def test_a_square_pinv_fits_in_thirteen_times_its_matrix_and_at_low_rank_is_still_right():
    program = """
        a = np.random.default_rng(0).standard_normal((1500, 1500))
        low = a[:, :5] @ a[:5]
        with blasshim.gpu(), blasshim.profile() as p:
            inverse, low_inverse = np.linalg.pinv(a), np.linalg.pinv(low, 1e-10)
        assert p.calls[0].route == "gpu", p
        assert np.allclose(inverse @ (a @ a[0]), a[0])
        assert np.allclose(low_inverse @ (low @ a[0]), a[0])
    """
    programs.run_with_device(program, BLASSHIM_MEMORY="234MB")


def test_parked_threads_get_their_cpus_back(monkeypatch):
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    allowed = os.sched_getaffinity(thread.native_id)
    monkeypatch.setattr(spinners, "_spinning", lambda: {thread.native_id: min(allowed)})
    try:
        with pytest.raises(KeyboardInterrupt), spinners.parked():
            assert os.sched_getaffinity(thread.native_id) == {min(allowed)}
            raise KeyboardInterrupt
        assert os.sched_getaffinity(thread.native_id) == allowed
    finally:
        done.set()
