"""Cosine and sine transforms of types 1 to 4, all through one zero-padded FFT.

Each is y[k] = 2 sum(x[j] cos or sin(pi (j + a) (k + b) / M)), with half weight for a sample
that lies on the signal's axis of symmetry, at j + a = 0 or M.
"""

from math import pi, prod

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops.fft import Step, resized, scale_of, transform_job
from blasshim.ops.job import Job, Shape, complex_of, require

# a, b and M less the length, by (is_sine, type).
_FORMS = {
    (False, 1): (0, 0, -1),
    (False, 2): (0.5, 0, 0),
    (False, 3): (0, 0.5, 0),
    (False, 4): (0.5, 0.5, 0),
    (True, 1): (1, 1, 1),
    (True, 2): (0.5, 1, 0),
    (True, 3): (1, 0.5, 0),
    (True, 4): (0.5, 0.5, 0),
}


def dct(
    x: np.ndarray,
    dtype: np.dtype,
    kind: int,
    axes: Shape,
    lengths: Shape,
    *,
    is_sine: bool,
    forward: bool,
    norm: str | None,
    orthogonalize: bool,
) -> Job:
    a, b, extra = _FORMS[is_sine, kind if forward else {2: 3, 3: 2}.get(kind, kind)]
    require(min(lengths) + extra > 0, "the transform is too short")
    in_weight, out_weight = (0.5**0.5, 0.5**0.5) if orthogonalize else (0.5, 1)

    def along_last_axis(gpu: Gpu, x: DeviceArray, step: Step) -> DeviceArray:
        xp, n, period = gpu.xp, step.length, step.length + extra
        if x.dtype.kind == "c":
            real, imag = (along_last_axis(gpu, part, step) for part in (x.real, x.imag))
            return real + 1j * imag

        def twiddles(places: DeviceArray, angles: DeviceArray, end_weight: float) -> DeviceArray:
            weights = xp.where((places == 0) | (places == period), end_weight, 1.0)
            return (weights * xp.exp(angles * (-1j * pi / period))).astype(complex_of(dtype))

        j = xp.arange(n, dtype=float)
        x = resized(gpu, resized(gpu, x, n) * twiddles(j + a, j * b, in_weight), 2 * period)
        y = gpu.fft(x, "c2c", 2 * period, True)[..., :n] * twiddles(j + b, a * (j + b), out_weight)
        return -2 * y.imag if is_sine else 2 * y.real

    steps = list(map(Step, axes, lengths))
    scale = scale_of(norm, forward, prod(2 * (length + extra) for length in lengths))
    return transform_job("dct", x, steps, along_last_axis, dtype, dtype, scale, scratch=12)
