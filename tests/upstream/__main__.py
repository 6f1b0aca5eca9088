"""Passes if every operation ran on the device, and only the listed exceptions failed."""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

import numpy
import scipy

from blasshim.routing.overrides import OPERATIONS
from tests import double

SITE = Path(numpy.__file__).parent.parent
SUITES = [
    "numpy/linalg/tests",
    "numpy/fft/tests",
    "numpy/_core/tests/test_einsum.py",
    *(
        f"numpy/_core/tests/test_multiarray.py::{name}"
        for name in (
            "TestDot",
            "TestMatmul",
            "TestMatmulOperator",
            "TestMatmulInplace",
            "TestInner",
        )
    ),
    "scipy/linalg/tests",
    "scipy/fft",
]
REQUIRED_SHARE = 0.995
ADMISSIBLE = {"rounding", "freedom"}


def run(tests, mode):
    """Each test's error or None, and the calls by operation and route."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {
            "BLASSHIM": mode,
            "UPSTREAM_NOTES": folder,
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path]),
        }
        options = ["-c", os.devnull, "--rootdir", SITE, "-p", "no:cacheprovider", "-qq"]
        options += ["-p", "tests.upstream.plugin", "-m", "not slow and not xslow", "--tb=short"]
        options += ["-n", str(min(os.cpu_count(), 6)), "--dist", "worksteal", "--timeout", "300"]
        paths = [f"{SITE}/{test}" for test in tests]
        command = [sys.executable, "-m", "pytest", *options, *paths]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode > 1:
            sys.exit(done.stdout[-3000:] + done.stderr[-3000:])
        notes = [json.loads(path.read_text()) for path in Path(folder).glob("*.json")]
    outcomes = {test: error for note in notes for test, error in note["outcomes"].items()}
    return outcomes, sum((Counter(note["calls"]) for note in notes), Counter())


def exceptions():
    """The tests that must fail on this device with these versions."""
    here = {
        "gpu" if double.HAS_GPU else "double",
        *(f"{m.__name__} {m.__version__.rsplit('.', 1)[0]}" for m in (numpy, scipy)),
    }
    entries = tomllib.loads(Path(__file__).with_name("exceptions.toml").read_text())["exception"]
    assert all(entry["kind"] in ADMISSIBLE and entry["reason"] for entry in entries)
    return {
        test for entry in entries if here >= set(entry.get("on", ())) for test in entry["tests"]
    }


def main():
    outcomes, calls = run(SUITES, "force")
    failed, listed = {test for test, error in outcomes.items() if error}, exceptions()
    if failed - listed:
        for test, error in run(sorted(failed - listed), "0")[0].items():
            if error:  # it fails without blasshim too
                failed.discard(test)
                outcomes.pop(test, None)
    print(f"NumPy {numpy.__version__} and SciPy {scipy.__version__}, on", end=" ")
    print("the GPU" if double.HAS_GPU else "the test double")
    print(f"{'operation':18}{'on the device':>14}{'on the CPU':>12}")
    for op in sorted(OPERATIONS):
        print(f"{op:18}{calls[f'{op} gpu']:14}{calls[f'{op} cpu']:12}")
    problems = [f"{op} never ran on the device" for op in OPERATIONS if not calls[f"{op} gpu"]]
    problems += [f"FAILED {test}: {outcomes[test]}" for test in sorted(failed - listed)]
    problems += [
        f"listed, but passed: {test}" for test in sorted((listed & set(outcomes)) - failed)
    ]
    share = 1 - len(failed) / len(outcomes)
    if share < REQUIRED_SHARE:
        problems.append(f"fewer than {REQUIRED_SHARE:.1%} passed")
    print(*problems, sep="\n")
    print(f"{share:.3%} of {len(outcomes)} pass, with {len(failed & listed)} listed exceptions")
    print(f"upstream: {len(outcomes) - len(failed)} passed, {len(problems)} failed")
    return bool(problems)


sys.exit(main())
