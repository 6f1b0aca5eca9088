"""Runs a job on the card: upload, compute, check and download, overlapped tile by tile."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain, repeat
from math import prod
from typing import Any, NamedTuple

import numpy as np

from blasshim._gate import address
from blasshim.device import residency, sharing, spinners
from blasshim.device.interface import DeviceArray, Gpu
from blasshim.device.residency import Sighting
from blasshim.device.startup import Device
from blasshim.device.transfer import Arrival, Transfers, identity, without_repeats
from blasshim.ops import tiles
from blasshim.ops.checks import require_finite
from blasshim.ops.job import Job, Result, require
from blasshim.ops.matrices import symmetric

# Threads that spin on every core slow the lanes, but parking them takes over a millisecond.
_PARKING_BYTES = 28 << 20

# The card raises no floating-point flags, so the CPU must give any warning about such a result.
_NOT_FINITE = "the result has a NaN or an infinity, or is near one"
_HOST_CHECK_BYTES = 128 << 10

Reuse = Sequence[Sighting | None]
"""For each operand, the buffer that it is to be read from on the card."""


class Outcome(NamedTuple):
    arrays: list[np.ndarray]
    uploaded: int
    downloaded: int


class _Part(NamedTuple):
    """A tile's checked result, and its place in the host's array."""

    array: DeviceArray
    host: np.ndarray
    place: Any


def wire_dtype(operand: np.ndarray, job: Job) -> np.dtype:
    """Floating-point operands travel as they are, and are widened on the card."""
    if operand.dtype.char in "fdFD":
        return np.dtype(operand.dtype.char)
    return job.dtype


def upload_sizes(job: Job) -> list[int]:
    """Bytes for each operand, leaving out repeats of broadcast elements and of other operands."""
    sizes = [without_repeats(x).size * wire_dtype(x, job).itemsize for x in job.operands]
    if len(sizes) > 1 and sizes[0] == sizes[1] and _is_same_data(*job.operands[:2]):
        sizes[1] = 0
    return sizes


def _is_same_data(a: np.ndarray, b: np.ndarray) -> bool:
    return np.may_share_memory(a, b) and identity(a) == identity(b)


def download_size(job: Job) -> int:
    return sum(prod(result.shape) * result.dtype.itemsize for result in job.results)


def _allocate(result: Result) -> np.ndarray:
    if result.order is None:
        return np.empty(result.shape, result.dtype)
    strides, step = [0] * len(result.shape), result.dtype.itemsize
    for axis in reversed(result.order):
        strides[axis] = step
        step *= result.shape[axis]
    return np.ndarray(result.shape, result.dtype, strides=strides)


def execute(job: Job, device: Device, reuse: Reuse, budget: float) -> Outcome:
    """Compute the results into new arrays, in at most `budget` bytes of GPU memory."""
    reused = residency.distinct(reuse)
    copies_bytes = sum([seen.owner.nbytes for seen in reused])
    if copies_bytes > budget * sharing.MOST_RESIDENT:
        return execute(job, device, [None] * len(reuse), budget)
    new_bytes = sum([seen.owner.nbytes for seen in reused if seen.copy is None])
    sizes = upload_sizes(job)
    resident = sum([size for size, seen in zip(sizes, reuse) if seen is not None])
    traffic = sum(sizes) - resident + download_size(job)
    plan = tiles.plan(job, traffic, budget - copies_bytes, resident)
    room = int(budget - plan.memory - new_bytes)
    residency.evict(keep_bytes=max(room, 1))

    def may_keep(result: np.ndarray) -> bool:
        return (
            result.nbytes >= residency.SMALLEST_BYTES
            and result.nbytes <= room - residency.bytes_held() + new_bytes
            and sharing.has_room_to_keep(device.card, result.nbytes)
        )

    is_parking = traffic + new_bytes >= _PARKING_BYTES and spinners.are_cores_busy()
    with (
        spinners.parked() if is_parking else nullcontext(),
        device.card.session(job.work.op) as gpu,
        Transfers(gpu, device.lanes) as transfers,
    ):
        copies = {id(seen.buffer): _resident_copy(seen, transfers) for seen in reused}
        arrays = _Run(job, gpu, transfers, reuse, copies).all_tiles(plan, may_keep)
        return Outcome(arrays, transfers.uploaded, transfers.downloaded)


def preload(sealed: np.ndarray, device: Device) -> None:
    """Make an array's resident copy now, if there is room. Else its first use tries again."""
    owner = residency.owner_to_keep(sealed)
    seen = None if owner is None else residency.sight(owner)
    if seen is None or not sharing.has_room_to_keep(device.card, sealed.nbytes):
        return
    residency.evict(keep_bytes=device.card.memory_limit - sealed.nbytes)
    try:
        with device.card.session("resident") as gpu, Transfers(gpu, device.lanes) as transfers:
            _resident_copy(seen, transfers)
    except Exception as error:
        if not device.card.is_out_of_memory(error):
            raise


def _resident_copy(seen: Sighting, transfers: Transfers) -> DeviceArray:
    if seen.copy is not None:
        residency.repaid(seen)
        return seen.copy
    memory = seen.owner.ravel("K").view(np.uint8)
    copy = transfers.upload(memory, memory.dtype).wait()
    residency.hold(seen, copy)
    return copy


def _wait_for(arrivals: list[Arrival]) -> list[DeviceArray]:
    return [arrival.wait() for arrival in arrivals]


class _Run:
    def __init__(
        self, job: Job, gpu: Gpu, transfers: Transfers, reuse: Reuse, copies: dict[int, DeviceArray]
    ) -> None:
        self._job, self._gpu, self._transfers = job, gpu, transfers
        self._reuse, self._copies = reuse, copies
        self._last_uploads: dict[object, Arrival] = {}

    def all_tiles(
        self, plan: tiles.Plan, may_keep: Callable[[np.ndarray], bool]
    ) -> list[np.ndarray]:
        job, gpu, op = self._job, self._gpu, self._job.work.op
        hosts = [_allocate(result) for result in job.results]
        arriving = deque(self._upload(tile) for tile in plan.tiles[: tiles.UPLOADS_AHEAD])
        for host, result in zip(hosts, job.results):
            self._transfers.prepare(host, result.lower)
        leaving: deque[list[Arrival]] = deque()
        largest = max(hosts, key=lambda host: host.nbytes)
        kept = None
        if may_keep(largest) and residency.wants_result(op, largest):
            kept = gpu.xp.empty(largest.nbytes, np.uint8)

        def send_home(results: Sequence[DeviceArray], index: tiles.Index) -> None:
            parts = list(self._parts(results, hosts, index))
            leaving.append([self._download(part) for part in parts])
            for part in parts:
                if kept is not None and part.host is largest:
                    gpu.view(kept, 0, largest)[part.place] = part.array
            if len(leaving) > plan.downloads_behind:
                _wait_for(leaving.popleft())

        results: Sequence[DeviceArray] = ()
        for position, tile in enumerate(plan.tiles):
            operands = self._await_operands(arriving.popleft())
            if position + tiles.UPLOADS_AHEAD < len(plan.tiles):
                arriving.append(self._upload(plan.tiles[position + tiles.UPLOADS_AHEAD]))
            results = job.compute(gpu, *operands, *results)
            del operands
            if tile.is_last_term:
                send_home(results, tile.result)
                results = ()
        for arrivals in leaving:
            _wait_for(arrivals)
        if kept is not None:
            gpu.synchronize()
        residency.offer_result(op, largest, kept)
        return hosts

    def _parts(
        self, results: Sequence[DeviceArray], hosts: list[np.ndarray], index: tiles.Index
    ) -> Iterator[_Part]:
        for result, host in zip(results, hosts):
            part = self._finish(result, host[index or ...])
            if self._job.is_symmetric and index[:1] == index[1:]:
                part = symmetric(self._gpu, part, lower=True)
            elif self._job.is_symmetric:
                yield _Part(part.T, host, index[::-1])
            yield _Part(part, host, index or ...)

    def _upload(self, tile: tiles.Tile) -> list[Arrival]:
        """Start a tile's uploads. Data that it shares, also with the tile before, goes once."""
        uploads: dict[object, Arrival] = {}
        arrivals = []
        job = self._job
        sides = chain([None if job.checks_finite else job.reads_lower], repeat(None))
        for operand, index, seen, lower in zip(job.operands, tile.operands, self._reuse, sides):
            part = operand[index]
            if seen is not None:
                offset = address(part) - address(seen.owner)
                arrivals.append(
                    Arrival(self._gpu.view(self._copies[id(seen.buffer)], offset, part))
                )
                continue
            key = identity(part), lower
            if key not in uploads:
                uploads[key] = self._last_uploads.get(key) or self._transfers.upload(
                    part, wire_dtype(part, job), lower
                )
            array, batch = uploads[key]
            arrivals.append(Arrival(self._transfers.arrange(array, part), batch))
        self._last_uploads = uploads
        return arrivals

    def _await_operands(self, arrivals: list[Arrival]) -> list[DeviceArray]:
        job, gpu = self._job, self._gpu
        operands = _wait_for(arrivals)
        if job.checks_finite:
            for operand in operands:
                require_finite(gpu, operand)
        if job.is_stacked:
            operands = [gpu.cast(x, job.dtype).reshape(-1, *x.shape[-2:]) for x in operands]
        return operands

    def _finish(self, result: DeviceArray, host: np.ndarray) -> DeviceArray:
        result = self._gpu.cast(result, host.dtype).reshape(host.shape)
        if host.dtype.kind in "fc" and host.nbytes > _HOST_CHECK_BYTES:
            require_finite(self._gpu, result, _NOT_FINITE)
        return result

    def _download(self, part: _Part) -> Arrival:
        arrival = self._transfers.download(part.array, part.host[part.place])
        if arrival.array.nbytes <= _HOST_CHECK_BYTES:
            require(np.isfinite(arrival.wait()).all(), _NOT_FINITE)
        return arrival
