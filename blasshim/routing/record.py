"""The record of one call past the size gate, and who is listening for it."""

from collections.abc import Callable
from typing import NamedTuple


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

    @property
    def operands(self) -> str:
        return ", ".join("x".join(map(str, shape)) for shape in self.shapes)


listeners: list[Callable[[Record], None]] = []
