"""Checks an installed blasshim as a user meets it. Run it from outside the checkout."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

COMMAND = Path(sys.executable).with_name("blasshim")
PRODUCT = "import numpy as np; np.eye(300) @ np.eye(300)"
LOGGED = "numpy.matmul(300x300, 300x300) float64 ran on the"


def run(*command, **variables):
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("BLASSHIM", "PYTHON"))}
    done = subprocess.run(command, env=clean | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def python(code, **variables):
    return run(sys.executable, "-c", code, **variables)


package = Path(find_spec("blasshim").origin).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed copy"
assert (package / "py.typed").exists() and (package / "_gate.pyi").exists()

assert LOGGED in python(f"import blasshim; {PRODUCT}", BLASSHIM_LOG="info").stderr
assert LOGGED in python(PRODUCT, BLASSHIM="1", BLASSHIM_LOG="info").stderr
ours = "import sys; print([name for name in sys.modules if 'blasshim' in name])"
assert python(f"{PRODUCT}; {ours}").stdout == "[]\n"

assert json.loads(run(COMMAND, "doctor", "--json").stdout)["hooks_not_installed"] == {}
assert "matmul" in run(COMMAND, "run", "--profile", "-c", PRODUCT).stderr
assert "H100" in run(COMMAND, "run", "--what-if", "h100", "-c", PRODUCT, BLASSHIM="1").stderr
