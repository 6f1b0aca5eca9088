"""One CUDA card: its private memory pool and its sessions."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import cupy
import numpy as np
from cupy.cuda import nvtx, runtime

from blasshim import settings
from blasshim.device.cuda import pins
from blasshim.device.cuda.channel import CudaChannel
from blasshim.device.cuda.fourier import Fourier
from blasshim.device.cuda.reductions import Reductions
from blasshim.device.cuda.solver import Solver

# More calls at once than this only share the same bus and cores.
_MOST_SESSIONS = 4
_NEARLY_FULL_BYTES = 256 << 20


class Session(Solver, Fourier, Reductions):
    @cached_property
    def channel(self) -> CudaChannel:
        return CudaChannel(self.stream.ptr)


class CudaCard:
    def __init__(self, index: int) -> None:
        count = runtime.getDeviceCount()
        if index >= count:
            raise ValueError(f"BLASSHIM_DEVICE is {index}, but the last GPU's index is {count - 1}")
        self._index = index
        properties = runtime.getDeviceProperties(index)
        self.name: str = properties["name"].decode()
        self.memory_total: int = properties["totalGlobalMem"]
        self.memory_limit = settings.memory_limit(self.memory_total)
        self._pool = cupy.cuda.MemoryPool()
        self._permits = threading.Semaphore(_MOST_SESSIONS)
        self._sessions: list[Session] = []  # so that a forked child frees none that was in use
        self._idle: list[Session] = []
        with self.session("start") as gpu:
            self._pool.set_limit(self.memory_limit)
            gpu.total(gpu.put(np.ones(1)))  # a missing library shows only when it is used

    @contextmanager
    def session(self, label: str) -> Iterator[Session]:
        # Device, stream and allocator are per thread, and return to the user's own afterwards.
        with self._permits, cupy.cuda.Device(self._index):
            try:
                session = self._idle.pop()
            except IndexError:
                session = Session()
                self._sessions.append(session)
            nvtx.RangePush(f"blasshim {label}")
            try:
                with session.stream, cupy.cuda.using_allocator(self._pool.malloc):
                    yield session
            finally:
                nvtx.RangePop()
                self._idle.append(session)

    def channel(self) -> CudaChannel:
        runtime.setDevice(self._index)
        return CudaChannel(runtime.streamCreateWithFlags(runtime.streamNonBlocking))

    def memory_held(self) -> int:
        with cupy.cuda.Device(self._index):
            return int(self._pool.total_bytes())

    def memory_free(self) -> int:
        with cupy.cuda.Device(self._index):
            return int(runtime.memGetInfo()[0])

    def release(self) -> None:
        with cupy.cuda.Device(self._index):
            for session in self._idle[:]:
                try:
                    self._idle.remove(session)
                except ValueError:
                    continue  # another thread took it meanwhile
                session.drop_plans()
                self._idle.append(session)
            self._pool.free_all_blocks()

    def may_have_pinned(self, address: int, size: int) -> bool:
        with cupy.cuda.Device(self._index):
            return pins.may_overlap(address, size)

    def is_out_of_memory(self, error: Exception) -> bool:
        # The libraries report a failed allocation at handle creation as "not initialized".
        marks = ("ALLOC_FAILED", "MemoryAllocation", "OUT_OF_MEMORY", "NOT_INITIALIZED")
        if isinstance(error, MemoryError) or any(mark in str(error) for mark in marks):
            return True
        # A kernel is loaded at its first use, and they report that failure as an internal error.
        with suppress(runtime.CUDARuntimeError):
            return (
                re.search("INTERNAL_ERROR|_FAILED", str(error)) is not None
                and self.memory_free() < _NEARLY_FULL_BYTES
            )
        return False

    def is_healthy(self) -> bool:
        try:
            with cupy.cuda.Device(self._index):
                runtime.deviceSynchronize()
        except runtime.CUDARuntimeError:
            return False
        return True
