"""What ran where, and why."""

from collections.abc import Iterator
from contextlib import contextmanager

from blasshim import _gate
from blasshim.report.tables import byte_count, duration, text_table
from blasshim.routing.record import Record, listeners


class Profile:
    """`calls` has a record for each call past the size gate, from every thread."""

    def __init__(self) -> None:
        self.calls: list[Record] = []

    def __str__(self) -> str:
        if not self.calls:
            return "No call was large enough to be considered for the GPU."
        groups: dict[tuple[str, ...], list[Record]] = {}
        for call in self.calls:
            groups.setdefault(
                (call.op, call.operands, call.dtype, call.route, call.reason), []
            ).append(call)
        rows = (
            (
                *key[:4],
                str(len(calls)),
                duration(sum(call.seconds for call in calls)),
                byte_count(sum(call.uploaded for call in calls)),
                byte_count(sum(call.downloaded for call in calls)),
                key[4],
            )
            for key, calls in groups.items()
        )
        figures = ("calls", "time", "up", "down")
        return text_table(("op", "shapes", "dtype", "route", *figures, "reason"), rows, figures)


@contextmanager
def profile() -> Iterator[Profile]:
    """Record the calls made while the block runs."""
    result = Profile()
    listener = result.calls.append
    listeners.append(listener)
    _gate.wake()
    try:
        yield result
    finally:
        listeners.remove(listener)
