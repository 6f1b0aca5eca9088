"""Runs a Dask cluster's chunks on its GPUs: `client.register_plugin(OffloadPlugin())`."""

import itertools
import os
import socket
import sys
import uuid
import zlib
from errno import EADDRINUSE
from functools import cache
from glob import glob
from typing import Any

from blasshim import _gate, settings, switch
from blasshim.report.summary import Summary
from blasshim.routing.record import Record, listeners

try:
    from distributed import Client, WorkerPlugin, default_client
except ImportError as error:
    command = f'{sys.executable} -m pip install "dask[array,distributed]"'
    raise ImportError(f"blasshim.dask needs Dask's distributed scheduler: {command}") from error

_summary, _resets = Summary(), 0
_workers: set[str] = set()  # one process may have several
_places: list[socket.socket] = []


class OffloadPlugin(WorkerPlugin):
    """Turns blasshim on in present and future workers, and spreads a host's over its GPUs."""

    name = "blasshim"

    def __init__(self) -> None:
        self._origin = _process(os.getpid())

    def setup(self, worker: Any) -> None:
        _choose_gpu()
        switch.enable()
        _workers.add(worker.id)
        if _record not in listeners:
            listeners.append(_record)
        _gate.wake()

    def teardown(self, worker: Any) -> None:
        _workers.discard(worker.id)
        if not _workers and _record in listeners:
            listeners.remove(_record)
            if self._origin != _process(os.getpid()):  # the program keeps its own shim
                switch.disable()

    def profile(self, client: Client | None = None, *, reset: bool = False) -> Summary:
        """The calls of all running workers since they began, or since the last `reset`."""
        gathered = Summary()
        for summary in dict((client or default_client()).run(_report, reset).values()).values():
            gathered.merge(summary)
        return gathered


@cache
def _process(pid: int) -> uuid.UUID:
    return uuid.uuid4()


def _record(call: Record) -> None:
    _summary.add(call)


def _report(reset: bool) -> tuple[object, Summary]:
    """Workers of one process report one summary, so it comes with a key to count it once by."""
    global _summary, _resets
    report = (_process(os.getpid()), _resets), _summary
    if reset:
        _summary, _resets = Summary(), _resets + 1
    return report


def _visible_gpus() -> list[str]:
    """Found without starting CUDA."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return sorted(glob("/dev/nvidia[0-9]*")) if listed is None else listed.split(",")


def _choose_gpu() -> None:
    """dask-cuda lists each worker's own GPU first, which is the default."""
    gpus = _visible_gpus()
    if len(gpus) > 1 and "dask_cuda" not in sys.modules and not os.environ.get("BLASSHIM_DEVICE"):
        os.environ["BLASSHIM_DEVICE"] = str(_take_place(gpus) % len(gpus))
        settings.device_index.cache_clear()


def _take_place(gpus: list[str]) -> int:
    """The first number that no living worker with these GPUs holds on this host.

    An abstract socket's name is unique, needs no folder, and is freed when its process ends.
    """
    _places.append(socket.socket(socket.AF_UNIX))
    for place in itertools.count():
        try:
            _places[-1].bind(f"\0blasshim-{zlib.crc32(repr(gpus).encode())}-{place}")
            break
        except OSError as error:
            if error.errno != EADDRINUSE:
                raise
    return place
