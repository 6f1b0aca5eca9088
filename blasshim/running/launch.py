"""Replaces this process by a plain `python`, which loads blasshim before the program.

Python itself then sets `argv`, `sys.path` and `__main__`, prints tracebacks and picks the exit
status. And NumPy is not loaded yet, so the program can still choose its BLAS's threads.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from blasshim import settings
from blasshim.running.plan import Plan

_BOOT = Path(__file__).with_name("boot")
_FLAGS_THAT_SKIP_BOOT = ("-E", "-I", "-S")


def checked_calibration(name: str) -> str:
    from blasshim.routing import calibration

    is_shipped = name.strip().lower() == "h100"
    path = calibration.REFERENCE_FILE if is_shipped else Path(name).expanduser().absolute()
    try:
        calibration.read(path)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ValueError(
            f"--what-if takes h100 or a calibration file, and cannot use {name}: {cause}"
        ) from None
    return str(path)


def checked_output(name: str, calibration_file: str | None) -> str:
    """An absolute path, since the program may change folder. An existing file stays as it is."""
    path = Path(name).expanduser().absolute()
    is_new = not os.path.lexists(path)
    if path.suffix == ".py" or (
        calibration_file and not is_new and path.samefile(calibration_file)
    ):
        raise ValueError(f"--profile-json would overwrite {name}: give it a file of its own")
    try:
        path.open("a").close()
    except OSError as error:
        raise ValueError(f"--profile-json cannot write {name}: {error.strerror}") from None
    if is_new:
        path.unlink()
    return str(path)


def launch(plan: Plan, program: Sequence[str]) -> NoReturn:
    """`program` is what would follow `python`."""
    python_path = os.environ.get("PYTHONPATH")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_BOOT), python_path])),
        "_BLASSHIM_RUN": json.dumps([python_path, plan]),
    }
    if settings.mode() == "off":  # so that a bad value is not reported again
        environment["BLASSHIM"] = "0"
    inherited = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    flags = [flag for flag in inherited if flag not in _FLAGS_THAT_SKIP_BOOT]
    flags += ["-u"] if getattr(sys.stdout, "write_through", False) else []
    os.execve(sys.executable, [sys.executable, *flags, *program], environment)
