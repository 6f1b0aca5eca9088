"""The record of one call past the size gate, and who is listening for it."""

from collections.abc import Callable
from typing import NamedTuple

from blasshim import log


class Source(NamedTuple):
    """The line of the program that a call came from."""

    file: str
    line: int = 0
    text: str = ""


NO_SOURCE = Source("(no Python caller)")


class Record(NamedTuple):
    op: str
    function: str
    shapes: tuple[tuple[int, ...], ...]
    dtype: str
    route: str
    """Either "gpu" or "cpu"."""
    reason: str
    seconds: float
    uploaded: int = 0
    downloaded: int = 0
    saved: float = 0.0
    """Seconds, estimated: one side's time is measured, and the other's predicted."""
    source: Source = NO_SOURCE

    @property
    def operands(self) -> str:
        return ", ".join("x".join(map(str, shape)) for shape in self.shapes)


listeners: list[Callable[[Record], None]] = []


def is_wanted() -> bool:
    """By a listener or by the log."""
    return bool(listeners) or log.logger().isEnabledFor(log.INFO)
