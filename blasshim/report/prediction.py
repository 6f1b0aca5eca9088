"""What `--what-if` expects of the whole run with a GPU."""

import json
from pathlib import Path
from typing import Any

from blasshim.report.summary import NO_CALLS, Summary
from blasshim.report.tables import Table, counted, duration
from blasshim.routing.record import Record

MARK = "with a GPU it would be offloaded: "
"""Starts the reason of a call that ran on the CPU only because the GPU is imagined."""

_LEGEND = (
    "Routes are those that the calls would take, and times were measured on this CPU. Not"
    " modelled: calls that the GPU's checks or memory would refuse, results that stay on the GPU,"
    " overlapping threads, child processes, and a machine's first run."
)


class Prediction:
    def __init__(self, calibration_file: str, summary: Summary) -> None:
        self.calibration_file, self._summary = calibration_file, summary
        machine = json.loads(Path(calibration_file).read_bytes())["machine"]
        self._gpu, self._start_seconds = str(dict(machine).get("gpu") or "that GPU"), 0.0

    def note_start(self) -> None:
        from blasshim.routing.costs import START_SECONDS

        self._start_seconds = START_SECONDS

    def add(self, call: Record) -> None:
        if call.reason.startswith(MARK):
            call = call._replace(route="gpu", reason=call.reason.removeprefix(MARK))
        self._summary.add(call)

    def _predicted(self, seconds: float) -> float:
        """Calls in several threads may add up to more than the run, and then shrink alike."""
        offloaded = self._summary.totals("gpu")
        overlap = max(1, offloaded.seconds / seconds)
        return seconds - offloaded.estimated_seconds_saved / overlap + self._start_seconds

    def as_data(self, seconds: float) -> dict[str, Any]:
        return {
            "predicted_seconds": self._predicted(seconds),
            "predicted_start_seconds": self._start_seconds,
            "predicted_for": self._gpu,
        }

    def page(self, seconds: float) -> list[Table | str]:
        calls, offloaded = self._summary.totals().calls, self._summary.totals("gpu").calls
        verdict = f"This run took {duration(seconds)}. With {self._gpu}, "
        if self._start_seconds:
            predicted = self._predicted(seconds)
            ratio = max(seconds / predicted, predicted / seconds)
            verdict += (
                f"it would take an estimated {duration(predicted)} ({ratio:.1f}x"
                f" {'faster' if predicted < seconds else 'slower'}), of which"
                f" {duration(self._start_seconds)} is start-up. {offloaded:,} of"
                f" {counted(calls, 'large call')} would run on the GPU."
            )
        else:
            verdict += "it would take as long: no call would run on the GPU."
        return [*self._summary.tables(), _LEGEND, verdict] if calls else [NO_CALLS, verdict]
