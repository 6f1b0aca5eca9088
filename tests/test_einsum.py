"""Any subscripts give NumPy's result, in its form."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blasshim
from blasshim.device import startup
from tests.parity import DTYPES, LAYOUTS, assert_same

SIZES = {"a": 7, "B": 7, "c": 9, "D": 6, "z": 8}
BATCH = (2, 3)
LABELS = st.sampled_from(sorted(SIZES))


@st.composite
def operands(draw):
    """Subscripts and a shape, with diagonals, broadcast axes and an ellipsis now and then."""
    labels = draw(st.lists(LABELS, min_size=1, max_size=3))
    broadcast = draw(st.sampled_from([*SIZES, *[None] * 25]))
    shape = [1 if label == broadcast else SIZES[label] for label in labels]
    if unnamed := draw(st.sampled_from([(), (), (), BATCH, BATCH[1:], (2, 1)])):
        at = draw(st.integers(0, len(labels)))
        labels[at:at], shape[at:at] = ["..."], unnamed
    return labels, shape


def numbered(labels):
    return [... if x == "..." else ord(x) - (71 if x.islower() else 65) for x in labels]


@settings(max_examples=250)
@given(
    terms=st.lists(operands(), min_size=2, max_size=4),
    output=st.none() | st.lists(LABELS, unique=True, max_size=3),
    as_numbers=st.booleans(),
    order=st.sampled_from("KKCFA"),
    dtype=st.sampled_from(DTYPES),
    layout=st.sampled_from(LAYOUTS),
)
def test_random_subscripts(terms, output, as_numbers, order, dtype, layout):
    if output is not None:
        output = ["...", *(x for x in output if any(x in labels for labels, _ in terms))]

    def call(m):
        # Positive terms, so that no sum cancels down to its rounding error.
        arrays = [m.of(2 + m.noise(*shape) / 4) for _, shape in terms]
        if as_numbers:
            pairs = [part for x, term in zip(arrays, terms) for part in (x, numbered(term[0]))]
            return np.einsum(*pairs, *([numbered(output)] if output else []), order=order)
        inputs = ", ".join("".join(labels) for labels, _ in terms)
        return np.einsum(
            inputs + (f" -> {''.join(output)}" if output else ""), *arrays, order=order
        )

    (record,) = assert_same(call, route=None, dtype=dtype, layout=layout, m=200).calls
    assert record.route == "gpu" or "single pass" in record.reason or "scalar" in record.reason


@pytest.mark.parametrize(
    "call",
    [
        lambda m: np.einsum("ij,jk", m.square(), m.square(), out=m.array(m.n, m.n)),
        lambda m: np.einsum("ij,jk", a := m.square(), a, out=a),
        lambda m: np.einsum("ij,jk", m.square(), m.square(), out=np.empty((m.n, m.n), complex)),
        lambda m: np.einsum("ij,jk,ki", m.square(), m.square(), m.square()),
        lambda m: np.einsum("ij,jk", m.square().tolist(), np.ones((m.n, m.n), np.int8)),
        lambda m: np.einsum("pi,qj,ijkl,rk,sl", c := m.square(), c, m.array(*[m.n] * 4), c, c),
    ],
)
def test_outputs_and_long_chains(call):
    assert_same(call, n=7, dtype="float32")


@pytest.mark.parametrize(
    "subscripts",
    ["ij,jk->ii", "ij,jk->il", "ij,kj", "ijk,jk", "i.j,jk", "ij,jk->i,k", "ij,j!", "ij"],
)
def test_bad_subscripts_raise_numpys_error(subscripts):
    assert assert_same(lambda m: np.einsum(subscripts, m.matrix(), m.matrix(m.n, 20))).error


def test_another_order_of_products_does_not_underflow():
    for dtype, scale in (("float32", 1e30), ("float64", 1e200)):

        def call(m, scale=scale):
            a, b = m.of(m.noise(30, 9) * scale), m.of(m.noise(9, 9) / scale)
            return np.einsum("ij,jk,kl", a, b, m.of(m.noise(9, 9) / scale))

        assert assert_same(call, route=None, dtype=dtype).result.all()


def test_it_streams_through_a_small_card(monkeypatch):
    monkeypatch.setattr(startup.start().card, "memory_limit", 2 << 20)
    assert_same(lambda m: np.einsum("ij,jk,ik->i", x := m.array(9000, 40), m.array(40, 40), x))


def test_views_and_small_sums_get_no_record():
    large, small = np.ones((2100, 2100)), np.ones((100, 3))
    with blasshim.profile() as p:
        np.einsum("ii->i", large), np.einsum("ij,ij,ij->i", small, small, small)
        with blasshim.gpu():
            np.einsum("ij->ji", large)
        assert p.calls == []
        np.einsum("ij,ij->i", large, large)
    assert "single pass" in p.calls[0].reason
