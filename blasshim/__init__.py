"""Runs a NumPy or SciPy program's large linear algebra and FFTs on the GPU, where that is faster.

Importing it turns it on. It loads none of NumPy, SciPy and CuPy by itself.
"""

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


def load_ipython_extension(shell: object) -> None:
    """For `%load_ext blasshim`."""
    from blasshim import notebook

    enable()
    notebook.register(shell)


enable()
