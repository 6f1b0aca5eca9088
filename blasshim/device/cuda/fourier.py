"""cuFFT."""

from typing import NamedTuple

import cupy
import numpy as np
from nvmath.bindings import cufft

from blasshim.device.cuda.arrays import Arrays
from blasshim.device.interface import DeviceArray

_TYPES = {
    ("c2c", "f"): cufft.Type.C2C,
    ("r2c", "f"): cufft.Type.R2C,
    ("c2r", "f"): cufft.Type.C2R,
    ("c2c", "d"): cufft.Type.Z2Z,
    ("r2c", "d"): cufft.Type.D2Z,
    ("c2r", "d"): cufft.Type.Z2D,
}
_CACHE_BYTES = 128 << 20


class _Plan(NamedTuple):
    handle: int
    work_bytes: int
    held_bytes: int


class Fourier(Arrays):
    def __init__(self) -> None:
        super().__init__()
        self._plans: dict[tuple[int, int, int], _Plan] = {}  # least recently used first

    def fft(self, x: DeviceArray, kind: str, length: int, forward: bool) -> DeviceArray:
        if not x.flags.c_contiguous or x.data.ptr % 16:
            x = x.copy()
        real = x.dtype.char.lower()
        shape = (*x.shape[:-1], length // 2 + 1 if kind == "r2c" else length)
        y = cupy.empty(shape, real if kind == "c2r" else real.upper())
        plan = self._plan(_TYPES[kind, real], length, x.size // x.shape[-1])
        work = cupy.empty(plan.work_bytes, np.uint8)
        if work.size:
            cufft.set_work_area(plan.handle, work.data.ptr)
        cufft.xt_exec(plan.handle, x.data.ptr, y.data.ptr, -1 if forward else 1)
        return y

    def drop_plans(self, keep_bytes: int = 0) -> None:
        while sum(plan.held_bytes for plan in self._plans.values()) > keep_bytes:
            self.synchronize()
            cufft.destroy(self._plans.pop(next(iter(self._plans))).handle)

    def _plan(self, kind: int, length: int, count: int) -> _Plan:
        plan = self._plans.pop((kind, length, count), None)
        if plan is None:
            self.drop_plans(_CACHE_BYTES)
            handle = cufft.create()
            try:
                cufft.set_auto_allocation(handle, 0)  # work areas come from the capped pool
                work = cufft.make_plan_many64(handle, 1, [length], 0, 1, 0, 0, 1, 0, kind, count)
                cufft.set_stream(handle, self.stream.ptr)
            except BaseException:
                cufft.destroy(handle)
                raise
            # cuFFT does not tell the size of a plan's tables; this is a generous guess.
            plan = _Plan(handle, work, (2 << 20) + 16 * length)
        self._plans[kind, length, count] = plan
        return plan
