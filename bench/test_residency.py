"""Programs that reuse a matrix, unchanged and with the GPU already started."""

import os
import time

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg

import blasshim
from bench.measuring import fresh, median_seconds, milliseconds, seconds
from blasshim.device import residency, startup

pytestmark = pytest.mark.usefixtures("gpu")


def compare(report, name, program, target):
    with blasshim.cpu():
        cpu = program()
    time.sleep(0.2)
    ours = program()
    report(
        "Reused matrices, milliseconds",
        program=name,
        CPU=milliseconds(cpu),
        blasshim=f"{ours * 1e3:.2f}",
        speedup=f"{cpu / ours:.1f}x",
        target=f"{target}x",
    )


def test_products_and_conjugate_gradients(report):
    n = 16384
    u, x = fresh(n, 8), fresh(n)
    with blasshim.cpu():
        a = u @ u.T.copy() / n
    a[np.diag_indices(n)] += np.geomspace(1e-4, 1, n)
    scipy.sparse.linalg.cg(np.eye(3), np.ones(3))

    def solve():
        return scipy.sparse.linalg.cg(a, x, rtol=0, maxiter=100)

    compare(report, "cg, 100 iterations, 2 GiB, upload included", lambda: seconds(solve), 6)
    compare(report, "A @ x, 2 GiB, resident", lambda: median_seconds(lambda: a @ x, tuple, 20), 15)


def test_one_factorisation_and_many_solves(report):
    def program(a, right_sides):
        factors = scipy.linalg.lu_factor(a)
        return [scipy.linalg.lu_solve(factors, b) for b in right_sides]

    with blasshim.gpu():
        program(fresh(2048, 2048), fresh(2, 2048))
    name = "lu_factor at 8192, then 200 lu_solve"
    compare(report, name, lambda: seconds(program, fresh(8192, 8192), fresh(200, 8192)), 5)


def rewriting_the_matrix(a, b):
    x = b[0].copy()
    for _ in range(40):
        a *= -1
        a @ x
        yield


def modifying_every_result(a, b):
    for _ in range(20):
        c = a @ b
        c += 1
        yield


def step_seconds(steps):
    return np.diff([time.perf_counter(), *(time.perf_counter() for _ in steps)])


@pytest.mark.parametrize("loop", [rewriting_the_matrix, modifying_every_result])
def test_loops_that_keep_writing(loop, report, monkeypatch):
    times = {True: [], False: []}
    for is_on in (False, True, True, False) * 4:
        monkeypatch.setattr(residency, "automatic", is_on)
        monkeypatch.setattr(residency, "_unused_results", {})  # as in a new process
        monkeypatch.setattr(residency, "_buffers", {})
        times[is_on].append(step_seconds(loop(fresh(4096, 4096), fresh(4096, 4096))))
    # Whole loops vary by 5%. What residency costs falls on the same steps each time, and noise not.
    on, off = (np.median(times[is_on], axis=0).sum() for is_on in (True, False))
    report(
        "Loops that keep writing, at 4096 (target: at most +3%)",
        loop=loop.__name__.replace("_", " "),
        residency_off_ms=milliseconds(off),
        on_ms=milliseconds(on),
        change=f"{on / off - 1:+.1%}",
    )


def test_memory_stays_flat(report):
    blasshim.release()
    x, card = np.ones(730), startup.start().card
    for count in range(1, 10_001):
        a = np.empty((730, 730))
        a[0] = count
        a[1:] = 1
        with blasshim.gpu():
            for _ in range(3 if count % 10 == 0 else 1):
                a @ x
        if count in (100, 1000, 10_000):
            with open("/proc/self/statm") as statm:
                host = int(statm.read().split()[1]) * os.sysconf("SC_PAGESIZE")
            title = "Memory while 4 MiB arrays are created, used and dropped"
            report(title, arrays=count, host_MiB=host >> 20, GPU_MiB=card.memory_held() >> 20)
