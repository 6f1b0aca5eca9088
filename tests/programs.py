"""Runs small programs in fresh processes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent
WITH_DEVICE = "from tests import double; double.install_unless_there_is_a_gpu()\n"


def python(*arguments, status=0, **variables):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path} | {k: str(v) for k, v in variables.items()}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def run(program, **variables):
    return python("-c", textwrap.dedent(program), **variables)


def run_with_device(program, **variables):
    """On the real GPU or the double, with blasshim and NumPy imported."""
    return run(
        f"{WITH_DEVICE}import blasshim, numpy as np\n{textwrap.dedent(program)}", **variables
    )
