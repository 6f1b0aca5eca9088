"""Starts the GPU at the first call worth it, and knows why it cannot be used."""

import atexit
import ctypes
import os
import threading
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

from blasshim import settings
from blasshim.device import residency
from blasshim.device.interface import Card
from blasshim.device.lanes import Lanes
from blasshim.device.sharing import Janitor
from blasshim.log import logger

NO_DRIVER = "no NVIDIA driver was found"
_DRIVER_FILES = ("/proc/driver/nvidia", "/dev/nvidiactl", "/dev/dxg")


class Unavailable(Exception):
    """There is no usable GPU. The message says why."""


class Device(NamedTuple):
    card: Card
    lanes: Lanes
    janitor: Janitor

    def close(self) -> None:
        self.janitor.close()
        self.lanes.close()


_lock = threading.Lock()
_device: Device | None = None
_failure: str | None = None


@cache
def has_driver() -> bool:
    return any(map(os.path.exists, _DRIVER_FILES))


@cache
def missing_part() -> str | None:
    """What a start would lack, as far as shows without starting."""
    if not has_driver():
        return NO_DRIVER
    for module, package in (("cupy", "CuPy"), ("nvmath", "nvmath-python")):
        if find_spec(module) is None:
            return f"{package} is not installed"
    return None


def _give_cupy_a_cache() -> None:
    """Its import fails if it cannot make a folder for compiled kernels in the home folder."""
    usual = os.path.expanduser("~/.cupy/kernel_cache")
    with suppress(OSError):
        os.makedirs(usual, exist_ok=True)
    if "CUPY_CACHE_DIR" not in os.environ and not os.access(usual, os.W_OK):
        from tempfile import mkdtemp

        os.environ["CUPY_CACHE_DIR"] = mkdtemp(prefix="blasshim-kernels-")


def open_card() -> Card:
    from blasshim.device.cuda import context

    _give_cupy_a_cache()
    with context.made_meanwhile(settings.device_index()):
        from blasshim.device.cuda.card import CudaCard

    return CudaCard(settings.device_index())


def running() -> Device | None:
    return _device


def failure() -> str | None:
    """Why the GPU will not be tried (again)."""
    return _failure or (None if has_driver() else NO_DRIVER)


def start() -> Device:
    global _device
    with _lock:
        if _device is None and failure() is None:
            try:
                if lack := missing_part():
                    raise Unavailable(lack)
                card = open_card()
                _device = Device(card, Lanes(card), Janitor(card))
            except Exception as error:
                cause = str(error).strip().partition("\n")[0] or type(error).__name__
                retire(f"the GPU did not start: {cause}")
        if _device is None:
            raise Unavailable(failure())
        return _device


def retire(reason: str) -> None:
    """Use the CPU from now on, and say so once."""
    if _device is not None:
        _device.janitor.close()
    if _failure is None:
        logger().warning("%s; blasshim stays on the CPU (see `blasshim doctor`)", reason)
    _abandon(reason)


def _abandon(reason: str) -> None:
    """Drop the device without freeing anything: CUDA may no longer be called."""
    global _device, _failure
    if _device is not None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((_device, residency.abandon())))
    _device, _failure = None, _failure or reason


def _after_fork() -> None:
    global _lock
    if _device is not None or _lock.locked():
        _abandon("this process was forked after CUDA had started")
    _lock = threading.Lock()


@atexit.register
def _at_exit() -> None:
    device = _device
    _abandon("the interpreter is shutting down")
    if device is not None:
        device.close()


os.register_at_fork(after_in_child=_after_fork)
