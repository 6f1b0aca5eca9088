"""What works on this machine, and the command that mends what does not."""

import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from blasshim import _gate
from blasshim.device import startup, watch
from blasshim.hooks import install_everything
from blasshim.hooks.registry import hooks
from blasshim.report.profile import profile
from blasshim.report.tables import byte_count
from blasshim.routing import forcing, machine, store

_FIRST_CUDA_13_DRIVER = 580


def driver_version() -> str | None:
    with suppress(OSError):
        found = re.search(r"\b\d{3,}\.[\d.]+", Path("/proc/driver/nvidia/version").read_text())
        return found[0] if found else None
    return None


def cuda_major() -> int:
    version = driver_version()
    return 13 if version and int(version.partition(".")[0]) >= _FIRST_CUDA_13_DRIVER else 12


def remedy() -> str:
    packages = f'"cupy-cuda{cuda_major()}x[ctk]" nvmath-python'
    command = f"{shlex.quote(sys.executable)} -m pip install {packages}"
    if not startup.has_driver():
        return f"It takes an NVIDIA GPU with its driver, and then: {command}"
    return f"To install what the GPU needs, run: {command}"


def start_on_request() -> startup.Device:
    """Raises Unavailable. A missing part gets no warning, since the caller will name it."""
    if lack := startup.missing_part():
        raise startup.Unavailable(lack)
    return startup.start()


def _self_test() -> str:
    a = np.sin(np.arange(300.0 * 300) ** 2).reshape(300, 300)
    for function in (lambda: a @ a, lambda: np.linalg.solve(a, a[0]), lambda: np.fft.fft(a)):
        with forcing.gpu(), profile() as seen:
            result = function()
        with forcing.cpu():
            expected = function()
        call = seen.calls[0]
        if call.route != "gpu":
            return f"failed: {call.op} ran on the CPU, because {call.reason}"
        if abs(result - expected).max() > 1e-9 * abs(expected).max():
            return f"failed: {call.op} differs from the CPU's result"
    return "passed"


def _calibration() -> str:
    try:
        stored = store.load()
    except ValueError as error:
        return str(error)
    if stored is not None and stored.samples:
        return f"{len(stored.samples)} timings in {store.path()}"
    state = "none yet" if stored is None else f"a quick probe in {store.path()}"
    return f"{state}; for a full one, run: blasshim calibrate"


def diagnose() -> dict[str, Any]:
    """Starts the GPU if it can."""
    report: dict[str, Any] = {"enabled": _gate.is_enabled(), "gpu": None}
    try:
        card = start_on_request().card
        report["gpu"] = f"{card.name}, using at most {byte_count(card.memory_limit)}"
    except startup.Unavailable as error:
        report |= {"problem": str(error), "remedy": remedy()}
    install_everything()
    described, untracked = machine.description(), watch.why_unavailable()
    report |= {
        "driver": driver_version(),
        "cupy": described["cupy"],
        "nvmath": machine.package_version("nvmath-python"),
        **{part: described[part] for part in ("cpu", "numpy", "scipy", "blas")},
        "blas_threads": machine.blas_threads(),
        "hooks": sum(hook.problem is None for hook in hooks.values()),
        "hooks_not_installed": {name: hook.problem for name, hook in hooks.items() if hook.problem},
        "residency": f"only through resident(): {untracked}" if untracked else "automatic",
    }
    if report["gpu"] and report["enabled"]:
        report |= {"calibration": _calibration(), "self_test": _self_test()}
    return report


def as_text(report: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, dict):
            return "; ".join(f"{name} ({why})" for name, why in value.items()) or "none"
        return (
            {True: "yes", False: "no"}[value] if isinstance(value, bool) else str(value or "none")
        )

    return "\n".join(f"{key.replace('_', ' '):20} {shown(value)}" for key, value in report.items())
