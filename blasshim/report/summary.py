"""Totals of any number of calls, by operation and by source line, in bounded memory."""

import os
import re
import sys
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

from blasshim.report.tables import Table, byte_count, counted, duration, page_html, page_text
from blasshim.routing.record import Record, Source

NO_CALLS = "No call was large enough to be considered for the GPU."
FIGURES = ("calls", "time", "moved", "est. saved")
MOST_ROWS = 1000
_MOST_LINES_SHOWN = 20
_OTHER_LINES, _OTHER_REASONS = Source("(other lines)"), "(other reasons)"

# Shared by all reports, which keeps them picklable and a forked child free of a held lock.
_lock = threading.RLock()


def lock() -> "threading.RLock":
    return _lock


class Totals(NamedTuple):
    calls: int = 0
    seconds: float = 0.0
    uploaded: int = 0
    downloaded: int = 0
    estimated_seconds_saved: float = 0.0

    @staticmethod
    def of(call: Record) -> "Totals":
        return Totals(1, call.seconds, call.uploaded, call.downloaded, call.saved)

    def cells(self) -> tuple[str, ...]:
        """One for each of FIGURES."""
        moved, saved = self.uploaded + self.downloaded, self.estimated_seconds_saved
        return (
            f"{self.calls:,}",
            duration(self.seconds),
            byte_count(moved) if moved else "-",
            duration(saved) if saved else "-",
        )


def total(parts: Iterable[Totals]) -> Totals:
    return Totals(*map(sum, zip(*parts)))


class _Key(NamedTuple):
    op: str
    route: str
    reason: str
    source: Source | None = None


_Rows = dict[_Key, Totals]


def _kind_of(reason: str) -> str:
    """The reason without the figures that change from call to call."""
    return re.sub(r"\d[\d.,]* (?=[KMG]iB)", "N ", reason.partition(": predicted ")[0])


def _count(rows: _Rows, key: _Key, more: Totals) -> None:
    """Beyond MOST_ROWS, there is one more row at most for each operation and route."""
    if key not in rows and len(rows) >= MOST_ROWS:
        key = key._replace(reason=_OTHER_REASONS, source=key.source and _OTHER_LINES)
    rows[key] = total((rows.get(key, Totals()), more))


def _slowest_first(rows: _Rows) -> list[tuple[_Key, Totals]]:
    with lock():
        return sorted(rows.items(), key=lambda row: -row[1].seconds)


def _cells(key: _Key, totals: Totals) -> tuple[str, ...]:
    return key.op, key.route, *totals.cells(), key.reason


def place(source: Source) -> str:
    """The file with its folder, unless that is the one of the running program."""
    folder, name = os.path.split(source.file)
    shown = name if folder in sys.path[:1] else os.path.join(os.path.basename(folder), name)
    return f"{shown}:{source.line}" if source.line else shown


class Summary:
    """`add` suits `record.listeners`. A summary can be pickled, and merged into another."""

    def __init__(self) -> None:
        self._by_operation: _Rows = {}
        self._by_line: _Rows = {}

    def add(self, call: Record) -> None:
        key, totals = _Key(call.op, call.route, _kind_of(call.reason)), Totals.of(call)
        with lock():
            _count(self._by_operation, key, totals)
            _count(self._by_line, key._replace(source=call.source), totals)

    def merge(self, other: "Summary") -> None:
        with lock():
            for name, rows in other.__getstate__().items():
                for key, totals in rows.items():
                    _count(getattr(self, name), key, totals)

    def __getstate__(self) -> dict[str, _Rows]:
        """A copy, since other threads may go on adding."""
        with lock():
            return {name: dict(rows) for name, rows in vars(self).items()}

    def totals(self, route: str | None = None) -> Totals:
        """Of all calls, or of those on one route."""
        rows = _slowest_first(self._by_operation)
        return total(totals for key, totals in rows if route in (None, key.route))

    def as_data(self) -> dict[str, Any]:
        def flat(key: _Key, totals: Totals) -> dict[str, Any]:
            where = key.source._asdict() if key.source else {}
            return where | dict(zip(key._fields, key[:-1])) | totals._asdict()

        return {
            "by_operation": [flat(*row) for row in _slowest_first(self._by_operation)],
            "by_line": [flat(*row) for row in _slowest_first(self._by_line)],
        }

    def tables(self) -> list[Table]:
        lines: dict[Source, list[tuple[_Key, Totals]]] = {}
        for key, totals in _slowest_first(self._by_line):
            lines.setdefault(key.source or _OTHER_LINES, []).append((key, totals))
        ranked = sorted(lines, key=lambda source: -sum(row[1].seconds for row in lines[source]))
        by_line: list[tuple[str, ...] | str] = []
        for source in ranked[:_MOST_LINES_SHOWN]:
            by_line.append(f"{place(source)}  {source.text}".rstrip())
            by_line += (_cells(*row) for row in lines[source])
        if hidden := len(ranked[_MOST_LINES_SHOWN:]):
            by_line.append(f"and {counted(hidden, 'quicker line')}")
        by_operation = [_cells(*row) for row in _slowest_first(self._by_operation)]
        header = ("op", "route", *FIGURES, "reason")
        return [
            Table(header, by_operation, FIGURES, "By operation"),
            Table(header, by_line, FIGURES, "By line"),
        ]

    def page(self) -> list[Table | str]:
        every, on_gpu = self.totals(), self.totals("gpu")
        if not every.calls:
            return [NO_CALLS]
        verdict = f"{on_gpu.calls:,} of {counted(every.calls, 'large call')} ran on the GPU."
        if on_gpu.calls:
            saved = on_gpu.estimated_seconds_saved
            verdict += (
                f" That {'saved' if saved >= 0 else 'lost'} an estimated {duration(abs(saved))}:"
                " the CPU's predicted time against the measured one, start-up included."
            )
        return [*self.tables(), verdict]

    def __str__(self) -> str:
        return page_text(*self.page())

    def _repr_html_(self) -> str:
        return page_html(*self.page())


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
