"""Fills CuPy's cache from several processes, since NVRTC takes one kernel at a time in each.

Without that, a new machine's calibration spends most of its time waiting for the compiler.
"""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import perf_counter

import numpy as np

from blasshim import timing
from blasshim.routing import forcing, machine
from blasshim.routing.examples import FORMS, Maker

_SIZE = 200


def run_examples(library: str, dtype: str) -> None:
    """Every form and layout, which each have kernels of their own."""
    hooks = [hook for hook in timing.timed_hooks() if hook.library == library]
    with timing.on_threads(1), forcing.gpu():
        for order, form, hook in itertools.product("CF", FORMS, hooks):
            timing.trial_of(hook, Maker(_SIZE, np.dtype(dtype), form, order=order)).seconds()


def precompile(most_seconds: float) -> None:
    """What a worker leaves undone, by failing or running late, is compiled at first use."""
    deadline = perf_counter() + most_seconds

    def work(library: str, dtype: np.dtype) -> None:
        command = [sys.executable, "-P", "-m", __name__, library, dtype.name]
        if (seconds := deadline - perf_counter()) > 0:
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(command, capture_output=True, timeout=seconds, check=False)

    with ThreadPoolExecutor(machine.cores()) as pool:
        list(pool.map(work, *zip(*itertools.product(("numpy", "scipy"), timing.DTYPES))))


if __name__ == "__main__":
    run_examples(*sys.argv[1:])
