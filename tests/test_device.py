"""What only a real card can show."""

import numpy as np
import numpy.linalg as nl
import pytest
import scipy.linalg as sl

import blasshim
from blasshim.routing import recovery
from tests import programs
from tests.cases import CASES, of_eigh, of_eigvals, of_svd
from tests.parity import Operands, assert_close, assert_same

pytestmark = pytest.mark.real_gpu


def test_precision_variables_of_other_programs_change_nothing():
    program = """
        import scipy.linalg as sl
        from tests.parity import Operands
        for dtype in ("float32", "complex64", "float64"):
            make, eps = Operands(dtype, n=2048), np.finfo(dtype).eps
            a = make.array(2048, 2048) + 150 * np.eye(2048, dtype=dtype)
            h, z = a + a.conj().T, make.noise(2048)
            with blasshim.gpu(), blasshim.profile() as p:
                product, (pl, u), (q, r) = a @ h, sl.lu(a, permute_l=True), sl.qr(a)
                c, (w, v), inverse = sl.cholesky(h), sl.eigh(h), sl.inv(a)
            assert {call.route for call in p.calls} == {"gpu"}, p
            for got, expected in (
                (product @ z, a @ (h @ z)),
                (pl @ (u @ z), a @ z),
                (q @ (r @ z), a @ z),
                (c.conj().T @ (c @ z), h @ z),
                (v @ (w * z), h @ (v @ z)),
                (inverse @ (a @ z), z),
            ):
                assert np.linalg.norm(got - expected) < 100 * eps * np.linalg.norm(expected)
    """
    programs.run_with_device(
        program,
        CUPY_TF32=1,
        NVIDIA_TF32_OVERRIDE=1,
        CUBLAS_EMULATE_SINGLE_PRECISION=1,
        CUBLAS_EMULATE_DOUBLE_PRECISION=1,
        CUBLAS_EMULATION_STRATEGY="eager",
        CUPY_DEFAULT_PRECISION=32,
    )


@pytest.mark.parametrize(
    "name",
    ["numpy @", "numpy solve", "numpy cholesky", "numpy qr reduced", "numpy svdvals", "numpy fft"],
)
def test_stacks_longer_than_a_grid_dimension(name):
    assert_same(CASES[name].call, batch=(70_001,), m=5, n=2, rtol=1e-11)


def test_long_stacks_of_eigenproblems():
    assert_same(lambda m: nl.eigh(m.array(70_001, 3, 3)), of_eigh)
    assert_same(lambda m: nl.eigh(m.array(1100, 40, 40)), of_eigh)
    assert_same(lambda m: nl.eigvals(m.array(70_001, 3, 3)), of_eigvals)
    assert_same(lambda m: nl.eigvals(m.array(2, 256, 256)), of_eigvals, rtol=1e-10)


@pytest.mark.parametrize(
    "name", [name for name in CASES if "fft" not in name and "dot" not in name]
)
def test_sizes_at_which_the_libraries_block_their_work(name):
    dtype = ["float32", "float64", "complex64", "complex128"][len(name) % 4]
    # At this size some determinants overflow, and single precision may pivot otherwise.
    dtype = "float64" if any(word in name for word in ("lu", "det", "getrf", "gesv")) else dtype
    assert_same(CASES[name].call, CASES[name].canonical, dtype=dtype, m=601, n=290)


def test_more_rows_than_a_grid_has():
    a = Operands().array(17_000_000, 2)
    with blasshim.gpu(), blasshim.profile() as p:
        q, r = nl.qr(a)
    assert p.calls[0].route == "gpu", p
    assert abs(q @ r - a).max() < 1e-11 and abs(q.T @ q - np.eye(2)).max() < 1e-11


def test_a_large_rank_deficient_svd():
    make = Operands(m=2048, n=2048)
    a = make.array(2048, 10) @ make.array(10, 2048)
    with blasshim.gpu(), blasshim.profile() as p:
        rank, result = nl.matrix_rank(a), nl.svd(a)
    assert rank == 10 and [call.route for call in p.calls] == ["gpu", "gpu"]
    _, product, *identities = of_svd(result)
    assert nl.norm(product - a) < 1e-14 * nl.norm(a)
    assert all(abs(identity - np.eye(2048)).max() < 1e-13 for identity in identities)


@pytest.mark.whole_gpu
def test_operands_of_more_than_two_to_the_31_elements(monkeypatch):
    monkeypatch.setattr(recovery, "describe", lambda error: pytest.fail(repr(error)))  # at once
    n, rng = 46_400, np.random.default_rng(0)
    x, noise = rng.standard_normal(n, "f"), rng.standard_normal(2 * n, "f")
    a = np.empty((n, n), "f")
    with blasshim.gpu(), blasshim.profile() as p:
        np.matmul(noise.reshape(n, 2), noise.reshape(n, 2).T, out=a)
        a[np.diag_indices(n)] += n
        product, spectra = a @ x, np.fft.rfft(a, axis=1)[-2:].copy()
        factor = sl.cho_factor(a.T, check_finite=False)
        solutions = [sl.cho_solve(factor, product, check_finite=False)]
        del factor
        factors = sl.lu_factor(a.T, check_finite=False)
        solutions.append(sl.lu_solve(factors, product, check_finite=False))
    assert {call.route for call in p.calls} == {"gpu"}, p
    with blasshim.cpu():
        expected = n * x + noise.reshape(n, 2) @ (x @ noise.reshape(n, 2))
        assert_close([product, spectra], [expected, np.fft.rfft(a[-2:])], rtol=1e-4)
    assert_close(solutions, [x, x], rtol=1e-3)
