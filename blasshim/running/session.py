"""Observes the program from inside its process, and reports when it ends."""

import atexit
import json
import os
import sys
from contextlib import redirect_stderr
from pathlib import Path
from time import perf_counter
from typing import Any

from blasshim import settings
from blasshim.hooks.imports import after_import
from blasshim.report.prediction import Prediction
from blasshim.report.summary import Summary
from blasshim.report.tables import Table, page_text
from blasshim.report.verification import Verification
from blasshim.routing.record import listeners
from blasshim.running.plan import Plan

FORMAT = 1
_OFF = "blasshim was off, so it saw no call. To turn it on, run: unset BLASSHIM"


def begin(plan: Plan) -> None:
    """What needs NumPy waits for the program to import it."""
    summary, verification = Summary(), Verification()
    prediction = Prediction(plan.what_if, summary) if plan.what_if else None
    if prediction:
        listeners.append(prediction.add)
        after_import("blasshim.device.startup", lambda: _pretend(prediction))
        after_import("blasshim.hooks.handler", lambda: _simulate(prediction))
        # In place of `inheritance`, through which spawned workers would use a real GPU.
        after_import("multiprocessing.process", lambda: None)
    elif plan.profile or plan.json_file:
        listeners.append(summary.add)
    if plan.verify:
        after_import("blasshim.hooks.handler", lambda: _verify(verification))
    process, started = os.getpid(), perf_counter()

    # Registered first, it runs last: after the program's threads and its own exit functions.
    # It must import nothing, which could make Python forget to exit by SIGINT after Ctrl-C.
    @atexit.register
    def report() -> None:
        if os.getpid() != process:
            return
        seconds = perf_counter() - started
        data = {"format": FORMAT, "seconds": seconds, **summary.as_data()}
        page: list[Table | str] = []
        if prediction:
            data |= prediction.as_data(seconds)
            page += prediction.page(seconds)
        elif plan.profile:
            page += summary.page()
        if plan.verify:
            data |= verification.as_data()
            page += verification.page()
        with redirect_stderr(sys.__stderr__):
            _deliver(plan, data, page)


def _deliver(plan: Plan, data: dict[str, Any], page: list[Table | str]) -> None:
    if plan.json_file:
        try:
            Path(plan.json_file).write_text(json.dumps(data, indent=1) + "\n")
        except OSError as error:
            settings.complain(f"--profile-json cannot write {plan.json_file}: {error.strerror}")
    if any(plan) and settings.mode() == "off":
        settings.complain(_OFF)
    elif page:
        settings.tell(f"\n{page_text(*page)}")


def _pretend(prediction: Prediction) -> None:
    from blasshim.running import absent_card

    absent_card.install(prediction.note_start)


def _simulate(prediction: Prediction) -> None:
    from blasshim.running import simulation

    simulation.install(prediction.calibration_file)


def _verify(verification: Verification) -> None:
    from blasshim.running import verifying

    verifying.install(verification)
