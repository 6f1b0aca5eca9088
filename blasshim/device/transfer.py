"""Moves arrays of any layout between ordinary NumPy memory and the card."""

import mmap
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial
from math import inf
from typing import NamedTuple

import numpy as np

from blasshim._gate import address
from blasshim.device.interface import Channel, DeviceArray, Gpu
from blasshim.device.lanes import MOST_LANES, STAGING_BYTES, Batch, Lanes, Task

# Below this, waking the lanes takes longer than the driver's own copy.
THREADED_BYTES = 4 << 20
_HUGE_PAGE = 2 << 20
_FAULT_BYTES = 4 * _HUGE_PAGE
_DONE = Batch()


class Arrival(NamedTuple):
    array: DeviceArray
    batch: Batch = _DONE

    def wait(self) -> DeviceArray:
        self.batch.wait()
        return self.array


@lru_cache(maxsize=1024)
def _descending(strides: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def memory_order(array: np.ndarray | DeviceArray) -> tuple[int, ...]:
    """The axes from the slowest to the fastest."""
    return _descending(array.strides)


@cache
def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def without_repeats(array: np.ndarray | DeviceArray) -> np.ndarray | DeviceArray:
    """The view in which each broadcast axis has length one."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def identity(host: np.ndarray) -> tuple[object, ...]:
    """Equal for views of the same elements, such as X and X.T."""
    packed = without_repeats(host)
    packed = packed.transpose(memory_order(packed)).squeeze()
    return address(host), host.dtype, packed.shape, packed.strides


class Transfers:
    """The copies of one call. Leaving the `with` block ends those still under way."""

    def __init__(self, gpu: Gpu, lanes: Lanes, avoids_lanes: bool = False) -> None:
        self._gpu, self._lanes = gpu, lanes
        self._threaded_bytes = inf if avoids_lanes else THREADED_BYTES
        self._batches: list[Batch] = []
        self.uploaded = self.downloaded = 0

    def __enter__(self) -> "Transfers":
        return self

    def __exit__(self, *error: object) -> None:
        for batch in self._batches:
            batch.cancel()

    def upload(self, host: np.ndarray, dtype: np.dtype) -> Arrival:
        """Start to upload the distinct elements in memory order; `arrange` undoes that."""
        host = without_repeats(host)
        host = host.transpose(memory_order(host))
        size = host.size * dtype.itemsize
        self.uploaded += size
        if size < self._threaded_bytes:
            return Arrival(self._gpu.put(np.ascontiguousarray(host, dtype)))
        self._gpu.synchronize()  # the pool may hand out memory that a queued kernel still uses
        array = self._gpu.xp.empty(host.shape, dtype)
        tasks = (partial(_send, piece, array, at) for piece, at in _pieces(host, dtype.itemsize))
        return Arrival(array, self._submit(tasks))

    def arrange(self, array: DeviceArray, host: np.ndarray) -> DeviceArray:
        """The view of an upload that has `host`'s shape and axes."""
        if host.flags.c_contiguous and array.shape == host.shape:
            return array
        distinct = without_repeats(host)
        order = memory_order(distinct)
        array = array.reshape([distinct.shape[axis] for axis in order]).transpose(inverse(order))
        return array if distinct is host else self._gpu.xp.broadcast_to(array, host.shape)

    def download(self, array: DeviceArray, host: np.ndarray) -> Batch:
        if not host.flags.c_contiguous:
            order = memory_order(host)
            host, array = host.transpose(order), array.transpose(order)
        if not array.flags.c_contiguous:
            array = self._gpu.xp.ascontiguousarray(array)
        self.downloaded += host.nbytes
        if host.nbytes < self._threaded_bytes and host.flags.c_contiguous:
            self._gpu.get(array, host)
            return _DONE
        self._gpu.synchronize()
        pieces = _pieces(host, host.itemsize)
        return self._submit(partial(_receive, piece, array, at) for piece, at in pieces)

    def fault_in(self, fresh: np.ndarray) -> Batch:
        """Have the kernel map a new array's pages now, while the card is busy."""
        if fresh.nbytes < 2 * self._threaded_bytes:
            return _DONE
        memory = fresh.ravel("K").view(np.uint8)
        # Cut at huge-page borders: two threads that fault in one page both clear it.
        starts = range(-(address(memory) % _HUGE_PAGE), memory.size, _FAULT_BYTES)
        pages = (memory[max(at, 0) : at + _FAULT_BYTES : mmap.PAGESIZE] for at in starts)
        return self._submit(partial(_touch, part) for part in pages)

    def _submit(self, tasks: Iterable[Task]) -> Batch:
        self._batches.append(self._lanes.submit(tasks))
        return self._batches[-1]


def copy_on_host(lanes: Lanes, target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source` for arrays of one shape and dtype, on many threads."""
    if source.nbytes < THREADED_BYTES:
        target[...] = source
        return
    axis = max(memory_order(target), key=lambda axis: min(target.shape[axis], MOST_LANES))
    parts = zip(*(np.array_split(array, MOST_LANES, axis) for array in (target, source)))
    batch = lanes.submit(partial(_copy, *part) for part in parts)
    try:
        batch.wait()
    finally:
        batch.cancel()


def _pieces(host: np.ndarray, itemsize: int) -> Iterator[tuple[np.ndarray, int]]:
    """Views that fit a staging buffer, with their byte offsets in the packed array."""
    piece_bytes = min(STAGING_BYTES, max(host.size * itemsize // 8, THREADED_BYTES // 2))
    offset = 0
    for piece in _split(host, piece_bytes // itemsize):
        yield piece, offset
        offset += piece.size * itemsize


def _split(host: np.ndarray, most: int) -> Iterator[np.ndarray]:
    if host.flags.c_contiguous:
        host = host.reshape(-1)
    rows = most // (host.size // len(host))
    if rows:
        yield from (host[start : start + rows] for start in range(0, len(host), rows))
    else:
        for row in host:
            yield from _split(row, most)


def _send(piece: np.ndarray, array: DeviceArray, offset: int, channel: Channel) -> None:
    staged: np.ndarray = np.ndarray(piece.shape, array.dtype, channel.staging)
    staged[...] = piece
    channel.send(array, offset, staged.nbytes)


def _receive(piece: np.ndarray, array: DeviceArray, offset: int, channel: Channel) -> None:
    channel.receive(array, offset, piece.nbytes)
    piece[...] = np.ndarray(piece.shape, piece.dtype, channel.staging)


def _touch(pages: np.ndarray, _: Channel) -> None:
    pages[...] = 0


def _copy(target: np.ndarray, source: np.ndarray, _: Channel) -> None:
    target[...] = source
