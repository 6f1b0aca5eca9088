"""Moves idle BLAS threads out of the lanes' way for the length of a large transfer.

After a call, OpenBLAS's workers busy-wait on every core for about 0.1 s, which slows the lanes
threefold. Priorities cannot be restored without privileges, but affinities can.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_one_at_a_time = threading.Lock()


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1024)
    finally:
        os.close(descriptor)


def are_cores_busy() -> bool:
    runnable = int(_read("/proc/loadavg").split()[3].partition(b"/")[0])
    return runnable > max(2, len(os.sched_getaffinity(0)) // 2)


def _spinning() -> dict[int, int]:
    """The running threads that no Python thread is waiting for, with their CPUs."""
    python = {thread.native_id: thread.name for thread in threading.enumerate()}
    own_name = _read("/proc/self/comm").rstrip(b"\n")
    found = {}
    for tid in map(int, os.listdir("/proc/self/task")):
        if tid == threading.get_native_id() or python.get(tid) == "blasshim-lane":
            continue
        head, _, tail = _read(f"/proc/self/task/{tid}/stat").rpartition(b") ")
        if tail.startswith(b"R"):
            if tid in python:
                return {}  # the workers may be computing for that thread
            if head.endswith(own_name):  # CUDA, JAX and PyTorch name their threads
                found[tid] = int(tail.split()[36])
    return found


@contextmanager
def parked() -> Iterator[None]:
    if not _one_at_a_time.acquire(blocking=False):
        yield
        return
    moved = []
    try:
        with suppress(OSError):  # a thread may end at any moment
            for tid, cpu in _spinning().items():
                allowed = os.sched_getaffinity(tid)
                moved.append((tid, cpu, allowed))
                os.sched_setaffinity(tid, allowed & {moved[0][1]} or allowed)
        yield
    finally:
        for tid, cpu, allowed in moved:
            with suppress(OSError):
                os.sched_setaffinity(tid, {cpu})  # spread them again for the next CPU call
            with suppress(OSError):
                os.sched_setaffinity(tid, allowed)
        _one_at_a_time.release()
