"""Finds memory that CUDA has pinned, to the byte.

CUDA answers only for single addresses, but refuses to register a range that overlaps a pinned one.
The registration is read-only, so it counts as no write. Passing the range off as I/O memory makes
it fail soon after that check, in a fifth of the time.
"""

import mmap
from functools import cache

import numpy as np
from cupy.cuda import runtime

_AS_IO_MEMORY, _READ_ONLY = 4, 8
_INVALID_VALUE = 1


def _seems_clear(address: int, size: int) -> bool:
    try:
        runtime.hostRegister(address, size, _AS_IO_MEMORY | _READ_ONLY)
    except runtime.CUDARuntimeError as error:
        return bool(error.status == _INVALID_VALUE)
    runtime.hostUnregister(address)
    return True


@cache
def _sees_a_known_pin() -> bool:
    """The order of the driver's checks is not documented."""
    memory = np.ones(8 * mmap.PAGESIZE, np.uint8)
    middle = memory[memory.size // 2 :].ctypes.data
    try:
        runtime.hostRegister(middle, 8, 0)
    except runtime.CUDARuntimeError:
        return False
    try:
        return not _seems_clear(memory.ctypes.data, memory.size)
    finally:
        runtime.hostUnregister(middle)


def may_overlap(address: int, size: int) -> bool:
    return not (_sees_a_known_pin() and _seems_clear(address, size))
