"""Fourier transforms of any rank, as a chain of one-dimensional steps on the card."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import log2, prod
from typing import NamedTuple

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops.checks import require_scaled
from blasshim.ops.job import Cut, Job, Result, Shape, Work, complex_of, real_of

BLUESTEIN_ROUGHNESS = 7
"""From a prime factor of 2^7 on, cuFFT pads for Bluestein's method."""


class Step(NamedTuple):
    axis: int
    length: int
    kind: str = "c2c"
    """Or "r2c" for real input, or "c2r" for real output."""

    @property
    def input_length(self) -> int:
        return self.length // 2 + 1 if self.kind == "c2r" else self.length

    @property
    def output_length(self) -> int:
        return self.length // 2 + 1 if self.kind == "r2c" else self.length


@lru_cache(maxsize=256)
def _factors(length: int) -> tuple[int, ...]:
    """The small primes in ascending order, and then what is left."""
    found = []
    for prime in range(2, 300):
        while length % prime == 0 and length > prime:
            found.append(prime)
            length //= prime
        if length < prime * prime:
            break
    return (*found, length)


@lru_cache(maxsize=256)
def _passes(length: int, is_real: bool) -> float:
    """The cost per element in complex radix-2 passes: by factors, or by Bluestein's method."""
    by_factors = sum(max(log2(factor), factor / 4) for factor in _factors(length))
    return min(by_factors / (1 + is_real), 6 * log2(2 * length))


def scale_of(norm: str | None, forward: bool, size: int) -> float:
    exponent = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}[norm]
    return float(size ** -(exponent if forward else 1 - exponent))


def resized(gpu: Gpu, x: DeviceArray, length: int) -> DeviceArray:
    """Cropped or zero-padded along the last axis."""
    if x.shape[-1] >= length:
        return x[..., :length]
    padded = gpu.xp.zeros((*x.shape[:-1], length), x.dtype)
    padded[..., : x.shape[-1]] = x
    return padded


def _clear_imaginary_ends(spectrum: DeviceArray, length: int) -> None:
    """A real signal has none at DC and Nyquist. The CPU ignores them there, and cuFFT may not."""
    spectrum.imag[..., 0] = 0
    if length % 2 == 0:
        spectrum.imag[..., -1] = 0


def _transform(gpu: Gpu, x: DeviceArray, step: Step, forward: bool) -> DeviceArray:
    x = resized(gpu, x, step.input_length)
    if step.kind == "c2c":
        return gpu.fft(x, "c2c", step.length, forward)
    if step.kind == "r2c":
        y = gpu.fft(x, "r2c", step.length, True)
        _clear_imaginary_ends(y, step.length)
        return y if forward else y.conj()
    x = x.conj() if forward else x.copy()
    _clear_imaginary_ends(x, step.length)
    return gpu.fft(x, "c2r", step.length, False)


def transform_job(
    op: str,
    x: np.ndarray,
    steps: Sequence[Step],
    along_last_axis: Callable[[Gpu, DeviceArray, Step], DeviceArray],
    dtype: np.dtype,
    result_dtype: np.dtype,
    scale: float,
    scratch: float,
) -> Job:
    """A job that casts `x` to `dtype`, transforms it axis by axis and scales it."""
    shape, flops = list(x.shape), 0.0
    for step in steps:
        x = x[(slice(None),) * step.axis + (slice(step.input_length),)]
        shape[step.axis] = step.length
        is_real = step.kind != "c2c" or result_dtype.kind == "f" == dtype.kind
        flops += 5 * prod(shape) * _passes(step.length, is_real)
        shape[step.axis] = step.output_length
    axes = sorted({step.axis for step in steps})
    others = sorted(set(range(x.ndim)) - set(axes), key=lambda axis: -abs(x.strides[axis]))
    members = prod(x.shape[axis] for axis in others)

    def compute(gpu: Gpu, x: DeviceArray) -> list[DeviceArray]:
        x = gpu.cast(x, dtype)
        if real_of(dtype) == np.float32:  # where the card's arithmetic flushes subnormals
            signals = x.transpose(others + axes)
            require_scaled(gpu, signals.reshape(-1, prod(signals.shape[len(others) :]), 1))
        for step in steps:
            x = along_last_axis(gpu, x.swapaxes(step.axis, -1), step).swapaxes(step.axis, -1)
        if scale != 1:
            x *= scale
        return [x]

    size = prod(step.length for step in steps)
    roughness = max(1, int(log2(max(_factors(step.length)[-1] for step in steps))))
    work = Work(op, members, (size, len(axes), roughness), flops / members, 0)
    cuts = tuple(Cut(x.shape[axis], (axis,), axis) for axis in others)
    results = (Result(tuple(shape), result_dtype),)
    scratch += 4 * (roughness >= BLUESTEIN_ROUGHNESS)
    return Job(work, compute, (x,), results, dtype, cuts, is_stacked=False, scratch=scratch)


def fft(
    x: np.ndarray,
    dtype: np.dtype,
    kind: str,
    axes: Shape,
    lengths: Shape,
    *,
    forward: bool,
    norm: str | None,
) -> Job:
    """A transform in `dtype`'s precision, whose real side, if any, is the last of `axes`."""
    steps = [*map(Step, axes[:-1], lengths), Step(axes[-1], lengths[-1], kind)]
    if kind != "c2r":
        steps.reverse()
    return transform_job(
        {"c2c": "fft", "r2c": "rfft", "c2r": "irfft"}[kind],
        x,
        steps,
        lambda gpu, x, step: _transform(gpu, x, step, forward),
        real_of(dtype) if kind == "r2c" else complex_of(dtype),
        real_of(dtype) if kind == "c2r" else complex_of(dtype),
        scale_of(norm, forward, prod(lengths)),
        scratch=4 if kind == "r2c" else 2.5,
    )
