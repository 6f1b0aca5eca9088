"""Runs a NumPy or SciPy program's large linear algebra and FFTs on the GPU, where that is faster.

Importing it turns it on. It loads none of NumPy, SciPy and CuPy by itself.
"""

from importlib import import_module
from typing import Any

from blasshim.api import calibrate, release, resident
from blasshim.report.profile import Profile, profile
from blasshim.routing.forcing import cpu, gpu
from blasshim.routing.overrides import set_crossover
from blasshim.switch import disable, enable, is_enabled

__all__ = [
    "Profile",
    "calibrate",
    "cpu",
    "disable",
    "enable",
    "gpu",
    "is_enabled",
    "profile",
    "release",
    "resident",
    "set_crossover",
]


def __getattr__(name: str) -> Any:
    """`blasshim.dask` loads at first use, since Dask is optional and slow to import."""
    if name != "dask":
        raise AttributeError(f"module 'blasshim' has no attribute {name!r}")
    return import_module("blasshim.dask")


def load_ipython_extension(shell: object) -> None:
    """For `%load_ext blasshim`."""
    from blasshim import notebook

    enable()
    notebook.register(shell)


enable()
