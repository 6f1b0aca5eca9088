"""Predicts a call's time on the CPU and on the GPU.

A time is a sum of terms in the machine's rates: fixed costs, copying and arithmetic. The shipped
samples give each operation's weights for the terms, and what the sum misses by shape. The
machine's own samples, if it has been calibrated in full, correct what is left.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import exp, log, sqrt
from operator import mul

import numpy as np

from blasshim.ops.job import Work
from blasshim.routing.calibration import (
    Calibration,
    Load,
    Rates,
    Sample,
    reference,
    reference_samples,
)
from blasshim.routing.fitting import Interpolation, term_weights
from blasshim.routing.openblas import usable_threads

START_SECONDS = 0.6
"""Importing CuPy, making a context and loading the first kernels, with warm file caches."""

TRANSFORMS = frozenset({"fft", "rfft", "irfft", "dct"})
_PRODUCTS = frozenset({"matmul", "matvec", "gram", "einsum"})
# Most of their work is in matrix-vector products, or in rotations.
_REDUCTIONS = frozenset(
    {"eig", "eigvals", "eigvalsh", "svdvals", "lstsq", "pinvh", "unblocked ldl"}
)
_LANES_SECONDS = 400e-6
_CARD_BYTES_PER_SECOND = 2e12
# Elements of small matrices that the card works on side by side.
_PARALLEL_ELEMENTS = 2e6
# Below about this side, a factorisation's panels cost more than its updates.
_PANEL = 30
# From about this many elements OpenBLAS factors or multiplies on threads, which meet at each panel.
_THREADED_ELEMENTS = 10_000
# The shipped timings weigh as much as this many of a machine's own, of which one may be a fluke.
_SHIPPED_WEIGHT = 2


def size_of(work: Work) -> float:
    """A transform's points, or the side of the square problem that is about as much work."""
    m, n, k = work.dims
    if work.op in TRANSFORMS:
        return work.members * m
    if work.op == "matvec":
        return float((m * n * k / min(m, k)) ** 0.5)
    third = k if work.op in _PRODUCTS else min(m, n)
    return round((work.members * m * n * third) ** (1 / 3), 6)


def _copy_rate(rates: Rates) -> float:
    """Halfway to the shipped host's: one host probes at 7 or 13 GB/s, and its calls do not vary."""
    return sqrt(rates.host_bytes * reference().rates.host_bytes)


def transfer_seconds(rates: Rates, size: int, bus_rate: float) -> float:
    return min(size / min(_copy_rate(rates), bus_rate), _LANES_SECONDS + size / bus_rate)


def bus_rate(size: int, seconds: float) -> float:
    """The rate for which `transfer_seconds` gives a large transfer's measured time."""
    return size / max(seconds - _LANES_SECONDS, seconds / 2)


def _pace(rates: Rates, peak: float) -> float:
    """The speed of code that is bound by neither arithmetic nor memory alone. A Xeon's is one."""
    return float((peak / 35e9) ** 0.4 * (_copy_rate(rates) / 7e9) ** 0.45)


def _gpu_terms(rates: Rates, load: Load, uploaded: int) -> list[float]:
    members, (m, n, _), flops, steps = load.work[1:]
    is_stack = members > 1
    waiting = steps * 1e-6 * min(members, 1 + (members - 1) * m * n / _PARALLEL_ELEMENTS)
    launching = 1e-3 / _pace(rates, rates.cpu_double)
    return [
        launching,
        launching / 5 * is_stack,
        transfer_seconds(rates, uploaded, rates.upload_bytes)
        + transfer_seconds(rates, load.downloaded, rates.download_bytes),
        (load.uploaded + load.downloaded) / _CARD_BYTES_PER_SECOND,
        members * flops / (rates.gpu_double if load.is_double else rates.gpu_single),
        waiting * (not is_stack),
        waiting * is_stack,
    ]


def _cpu_terms(rates: Rates, load: Load) -> tuple[list[float], list[float]]:
    """On one thread, and on as many as the shipped samples were measured with."""
    op, members, dims, flops, _ = load.work
    peak = rates.cpu_double if load.is_double else rates.cpu_single
    arithmetic, mixed = members * flops / peak, members * flops / (40e9 * _pace(rates, peak))
    if op in TRANSFORMS:  # which reach about a tenth of a product's rate
        arithmetic, panels = 10 * mixed, 0.0
        parts = dims[1] * dims[0] ** (1 - 1 / dims[1])  # each line of each axis has its overhead
    else:
        panels = mixed * _PANEL / min(dims if op in _PRODUCTS else dims[:2])
        parts = 1
    if op in _REDUCTIONS:
        arithmetic = mixed
    if op == "matvec":  # which reads its matrix once, on every thread
        reading = load.uploaded / _copy_rate(rates)
        return [3e-5, reading / 2, arithmetic], [3e-5, reading / 16, arithmetic / 8]
    moved = load.uploaded * (3 if load.layout == "strided" else 1) + load.downloaded
    each = (2e-7 if op in _PRODUCTS else 2e-6) / _pace(rates, rates.cpu_double)
    shared = [3e-5, members * parts * each, moved / _copy_rate(rates)]
    threaded = [arithmetic / 8, panels, 0, 0] if members == 1 else [0, 0, arithmetic / 2, panels]
    is_threaded = op not in TRANSFORMS and dims[0] * dims[1] >= _THREADED_ELEMENTS
    meeting = is_threaded * members * min(dims[:2]) * 1e-6  # which faster cores do not shorten
    return [*shared, arithmetic, panels], [*shared, *threaded, meeting]


def _terms(rates: Rates, load: Load) -> list[list[float]]:
    """For one CPU thread, all of them and the GPU, as in a sample."""
    return [*_cpu_terms(rates, load), _gpu_terms(rates, load, load.uploaded)]


def _weighted(terms: Sequence[float], weights: Sequence[float]) -> float:
    return sum(map(mul, terms, weights))


def _speedup(rates: Rates, threads: int) -> float:
    """A product's, on this many threads."""
    if rates.threads == 1:
        return float(threads**0.85)
    return float(threads ** (log(max(rates.threads_speedup, 1.01)) / log(rates.threads)))


def _features(load: Load) -> list[float]:
    """Coordinates in which loads that behave alike lie close together."""
    members, (m, n, k) = load.work.members, load.work.dims
    is_transform = load.work.op in TRANSFORMS
    return [
        log(m) * (0.5 if is_transform else 0.8),
        log(n) * 0.8,
        log(k) * 0.5,
        log(members) * 0.4,
        log(min(m, n)) * 0.7,
        (members > 1) * 1.25,
        k == 1,  # one column has routines of its own
        load.dtype.isupper() * 0.9,
        (load.dtype in "dD") * 0.4,
        (load.layout == "F") * 0.5,
        (load.layout == "strided") * 0.25,
        # The CPU halves a real signal of even length, and spreads further twos over SIMD lanes.
        is_transform and sum([m % twos == 0 for twos in (2, 4, 8)]) * 0.35,
        is_transform and log(load.work.flops / (m * log(2 * m))),
    ]


def _alike(samples: Sequence[Sample], op: str, library: str) -> list[Sample]:
    found = [sample for sample in samples if sample.load.work.op == op]
    return [sample for sample in found if sample.load.library == library] or found


def _misses(
    samples: Sequence[Sample], predicted: Sequence[Sequence[float]], noise: float, trust: float = 1
) -> Interpolation:
    misses = trust * np.log(np.divide([sample[1:] for sample in samples], predicted))
    return Interpolation([_features(sample.load) for sample in samples], misses, noise)


class _Shipped:
    """What the shipped samples say about one operation of one library."""

    _misses: Callable[[Sequence[float]], np.ndarray]

    def __init__(self, op: str, library: str) -> None:
        samples = _alike(reference_samples(op), op, library)
        if not samples:  # a new operation starts from the unweighted terms
            self.weights, self._misses = [[1.0] * 9] * 3, lambda point: np.zeros(3)
            return
        terms = [_terms(reference().rates, sample.load) for sample in samples]
        seconds = np.array([sample[1:] for sample in samples]).T
        self.weights = [
            term_weights(np.array(side), times).tolist()
            for side, times in zip(zip(*terms), seconds)
        ]
        sums = [list(map(_weighted, row, self.weights)) for row in terms]
        self._misses = _misses(samples, sums, noise=0.5)

    def seconds(self, rates: Rates, load: Load, threads: Sequence[int]) -> list[float]:
        """On the CPU with each number of threads, by Amdahl's law, and on the GPU."""
        sums = map(_weighted, _terms(rates, load), self.weights)
        one, every, gpu = map(mul, sums, map(exp, self._misses(_features(load))))
        theirs = reference().rates
        parallel = (1 - every / one) / (1 - 1 / _speedup(theirs, theirs.threads))
        shares = (max(1 - parallel * (1 - 1 / _speedup(rates, n)), 1 / n) for n in threads)
        return [*(one * share for share in shares), gpu]


_shipped = cache(_Shipped)


class CostModel:
    def __init__(self, calibration: Calibration) -> None:
        self.rates, self._samples = calibration.rates, calibration.samples
        self._own_misses = cache(self._fit_own_misses)
        self.seconds = lru_cache(maxsize=4096)(self._seconds)
        self.share_without_upload = lru_cache(maxsize=4096)(self._share_without_upload)

    def _fit_own_misses(self, op: str, library: str) -> Interpolation | None:
        samples, rates = _alike(self._samples, op, library), self.rates
        predicted = [
            _shipped(op, x.library).seconds(rates, x, (1, usable_threads(x, rates.threads)))
            for x in (sample.load for sample in samples)
        ]
        trust = len(samples) / (len(samples) + _SHIPPED_WEIGHT)
        # The shipped samples have explained most of what depends on shape, which leaves more noise.
        return _misses(samples, predicted, noise=2, trust=trust) if samples else None

    def _seconds(self, load: Load, threads: int) -> tuple[float, float]:
        """The CPU's and the GPU's."""
        threads = usable_threads(load, threads)
        with np.errstate(all="ignore"):
            cpu, gpu = _shipped(load.work.op, load.library).seconds(self.rates, load, [threads])
            if misses := self._own_misses(load.work.op, load.library):
                one, every, on_gpu = misses(_features(load))
                share = min(1, log(threads) / log(max(self.rates.threads, 2)))
                return cpu * exp(one + share * (every - one)), gpu * exp(on_gpu)
        return cpu, gpu

    def _share_without_upload(self, load: Load, resident_bytes: int) -> float:
        """What is left of the GPU's time when this much of the operands is there already."""
        weights = _shipped(load.work.op, load.library).weights[2]
        rest = _gpu_terms(self.rates, load, max(0, load.uploaded - resident_bytes))
        whole = _gpu_terms(self.rates, load, load.uploaded)
        return _weighted(rest, weights) / _weighted(whole, weights)
