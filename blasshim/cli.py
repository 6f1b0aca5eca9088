"""The `blasshim` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from blasshim import api, settings

_RUN_USAGE = "blasshim run [options] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"
_RUN_OPTIONS_WITH_VALUES = ("--profile-json", "--what-if")


def _run(options: argparse.Namespace) -> int:
    from blasshim.running import launch
    from blasshim.running.plan import Plan

    what_if, json_file = options.what_if, options.profile_json
    if what_if is not None:
        what_if = launch.checked_calibration(what_if)
    if json_file is not None:
        json_file = launch.checked_output(json_file, what_if)
    if not options.program:
        raise ValueError(f"name a program to run: {_RUN_USAGE}")
    launch.launch(Plan(options.profile, json_file, what_if, options.verify), options.program)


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
    run = commands.add_parser(
        "run",
        help="run a program as python would, with blasshim on",
        usage=_RUN_USAGE,
        description="Run a program as python would, with blasshim on. Reports go to stderr.",
        allow_abbrev=False,
    )
    run.add_argument("--profile", action="store_true", help="show what ran where, and why")
    run.add_argument("--profile-json", metavar="FILE", help="save the profile and the reports")
    either = run.add_mutually_exclusive_group()
    either.add_argument(
        "--what-if",
        metavar="h100|FILE",
        help="stay on the CPU, and predict the run's time with an H100 or a calibration file's GPU",
    )
    either.add_argument(
        "--verify", action="store_true", help="compare each offloaded call with the CPU's result"
    )
    run.set_defaults(command=_run)
    calibrate = commands.add_parser("calibrate", help="measure this machine's crossovers")
    calibrate.add_argument("--json", action="store_true", help="print the data as JSON")
    calibrate.add_argument("--plot", metavar="FILE", help="draw the CPU's and the GPU's curves")
    calibrate.add_argument("--seconds", type=float, default=50, help="time to measure for (50)")
    calibrate.set_defaults(command=_calibrate)
    doctor = commands.add_parser("doctor", help="show what works here, and test the GPU")
    doctor.add_argument("--json", action="store_true", help="print the report as JSON")
    doctor.set_defaults(command=_doctor)
    return parser


def _program_start(arguments: Sequence[str]) -> int:
    """Where the part for `python` begins. argparse would take options and `--` out of it."""
    position = 1 if arguments and arguments[0] == "run" else len(arguments)
    while position < len(arguments):
        word = arguments[position]
        if not word.startswith("-") or word in ("-", "--") or word.startswith(("-m", "-c")):
            break
        position += 2 if word in _RUN_OPTIONS_WITH_VALUES else 1
    return position


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    start = _program_start(arguments)
    options = _parser().parse_args(arguments[:start])
    options.program = arguments[start:]
    try:
        return int(options.command(options))
    except (OSError, RuntimeError, ValueError) as error:
        settings.complain(str(error))
        return 1
