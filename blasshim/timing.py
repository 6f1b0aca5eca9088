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
from blasshim.routing.examples import FORMS, Maker

DTYPES = tuple(map(np.dtype, ("float32", "float64", "complex64", "complex128")))
SMALLEST, LARGEST = 128, 8192


class Trial(NamedTuple):
    hook: Hook
    maker: Maker

    def arguments(self, is_blank: bool = False) -> tuple[Any, ...]:
        assert self.hook.example is not None
        return self.hook.example(self.maker._replace(is_blank=is_blank))

    def sized(self, size: float) -> "Trial":
        return Trial(self.hook, self.maker._replace(size=round(size)))

    def call(self) -> Call:
        described = self.hook.read(*self.arguments(is_blank=True))
        return described if isinstance(described, Call) else Call(described)

    def load(self) -> Load:
        return load_of(self.call().job, self.hook.library)

    def predicted(self, model: CostModel, threads: int) -> tuple[float, float]:
        """Seconds on the CPU and on the GPU."""
        return model.seconds(self.load(), 1 if self.hook.name.startswith("numpy.fft") else threads)

    def seconds(self, prepare: Callable[[], object] = tuple) -> float:
        """Of one call on fresh operands."""
        arguments = self.arguments()
        prepare()
        started = perf_counter()
        result = self.hook.target(*arguments)
        elapsed = perf_counter() - started
        del result
        return elapsed

    def _first(self, is_beyond: Callable[["Trial"], bool]) -> "Trial | None":
        """The smallest size from which `is_beyond` holds, by bisection."""
        low, high = log(SMALLEST), log(LARGEST)
        if not is_beyond(self.sized(LARGEST)):
            return None
        if is_beyond(self.sized(SMALLEST)) and is_beyond(self.sized(2 * SMALLEST)):
            return self.sized(SMALLEST)
        while high - low > 0.02:
            middle = (low + high) / 2
            low, high = (low, middle) if is_beyond(self.sized(exp(middle))) else (middle, high)
        return self.sized(exp(high))

    def crossover(self, model: CostModel, threads: int) -> "Trial | None":
        """At the size from which the GPU wins, if it ever does."""
        return self._first(lambda trial: gt(*trial.predicted(model, threads)))

    def largest_within(self, model: CostModel, seconds: float) -> "Trial":
        """At the size where two CPU calls on one thread and one GPU call take this long."""

        def is_too_long(trial: Trial) -> bool:
            cpu, gpu = trial.predicted(model, 1)
            return 2 * cpu + gpu > seconds

        return self._first(is_too_long) or self.sized(LARGEST)


def timed_hooks() -> list[Hook]:
    install_everything()
    return [hook for hook in hooks.values() if hook.example and not hook.problem]


def draw(
    hook: Hook, dtype: np.dtype, model: CostModel, threads: int, random: Random, most_seconds: float
) -> Trial:
    """A call of random form and layout, within about a factor of four in work of the crossover."""
    form = random.choices(FORMS, weights=(3, 2, 1, 2))[0]
    stretch = exp(random.uniform(log(2), log(24 if form == "stack" else 100)))
    trial = Trial(hook, Maker(SMALLEST, dtype, form, stretch, random.choice("CCF")))
    if hook.op in ("lstsq", "eig") and form == "stack":  # not every library batches these
        trial = Trial(hook, trial.maker._replace(form="square"))
    limit = trial.largest_within(model, most_seconds)
    centre = min(limit.maker.size, (trial.crossover(model, threads) or limit).maker.size)
    return trial.sized(max(SMALLEST, centre * exp(random.uniform(-0.5, 0.5))))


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
