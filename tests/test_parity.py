"""Every case gives the CPU's result, in the CPU's form, and really runs on the device."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blasshim
from blasshim.hooks import install_everything
from blasshim.hooks.call import no_gpu_routine
from blasshim.hooks.registry import hooks
from tests.cases import CASES
from tests.parity import DTYPES, LAYOUTS, Operands, assert_same, run


def check(name, **options):
    case = CASES[name]
    if name.startswith("scipy") and options.get("layout") in ("swapped", "unaligned"):
        # SciPy's own stacked routines misread these, so the CPU is no oracle.
        options["layout"] = options["layout"] if "fft" in name else "strided"
    assert_same(case.call, case.canonical, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
def test_single_matrices(name, dtype):
    for layout in LAYOUTS:
        check(name, dtype=dtype, layout=layout)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.stacks])
def test_stacks(name, dtype):
    check(name, dtype=dtype, batch=(3,))
    check(name, dtype=dtype, batch=(2, 3), layout="F")


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=6)
@given(
    dtype=st.sampled_from(DTYPES),
    layout=st.sampled_from(LAYOUTS),
    batch=st.sampled_from([(), (), (1,), (5,), (2, 1)]),
    n=st.integers(2, 48),
    extra=st.integers(0, 40),
    seed=st.integers(0, 99),
)
def test_random_shapes(name, dtype, layout, batch, n, extra, seed):
    batch = batch if CASES[name].stacks else ()
    check(name, dtype=dtype, layout=layout, batch=batch, m=2 * n + extra, n=n, seed=seed)


def test_every_hook_is_installed():
    install_everything()
    assert {name: hook.problem for name, hook in hooks.items() if hook.problem} == {}


def test_every_hook_has_a_case_that_it_catches():
    install_everything()
    caught = {
        call.function
        for case in CASES.values()
        for dtype in DTYPES
        for call in run(case.call, blasshim.gpu, dtype=dtype).calls
        if call.route == "gpu"
    }
    readers = [(hook.label, getattr(hook.read, "__func__", hook.read)) for hook in hooks.values()]
    assert {label for label, read in readers if read is not no_gpu_routine} == caught


@pytest.mark.parametrize("name", CASES)
def test_rows_columns_and_single_entries(name):
    """The libraries treat some of these apart, and may have them to themselves."""
    batches = [(), (1,), (2,)] if CASES[name].stacks else [()]
    for batch, (m, n) in itertools.product(batches, [(1, 1), (3, 1), (1, 3), (2, 2)]):
        check(name, route=None, batch=batch, m=m, n=n)


class Mixed(Operands):
    """The first operand has `dtype`, and the later ones `other`."""

    def __init__(self, other, **options):
        super().__init__(**options)
        self.other = np.dtype(other)

    def of(self, values, dtype=None):
        if self.made and not dtype and np.ndim(values):
            values = np.asarray(values) if self.other.kind == "c" else np.real(values)
            return super().of(3 * values, self.other)
        return super().of(values, dtype)


@pytest.mark.parametrize("name", [name for name in CASES if "fft" not in name])
def test_operands_of_different_types(name):
    for dtype, other in (("float32", "complex128"), ("complex64", "float64"), ("float32", "int64")):
        check(name, route=None, maker=Mixed, dtype=dtype, other=other)
