"""How close the automatic route comes to the faster forced one, around the crossovers."""

import itertools
import time
from functools import partial
from random import Random

import numpy as np
import pytest
from scipy.linalg.blas import dgemm

import blasshim
from bench.measuring import fresh
from blasshim import _gate, timing
from blasshim.device import startup
from blasshim.routing import decision, machine, model, plans, store
from blasshim.routing.calibration import Calibration
from blasshim.routing.costs import CostModel
from blasshim.routing.probe import measure_rates

CALLS, ROUNDS = 200, 11
BOUNDS = {"full": 1.1, "probe": 1.25, "stopwatch": 1.1}
SCRATCH = fresh(150, 150)


def cpu_product(library):
    with blasshim.cpu():
        return SCRATCH @ SCRATCH if library.startswith("numpy") else dgemm(1, SCRATCH, SCRATCH)


def forced_seconds(trials, is_interleaved):
    """Each trial's best time of three, on the CPU and on the GPU, where the first makes plans."""

    def on(route, group, prepare):
        with route():
            return [min(trial.seconds(prepare) for _ in range(3)) for trial in group]

    times = []
    for library, members in itertools.groupby(trials, lambda trial: timing.thread_pool(trial.hook)):
        group, prepare = list(members), partial(cpu_product, library) if is_interleaved else tuple
        time.sleep(0.2)  # NumPy and SciPy each have BLAS threads, which spin for a while
        on_gpu = on(blasshim.gpu, group, prepare)
        times += zip(on(blasshim.cpu, group, prepare), on_gpu)
    return np.reshape(times, (-1, 2))


def remeasured_seconds(trials, is_interleaved):
    """From each trial's round of median ratio, since the host's speed drifts within seconds."""
    rounds = np.array([forced_seconds(trials, is_interleaved) for _ in range(ROUNDS)])
    middle = np.argsort(rounds[..., 0] / rounds[..., 1], axis=0)[ROUNDS // 2]
    return rounds[middle, np.arange(len(trials))]


def automatic_routes(trials, calibration, is_interleaved):
    """1 for the GPU. What the decision itself costs is in test_overhead.py."""
    model.use(calibration)
    decision.forget_routes()

    def route(trial):
        call, load = trial.call(), trial.load()
        plans.note_made(load)  # as for the forced times
        # Forget the products of the model's own fitting.
        _gate.has_threaded_call_run(), _gate.has_other_threaded_call_run()
        if is_interleaved:
            cpu_product(timing.thread_pool(trial.hook))
        return int(decision.choose(trial.hook.op, call.job, load, call.threads).is_gpu)

    return list(map(route, trials))


@pytest.mark.parametrize("mode", ["all threads", "one thread", "interleaved"])
def test_routes_around_the_crossovers(mode, gpu, report):
    full = store.load()
    if full is None or not full.samples:
        pytest.skip("run `blasshim calibrate` first")
    time.sleep(0.2)
    quick = Calibration(full.machine, measure_rates(startup.start()))
    calibrations = {"full": full, "probe": quick}
    threads, random = 1 if mode == "one thread" else machine.blas_threads(), Random()
    is_interleaved = mode == "interleaved"
    model.use(full)
    hooks = timing.timed_hooks()
    trials = [
        timing.draw(
            random.choice(hooks),
            random.choice(timing.DTYPES),
            model.current(),
            threads,
            random,
            0.008,
        )
        for _ in range(CALLS)
    ]
    trials.sort(key=lambda trial: timing.thread_pool(trial.hook))
    with timing.on_threads(threads):
        routes = {
            name: automatic_routes(trials, calibrations[name], is_interleaved)
            for name in calibrations
        }
        # The control: what is left of the misses if a stopwatch chooses, and not a model.
        routes["stopwatch"] = forced_seconds(trials, is_interleaved).argmin(1)
        times = forced_seconds(trials, is_interleaved)

        def regret(name):
            return times[np.arange(CALLS), routes[name]] / times.min(1)

        outliers = np.flatnonzero(np.any([regret(name) > BOUNDS[name] for name in BOUNDS], axis=0))
        times[outliers] = remeasured_seconds([trials[i] for i in outliers], is_interleaved)
    model.use(full)
    for name, bound in BOUNDS.items():
        for i in np.flatnonzero(regret(name) > 1.25):
            predicted = trials[i].predicted(CostModel(calibrations.get(name, full)), threads)
            load = trials[i].load()
            report(
                "Routes that were over 1.25x slower, with milliseconds on the CPU and the GPU",
                CPU=mode,
                calibration=name,
                call=f"{trials[i].hook.label} {load.dtype} {load.layout} {load.work[1:3]}",
                predicted=" ".join(f"{1e3 * seconds:.2f}" for seconds in predicted),
                measured=" ".join(f"{1e3 * seconds:.2f}" for seconds in times[i]),
                slower=f"{regret(name)[i]:.2f}x",
            )
        report(
            f"The automatic route over the faster one, on {CALLS} random calls (target: 95%)",
            CPU=mode,
            calibration=name,
            within=f"{bound:.2f}x",
            share=f"{np.mean(regret(name) <= bound):.1%}",
            on_GPU=f"{np.mean(routes[name]):.0%}",
            mean=f"{regret(name).mean():.3f}x",
            **{"over 1.5x": (regret(name) > 1.5).sum()},
            worst=f"{regret(name).max():.2f}x",
        )
