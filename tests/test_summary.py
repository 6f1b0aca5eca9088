"""The summary's totals, bounds and forms, and the line that a call is put down to."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import blasshim
from blasshim.hooks import caller
from blasshim.report.profile import listening
from blasshim.report.summary import MOST_ROWS, NO_CALLS, Summary
from blasshim.routing.record import Record, Source

LARGE = np.eye(200)
FASTER = "the GPU is faster: predicted {} ms on the CPU, 1.0 ms on the GPU"
HERE = Source("/home/me/fit.py", 7, "x = a @ b")
CALL = Record("matmul", "numpy.matmul", ((9, 9),), "float64", "gpu", "forced", 0.5, 8, 4, 2.0, HERE)


def summary_of(calls):
    summary = Summary()
    for call in calls:
        summary.add(call)
    return summary


def test_calls_are_totalled_by_kind_of_reason_and_by_line():
    calls = [CALL._replace(reason=FASTER.format(n), shapes=((n, n),)) for n in range(3)]
    summary = summary_of([*calls, calls[0]._replace(source=HERE._replace(line=8))])
    data = json.loads(json.dumps(summary.as_data()))
    assert data["by_operation"] == [
        {"op": "matmul", "route": "gpu", "reason": "the GPU is faster", "calls": 4, "seconds": 2}
        | {"uploaded": 32, "downloaded": 16, "estimated_seconds_saved": 8}
    ]
    assert [(row["line"], row["calls"]) for row in data["by_line"]] == [(7, 3), (8, 1)]
    assert "me/fit.py:7  x = a @ b" in str(summary) and "an estimated 8.00 s" in str(summary)
    assert str(Summary()) == NO_CALLS


def test_memory_is_bounded_and_no_call_is_dropped():
    def varied(count):
        return summary_of(
            CALL._replace(reason=f"error {n:06}", source=Source(f"{n:06}.py")) for n in range(count)
        )

    short, long = varied(2 * MOST_ROWS), varied(10 * MOST_ROWS)
    long.merge(short)
    assert len(pickle.dumps(long)) < len(pickle.dumps(short)) + 100
    for rows in long.as_data().values():
        assert sum(row["calls"] for row in rows) == 12 * MOST_ROWS


def test_threads_add_while_copies_are_pickled_and_merged():
    summary, merged = Summary(), Summary()

    def work(n):
        summary.add(CALL._replace(source=HERE._replace(line=n % 50)))
        return pickle.dumps(summary)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1000)))
    for _ in range(2):
        merged.merge(pickle.loads(pickle.dumps(summary)))
    assert (summary.totals().calls, merged.totals().calls) == (1000, 2000)


def test_html_escapes_everything():
    call = CALL._replace(op="<i>", reason="<b>", source=Source("<u>.py", 1, "a <s> b & c"))
    html = summary_of([call])._repr_html_()
    for tag in "ibus":
        assert f"<{tag}>" not in html and f"&lt;{tag}&gt;" in html


@pytest.mark.parametrize("width", [60, 80, 120])
def test_the_text_fits_the_terminal_and_keeps_every_word(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    reason = "the savings so far would not repay starting the GPU, or so the model predicts"
    text = str(summary_of([CALL._replace(reason=reason, source=HERE._replace(text="x" * 200))]))
    assert max(map(len, text.splitlines())) <= width
    assert set(reason.split()) <= set(text.split())


def test_a_call_inside_a_package_is_put_down_to_the_users_line():
    summary = Summary()
    with listening(summary.add), blasshim.gpu():
        np.cov(LARGE)
    (row,) = summary.as_data()["by_line"]
    assert (row["file"], row["text"], row["route"]) == (__file__, "np.cov(LARGE)", "gpu")
    assert row["estimated_seconds_saved"] != 0


def test_without_a_line_of_the_users_the_calling_package_is_named():
    package = {"np": np}
    code = compile("def fit(a): return np.cov(a)", "/env/site-packages/learn/model.py", "exec")
    exec(code, package)
    with blasshim.profile() as p, ThreadPoolExecutor(1) as pool:
        pool.submit(package["fit"], LARGE).result()
        pool.submit(np.dot, LARGE, LARGE).result()
    assert [call.source.file.rpartition("/")[2] for call in p.calls] == ["model.py", "thread.py"]


def test_nothing_is_looked_up_when_nobody_listens(monkeypatch):
    lookups = []
    monkeypatch.setattr(caller, "source", lambda: lookups.append(1))
    with blasshim.gpu():
        LARGE @ LARGE
    assert lookups == []
