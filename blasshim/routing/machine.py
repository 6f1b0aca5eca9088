"""What identifies this machine's speeds, found without starting CUDA."""

import os
import platform
import re
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np

from blasshim import settings


@cache
def blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def blas_threads() -> int:
    """The current limit, which `threadpool_limits` may have lowered."""
    libraries = blas_libraries()
    return int(libraries[0].num_threads or 1) if libraries else 1


def blas_kernels() -> str:
    """The set that OpenBLAS chose for this processor, such as "Haswell"."""
    libraries = blas_libraries()
    return str(getattr(libraries[0], "architecture", "")) if libraries else ""


def cores() -> int:
    return len(os.sched_getaffinity(0))


def _values(field: str, *paths: Path) -> str:
    found = (re.search(rf"^{field}\s*:\s*(.+)", path.read_text(), re.MULTILINE) for path in paths)
    return ", ".join(sorted({match[1] for match in found if match}))


def package_version(*names: str) -> str:
    """The version of the first of these packages that is installed."""
    from importlib import metadata

    found = (package for name in names for package in metadata.distributions(name=name))
    return next((package.version for package in found), "none")


@cache
def description() -> dict[str, str]:
    cards = _values("Model", *Path("/proc/driver/nvidia/gpus").glob("*/information")) or "unknown"
    if "," in cards:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "all")
        cards += f" (number {settings.device_index()} of {visible})"
    processor = _values("model name", Path("/proc/cpuinfo")) or platform.machine()
    # SciPy's BLAS is left out: whether it is loaded yet must not change the description.
    blas = cast(Any, np).show_config("dicts")["Build Dependencies"]["blas"]
    return {
        "gpu": cards,
        "cpu": f"{processor}, {os.cpu_count()} cores",
        "blas": f"{blas.get('name')} {blas.get('version')}",
        "numpy": np.__version__,
        "scipy": package_version("scipy"),
        "cupy": package_version("cupy-cuda13x", "cupy-cuda12x", "cupy"),
    }
