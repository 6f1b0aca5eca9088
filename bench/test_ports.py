"""blasshim beside the CPU and hand ports, from host array to host array, routed automatically."""

import random
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pytest

import blasshim
from bench.measuring import fresh, median_seconds, milliseconds


class Row(NamedTuple):
    call: Callable
    """Takes NumPy, CuPy or PyTorch, and then the operands."""
    operands: Callable
    size: int
    target: float


def square(n):
    return (fresh(n, n),)


ROWS = {
    "a @ b": Row(lambda xp, a, b: a @ b, lambda n: square(n) + square(n), 4096, 4),
    "solve": Row(
        lambda xp, a, b: xp.linalg.solve(a, b), lambda n: (*square(n), fresh(n, 8)), 4096, 1.5
    ),
    "qr": Row(lambda xp, a: xp.linalg.qr(a), square, 4096, 2),
    "svd": Row(lambda xp, a: xp.linalg.svd(a), square, 4096, 4),
    "fft": Row(lambda xp, x: xp.fft.fft(x), lambda n: (fresh(n, dtype=complex),), 2**24, 4),
}


def port(library, call):
    xp = import_module(library)
    up = xp.asarray if library == "cupy" else lambda a: xp.from_numpy(a).cuda()
    down = xp.asnumpy if library == "cupy" else lambda a: a.cpu().numpy()

    def run(*operands):
        result = call(xp, *map(up, operands))
        return tuple(map(down, result)) if isinstance(result, tuple) else down(result)

    return run


@pytest.mark.parametrize("is_odd", [False, True], ids=["round", "odd"])
@pytest.mark.parametrize("name", ROWS)
def test_against_hand_ports(name, is_odd, gpu, benchmark, report):
    row = ROWS[name]
    size = row.size + is_odd * random.randrange(-row.size // 64 + 1, row.size // 64, 2)

    def make():
        return row.operands(size)

    def ours(*operands):
        return row.call(np, *operands)

    ports = {}
    for library in filter(find_spec, ("cupy", "torch")):
        run = port(library, row.call)
        run(*row.operands(size // 8 if name == "svd" else size))
        ports[library] = median_seconds(run, make, enough=0.6)
    with blasshim.profile() as p:
        benchmark.pedantic(ours, setup=lambda: (make(), {}), rounds=7, warmup_rounds=1)
    assert {call.route for call in p.calls} == {"gpu"}, p
    median, scratch = benchmark.stats.stats.median, fresh(150, 150)

    def make_then_multiply():
        operands = make()
        scratch @ scratch  # leaves the BLAS's threads spinning
        return operands

    after_cpu = median_seconds(ours, make_then_multiply, enough=0.4)
    with blasshim.cpu():
        cpu = median_seconds(ours, make, enough=0.5)
    time.sleep(0.2)
    report(
        "Median milliseconds, float64",
        call=f"{name}, {size}",
        CPU=milliseconds(cpu),
        **{library: milliseconds(taken) for library, taken in ports.items()},
        blasshim=milliseconds(median),
        after_a_CPU_call=milliseconds(after_cpu),
        against_best_port=f"{min(ports.values()) / median:.2f}x",
        target=f"{row.target}x",
    )
