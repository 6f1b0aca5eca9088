"""What the command asks of the interpreter that runs the program."""

from typing import NamedTuple


class Plan(NamedTuple):
    profile: bool
    json_file: str | None
    what_if: str | None
    """A calibration file."""
    verify: bool
