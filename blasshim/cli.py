"""The `blasshim` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from blasshim import api, settings


def _calibrate(options: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    if options.plot and find_spec("matplotlib") is None:
        raise RuntimeError(f"--plot needs matplotlib: {sys.executable} -m pip install matplotlib")
    if options.plot and not Path(options.plot).parent.is_dir():
        raise RuntimeError(f"--plot: there is no folder {Path(options.plot).parent}")
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Timing the CPU and the GPU", total=1)
        result = api.calibrate(options.seconds, lambda share: bar.update(task, completed=share))
    print(json.dumps(result.as_data(), indent=1) if options.json else result)
    if options.plot:
        result.plot(options.plot)
    return 0


def _doctor(options: argparse.Namespace) -> int:
    from blasshim.report import doctor

    report = doctor.diagnose()
    print(json.dumps(report, indent=1) if options.json else doctor.as_text(report))
    return int(report.get("self_test", "passed") != "passed")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "blasshim", description="Run NumPy's and SciPy's large calls on the GPU."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    calibrate = commands.add_parser("calibrate", help="measure this machine's crossovers")
    calibrate.add_argument("--json", action="store_true", help="print the data as JSON")
    calibrate.add_argument("--plot", metavar="FILE", help="draw the CPU's and the GPU's curves")
    calibrate.add_argument("--seconds", type=float, default=40, help="time to measure for (40)")
    calibrate.set_defaults(command=_calibrate)
    doctor = commands.add_parser("doctor", help="show what works here, and test the GPU")
    doctor.add_argument("--json", action="store_true", help="print the report as JSON")
    doctor.set_defaults(command=_doctor)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return int(options.command(options))
    except (OSError, RuntimeError, ValueError) as error:
        settings.complain(str(error))
        return 1
