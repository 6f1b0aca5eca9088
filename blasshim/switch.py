"""Turns blasshim on and off for the whole process. Every way in ends in `enable`."""

import atexit

from blasshim import _gate, hooks, inheritance, settings
from blasshim.hooks.imports import after_import
from blasshim.routing import forcing


def enable() -> None:
    """Offload large calls from now on, unless BLASSHIM=0."""
    if settings.mode() != "off":
        hooks.install()
        after_import("multiprocessing.process", inheritance.bequeath)
        forcing.count_gpu_block(0)
        _gate.set_enabled(True)


def disable() -> None:
    """Leave every call to NumPy and SciPy."""
    _gate.set_enabled(False)


def is_enabled() -> bool:
    return _gate.is_enabled()


atexit.register(disable)  # before the interpreter takes our modules apart
