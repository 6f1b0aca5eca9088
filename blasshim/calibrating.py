"""The full calibration: times random calls around each crossover until the time is up."""

import itertools
from collections.abc import Callable, Iterator
from random import Random
from time import perf_counter

import numpy as np

from blasshim import _gate, settings, timing
from blasshim.device import startup
from blasshim.hooks.registry import Hook
from blasshim.report.crossovers import Crossovers, crossovers
from blasshim.report.doctor import remedy
from blasshim.report.profile import profile
from blasshim.routing import decision, forcing, machine, model, store
from blasshim.routing.calibration import Calibration, Sample
from blasshim.routing.costs import CostModel
from blasshim.routing.probe import measure_rates
from blasshim.timing import Trial

_TRIALS_PER_ROUND = 16
# Shares of the whole time that one timing on all three sides may take.
_USUAL_SHARE, _LARGE_SHARE = 1 / 600, 1 / 150


def _best_seconds(trial: Trial) -> float:
    """The second run is free of what happens once, such as compiling a kernel."""
    first = trial.seconds()
    return min(first, trial.seconds()) if first < 0.05 or forcing.forced_route() == "gpu" else first


def _measure(trials: list[Trial], threads: int, deadline: float) -> Iterator[Sample]:
    """Side by side would leave the BLAS's threads spinning during each GPU call."""

    def in_time() -> Iterator[Trial]:
        return itertools.takewhile(lambda _: perf_counter() < deadline, trials)

    with forcing.cpu():
        with timing.on_threads(threads):
            on_all = list(map(_best_seconds, in_time()))
        with timing.on_threads(1):
            on_one = list(map(_best_seconds, in_time()))
    with forcing.gpu(), timing.on_threads(threads):
        for trial, one, every in zip(in_time(), on_one, on_all):
            with profile() as seen:
                gpu = _best_seconds(trial)
            if all(call.route == "gpu" for call in seen.calls):
                yield Sample(trial.load(), one, every, gpu)


def _rota(hooks: list[Hook]) -> Iterator[tuple[Hook, np.dtype]]:
    """Every function comes up before any comes up again, in the next dtype."""
    for turn in itertools.count():
        for position, hook in enumerate(hooks):
            yield hook, timing.DTYPES[(turn + position) % len(timing.DTYPES)]


def calibrate(seconds: float, progress: Callable[[float], None]) -> Crossovers:
    started = perf_counter()
    if not seconds > 0:
        raise ValueError(f"the time to calibrate for must be positive, not {seconds}")
    if not _gate.is_enabled():
        raise RuntimeError("blasshim is off: unset BLASSHIM=0, or call blasshim.enable()")
    try:
        if lack := startup.missing_part():
            raise startup.Unavailable(lack)
        device = startup.start()
    except startup.Unavailable as error:
        raise RuntimeError(f"there is no GPU to calibrate: {error}. {remedy()}") from None
    rota, random = _rota(timing.timed_hooks()), Random(0)
    measured = Calibration(machine.description(), measure_rates(device))
    threads = measured.rates.threads
    model.use(measured)
    while perf_counter() < started + seconds:
        current, trials = CostModel(measured), []
        for hook, dtype in itertools.islice(rota, _TRIALS_PER_ROUND):
            trial = timing.draw(
                hook, dtype, current, random.choice((1, threads)), random, seconds * _USUAL_SHARE
            )
            if random.random() < 0.1:
                trial = trial.largest_within(current, seconds * _LARGE_SHARE)
            trials.append(trial)
        samples = _measure(trials, threads, started + seconds)
        measured = measured._replace(samples=(*measured.samples, *samples))
        progress(min(1, (perf_counter() - started) / seconds))
    model.use(measured)
    decision.forget_routes()
    try:
        store.save(measured)
    except (OSError, ValueError) as error:
        settings.complain(f"the calibration holds for this process only: {error}")
    return crossovers(model.current())
