"""Routes that the user forces."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from blasshim import _gate, settings

_route: ContextVar[str | None] = ContextVar(
    "blasshim route", default="gpu" if settings.mode() == "force" else None
)
_gate.set_context_variable(_route)  # a verdict inside `cpu()` must not stand outside it
_lock = threading.RLock()
_open_blocks = 0

forced_route = _route.get


def count_gpu_block(change: int) -> None:
    """Small calls reach the handlers only while some thread forces the GPU."""
    global _open_blocks
    with _lock:
        _open_blocks += change
        _gate.set_wide_open(is_forced_anywhere())


def is_forced_anywhere() -> bool:
    return _open_blocks > 0 or settings.mode() == "force"


@contextmanager
def _forcing(route: str) -> Iterator[None]:
    token = _route.set(route)
    try:
        yield
    finally:
        _route.reset(token)


@contextmanager
def cpu() -> Iterator[None]:
    """Keep every call of this thread or task on the CPU."""
    with _forcing("cpu"):
        yield


@contextmanager
def gpu() -> Iterator[None]:
    """Send every supported call of this thread or task to the GPU, whatever its size.

    The safety checks still apply, and a call that fails one still runs on the CPU.
    """
    count_gpu_block(+1)
    try:
        with _forcing("gpu"):
            yield
    finally:
        count_gpu_block(-1)
