"""Reused matrices stay on the card, and a stale copy is never used. The write tracking is real."""

import ctypes
import gc
import multiprocessing
import os
import threading
import weakref
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
import scipy.linalg as sl
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

import blasshim
from blasshim.device import residency, startup, watch
from tests import programs
from tests.parity import Operands

N = 1030
tracked = pytest.mark.skipif(bool(watch.why_unavailable()), reason="no write tracking here")


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch):
    blasshim.release()
    monkeypatch.setattr(residency, "_buffers", {})
    monkeypatch.setattr(residency, "_unused_results", {})
    yield
    blasshim.release()


def matrix(seed=0):
    return np.random.default_rng(seed).random((N, N))


def product(a):
    """Checks `a @ x` against the CPU, and tells whether it uploaded `a`."""
    x = np.linspace(1, 2, a.shape[1])
    with blasshim.gpu(), blasshim.profile() as p:
        y = a @ x
    with blasshim.cpu():
        np.testing.assert_allclose(y, a @ x, rtol=1e-12)
    assert p.calls[0].route == "gpu"
    return p.calls[0].uploaded > x.nbytes


def held(a):
    assert [product(a) for _ in range(3)] == [True, True, False]
    return a


@tracked
def test_views_share_one_copy():
    a = held(matrix())
    assert not any(map(product, (a.T, a[5:900], a[::-2, 3:], a.reshape(N // 2, -1))))
    assert residency.bytes_held() == a.nbytes


def read_into(a, tmp_path):
    (tmp_path / "bytes").write_bytes(np.full(9, 7.0).tobytes())
    with open(tmp_path / "bytes", "rb", buffering=0) as file:
        file.readinto(a[N // 2])


def from_a_thread(a, _):
    thread = threading.Thread(target=a[300].fill, args=(5,))
    thread.start()
    thread.join()


def through_torch(a, _):
    pytest.importorskip("torch").from_numpy(a)[400, 400] = 9


def on_the_gpu(a, _):
    with blasshim.gpu():
        a @= np.eye(N) * 2


WRITES = {
    "first element": lambda a, _: a.flat.__setitem__(0, 9),
    "middle element": lambda a, _: a.flat.__setitem__(a.size // 2 + 1, 9),
    "last element": lambda a, _: a.flat.__setitem__(-1, 9),
    "out": lambda a, _: np.negative(a[7], out=a[7]),
    "blas": lambda a, _: sl.blas.dscal(3, a[600]),
    "ctypes": lambda a, _: ctypes.memset(a.ctypes.data + 80_008, 0, 64),
    "readinto": read_into,
    "thread": from_a_thread,
    "torch": through_torch,
    "gpu result": on_the_gpu,
}


@tracked
@pytest.mark.parametrize("write", WRITES)
def test_every_kind_of_write_is_seen(write, tmp_path):
    a = held(matrix())
    WRITES[write](a, tmp_path)
    assert product(a)


@tracked
def test_a_write_through_an_earlier_view_is_seen():
    a = matrix()
    view = memoryview(a[500])
    held(a).flags.writeable = False
    view[3] = 9
    assert product(a)


@tracked
def test_resize_still_works_and_drops_the_copy():
    a = held(matrix())
    a.resize((N + 50, N))
    assert residency.bytes_held() == 0 and product(a)


@tracked
def test_a_copy_dies_with_its_array_and_its_address_may_be_reused():
    gc.disable()
    try:
        for seed in range(3):
            a = held(matrix(seed))
            reference = weakref.ref(a)
            del a
            assert reference() is None and residency.bytes_held() == 0
    finally:
        gc.enable()


@tracked
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_neither_uses_nor_disturbs_the_watch():
    a = held(matrix())
    child = os.fork()
    if not child:
        a[500] = 0
        with blasshim.gpu():
            is_right = (a @ np.ones(N))[500] == 0
        del a
        os._exit(int(not is_right))
    assert os.waitpid(child, 0)[1] == 0
    assert not product(a)
    a[501] = 0
    assert product(a)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", ["memmap", "shared memory"])
def test_memory_that_another_process_can_write_is_always_uploaded(kind, tmp_path):
    shared = SharedMemory(create=True, size=8 * N * N)
    shared.unlink()
    if kind == "memmap":
        a = np.memmap(tmp_path / "a", float, "w+", shape=(N, N))
    else:
        a = np.ndarray((N, N), float, shared.buf)
    a[...] = matrix()
    assert all(product(a) for _ in range(3))
    writer = multiprocessing.get_context("fork").Process(target=a[500].fill, args=(3,))
    writer.start()
    writer.join()
    assert product(a) and a[500, 0] == 3


@tracked
def test_memory_that_may_be_pinned_is_always_uploaded(monkeypatch):
    monkeypatch.setattr(startup.start().card, "may_have_pinned", lambda address, size: True)
    a = matrix()
    assert all(product(a) for _ in range(5)) and residency.bytes_held() == 0


@tracked
@pytest.mark.real_gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("span", [slice(None), slice(500_001, 500_003)])
@pytest.mark.parametrize("is_pinned_first", [True, False])
def test_dma_into_pinned_memory_is_never_missed(library, span, is_pinned_first):
    import cupy

    a = matrix()
    part = a.reshape(-1)[span]
    if not is_pinned_first:
        held(a)
    if library == "torch":
        pytest.importorskip("torch").cuda.cudart().cudaHostRegister(
            part.ctypes.data, part.nbytes, 0
        )
    else:
        cupy.cuda.runtime.hostRegister(part.ctypes.data, part.nbytes, 0)
    try:
        for value in (1, 1, 1, 2):
            product(a)
            cupy.full(2, value, float).get(out=part[-2:])
        assert product(a) and part[-1] == 2
    finally:
        cupy.cuda.runtime.hostUnregister(part.ctypes.data)


@tracked
@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.fft.irfft(a.view(complex)),
        lambda a: np.fft.ifft(a.view(complex)),
        lambda a: np.linalg.qr(a, "r"),
        lambda a: sl.lu_factor(a.T)[0],
        lambda a: sl.cholesky(a.T),
        lambda a: sl.solve_triangular(a.T, a.T),
    ],
)
def test_routines_that_overwrite_their_input_spare_the_copy(function):
    a = held(matrix() + N * np.eye(N))
    with blasshim.gpu(), blasshim.profile() as p:
        first, second = function(a), function(a)
    assert [(call.route, call.uploaded) for call in p.calls] == [("gpu", 0)] * 2
    assert np.array_equal(first, second) and not product(a)


@tracked
def test_results_feed_the_next_call_without_an_upload():
    a, b, x = matrix() + N * np.eye(N), matrix(1), np.ones(N)
    c = matrix(2)
    with blasshim.gpu(), blasshim.profile() as p:
        results = (
            sl.cho_solve(sl.cho_factor(a), x),
            sl.lu_solve(sl.lu_factor(b), x),
            b[::-1] @ c @ x,
        )
    assert all(call.uploaded <= 2 * x.nbytes for call in p.calls[1::2]), p
    with blasshim.cpu():
        expected = sl.solve(a, x, assume_a="pos"), np.linalg.solve(b, x), b[::-1] @ (c @ x)
    np.testing.assert_allclose(results, expected, rtol=1e-7, atol=1e-9)


@tracked
def test_a_modified_result_is_uploaded_and_later_ones_are_not_watched():
    a = matrix()[:, :50].copy()
    for is_first in (True, False, False):
        with blasshim.gpu():
            result = a @ a.T.copy()
        assert bool(residency.bytes_held()) == is_first
        result += 1
        assert product(result)


@tracked
def test_what_keeps_changing_is_left_alone(monkeypatch):
    a, watches, original = matrix(), [], watch.Watch
    monkeypatch.setattr(watch, "Watch", lambda *span: watches.append(span) or original(*span))
    for step in range(40):
        a[3, 3] = step
        assert product(a)
    assert len(watches) == 2


@tracked
def test_a_rewrite_that_restores_the_values_is_noticed_without_a_whole_watch(monkeypatch):
    monkeypatch.setattr(residency, "_SPOT_WATCH_BYTES", 0)
    a, sizes, original = matrix(), [], watch.Watch
    monkeypatch.setattr(watch, "Watch", lambda *span: sizes.append(span[1]) or original(*span))
    for _ in range(5):
        a *= 1
        assert product(a)
    assert max(sizes) < a.nbytes // 100
    assert [product(a), product(a)] == [True, False]
    a[0, 0] = 5
    assert product(a)


@tracked
def test_the_least_recently_used_copy_is_evicted(monkeypatch):
    a, b, c = matrix(0), matrix(1), matrix(2)
    monkeypatch.setattr(startup.start().card, "memory_limit", int(2.9 * a.nbytes))
    held(a), held(b), product(a), held(c)
    assert residency.bytes_held() == 2 * a.nbytes and not product(c) and not product(a)
    assert product(b)


def test_a_resident_operand_counts_once_towards_the_limit(monkeypatch):
    a = blasshim.resident(matrix() + N * np.eye(N))
    monkeypatch.setattr(startup.start().card, "memory_limit", int(4.1 * a.nbytes))
    with blasshim.gpu(), blasshim.profile() as p:
        np.linalg.cholesky(a)
    assert (p.calls[0].route, p.calls[0].uploaded) == ("gpu", 0)


def test_resident_arrays_need_no_write_tracking(monkeypatch):
    monkeypatch.setattr(watch, "why_unavailable", lambda: "refused")
    source = np.asfortranarray(matrix())
    a = blasshim.resident(source)
    assert type(a) is np.ndarray and a.flags.f_contiguous and np.array_equal(a, source)
    assert not np.shares_memory(a, source) and not any(map(product, (a, a.T, a[3:])))
    assert all(product(source) for _ in range(3))
    with pytest.raises(ValueError, match="WRITEABLE"):
        a.flags.writeable = True
    blasshim.release()
    assert residency.bytes_held() == 0 and [product(a), product(a)] == [True, False]
    del a
    assert residency.bytes_held() == 0


@pytest.mark.parametrize("value", [[[1, 2]], np.empty((0, 3)), np.ones(3, ">f8"), np.float32(2)])
def test_resident_takes_any_array_of_numbers(value):
    np.testing.assert_array_equal(blasshim.resident(value), value)


@pytest.mark.parametrize("value", [np.array([None]), np.ma.ones(3)])
def test_resident_refuses_what_it_cannot_keep_whole(value):
    with pytest.raises(TypeError, match="plain array of numbers"):
        blasshim.resident(value)


def test_resident_works_without_a_gpu():
    program = "import blasshim; a = blasshim.resident([[2.0]]); print(a @ a, a.flags.writeable)"
    assert programs.run(program, CUDA_VISIBLE_DEVICES="").stdout == "[[4.]] False\n"


@pytest.mark.real_gpu
def test_release_gives_back_all_gpu_memory():
    a = blasshim.resident(Operands().array(N, N))
    assert startup.start().card.memory_held() >= a.nbytes
    blasshim.release()
    assert startup.start().card.memory_held() == 0


class WritesAndProducts(RuleBasedStateMachine):
    which = st.integers(0, 1)

    def __init__(self):
        super().__init__()
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(residency, "_SPOT_WATCH_BYTES", 0)
        residency._buffers.clear()
        residency._unused_results.clear()
        self.arrays = [matrix(0), matrix(1)]

    @rule(
        which=which, times=st.integers(1, 3), step=st.sampled_from([1, -1, 3]), flip=st.booleans()
    )
    def multiply(self, which, times, step, flip):
        view = self.arrays[which][::step]
        for _ in range(times):
            product(view.T if flip else view)

    @rule(which=which, place=st.integers(-600, 600) | st.integers(0, N * N - 1))
    def write(self, which, place):
        self.arrays[which].flat[place] += 100

    @rule(which=which)
    def replace_by_a_copy(self, which):
        self.arrays[which] = self.arrays[which].copy()

    @rule(which=which)
    def replace_by_a_result(self, which):
        with blasshim.gpu():
            self.arrays[which] = self.arrays[which][:, :4] @ np.full((4, N), 0.25)

    def teardown(self):
        self.patch.undo()

    @rule()
    def release(self):
        blasshim.release()


TestWritesAndProducts = WritesAndProducts.TestCase
TestWritesAndProducts.settings = settings(max_examples=15, stateful_step_count=20)
