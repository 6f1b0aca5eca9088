"""Finds the user's own line behind a call."""

import linecache
import os
import sys
from functools import lru_cache
from types import FrameType

from blasshim.routing.record import NO_SOURCE, Source

_USER, _PACKAGE, _PLUMBING, _OURS = range(4)
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


@lru_cache(maxsize=1024)
def _distance(file: str, is_main: bool) -> int:
    """How far a file is from the user's own code."""
    if file.startswith(_OUR_FOLDER):
        return _OURS
    if file.startswith("<") and not is_main:  # frozen or generated, unlike `-c` and prompts
        return _PLUMBING
    installed = file.replace("/dist-packages/", "/site-packages/").partition("/site-packages/")[2]
    if installed:
        return _PLUMBING if installed.startswith(("numpy/", "scipy/")) else _PACKAGE
    is_command = os.path.dirname(file) == os.path.dirname(sys.executable)
    return _PLUMBING if is_command or file.startswith(_STANDARD_LIBRARY) else _USER


def source() -> Source:
    """The innermost line of the user's own. Failing that, of the package that made the call."""
    frame: FrameType | None = sys._getframe()
    nearest, least = None, _OURS
    while frame is not None and least != _USER:
        is_main = frame.f_globals.get("__name__") == "__main__"
        if (distance := _distance(frame.f_code.co_filename, is_main)) < least:
            nearest, least = frame, distance
        frame = frame.f_back
    if nearest is None:
        return NO_SOURCE
    file, line = nearest.f_code.co_filename, nearest.f_lineno or 0
    return Source(file, line, linecache.getline(file, line, nearest.f_globals).strip())
