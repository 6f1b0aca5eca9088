"""The full calibration: times random calls around each crossover until the time is up."""

import itertools
from collections.abc import Callable, Iterator
from random import Random
from time import perf_counter

import numpy as np

from blasshim import _gate, settings, timing
from blasshim.device import startup
from blasshim.hooks.registry import Hook
from blasshim.precompiling import precompile
from blasshim.report import remedies
from blasshim.report.crossovers import Crossovers, crossovers
from blasshim.report.doctor import start_on_request
from blasshim.report.profile import profile
from blasshim.routing import decision, forcing, machine, model, store
from blasshim.routing.calibration import Calibration, Sample
from blasshim.routing.costs import CostModel
from blasshim.routing.examples import Maker
from blasshim.routing.probe import measure_rates
from blasshim.timing import Trial

# One run of a call this long is timed well enough.
_LONG_SECONDS = 8e-3
# Calls near a crossover are cut off at this GPU time.
_NEAR_SECONDS = 8e-3
# Calls whose sides are predicted to differ by more take most of the time, and teach the least.
_CLOSE = 2.2
# The share of the whole time that goes to one large call of each function.
_LARGE_SHARE = 0.15
# The most of it that goes to compiling kernels ahead.
_COMPILING_SHARE = 0.35


def _best_seconds(trial: Trial) -> float:
    first = trial.seconds()
    return first if first > _LONG_SECONDS else min(first, trial.seconds())


def _cpu_seconds(trial: Trial) -> float:
    with forcing.cpu():
        return _best_seconds(trial)


def _gpu_seconds(trial: Trial) -> float | None:
    with forcing.gpu():
        with profile() as seen:
            trial.seconds()  # which may compile a kernel or make a plan, and slows the next run too
        return _best_seconds(trial) if all(call.route == "gpu" for call in seen.calls) else None


def _measure(trials: list[Trial], threads: int, deadline: float) -> Iterator[Sample]:
    """For one thread pool. Its threads go last: idle, they spin and slow all."""

    def in_time() -> Iterator[Trial]:
        return itertools.takewhile(lambda _: perf_counter() < deadline, trials)

    with timing.on_threads(1):
        # Back to back, so that a slow spell of the host falls on both sides and not on their ratio.
        pairs = [(_gpu_seconds(trial), _cpu_seconds(trial)) for trial in in_time()]
    with timing.on_threads(threads):
        on_all = list(map(_cpu_seconds, in_time()))
        # Threads that double the time may have been disturbed, but in a small LU they do so always.
        on_all = [
            min(every, _cpu_seconds(trial)) if every > 2 * one else every
            for trial, (_, one), every in zip(trials, pairs, on_all)
        ]
    for trial, (gpu, one), every in zip(trials, pairs, on_all):
        if gpu is not None:
            yield Sample(trial.load(), one, every, gpu)


def _near_crossovers(hooks: list[Hook], current: CostModel, random: Random) -> list[Trial]:
    threads = (1, current.rates.threads)
    return [
        timing.draw(hook, dtype, current, random.choice(threads), random, _NEAR_SECONDS)
        for hook in hooks
        for dtype in timing.DTYPES
    ]


def _is_close(trial: Trial, current: CostModel) -> bool:
    predictions = (trial.predicted(current, threads) for threads in (1, current.rates.threads))
    return any(1 / _CLOSE < cpu / gpu < _CLOSE for cpu, gpu in predictions)


def _large(hooks: list[Hook], current: CostModel, seconds_each: float) -> list[Trial]:
    def is_too_long(trial: Trial) -> bool:
        cpu, gpu = trial.predicted(current, 1)
        return 2 * (cpu + gpu) > seconds_each

    trials = (Trial(hook, Maker(timing.LARGEST, np.dtype(float))) for hook in hooks)
    return [trial.first(is_too_long) or trial for trial in trials]


def _rounds(seconds: float, current: CostModel) -> Iterator[list[Trial]]:
    hooks, random = timing.timed_hooks(), Random()
    pools = sorted(set(map(timing.thread_pool, hooks)))
    libraries = [[hook for hook in hooks if timing.thread_pool(hook) == pool] for pool in pools]
    yield from (_near_crossovers(library, current, random) for library in libraries)
    yield from (
        _large(library, current, seconds * _LARGE_SHARE / len(hooks)) for library in libraries
    )
    for library in itertools.cycle(libraries):
        trials = _near_crossovers(library, current := model.current(), random)
        # Where no call is close, as on a very slow bus, all are worth as much.
        yield [trial for trial in trials if _is_close(trial, current)] or trials


def calibrate(seconds: float, progress: Callable[[float], None]) -> Crossovers:
    started = perf_counter()
    if not seconds > 0:
        raise ValueError(f"the time to calibrate for must be positive, not {seconds}")
    if not _gate.is_enabled():
        raise RuntimeError("blasshim is off: unset BLASSHIM=0, or call blasshim.enable()")
    try:
        device = start_on_request()
    except startup.Unavailable as error:
        raise RuntimeError(f"there is no GPU to calibrate: {error}. {remedies.for_gpu()}") from None
    precompile(seconds * _COMPILING_SHARE)
    measured = Calibration(machine.description(), measure_rates(device))
    model.use(measured)
    for count, trials in enumerate(_rounds(seconds, model.current()), 1):
        samples = _measure(trials, measured.rates.threads, started + seconds)
        measured = measured._replace(samples=(*measured.samples, *samples))
        progress(min(1, (perf_counter() - started) / seconds))
        if perf_counter() > started + seconds:
            break
        # A refit takes a while, so it comes ever more rarely.
        if count > 4 and count.bit_count() == 1:
            model.use(measured)
    model.use(measured)
    decision.forget_routes()
    try:
        store.save(measured)
    except (OSError, ValueError) as error:
        settings.complain(f"the calibration holds for this process only: {error}")
    return crossovers(model.current())
