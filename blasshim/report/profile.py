"""What ran where, and why."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from blasshim import _gate
from blasshim.routing.record import Record, listeners


class Profile:
    """`calls` has a record for each call past the size gate, from every thread."""

    def __init__(self) -> None:
        self.calls: list[Record] = []

    def __str__(self) -> str:
        from blasshim.report.summary import FIGURES, NO_CALLS, Totals, total
        from blasshim.report.tables import Table, page_text

        groups: dict[tuple[str, ...], list[Totals]] = {}
        for call in self.calls:
            key = (call.op, call.operands, call.dtype, call.route, call.reason)
            groups.setdefault(key, []).append(Totals.of(call))
        rows = [(*key[:-1], *total(calls).cells(), key[-1]) for key, calls in groups.items()]
        header = ("op", "shapes", "dtype", "route", *FIGURES, "reason")
        return page_text(Table(header, rows, FIGURES) if rows else NO_CALLS)


@contextmanager
def listening(listener: Callable[[Record], None]) -> Iterator[None]:
    listeners.append(listener)
    _gate.wake()
    try:
        yield
    finally:
        listeners.remove(listener)


@contextmanager
def profile() -> Iterator[Profile]:
    """Record the calls made while the block runs."""
    result = Profile()
    with listening(result.calls.append):
        yield result
