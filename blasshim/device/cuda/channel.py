"""Copies through a pinned buffer."""

import ctypes
from contextlib import suppress

import numpy as np
from cupy.cuda import runtime

from blasshim._gate import address
from blasshim.device.interface import STAGING_BYTES, DeviceArray


class CudaChannel:
    def __init__(self, stream: int) -> None:
        self._stream = stream
        memory = (ctypes.c_uint8 * STAGING_BYTES).from_address(runtime.hostAlloc(STAGING_BYTES, 0))
        self.staging = np.ctypeslib.as_array(memory)

    def copy(self, target: np.ndarray, source: np.ndarray) -> None:
        # The driver waits and copies in one call, which spares the lanes a turn at the GIL.
        if target.dtype == source.dtype and target.flags.c_contiguous and source.flags.c_contiguous:
            span = (address(target), address(source), source.nbytes)
            with suppress(runtime.CUDARuntimeError):  # it refuses memory that is pinned in part
                runtime.memcpyAsync(*span, runtime.memcpyHostToHost, self._stream)
                return
        self.wait()
        target[...] = source

    def send(self, staged: np.ndarray, array: DeviceArray, offset: int, pitch: int) -> None:
        host, card, extent = _sides(staged, array, offset, pitch)
        runtime.memcpy2DAsync(*card, *host, *extent, runtime.memcpyHostToDevice, self._stream)

    def receive(self, staged: np.ndarray, array: DeviceArray, offset: int, pitch: int) -> None:
        host, card, extent = _sides(staged, array, offset, pitch)
        runtime.memcpy2DAsync(*host, *card, *extent, runtime.memcpyDeviceToHost, self._stream)

    def wait(self) -> None:
        runtime.streamSynchronize(self._stream)


def _sides(
    staged: np.ndarray, array: DeviceArray, offset: int, pitch: int
) -> tuple[tuple[int, int], ...]:
    """The address and pitch on the host and on the card, then the width and the rows."""
    rows = len(staged) if pitch else 1
    width = staged.nbytes // rows
    return (address(staged), width), (array.data.ptr + offset, pitch or width), (width, rows)
