"""What blasshim costs calls that stay on the CPU, and the import."""

import json
import statistics
import time

from blasshim.device import startup
from blasshim.routing.probe import measure_rates
from tests import programs

# Forked twins share their memory layout, so only the hooks differ within a pair.
PAIRS = """
    import json, os, statistics, timeit
    import numpy as np, scipy.fft, scipy.linalg
    rng = np.random.default_rng(0)
    a, x, triangle = rng.random((3, 3)), rng.random(8), np.eye(170, order="F")
    calls = {
        "3x3 a @ a": "a @ a",
        "3x3 np.dot": "np.dot(a, a)",
        "3x3 a.dot": "a.dot(a)",
        "3x3 np.linalg.solve": "np.linalg.solve(a, a)",
        "3x3 dgemm": "dgemm(1, a, a)",
        "170x170 dtrtrs": "scipy.linalg.lapack.dtrtrs(triangle, triangle[:, 0])",
        "3x3 scipy.linalg.solve": "scipy.linalg.solve(a, a)",
        "8-point scipy.fft": "scipy.fft.fft(x)",
    }
    dgemm = scipy.linalg.blas.dgemm
    def timings(is_on):
        read, write = os.pipe()
        if not os.fork():
            if is_on:
                import blasshim
            times = {}
            for name, call in calls.items():
                timer = timeit.Timer(call, globals=globals())
                timer.timeit(2)
                number = int(5e-4 / (timer.timeit(20) / 20))
                times[name] = min(timer.repeat(12, number)) / number
            os.write(write, json.dumps(times).encode())
            os._exit(0)
        os.wait()
        return json.loads(os.read(read, 65536))
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(json.dumps([(timings(False), timings(True)) for _ in range(9)]))
"""

# Turns are summed, because a median would miss the occasional decision.
# `enable()` would also end the standing verdicts.
PAST_THE_GATE = """
    import itertools, json, timeit
    import scipy.fft, scipy.linalg
    from blasshim._gate import set_enabled
    rng = np.random.default_rng(0)
    a, x, tall = map(rng.random, [(170, 170), 16384, (2500, 64)])
    subclass, samples, triangle = np.matrix(a), x.astype(np.float16), np.eye(170, order="F")
    large, small = np.eye(725, order="F"), np.eye(81, dtype="f", order="F")  # just past the gate
    rows = itertools.cycle(range(1100, 2500, 7))
    def inside_cpu():
        with blasshim.cpu():
            for _ in range(20):
                scipy.fft.rfft(x)
    calls = {
        "170x170 @": "a @ a",
        "16384-point rfft": "np.fft.rfft(x)",
        "170x170 solve_triangular": "scipy.linalg.solve_triangular(triangle, a[0])",
        "725x725 dtrtrs, one column": "scipy.linalg.lapack.dtrtrs(large, large[:, 0])",
        "81x81 strtrs, 81 columns": "scipy.linalg.lapack.strtrs(small, small)",
        "@, 1100 to 2500 rows": "for _ in range(200): tall[: next(rows)] @ tall[:64]",
        "@ of np.matrix": "subclass @ subclass",
        "matmul with dtype=": "np.matmul(a, a, dtype=float)",
        "rfft of float16": "scipy.fft.rfft(samples)",
        "rfft inside cpu()": "inside_cpu()",
    }
    shares = {}
    for name, call in calls.items():
        timer, seconds = timeit.Timer(call, globals=globals()), [0, 0]
        timer.timeit(2)
        number = 1 + int(2e-3 / timer.timeit(1))
        while sum(seconds) < 6:
            for is_on in (False, True, True, False):
                set_enabled(is_on)
                seconds[is_on] += timer.timeit(number)
        set_enabled(True)
        shares[name] = seconds[True] / seconds[False] - 1
    print(json.dumps(shares))
"""

IMPORT = """
    import time
    started = time.perf_counter()
    import {}
    print(time.perf_counter() - started)
"""


def test_calls_that_stay_on_the_cpu(report):
    pairs = json.loads(programs.run(PAIRS, OPENBLAS_NUM_THREADS=1).stdout)
    for name in pairs[0][0]:
        plain = statistics.median(off[name] for off, _ in pairs)
        added = statistics.median(on[name] - off[name] for off, on in pairs)
        report(
            "Added to a call on the CPU, in paired samples",
            call=name,
            plain_ns=f"{plain * 1e9:.0f}",
            added_ns=f"{added * 1e9:.0f}",
            allowed_ns=f"{max(50, 0.02 * plain * 1e9):.0f}",
        )


def test_calls_past_the_gate_that_stay_on_the_cpu(report):
    done = programs.run_with_device(PAST_THE_GATE, OPENBLAS_NUM_THREADS=1)
    for name, share in json.loads(done.stdout).items():
        report("Added to a call past the gate", call=name, added=f"{share:+.1%}", allowed="2%")


def test_import(report):
    def seconds(modules):
        return float(programs.run(IMPORT.format(modules), OPENBLAS_NUM_THREADS=1).stdout)

    added = statistics.median(seconds("numpy, blasshim") - seconds("numpy") for _ in range(9))
    report("Import", added_to_NumPy_ms=f"{added * 1e3:.1f}", allowed_ms=30)


START = """
    import time, numpy as np
    a = np.ones((500, 500))
    started = time.perf_counter()
    {}
    print(time.perf_counter() - started)
"""


def test_start_up(gpu, report):
    def seconds(code):
        return statistics.median(float(programs.run(START.format(code)).stdout) for _ in range(3))

    ours = seconds("import blasshim; blasshim.set_crossover('matmul', 0); a @ a")
    port = seconds("import cupy; (cupy.asarray(a) @ cupy.asarray(a)).get()")
    started = time.perf_counter()
    measure_rates(startup.start())
    probe = time.perf_counter() - started
    figures = {"blasshim": ours, "CuPy_by_hand": port, "quick_probe": probe}
    report("Seconds to the first product", **{name: f"{t:.2f}" for name, t in figures.items()})
