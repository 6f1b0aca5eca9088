"""Example calls of the hooked functions: their predicted costs, and their measured ones."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import exp, log
from operator import gt
from random import Random
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
from threadpoolctl import threadpool_limits

from blasshim.device import residency
from blasshim.hooks import install_everything
from blasshim.hooks.call import Call
from blasshim.hooks.registry import Hook, hooks
from blasshim.routing.calibration import Load
from blasshim.routing.costs import CostModel
from blasshim.routing.decision import load_of
from blasshim.routing.examples import FORMS, PATTERNS, Maker

DTYPES = tuple(map(np.dtype, ("float32", "float64", "complex64", "complex128")))
SMALLEST, LARGEST = 128, 8192
_MOST_BYTES = 16 << 20


class Trial(NamedTuple):
    hook: Hook
    maker: Maker

    def arguments(self, is_blank: bool = False) -> tuple[Any, ...]:
        assert self.hook.example is not None
        return self.hook.example(self.maker._replace(is_blank=is_blank))

    def sized(self, size: float) -> "Trial":
        return Trial(self.hook, self.maker._replace(size=round(size)))

    def call(self) -> Call:
        return self.hook.for_dtype(self.maker.dtype).describe(*self.arguments(is_blank=True))

    def load(self) -> Load:
        return load_of(self.call().job, self.hook.library)

    def predicted(self, model: CostModel, threads: int) -> tuple[float, float]:
        """Seconds on the CPU and on the GPU."""
        call = self.call()
        is_serial = self.hook.library == "numpy" and call.threads == 1
        return model.seconds(load_of(call.job, self.hook.library), 1 if is_serial else threads)

    def seconds(self, prepare: Callable[[], object] = tuple) -> float:
        """Of one call on fresh operands."""
        function, arguments = self.hook.for_dtype(self.maker.dtype).target, self.arguments()
        prepare()
        started = perf_counter()
        result = function(*arguments)
        elapsed = perf_counter() - started
        del result
        return elapsed

    def first(
        self, is_beyond: Callable[["Trial"], bool], precision: float = 0.02
    ) -> "Trial | None":
        """At the smallest size from which `is_beyond` holds, by bisection."""
        low, high = log(SMALLEST) - precision, log(LARGEST)
        found = None
        while high - low > precision:
            middle = (low + high) / 2
            trial = self.sized(max(SMALLEST, exp(middle)))
            low, high, found = (low, middle, trial) if is_beyond(trial) else (middle, high, found)
        return found

    def crossover(self, model: CostModel, threads: int) -> "Trial | None":
        """At the size from which the GPU wins, if it ever does."""
        return self.first(lambda trial: gt(*trial.predicted(model, threads)))


def timed_hooks() -> list[Hook]:
    install_everything()
    return [hook for hook in hooks.values() if hook.example and not hook.problem]


def trial_of(hook: Hook, maker: Maker) -> Trial:
    """Not every library batches lstsq."""
    return Trial(hook, maker.single() if hook.op == "lstsq" else maker)


def thread_pool(hook: Hook) -> str:
    """NumPy's BLAS, SciPy's BLAS and SciPy's FFT each have their own threads."""
    return f"{hook.library} fft" if ".fft." in hook.name else hook.library


def draw(
    hook: Hook, dtype: np.dtype, model: CostModel, threads: int, random: Random, most_seconds: float
) -> Trial:
    """A call of random form, layout and options, from half to twice the crossover's size.

    Where the GPU would take over `most_seconds`, or large operands, to win, that size stands in.
    """
    form = random.choices(FORMS, weights=(3, 2, 1, 2))[0]
    stretch = exp(random.uniform(log(2), log(24 if form == "stack" else 100)))
    pattern = random.choices(PATTERNS, weights=(6, 1, 1, 1))[0]
    maker = Maker(
        SMALLEST, dtype, form, stretch, random.choice("CCF"), pattern, random.random() < 0.6
    )
    trial = trial_of(hook, maker)

    def is_beyond(trial: Trial) -> bool:
        cpu, gpu = trial.predicted(model, threads)
        return gpu < cpu or gpu > most_seconds or trial.load().uploaded > _MOST_BYTES

    centre = (trial.first(is_beyond, precision=0.15) or trial.sized(LARGEST)).maker.size
    return trial.sized(exp(random.uniform(log(max(SMALLEST, centre / 2)), log(2 * centre))))


@contextmanager
def on_threads(threads: int) -> Iterator[None]:
    """Times single calls: with this many CPU threads, no warnings and no resident copies."""
    was_automatic, residency.automatic = residency.automatic, False
    try:
        with (
            threadpool_limits(threads, "blas"),
            scipy.fft.set_workers(threads),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        residency.automatic = was_automatic
