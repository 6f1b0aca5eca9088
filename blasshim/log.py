"""The `blasshim` logger. It loads at first use, since `logging` is slow to import."""

from functools import cache
from typing import TYPE_CHECKING

from blasshim import settings

if TYPE_CHECKING:
    from logging import Logger

DEBUG, INFO = 10, 20


@cache
def logger() -> "Logger":
    import logging

    result = logging.getLogger("blasshim")
    level = settings.log_level()
    if level is not None:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("blasshim: %(message)s"))
        result.addHandler(handler)
        result.setLevel(level)
        result.propagate = False
    return result
