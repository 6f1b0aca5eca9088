"""Patterns of zeros change a call's predicted cost, and never its result."""

import numpy as np
import pytest
import scipy.linalg

import blasshim
from blasshim.ops.patterns import apparent_pattern
from blasshim.routing.examples import PATTERNS, Maker

N = 40
FULL = np.random.default_rng(0).standard_normal((N, N)) + N * np.eye(N)


def banded(below, above):
    return np.tril(np.triu(FULL, -below), above)


@pytest.mark.parametrize(
    ("a", "pattern"),
    [
        (FULL, "general"),
        (banded(N, 0), "triangular"),
        (banded(0, N), "triangular"),
        (banded(0, 1), "triangular"),
        (banded(1, 1), "tridiagonal"),
        (banded(0, 0), "diagonal"),
        (banded(2, 1), "general"),
        (banded(N, 1), "general"),
        (banded(1, 1) + np.eye(N, k=1 - N), "general"),
        (np.kron(np.eye(N // 4), FULL[:4, :4]), "general"),
        (np.zeros((N, N)), "general"),
    ],
)
def test_a_pattern_is_found_in_any_layout(a, pattern):
    layouts = (a, np.asfortranarray(a), a.repeat(2, 1)[:, ::2], np.broadcast_to(a, (3, 2, N, N)))
    assert [apparent_pattern(layout) for layout in layouts] == [pattern] * 4


@pytest.mark.parametrize("odd_one", [0, 2, 4])
def test_one_diagonal_member_does_not_speak_for_a_stack(odd_one):
    stack = np.stack([banded(0, 0) if i == odd_one else FULL for i in range(5)])
    assert apparent_pattern(stack) == "general"


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("is_blank", [False, True])
def test_calibration_times_the_pattern_that_it_predicts(pattern, is_blank):
    make = Maker(128, np.dtype(float), "stack", pattern=pattern, is_blank=is_blank)
    assert apparent_pattern(make.patterned(make.dominant())) == pattern


@pytest.mark.parametrize("band", [(0, 0), (1, 1), (N, 0)])
def test_entries_that_the_sample_misses_count_in_the_result(band):
    a = banded(*band) / N
    a[2, 30] = a[30, 2] = 0.5
    assert apparent_pattern(a) != "general"
    calls = (scipy.linalg.inv, scipy.linalg.expm, lambda a: scipy.linalg.solve(a, FULL))
    with blasshim.cpu():
        expected = [call(a) for call in calls]
    with blasshim.gpu(), blasshim.profile() as p:
        found = [call(a) for call in calls]
    assert [call.route for call in p.calls] == ["gpu"] * 3
    np.testing.assert_allclose(found, expected, atol=1e-12)
