"""A transform of a new shape pays for its plans. The predicted savings are set by hand."""

import numpy as np
import pytest

import blasshim
from blasshim.routing import decision, plans
from blasshim.routing.plans import COMPILING_SECONDS, MOST_RESERVE_SECONDS, PLANNING_SECONDS


@pytest.fixture
def routes(simulate, monkeypatch):
    """A letter for each call of `function` on these lengths, if the GPU wins each by `saving`."""
    simulate("reference")

    def run(lengths, saving, function=np.fft.fft, rows=200):
        verdict = decision.Route(True, "faster", margin=saving)
        monkeypatch.setattr(decision, "_by_cost", lambda *arguments: verdict)
        with blasshim.profile() as p:
            for length in lengths:
                function(np.ones((rows, length)))
        assert all(("planning" in call.reason) == (call.route == "cpu") for call in p.calls)
        return "".join(call.route[0] for call in p.calls)

    return run


def test_a_shape_is_planned_once_its_savings_cover_that(routes):
    assert routes([100] * 5, 0.4 * PLANNING_SECONDS) == "ccggg"
    assert routes([100] * 6, 0.45 * PLANNING_SECONDS, np.fft.fft2) == "ccccgg"
    assert routes([131] * 5, 0.8 * PLANNING_SECONDS) == "cccgg"


def test_ever_new_lengths_risk_no_more_than_the_reserve(routes):
    saving = 2 * PLANNING_SECONDS
    taken = routes(range(100, 128), saving)
    assert taken.startswith("g") and taken.endswith("c")
    assert taken.count("g") * (COMPILING_SECONDS - saving) <= MOST_RESERVE_SECONDS


def test_savings_fill_the_reserve_again(routes):
    saving = 2 * PLANNING_SECONDS
    assert routes(range(100, 120), saving).endswith("c")
    assert routes([100, 120], COMPILING_SECONDS) + routes([121], saving) == "ggg"


def test_long_signals_risk_little(routes):
    lengths = [40_000, 48_000, 50_000, 54_000, 56_000, 60_000, 64_000, 70_000]
    assert routes(lengths, 2 * PLANNING_SECONDS, rows=1) == "g" * 8


def test_large_savings_never_wait(routes):
    assert routes(range(100, 120), COMPILING_SECONDS) == "g" * 20


def test_a_forced_call_leaves_its_plan(routes):
    with blasshim.gpu():
        np.fft.fft(np.ones((200, 100)))
    assert routes([100, 101], 1e-6) == "gc"


def test_plans_that_the_card_has_dropped_are_paid_for_again(routes):
    routes(range(90, 91 + plans._SHAPES), 1)
    assert routes([91, 90], 1e-6) == "gc"


def test_other_operations_have_no_plans(routes):
    assert routes([130], 1e-6, np.linalg.qr) == "g"
