"""Routes on simulated machines. No clock decides here."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
from threadpoolctl import threadpool_limits

import blasshim
from blasshim import settings, timing
from blasshim.device import residency, startup, watch
from blasshim.hooks.registry import hooks
from blasshim.routing import calibration, costs, decision, machine, model, overrides, recovery
from blasshim.routing.costs import CostModel
from blasshim.routing.examples import PATTERNS, Maker
from tests import programs
from tests.machines import SHIPPED, simulated


def blank(*shape, dtype="float64"):
    return np.empty(shape, dtype)


def predicted(name, *arguments, on="reference", threads=16, **options):
    """Seconds on the CPU and the GPU, for a call that need not run."""
    timing.timed_hooks()
    hook = next(hook for hook in hooks.values() if hook.label.startswith(name))
    call = hook.describe(*arguments, **options)
    load = decision.load_of(call.job, hook.library)
    return CostModel(simulated(on)).seconds(load, call.threads or threads)


def wins(*arguments, **options):
    cpu, gpu = predicted(*arguments, **options)
    return gpu < cpu


def routes(call):
    with blasshim.profile() as p:
        call()
    return [record.route for record in p.calls]


def test_shape_decides_and_not_size_alone():
    assert wins("numpy.matmul", blank(2000, 2000), blank(2000, 2000))
    assert not wins("numpy.matmul", blank(170, 170), blank(170, 170))
    assert not wins("numpy.matmul", blank(8000, 8000), blank(8000))
    assert wins("numpy.linalg.solve", blank(5000, 16, 16), blank(5000, 16, 16))


def test_a_card_with_slow_float64_keeps_only_float32_products():
    single, double = blank(4000, 4000, dtype="float32"), blank(4000, 4000)
    assert wins("numpy.matmul", single, single.copy(), on="slow float64")
    assert not wins("numpy.matmul", double, double.copy(), on="slow float64")
    assert wins("numpy.matmul", double, double.copy(), on="slow float64", threads=1)


def test_a_slow_bus_keeps_only_what_is_heavy_for_its_bytes():
    a = blank(2000, 2000)
    assert not wins("numpy.matmul", a, a.copy(), on="slow bus")
    assert wins("numpy.linalg.svd", a, on="slow bus")


def test_a_substitution_without_check_finite_is_cheaper_on_the_cpu():
    t, b = blank(2000, 2000).T, blank(2000)
    factored = (blank(1300, 1300).T, True), blank(1300)
    for name, system in (("solve_triangular", (t, b)), ("cho_solve", factored)):
        assert wins(f"scipy.linalg.{name}", *system)
        assert not wins(f"scipy.linalg.{name}", *system, check_finite=False)
    assert not wins("scipy.linalg.lapack.dtrtrs", t, b)
    assert wins("scipy.linalg.lapack.dtrtrs", t, blank(2000, 2000))
    assert wins("scipy.linalg.lapack.dpotrs", t.T, b)  # which the CPU would transpose first


def test_scipys_shortcuts_keep_a_matrix_on_the_cpu_that_would_else_go():
    full, b = np.ones((360, 360)), np.ones(360)
    diagonal, triangle = np.eye(360), np.tril(full)
    assert wins("scipy.linalg.solve", full, b, threads=1)
    for a in (diagonal, triangle, np.triu(np.tril(full, 1), -1)):
        assert not wins("scipy.linalg.solve", a, b, threads=1)
    assert not wins("scipy.linalg.solve", full, b, threads=1, assume_a="lower triangular")
    for name in ("scipy.linalg.inv", "scipy.linalg.expm"):
        assert wins(name, full, threads=1) and not wins(name, diagonal, threads=1)
    assert wins("numpy.linalg.inv", diagonal, threads=1)  # which has no shortcut
    assert wins("scipy.linalg.inv", np.tri(3000))


def test_threads_workers_primes_and_layout_enter_the_prediction():
    a, x = blank(1000, 1000), blank(500, 4096, dtype=complex)
    assert predicted("numpy.matmul", a, a, threads=1)[0] > 3 * predicted("numpy.matmul", a, a)[0]
    one, many = (predicted("scipy.fft.fft/", True, x, workers=n)[0] for n in (1, 16))
    assert one > 1.5 * many
    smooth, prime = (
        predicted("numpy.fft.fft", blank(n, dtype=complex))[0] for n in (2**17, 131071)
    )
    assert prime > 2 * smooth
    strided = blank(1000, 2000)[:, ::2]
    assert predicted("numpy.linalg.inv", strided) != predicted("numpy.linalg.inv", a)


@pytest.mark.parametrize(
    ("kernels", "threads", "columns", "is_shared"),
    [
        ("SkylakeX", 16, 250, False),
        ("SkylakeX", 16, 260, True),
        ("SkylakeX", 64, 1000, False),
        ("Haswell", 16, 250, True),
        ("Haswell", 64, 500, False),
        ("", 64, 500, True),
    ],
)
def test_a_gram_matrix_with_few_rows_for_each_thread_gets_only_one(
    kernels, threads, columns, is_shared, monkeypatch
):
    monkeypatch.setattr(machine, "blas_kernels", lambda: kernels)
    x = blank(2000, columns)
    one, many = (predicted("numpy.matmul", x.T, x, threads=n)[0] for n in (1, threads))
    assert many < one / 1.5 if is_shared else many == one


@pytest.mark.parametrize(("dtype", "side"), [("float32", 80), ("complex128", 40)])
def test_the_small_products_of_a_stack_get_one_thread(dtype, side, monkeypatch):
    monkeypatch.setattr(machine, "blas_kernels", lambda: "Zen")

    def speedups(a):
        calls = [("numpy.matmul", a, a.copy()), ("numpy.linalg.matrix_power", a, 5)]
        return [predicted(*call, threads=1)[0] / predicted(*call)[0] for call in calls]

    assert speedups(blank(20, side, side, dtype=dtype)) == [1, 1]
    assert min(speedups(blank(20, 3 * side, 3 * side, dtype=dtype))) > 1.5


def test_short_transforms_cost_the_cpu_by_their_number_of_lines():
    signals, images = blank(1400, 16, dtype="complex64"), blank(1400, 4, 4, dtype="complex64")
    assert predicted("numpy.fft.fft2", images)[0] > 4 * predicted("numpy.fft.fft", signals)[0]
    assert not wins("numpy.fft.fft", blank(2500, 16))


def test_an_einsum_of_three_real_operands_has_a_slower_loop_than_one_of_two():
    a, weights = blank(1300, 45), blank(1300)
    pair, _ = predicted("numpy.einsum", "ni,nj->ij", a, a)
    chain, _ = predicted("numpy.einsum", "ni,n,nj->ij", a, weights, a)
    assert chain > 2.5 * pair


def test_the_current_thread_limit_is_seen():
    with threadpool_limits(1):
        assert machine.blas_threads() == 1
    with scipy.fft.set_workers(2):
        timing.timed_hooks()
        read = next(hook.read for hook in hooks.values() if hook.label.startswith("scipy.fft.fft/"))
        assert read(True, blank(9)).threads == 2


def test_every_operation_has_shipped_timings():
    shipped = {(sample.load.work.op, sample.load.library) for sample in SHIPPED.samples}
    plain = Maker(256, np.dtype(float))
    makers = [plain._replace(check_finite=False), *(plain._replace(pattern=p) for p in PATTERNS)]
    loads = [timing.Trial(hook, make).load() for hook in timing.timed_hooks() for make in makers]
    assert {(load.work.op, load.library) for load in loads} <= shipped
    assert {hook.op for hook in timing.timed_hooks()} == overrides.OPERATIONS


def test_the_shipped_file_reads_the_same_in_parts():
    operations = {sample.load.work.op for sample in SHIPPED.samples}
    parts = [sample for op in operations for sample in calibration.reference_samples(op)]
    assert sorted(parts) == sorted(SHIPPED.samples)
    assert calibration.reference() == SHIPPED._replace(samples=())


def test_own_samples_correct_the_shipped_ones():
    samples = [s._replace(gpu=10 * s.gpu) for s in SHIPPED.samples]
    load = next(sample.load for sample in samples if sample.load.work.op == "qr")
    slowed = CostModel(simulated("reference")._replace(samples=tuple(samples)))
    assert slowed.seconds(load, 16)[1] > 6 * CostModel(simulated("reference")).seconds(load, 16)[1]


def test_one_stray_sample_does_not_outweigh_the_shipped_ones():
    shipped = CostModel(simulated("reference"))
    load = calibration.reference_samples("diagonal solve")[0].load
    cpu, gpu = shipped.seconds(load, 16)
    stray = calibration.Sample(load, shipped.seconds(load, 1)[0], cpu, 3 * gpu)
    corrected = CostModel(simulated("reference")._replace(samples=(stray,)))
    assert gpu < corrected.seconds(load, 16)[1] < 1.5 * gpu


def test_another_librarys_samples_correct_only_by_their_own_misses():
    shipped = CostModel(simulated("reference"))
    solves = calibration.reference_samples("solve")
    as_predicted = tuple(
        calibration.Sample(s.load, shipped.seconds(s.load, 1)[0], *shipped.seconds(s.load, 16))
        for s in solves
        if s.load.library == "numpy"
    )
    corrected = CostModel(simulated("reference")._replace(samples=as_predicted))
    load = next(s.load for s in solves if s.load.library == "scipy" and s.load.work.members > 1)
    assert corrected.seconds(load, 16) == pytest.approx(shipped.seconds(load, 16))


def test_automatic_routes_come_with_their_figures(simulate):
    simulate("reference")
    small, large = np.ones((170, 170)), np.ones((1500, 1500))
    with blasshim.profile() as p:
        small @ small, large @ large
    assert [call.route for call in p.calls] == ["cpu", "gpu"]
    assert all("predicted" in call.reason for call in p.calls)


@pytest.mark.parametrize(
    ("before", "cores", "route"),
    [
        (lambda a: None, 16, "cpu"),
        (lambda a: a[:9] @ a[:, :9], 16, "cpu"),
        (lambda a: a @ a, 16, "gpu"),
        (lambda a: scipy.linalg.blas.dgemm(1, a, a), 16, "gpu"),
        (lambda a: np.linalg.det(a + np.eye(150)), 16, "gpu"),
        (lambda a: a @ a, 64, "cpu"),
        (lambda a: blasshim.gpu()(np.matmul)(a, a), 16, "cpu"),
    ],
)
def test_spinning_blas_threads_count_against_an_ffts_workers(
    before, cores, route, simulate, monkeypatch
):
    simulate("reference")
    monkeypatch.setattr(machine, "cores", lambda: cores)
    monkeypatch.setattr(residency, "automatic", False)

    def is_close(x):
        (one, gpu), (many, _) = (predicted("scipy.fft.fft/", True, x, workers=n) for n in (1, 16))
        return many < gpu < (one * many) ** 0.5

    x = next(filter(is_close, (np.ones((rows, 4096), complex) for rows in range(8, 400, 8))))
    with blasshim.gpu():
        scipy.fft.fft(x)  # makes its plan
    assert routes(lambda: [scipy.fft.fft(x, workers=16) for _ in range(2)])[-1] == "cpu"
    with blasshim.cpu():
        before(np.ones((150, 150)))
    assert routes(lambda: scipy.fft.fft(x, workers=16)) == [route]


def square_that_the_gpu_just_wins():
    def is_close(a):
        cpu, gpu = predicted("numpy.matmul", a, a)
        return 1.02 * gpu < cpu < 1.1 * gpu

    return next(filter(is_close, (np.ones((n, n)) for n in range(300, 1500, 10))))


@pytest.mark.parametrize(
    ("before", "cores", "route"),
    [
        (lambda a: None, 16, "gpu"),
        (lambda a: a[:9] @ a[:, :9], 16, "gpu"),
        (lambda a: a @ a, 16, "cpu"),
        (lambda a: np.linalg.det(a + np.eye(150)), 16, "cpu"),
        (lambda a: a @ a, 64, "gpu"),
    ],
)
def test_spinning_blas_threads_count_against_the_gpu(before, cores, route, simulate, monkeypatch):
    simulate("reference")
    monkeypatch.setattr(machine, "cores", lambda: cores)
    monkeypatch.setattr(residency, "automatic", False)
    a = square_that_the_gpu_just_wins()
    assert routes(lambda: [a @ a for _ in range(2)])[-1] == "gpu"
    with blasshim.cpu():
        before(np.ones((150, 150)))
    # The second call shows that a loop does not hold itself on the CPU.
    assert routes(lambda: [a @ a for _ in range(2)]) == [route, "gpu"]


def test_spinning_blas_threads_do_not_hold_back_a_clear_win(simulate, monkeypatch):
    simulate("reference")
    monkeypatch.setattr(machine, "cores", lambda: 16)
    small, large = np.ones((150, 150)), np.ones((2000, 2000))
    assert routes(lambda: (small @ small, large @ large))[-1] == "gpu"


@pytest.mark.parametrize("side", [110, 160, 220])
def test_each_solve_of_a_stack_pays_for_its_threads(side):
    a, b = np.ones((7, side, side)), np.ones((7, side, 8))
    stack, member = (predicted("numpy.linalg.solve", a[i], b[i])[0] for i in (..., 0))
    assert stack > 0.7 * 7 * member


def test_routes_for_vectors_ignore_threads_and_layout(simulate, monkeypatch):
    simulate("reference")
    rng = np.random.default_rng(0)
    for a in (rng.random((n, n)) for n in range(130, 330, 20)):
        first = routes(lambda a=a: np.linalg.eigh(a))
        decision.forget_routes()
        with monkeypatch.context() as patch:
            patch.setattr(machine, "blas_threads", lambda: 1)
            assert routes(lambda a=a: np.linalg.eigh(a.T)) == first


def test_the_full_svd_takes_the_route_of_the_thin_one(simulate):
    simulate("reference")
    rng = np.random.default_rng(0)
    matrices = [rng.random((2500, n)) for n in (8, 16, 32, 300)]
    thin = routes(lambda: [np.linalg.svd(a, False) for a in matrices])
    decision.forget_routes()
    assert routes(lambda: [np.linalg.svd(a) for a in matrices]) == thin
    assert set(thin) == {"cpu", "gpu"}


@pytest.mark.parametrize(
    ("one_thread", "all_threads", "route"), [(1, 3, "cpu"), (2, 3, "gpu"), (9, 1.9, "cpu")]
)
def test_routes_for_vectors_also_serve_one_thread(one_thread, all_threads, route, simulate):
    simulate("reference")
    model.current().seconds = lambda load, threads: (one_thread if threads == 1 else all_threads, 2)
    assert routes(lambda: np.linalg.eigh(np.eye(130))) == [route]


@pytest.mark.skipif(bool(watch.why_unavailable()), reason="no write tracking here")
def test_a_matrix_moves_to_the_card_once_its_reuse_has_cost_an_upload(simulate, monkeypatch):
    simulate("reference")
    monkeypatch.setattr(residency, "_buffers", {})
    a, x = np.ones((7000, 7000)), np.ones(7000)
    with blasshim.profile() as p:
        for _ in range(30):
            a @ x
    uploads = [call.uploaded > x.nbytes for call in p.calls]
    moved = uploads.index(True)
    assert sum(uploads) == 1 and moved > 0
    assert [call.route for call in p.calls] == ["cpu"] * moved + ["gpu"] * (30 - moved)


def test_tiles_too_small_to_beat_the_cpu_leave_the_call_there(simulate, monkeypatch):
    simulate("reference")
    a, b, card = np.ones((2000, 2000)), np.ones((2000, 2000)), startup.start().card
    monkeypatch.setattr(residency, "automatic", False)
    monkeypatch.setattr(decision, "_attempts", {})
    assert routes(lambda: a @ b) == ["gpu"]
    with monkeypatch.context() as capped:
        capped.setattr(card, "memory_limit", 1 << 20)
        assert routes(lambda: a @ b) == ["cpu"]
    attempts = []

    def out_of_memory(*arguments):
        attempts.append(arguments)
        raise MemoryError

    monkeypatch.setattr(recovery, "execute", out_of_memory)
    monkeypatch.setattr(card, "memory_free", lambda: 1 << 20)
    assert routes(lambda: a @ b) == ["cpu"] and len(attempts) == 1


def test_crossovers_can_be_set_and_switched_off(simulate):
    simulate("reference")
    a = np.eye(200)
    for size, route in ((200, "gpu"), (201, "cpu"), (0, "gpu"), (None, "cpu")):
        blasshim.set_crossover("matmul", size)
        assert routes(lambda: a @ a) == [route]
    blasshim.set_crossover("matmul", "off")
    with blasshim.gpu():
        assert routes(lambda: (a @ a, np.linalg.inv(a))) == ["cpu", "gpu"]


@pytest.mark.parametrize(("op", "size"), [("gemm", 1), ("svd", -1), ("svd", "on"), ("svd", np.nan)])
def test_a_bad_crossover_is_refused(op, size):
    with pytest.raises(ValueError, match=r"unknown operation|a crossover is"):
        blasshim.set_crossover(op, size)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("matmul=1000,svd=off", {"matmul": 1000, "svd": np.inf}),
        (" FFT = 1e6; eig: Off ", {"fft": 1e6, "eig": np.inf}),
        ("qr=0 lu=5,", {"qr": 0, "lu": 5}),
        *((bad, None) for bad in ("matmul", "gemm=5", "svd=-1", "svd=big")),
    ],
)
def test_crossovers_as_people_type_them(typed, expected, monkeypatch, capsys):
    monkeypatch.setenv("BLASSHIM_CROSSOVER", typed)
    assert settings.crossovers(overrides.OPERATIONS) == (expected or {})
    assert ("matmul=1000,svd=off" in capsys.readouterr().err) == (expected is None)


START_UP = """
    from blasshim.device import startup
    from blasshim.routing import model
    from tests.machines import simulated
    model.use(simulated("{}"))
    rng = np.random.default_rng(0)
    with blasshim.profile() as p:
        for _ in range({}):
            {}
    print("".join(call.route[0] for call in p.calls), startup.running() is not None)
"""


def test_the_gpu_starts_once_the_savings_given_up_exceed_its_start():
    program = START_UP.format("slow cpu", 40, "rng.random((300, 300)) @ rng.random((300, 300))")
    first, again = (programs.run_with_device(program, OPENBLAS_NUM_THREADS=1) for _ in range(2))
    cpu, gpu = predicted("numpy.matmul", blank(300, 300), blank(300, 300), on="slow cpu", threads=1)
    waiting = int(costs.START_SECONDS / (cpu - gpu))
    assert 0 < waiting < 40
    assert first.stdout == again.stdout == f"{'c' * waiting}{'g' * (40 - waiting)} True\n"


def test_calls_that_return_vectors_do_not_wait():
    program = START_UP.format("reference", 2, "np.linalg.svd(rng.random((500, 500)))")
    assert programs.run_with_device(program).stdout == "gg True\n"


def test_calls_that_the_cpu_wins_never_start_the_gpu():
    program = START_UP.format("reference", 50, "rng.random((165, 165)) @ rng.random((165, 165))")
    assert programs.run_with_device(program).stdout == f"{'c' * 50} False\n"
