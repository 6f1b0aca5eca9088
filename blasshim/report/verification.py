"""The largest difference between the GPU's and the CPU's results, for each operation."""

from collections import Counter
from math import inf
from typing import Any, NamedTuple

from blasshim.report.summary import lock, place
from blasshim.report.tables import Table, counted
from blasshim.routing.record import Source

_NOTHING = "No call ran on the GPU, so none was verified. `--profile` shows why."
_LEGEND = (
    "Differences are relative to a result's largest entry. Rounding gives about 1e-16 in double and"
    " 1e-7 in single precision, times the problem's size or condition number."
)


class Finding(NamedTuple):
    difference: float
    """Infinite if the results cannot be compared."""
    measure: str
    source: Source


class Verification:
    def __init__(self) -> None:
        self._calls = Counter[tuple[str, str]]()
        self._worst: dict[tuple[str, str], Finding] = {}

    def add(self, op: str, dtype: str, finding: Finding) -> None:
        with lock():
            self._calls[op, dtype] += 1
            self._worst[op, dtype] = max(finding, self._worst.get((op, dtype), finding))

    def _rows(self) -> list[tuple[str, str, int, Finding]]:
        with lock():
            return [(*key, self._calls[key], worst) for key, worst in sorted(self._worst.items())]

    def as_data(self) -> dict[str, Any]:
        rows = [
            {"op": op, "dtype": dtype, "calls": calls, "measure": worst.measure}
            | {"difference": None if worst.difference == inf else worst.difference}
            | worst.source._asdict()
            for op, dtype, calls, worst in self._rows()
        ]
        return {"verified": rows}

    def page(self) -> list[Table | str]:
        rows = [
            (op, dtype, f"{calls:,}", f"{worst.difference:.1e}", place(worst.source), worst.measure)
            for op, dtype, calls, worst in self._rows()
        ]
        header = ("op", "dtype", "calls", "difference", "largest at", "measured by")
        title = f"GPU against CPU, in {counted(self._calls.total(), 'call')}"
        return [Table(header, rows, header[2:4], title), _LEGEND] if rows else [_NOTHING]
