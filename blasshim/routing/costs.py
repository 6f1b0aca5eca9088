"""Predicts a call's time on the CPU and on the GPU.

Three layers multiply. A formula in the machine's rates gives the scale. The shipped samples
correct it for how each routine behaves by shape, and the machine's own samples correct the rest.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import exp, log

import numpy as np

from blasshim.ops.job import Work
from blasshim.routing.calibration import Calibration, Load, Rates, Sample, reference

START_SECONDS = 0.8
"""Importing CuPy, making a context and loading the first kernels, with warm file caches."""

_CALL_SECONDS = 150e-6
_LANES_SECONDS = 400e-6
_CARD_BYTES_PER_SECOND = 1e12
# Elements of small matrices that the card works on side by side.
_PARALLEL_ELEMENTS = 2e6
# The variance of a log time's noise, in units of its change over one unit of distance.
_NOISE = 0.25

Times = tuple[float, float, float]
"""On one CPU thread, on all of them, and on the GPU."""

TRANSFORMS = frozenset({"fft", "rfft", "irfft", "dct"})


def size_of(work: Work) -> float:
    """A transform's points, or the side of one square matrix that is about as much work."""
    m, n, k = work.dims
    if work.op in TRANSFORMS:
        return work.members * m
    third = k if work.op in ("matmul", "gram") else min(m, n)
    return round((work.members * m * n * third) ** (1 / 3), 6)


def transfer_seconds(rates: Rates, size: int, bus_rate: float) -> float:
    return min(size / min(rates.host_bytes, bus_rate), _LANES_SECONDS + size / bus_rate)


def bus_rate(size: int, seconds: float) -> float:
    """The rate for which `transfer_seconds` gives a large transfer's measured time."""
    return size / max(seconds - _LANES_SECONDS, seconds / 2)


def _gpu_formula(rates: Rates, load: Load, uploaded: int) -> float:
    members, (m, n, _), flops, steps = load.work[1:]
    rounds = min(members, 1 + (members - 1) * m * n / _PARALLEL_ELEMENTS)
    return (
        _CALL_SECONDS
        + transfer_seconds(rates, uploaded, rates.upload_bytes)
        + transfer_seconds(rates, load.downloaded, rates.download_bytes)
        + (load.uploaded + load.downloaded) / _CARD_BYTES_PER_SECOND
        + members * flops / (rates.gpu_double if load.is_double else rates.gpu_single)
        + rounds * steps * 1e-6
    )


def _cpu_formula(rates: Rates, load: Load) -> float:
    arithmetic = load.work.flops / (rates.cpu_double if load.is_double else rates.cpu_single)
    moved = load.uploaded * (3 if load.layout == "strided" else 1) + load.downloaded
    if load.work.op in TRANSFORMS:
        arithmetic *= 10  # an FFT reaches about a tenth of a product's rate
    return 5e-6 + load.work.members * (arithmetic + 1e-7) + moved / rates.host_bytes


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
        (members > 1) * 0.5,
        load.dtype.isupper() * 0.6,
        (load.dtype in "dD") * 0.4,
        (load.layout == "F") * 0.25,
        (load.layout == "strided") * 0.25,
    ]


class _Correction:
    """Interpolates measured over predicted times between samples (kriging, linear variogram)."""

    def __init__(self, samples: Sequence[Sample], predict: Callable[[Load], Times]) -> None:
        self._points = np.array([_features(sample.load) for sample in samples])
        count = len(samples)
        system = np.ones((count + 1, count + 1))
        system[:count, :count] = [-self._distances(point) for point in self._points]
        system[np.diag_indices(count + 1)] = [*[_NOISE] * count, 0]
        ratios = np.log([np.divide(sample[1:], predict(sample.load)) for sample in samples])
        self._weights = np.linalg.solve(system, np.vstack([ratios, np.zeros(3)]))
        self._bounds = ratios.min(0), ratios.max(0)

    def _distances(self, point: Sequence[float]) -> np.ndarray:
        offsets = self._points - point
        return np.sqrt((offsets * offsets).sum(1))

    def logs(self, load: Load) -> list[float]:
        estimate = self._weights[-1] - self._distances(_features(load)) @ self._weights[:-1]
        return list(map(min, map(max, estimate.tolist(), self._bounds[0]), self._bounds[1]))


class _Corrections:
    """One correction per operation and library, fitted at first use."""

    def __init__(self, samples: Sequence[Sample], predict: Callable[[Load], Times]) -> None:
        def fit(op: str, library: str) -> _Correction | None:
            alike = [sample for sample in samples if sample.load.work.op == op]
            alike = [sample for sample in alike if sample.load.library == library] or alike
            return _Correction(alike, predict) if alike else None

        self._fit = cache(fit)

    def logs(self, load: Load) -> list[float]:
        correction = self._fit(load.work.op, load.library)
        return correction.logs(load) if correction else [0, 0, 0]


@cache
def _shipped() -> _Corrections:
    rates = reference().rates

    def formula(load: Load) -> Times:
        cpu = _cpu_formula(rates, load)
        return cpu, cpu, _gpu_formula(rates, load, load.uploaded)

    return _Corrections(reference().samples, formula)


class CostModel:
    def __init__(self, calibration: Calibration) -> None:
        self.rates = calibration.rates

        def uncorrected(load: Load) -> Times:
            one, gpu = self._scaled(load, 1)
            return one, self._scaled(load, self.rates.threads)[0], gpu

        self._own = _Corrections(calibration.samples, uncorrected)
        self.seconds = lru_cache(maxsize=4096)(self._seconds)
        self.share_without_upload = lru_cache(maxsize=4096)(self._share_without_upload)

    def _scaled(self, load: Load, threads: int) -> tuple[float, float]:
        """The shipped samples, carried over to this machine's rates by Amdahl's law."""
        one, every, gpu = map(exp, _shipped().logs(load))
        theirs = reference().rates
        parallel_share = (1 - every / one) / (1 - 1 / _speedup(theirs, theirs.threads))
        remaining = 1 - parallel_share * (1 - 1 / _speedup(self.rates, threads))
        cpu = _cpu_formula(self.rates, load) * one * max(remaining, 1 / threads)
        return cpu, _gpu_formula(self.rates, load, load.uploaded) * gpu

    def _seconds(self, load: Load, threads: int) -> tuple[float, float]:
        """The CPU's and the GPU's."""
        with np.errstate(all="ignore"):
            cpu, gpu = self._scaled(load, threads)
            one, every, on_gpu = self._own.logs(load)
        share = min(1, log(threads) / log(max(self.rates.threads, 2)))
        return cpu * exp(one + share * (every - one)), gpu * exp(on_gpu)

    def _share_without_upload(self, load: Load, resident_bytes: int) -> float:
        """What is left of the GPU's time when this much of the operands is there already."""
        rest = _gpu_formula(self.rates, load, max(0, load.uploaded - resident_bytes))
        return rest / _gpu_formula(self.rates, load, load.uploaded)
