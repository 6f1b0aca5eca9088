"""Inputs on which a plain GPU port gives wrong numbers or loses an error. The CPU is the oracle."""

import warnings

import numpy as np
import numpy.linalg as nl
import pytest
import scipy.fft as sf
import scipy.linalg as sl
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import RBFInterpolator

import blasshim
from blasshim.hooks.call import IS_NUMPY_2_6
from blasshim.hooks.registry import hooks
from blasshim.hooks.rehearsal import rehearse
from blasshim.ops.job import Decline
from tests.cases import CASES, of_eigh
from tests.parity import DTYPES, Operands, assert_close, assert_same, run

every_dtype = pytest.mark.parametrize("dtype", DTYPES)


class Altered(Operands):
    """Passes the first operand's values through `change`."""

    def __init__(self, change, **options):
        super().__init__(**options)
        self.change = change

    def of(self, values, dtype=None):
        return super().of(values if self.made else self.change(np.array(values)), dtype)


def assert_left_to_the_cpu(name, change, **options):
    """Bit for bit the CPU's outcome, unless the GPU rightly never read what was changed."""
    case = CASES[name]
    with np.errstate(all="ignore"):
        outcome = run(case.call, blasshim.gpu, maker=Altered, change=change, **options)
    is_offloaded = any(call.route == "gpu" for call in outcome.calls)
    canonical = case.canonical if is_offloaded else None
    rtol = None if is_offloaded else 0
    assert_same(case.call, canonical, None, rtol, maker=Altered, change=change, **options)


def with_entry(value, position):
    def change(a):
        a.flat[position % a.size] = value
        return a

    return change


@pytest.mark.parametrize("name", CASES)
def test_one_nan(name):
    for position in (1, -2):
        assert_left_to_the_cpu(name, with_entry(np.nan, position))


# NumPy's own SVD can hang on an infinity.
SVD_BASED = ("svd", "sdd", "lstsq", "pinv", "rank", "cond", "norm")


@pytest.mark.parametrize("name", [n for n in CASES if not any(part in n for part in SVD_BASED)])
def test_one_infinity(name):
    assert_left_to_the_cpu(name, with_entry(np.inf, 0), dtype="float32")


SCALE_FREE = [
    *("numpy @", "numpy solve", "numpy inv", "numpy slogdet", "numpy cholesky", "numpy qr reduced"),
    *("numpy svdvals", "numpy eigvalsh", "numpy pinv", "numpy fft", "numpy irfft2", "scipy solve"),
    *("scipy lu_factor", "scipy qr full", "scipy svdvals", "scipy ifft", "scipy dct 2 None"),
    *("scipy gemm", "scipy syrk", "scipy cholesky", "scipy solve_triangular N", "scipy rfft"),
]


@pytest.mark.parametrize("name", SCALE_FREE)
@pytest.mark.parametrize(
    ("dtype", "scale"), [("float64", 1e200), ("complex128", 1e-200), ("float32", 1e-30)]
)
def test_extreme_scales(name, dtype, scale):
    assert_same(
        CASES[name].call, None, None, maker=Altered, change=lambda a: a * scale, dtype=dtype
    )


@pytest.mark.parametrize(
    "name", ["numpy @", "numpy @ mixed", "scipy gemm", "numpy fft", "scipy ifft", "numpy svdvals"]
)
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_subnormals_are_not_flushed(name, dtype):
    options = {"maker": Altered, "change": lambda a: a * 1e-40, "dtype": dtype}
    outcome = assert_same(CASES[name].call, None, None, 1e-2, **options)
    assert outcome.result.any()


@pytest.mark.parametrize("name", ["numpy svdvals", "numpy qr r", "numpy eigvalsh", "scipy ifft"])
@pytest.mark.parametrize(("dtype", "scale"), [("float64", 1e-200), ("float32", 1e-39)])
def test_one_tiny_member_of_a_stack(name, dtype, scale):
    def change(a):
        a[1] *= scale
        return a

    options = {"maker": Altered, "change": change, "dtype": dtype, "batch": (3,)}
    assert_same(CASES[name].call, lambda result: result[1], None, 1e-3, **options)


@every_dtype
@pytest.mark.parametrize("layout", ["C", "F", "reversed"])
@pytest.mark.parametrize("n", [2, 31, 33, 48, 49, 64, 65])
def test_stacks_that_need_pivoting_at_each_size_of_kernel(n, layout, dtype):
    def solutions(m):
        permutations = np.array([m.rng.permutation(np.eye(n)) for _ in range(5)])
        a = m.of(5 * n**0.5 * permutations + m.noise(5, n, n))
        few, many = m.array(5, n, 3), m.array(5, n, 70)
        return nl.solve(a, few), nl.solve(a[0], few), sl.solve(a, many), sl.inv(a)

    outcome = assert_same(solutions, dtype=dtype, layout=layout, n=n)
    assert {call.route for call in outcome.calls} == {"gpu"}


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_subnormals_in_a_stack_of_solutions(dtype):
    def solution(m):
        return sl.solve(m.of([[[1, 1], [0, 1]]] * 2), m.of([[[1], [1e-40]]] * 2), assume_a="gen")

    assert assert_same(solution, dtype=dtype).result.all()


def test_numpy_computes_float32_in_double():
    assert_same(lambda m: nl.inv(m.of(sl.hilbert(6))), dtype="float32", rtol=2e-7)
    assert_same(
        lambda m: nl.lstsq(m.of(sl.hilbert(7)), m.array(7))[::2], dtype="float32", rtol=1e-6
    )
    assert_same(lambda m: np.fft.fft(m.array(4099)), dtype="complex64", rtol=1e-6)


@every_dtype
@pytest.mark.parametrize("n", [8192, 16384, 16383])
@pytest.mark.parametrize("function", [np.fft.irfft, np.fft.hfft, sf.irfft, sf.hfft])
def test_imaginary_dc_and_nyquist_are_ignored(function, n, dtype):
    assert_same(lambda m: function(m.array(2, n // 2 + 1), n), dtype=dtype)


@pytest.mark.parametrize("function", [np.fft.fft, np.fft.rfft, sf.irfft, sf.dst])
@pytest.mark.parametrize("n", [1, 2, 3, 1009])
def test_shortest_and_prime_transforms(function, n):
    assert_same(lambda m: function(m.matrix(), n=n))


@every_dtype
@pytest.mark.parametrize("shape", [(700, 300), (5, 90, 40)])
def test_gram_matrix_is_exactly_symmetric_from_one_upload(shape, dtype):
    x = Operands(dtype).array(*shape)
    with blasshim.gpu(), blasshim.profile() as p:
        products = [x.mT @ x, x @ x.mT]
    assert all(np.array_equal(product, product.mT) for product in products)
    assert [(call.route, call.uploaded) for call in p.calls] == [("gpu", x.nbytes)] * 2


@every_dtype
@pytest.mark.parametrize("function", [nl.inv, sl.inv, sl.det, nl.det, nl.slogdet, sl.lu_factor])
@pytest.mark.parametrize("batch", [(), (4,)])
def test_singular_matrices(function, batch, dtype):
    def singular(m):
        a = m.noise(*batch, 40, 40)
        member = a[2] if batch else a
        member[-1] = member[0]
        return function(m.of(a))

    assert_same(singular, route="cpu", rtol=0, dtype=dtype)


@every_dtype
@pytest.mark.parametrize(
    "call",
    [
        lambda m: nl.solve(m.of(np.ones((6, 6))), m.vector()),
        lambda m: sl.solve(m.of(np.ones((6, 6))), m.vector()),
        lambda m: nl.cholesky(m.hermitian()),
        lambda m: nl.cholesky(m.of([np.eye(3), -np.eye(3), np.eye(3)])),
        lambda m: sl.cho_factor(m.hermitian()),
        lambda m: sl.solve(m.hermitian(), m.vector(), assume_a="pos"),
        lambda m: sl.eigh(m.hermitian(), m.hermitian()),
        lambda m: sl.solve_triangular(m.of(np.triu(m.dominant(), 1)), m.of(np.zeros(6))),
    ],
)
def test_failed_factorisations_raise_the_cpus_error(call, dtype):
    assert isinstance(assert_same(call, dtype=dtype).error, nl.LinAlgError)


def ill_conditioned(m, n):
    """Its pivots are all one, but its inverse's entries double along each row."""
    return m.of(np.eye(n) - np.triu(np.ones((n, n)), 1) + 1e-30 * np.eye(n, k=1 - n))


@every_dtype
@pytest.mark.parametrize("n", [8, 16, 24, 40, 56])
def test_ill_conditioning_is_warned_of_as_on_the_cpu(n, dtype):
    for call in (
        lambda m: sl.solve(ill_conditioned(m, n), m.array(n)),
        lambda m: sl.solve(m.of(np.triu(ill_conditioned(m, n))), m.array(n, 2)),
        lambda m: sl.inv(ill_conditioned(m, n)),
    ):
        outcome = assert_same(call, dtype=dtype, rtol=1e-3)
        assert bool(outcome.warnings) == (n * 2.0 ** (n - 1) * np.finfo(dtype).eps > 1)


@settings(max_examples=60)
@given(
    name=st.sampled_from(["numpy solve", "scipy solve", "numpy inv", "scipy inv", "numpy slogdet"]),
    dtype=st.sampled_from(DTYPES),
    n=st.integers(2, 40),
    digits=st.floats(0, 0.6),
    seed=st.integers(0, 99),
)
def test_solves_agree_to_their_conditioning(name, dtype, n, digits, seed):
    eps = np.finfo(dtype).eps
    condition = float(eps) ** -digits

    class Conditioned(Operands):
        def square(self):
            return self.with_spectrum(np.geomspace(1, 1 / condition, n), n, n)

    options = {"maker": Conditioned, "dtype": dtype, "n": n, "seed": seed}
    assert_same(CASES[name].call, route=None, rtol=20 * n * eps * condition, **options)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("state", ["warn", "raise", "ignore"])
@pytest.mark.parametrize(
    "call",
    [
        lambda m, big: m.of(big * np.ones((4, 4))) @ m.of(big * np.ones((4, 4))),
        lambda m, big: m.of(np.ones((4, 4)) / big) @ m.of(np.ones((4, 4)) / big),
        lambda m, big: np.fft.fft(m.of(np.full(64, np.finfo(m.dtype).max / 4))),
        lambda m, big: nl.det(m.of(1e3 * np.eye(20 if m.dtype == "float32" else 120))),
        lambda m, big: sl.det(m.of(1e3 * np.eye(120))),
    ],
)
def test_floating_point_flags(call, state, dtype):
    big = float(np.finfo(dtype).max) ** 0.6

    def under_errstate(m):
        with np.errstate(over=state, under=state if state == "raise" else "ignore"):
            return call(m, big)

    assert_same(under_errstate, route=None, dtype=dtype)


def test_an_overflowing_determinant_warns_without_leaving_the_gpu():
    outcome = assert_same(lambda m: nl.det(m.of(-1e3 * np.eye(121))))
    assert outcome.result == -np.inf and len(outcome.warnings) == 1


@every_dtype
@pytest.mark.parametrize("garbage", [np.nan, 1e30])
def test_the_unread_triangle_is_ignored(garbage, dtype):
    def spoilt(m):
        return m.of(np.where(np.tri(6, dtype=bool), m.dominant(), garbage))

    def routine(name, m):
        return sl.get_lapack_funcs(name, dtype=m.dtype)

    assert_same(lambda m: nl.cholesky(spoilt(m)), dtype=dtype)
    assert_same(lambda m: nl.eigh(spoilt(m)), of_eigh, dtype=dtype)
    assert_same(
        lambda m: sl.solve_triangular(spoilt(m), m.vector(), 0, 1, 0, 0, False), dtype=dtype
    )
    assert_same(lambda m: sl.cholesky(spoilt(m), lower=True), route=None, dtype=dtype)
    assert_same(lambda m: routine("potrf", m)(spoilt(m), 1, 0), route=None, dtype=dtype)


@pytest.mark.parametrize("function", [nl.eig, sl.eig])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_eig_keeps_lapacks_conventions(function, dtype, batch):
    w, v = run(lambda m: function(m.matrix(60, 60)), blasshim.gpu, dtype=dtype, batch=batch).result
    w, v = (w[-1], v[-1]) if batch else (w, v)
    firsts = np.flatnonzero(w.imag > 0)
    assert len(firsts) and np.array_equal(w[firsts + 1], w[firsts].conj())
    assert np.array_equal(v[:, firsts + 1], v[:, firsts].conj())
    np.testing.assert_allclose(nl.norm(v, axis=0), 1, rtol=1e-5)
    assert not v[abs(v).argmax(0), np.arange(60)].imag.any()


@every_dtype
@pytest.mark.parametrize("n", [2, 3, 8, 37])
def test_eig_of_a_stack_of_awkward_matrices(n, dtype):
    make, eye = Operands(dtype), np.eye(n)
    q, noise = nl.qr(make.noise(n, n))[0], make.noise(n, n)
    shift, rotations = np.eye(n, k=1), np.kron(eye, [[1, 1], [-1, 1]])[:n, :n]
    similar = [q @ core @ q.conj().T for core in (shift, eye + shift, rotations)]
    plain = [0 * eye, eye, np.ones((n, n)), np.roll(eye, 1, 0), shift, q, eye + 1e-8 * noise]
    a = make.of([*similar, *plain, noise - noise.T, *make.noise(100, n, n)])
    with blasshim.gpu(), blasshim.profile() as p:
        w, v = nl.eig(a)
    assert [call.route for call in p.calls] == ["gpu"], p
    error = nl.norm(a @ v - v * w[:, None], axis=(1, 2))
    assert (error <= 10 * n * np.finfo(dtype).eps * nl.norm(a, axis=(1, 2))).all()
    np.testing.assert_allclose(nl.norm(v, axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_eig_finds_a_shuffled_triangles_diagonal_however_ill_conditioned(batch):
    make = Operands()
    order = make.rng.permutation(150)
    a = np.tril(make.noise(*batch, 150, 150))[..., order, :][..., order]
    with blasshim.gpu():
        w = nl.eigvals(a)
    np.testing.assert_allclose(np.sort(w), np.sort(a.diagonal(0, -2, -1)), atol=1e-12)


@pytest.mark.parametrize("function", [nl.svd, nl.eigh, nl.eig])
def test_vectors_repeat_from_call_to_call(function):
    a = Operands().array(150, 150)
    with blasshim.gpu():
        first, second = function(a), function(np.asfortranarray(a))
    for part, again in zip(first, second):
        np.testing.assert_allclose(part, again, atol=1e-9)


@every_dtype
@pytest.mark.parametrize("digits", [0, 5])
@pytest.mark.parametrize("shape", [(60, 25), (25, 60), (3, 40, 8)])
def test_the_full_and_the_thin_svd_have_the_same_signs(shape, digits, dtype):
    a, k = Operands(dtype).array(*shape), min(shape[-2:])
    a *= np.geomspace(1, 10.0**-digits, shape[-1]).astype(dtype)
    with blasshim.gpu(), blasshim.profile() as p:
        full, thin = nl.svd(a), nl.svd(a, False)
    assert [call.route for call in p.calls] == ["gpu", "gpu"]
    np.testing.assert_allclose(full.U[..., :k], thin.U, atol=1e-6)
    np.testing.assert_allclose(full.Vh[..., :k, :], thin.Vh, atol=1e-6)


@every_dtype
@pytest.mark.parametrize("batch", [(), (40,)])
@pytest.mark.parametrize("build", [np.eye, np.tri, lambda n: -np.tri(n).T, lambda n: 0 * np.eye(n)])
def test_qr_keeps_lapacks_signs_where_no_reflection_is_needed(build, batch, dtype):
    assert_same(lambda m: nl.qr(m.of(np.broadcast_to(build(5), (*batch, 5, 5)))), dtype=dtype)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.matrix() @ m.matrix(),
        lambda m: m.matrix(6, 6) @ m.array(1, 6),
        lambda m: m.array(2, 6, 6) @ m.array(3, 6, 6),
        lambda m: np.dot(m.matrix(), m.array(9)),
        lambda m: np.matmul(m.matrix(), m.columns(), out=m.matrix()),
        lambda m: np.matmul(m.matrix(), m.columns(), out=np.zeros((9, 4), int)),
        lambda m: np.matmul(m.matrix(), m.columns(), out=np.broadcast_to(0.0, (9, 4))),
        lambda m: np.dot(m.matrix(), m.columns(), out=np.zeros((9, 4), order="F")),
        lambda m: m.matrix().__imatmul__(m.columns()),
        lambda m: nl.solve(m.matrix(), m.array(9)),
        lambda m: nl.solve(m.square(), m.array(5)),
        lambda m: nl.qr(m.vector()),
        lambda m: nl.qr(m.matrix(), "thin"),
        lambda m: nl.eigh(m.square(), "x"),
        lambda m: nl.lstsq(m.array(2, 6, 3), m.vector()),
        lambda m: nl.pinv(m.matrix(), 1e-3, rtol=1e-3),
        lambda m: nl.inv(m.of(np.eye(3), "float16")),
        lambda m: np.fft.fft(m.matrix(), 0),
        lambda m: np.fft.fft(m.matrix(), axis=2),
        lambda m: np.fft.fft(m.matrix(), norm="unitary"),
        lambda m: np.fft.fft(m.matrix(), out=np.zeros((9, 5), complex)),
        lambda m: np.fft.rfft(m.of(m.noise(8), complex)),
        lambda m: np.fft.fftn(m.matrix(), (3,), (0, 1)),
        lambda m: sf.fftn(m.matrix(), axes=(0, 0)),
        lambda m: sf.fft(m.matrix(), workers=0),
        lambda m: sf.dct(m.matrix(), 5),
        lambda m: sl.solve(m.square(), m.vector(), assume_a="nice"),
        lambda m: sl.eigh(m.square(), subset_by_index=(2, 9)),
        lambda m: sl.eigh(m.square(), driver="gvd"),
        lambda m: sl.svd(m.matrix(), lapack_driver="fast"),
        lambda m: sl.pinv(m.matrix(), atol=-1),
        lambda m: sl.blas.dgemm(1, m.matrix(), m.matrix()),
    ],
)
def test_bad_arguments_raise_the_cpus_error(call):
    assert assert_same(call).error is not None


@pytest.mark.parametrize(
    "call",
    [
        lambda m: np.zeros((0, 3)) @ m.array(3, 2),
        lambda m: np.dot(2.0, m.matrix()),
        lambda m: np.matmul(m.matrix(), m.columns(), out=m.array(2, 9, 4)),
        lambda m: np.matmul(m.matrix(), m.columns(), out=np.zeros((9, 4), "float32")),
        lambda m: np.matmul(m.matrix(), m.columns(), dtype="float32", casting="unsafe"),
        lambda m: np.matmul(m.columns(), m.matrix(), axes=[(1, 0), (1, 0), (0, 1)]),
        lambda m: np.matmul(a := m.square(), a.T, out=a.T),
        lambda m: nl.solve([[2, 1], [1, 3]], [1, 2]),
        lambda m: np.dot(m.matrix(), m.array(2, 6, 4)),
        lambda m: m.array(2, 9, 6).dot(m.array(2, 6, 4)),
        lambda m: np.fft.fftn(m.matrix(), (4, 5)),
        lambda m: np.fft.fftn(m.matrix(), (-1, 5), (0, 1)),
        lambda m: np.fft.fftn(m.matrix(), axes=(0, 0, 1)),
        lambda m: np.fft.fftn(m.matrix(), axes=()),
        lambda m: sf.irfftn(m.matrix(), (9, 6)),
        lambda m: sl.solve(m.of([[2.0]]), m.array(1, 3)),
    ],
)
def test_unusual_arguments(call):
    assert assert_same(call, route=None, rtol=1e-6).error is None


@pytest.mark.parametrize("dtype", ["int64", "int8", "bool", "float16", "longdouble", "object"])
def test_other_arithmetic_stays_on_the_cpu(dtype):
    assert_same(lambda m: m.of(np.tri(5), dtype) @ m.of(np.tri(5), dtype), route="cpu", rtol=0)


@pytest.mark.parametrize("dtype", ["int64", "int16", "uint8", "bool"])
@pytest.mark.parametrize("transform", [sf.fft, sf.rfft2, sf.irfft, sf.dctn, np.fft.fft2])
@pytest.mark.parametrize("shape", [(6, 10), (1000, 900)])
def test_integer_signals_and_images_are_transformed_in_double(shape, transform, dtype):
    levels = np.random.default_rng(0).integers(0, 200, shape)
    assert_same(lambda m: transform(m.of(levels, dtype)))


class Overriding(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return "ufunc override"

    def __array_function__(self, *args, **kwargs):
        return "function override"


def test_subclasses_and_overrides_are_left_alone():
    a = Operands().array(200, 200)
    odd = a.view(Overriding)
    with blasshim.gpu(), warnings.catch_warnings():
        warnings.simplefilter("ignore", PendingDeprecationWarning)
        assert a @ odd == np.matmul(a, a, out=odd) == "ufunc override"
        assert np.dot(a, odd) == nl.solve(a, odd) == np.fft.fft(odd) == "function override"
        assert type(np.asmatrix(a) * np.asmatrix(a)) is type(nl.inv(np.asmatrix(a))) is np.matrix
        assert type(np.dot(np.ma.masked_less(a, 0), a)) is np.ma.MaskedArray


def test_memory_maps_are_offloaded(tmp_path):
    np.save(tmp_path / "a.npy", Operands().square())
    a = np.load(tmp_path / "a.npy", mmap_mode="r")
    for call in (lambda m: a @ a, lambda m: nl.inv(a), lambda m: np.fft.fft(a), lambda m: sl.lu(a)):
        assert_same(call)
    assert_same(lambda m: np.dot(a, a), route=None)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: sl.schur(m.square()),
        lambda m: sl.sqrtm(m.dominant()),
        lambda m: sl.lapack.zhesv(m.dominant(), m.columns()),
        lambda m: sl.ldl(m.definite() + 0j + 1j * (np.eye(m.n, k=1) - np.eye(m.n, k=-1))),
        lambda m: sl.lapack.dtrsyl(np.eye(4), np.eye(4), np.eye(4)),
        lambda m: sl.qr(m.matrix(), pivoting=True),
        lambda m: sl.eig(m.square(), m.square()),
        lambda m: sl.eig(m.square(), left=True),
        lambda m: sl.lstsq(m.square(), m.vector(), lapack_driver="gelsy")[:3],
    ],
)
def test_the_profile_says_what_has_no_gpu_routine(call):
    assert "no GPU routine" in run(call, blasshim.gpu).calls[0].reason


@every_dtype
@pytest.mark.parametrize("lower", [0, 1])
def test_a_singular_symmetric_system_gets_lapacks_info(lower, dtype):
    def call(m):
        a = m.indefinite()
        a[3] = a[:, 3] = 0
        return sl.get_lapack_funcs("sysv", (a,))(a, m.columns(), lower=lower)

    assert assert_same(call, route="cpu", rtol=0, dtype=dtype).result[-1] > 0


@every_dtype
@pytest.mark.parametrize("lower", [0, 1])
@pytest.mark.parametrize("entries", ["random", "tied"])
def test_symmetric_factors_take_lapacks_pivots(entries, lower, dtype):
    def call(m):
        a = m.noise(150, 150) if entries == "random" else np.kron(np.eye(50), 1 - np.eye(3))
        return sl.get_lapack_funcs("sytrf", dtype=dtype)(m.of(a), lower=lower)[1]

    assert_same(call, dtype=dtype)


@pytest.mark.parametrize("shape", [np.tril, np.triu, lambda a: a + a.T])
@pytest.mark.parametrize("member", [0, 2])
def test_one_members_structure_is_not_the_stacks(member, shape):
    def call(m):
        a = m.dominant()
        a[member] = shape(a[member])
        return sl.solve(a, m.columns())

    assert_same(call, batch=(3,))


@every_dtype
@pytest.mark.parametrize("name", ["trtri", "potri"])
def test_a_singular_factor_gets_lapacks_info(name, dtype):
    def call(m):
        factor = m.dominant()
        factor[3, 3] = 0
        return sl.get_lapack_funcs(name, (factor,))(factor)

    assert assert_same(call, route="cpu", rtol=0, dtype=dtype).result[-1] == 4


def test_potri_leaves_a_complex_diagonal_to_lapack():
    assert_same(lambda m: sl.lapack.zpotri(m.square()), route="cpu", rtol=0, dtype="complex128")


def test_a_saddle_point_system_interpolates():
    def call(m):
        points = m.rng.random((300, 3))
        return RBFInterpolator(points, np.sin(points).sum(1), kernel="linear")(points[:20] / 2)

    assert_same(call, rtol=1e-9)


@pytest.mark.parametrize("function", [sl.cholesky, sl.inv, sl.svdvals, sl.lu_factor])
def test_a_read_only_operand_is_never_written(function):
    a = Operands(layout="F").definite()
    before, a.flags.writeable = a.copy(), False
    with blasshim.gpu(), blasshim.profile() as p:
        results = function(a, overwrite_a=True), function(a.tolist(), overwrite_a=True)
    assert [call.route for call in p.calls] == ["gpu", "gpu"] and np.array_equal(a, before)
    for result in results:
        assert_close(result, function(before), 1e-13)


@pytest.mark.parametrize("name", ["numpy.linalg.eigh", "numpy.linalg.svd", "scipy.linalg.pinv"])
def test_sizes_at_which_cusolver_is_known_to_fail_are_declined(name):
    with pytest.raises(Decline, match="unreliable beyond size"):
        hooks[name].read(np.broadcast_to(1.0, (23_000, 23_000)))


@pytest.mark.parametrize(
    ("name", "allowed", "refused", "options"),
    [
        ("svd", (3, 46_340), (3, 46_341), {}),
        ("svd", (2**21 - 1, 2**10), (2**21, 2**10), {"full_matrices": False}),
        ("pinv", (2**21 - 1, 2**10), (2**21, 2**10), {}),
    ],
)
def test_sizes_that_scipy_refuses_are_left_to_scipy(name, allowed, refused, options):
    read = hooks[f"scipy.linalg.{name}"].read
    read(np.broadcast_to(1.0, (2, *allowed)), **options)
    with pytest.raises(Decline, match="SciPy refuses"):
        read(np.broadcast_to(1.0, refused), **options)


TALL = {
    "random": lambda a: a,
    "graded columns": lambda a: a * np.geomspace(1, 1e-30, a.shape[1]),
    "ill conditioned": lambda a: a[:, :1] + 1e-6 * a,
    "indicators": lambda a: np.eye(a.shape[1])[np.arange(len(a))[::-1] * a.shape[1] // len(a)],
    "empty below": lambda a: a * (np.arange(len(a)) < a.shape[1])[:, None],
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("kind", TALL)
def test_a_tall_qr_has_lapacks_signs(kind, dtype):
    def call(m):
        return nl.qr(m.of(TALL[kind](m.noise(9000, 12))))

    assert_same(call, dtype=dtype, rtol=1e-7 if kind == "ill conditioned" else 1e-12)


@pytest.mark.parametrize("condition", [1e4, 1e7, 1e8, 1e9, 1e12, 1e20])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_tall_qr_is_accurate_at_any_condition(condition, batch):
    a = Operands(batch=batch).with_spectrum(np.geomspace(1, 1 / condition, 40), 9000, 40)
    with blasshim.gpu(), blasshim.profile() as p:
        q, r = nl.qr(a)
    assert p.calls[0].route == "gpu" and np.array_equal(r, np.triu(r))
    assert abs(q.mT @ q - np.eye(40)).max() < 1e-14 and nl.norm(q @ r - a) < 1e-14 * nl.norm(a)


@pytest.mark.parametrize("batch", [(2, 3), (2, 3, 4), (2, 3, 4, 5)])
@pytest.mark.parametrize("eig", [nl.eig, sl.eig])
def test_real_eigenvectors_do_not_hang_on_the_rehearsals_rounding(eig, batch):
    seen = rehearse(eig, (np.ones((*batch, 6, 6), np.float32),), {}).template.leaves[0]
    assert np.diff(np.sort(seen.real)).min() > 0.1 and not seen.imag.any()


def test_a_mode_that_numpy_deprecates_and_then_removes():
    outcome = assert_same(lambda m: nl.qr(m.matrix(), "full"), route=None)
    assert isinstance(outcome.error, ValueError) if IS_NUMPY_2_6 else outcome.error is None
