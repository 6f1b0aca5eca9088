"""The BLASSHIM* variables. A bad value gives one message on stderr and the safe default."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar

T = TypeVar("T")

_MODES = {
    **dict.fromkeys(("0", "off", "false", "no"), "off"),
    **dict.fromkeys(("1", "on", "true", "yes"), "on"),
    "force": "force",
}
_LEVELS = {"debug": 10, "info": 20, "warning": 30, "warn": 30, "error": 40, "critical": 50}
_LEVELS |= {word: {"off": 50, "on": 20}[mode] for word, mode in _MODES.items() if mode != "force"}
_reported: set[tuple[str, str]] = set()


def _read(variable: str, parse: Callable[[str], T], default: T, valid: str) -> T:
    typed = os.environ.get(variable, "")
    if not typed.strip():
        return default
    try:
        return parse(typed.strip().lower())
    except (KeyError, OverflowError, ValueError):
        if (variable, typed) not in _reported:
            _reported.add((variable, typed))
            complain(f"ignoring {variable}={typed!r}: use {valid}")
        return default


def tell(text: str) -> None:
    """On stderr. A program that has none, or has closed it, goes on undisturbed."""
    with suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(f"{text}\n")


def complain(message: str) -> None:
    tell(f"blasshim: {message}")


@cache
def mode() -> str:
    """One of "off", "on" and "force". A mistyped value may have meant off, so it is off."""
    default = "off" if os.environ.get("BLASSHIM", "").strip() else "on"
    return _read("BLASSHIM", _MODES.__getitem__, default, "0, 1 or force; staying off")


@cache
def log_level() -> int | None:
    return _read("BLASSHIM_LOG", _LEVELS.__getitem__, None, "debug, info, warning, error or off")


@cache
def device_index() -> int:
    def parse(text: str) -> int:
        if int(text) < 0:
            raise ValueError(text)
        return int(text)

    return _read("BLASSHIM_DEVICE", parse, 0, "a GPU's index, such as 0 or 1")


def memory_limit(total: int) -> int:
    """The cap in bytes, on a card of `total` bytes."""

    def parse(text: str) -> int:
        match = re.fullmatch(r"([\d.]+)\s*(?:(%)|([kmgt])(ib?|b)?|b)", text)
        if not match or not float(match[1]):
            raise ValueError(text)
        number, percent, prefix, suffix = match.groups()
        base = 1000 if suffix == "b" else 1024
        unit = total / 100 if percent else base ** "bkmgt".index(prefix or "b")
        return min(total, int(float(number) * unit))

    return _read("BLASSHIM_MEMORY", parse, total // 2, "a share or a size, such as 50% or 8GiB")


def report_bad_values() -> None:
    """Of the variables that are otherwise read only once they matter."""
    log_level()
    device_index()
    memory_limit(1)


def calibration_file() -> str | None:
    return os.path.expanduser(os.environ.get("BLASSHIM_CALIBRATION", "").strip()) or None


def crossovers(operations: frozenset[str]) -> dict[str, float]:
    """Sizes by operation. An operation that is off has an infinite one."""

    def parse(text: str) -> dict[str, float]:
        sizes = {}
        for entry in re.sub(r"\s*[=:]\s*", "=", re.sub("[,;]", " ", text)).split():
            op, size = entry.split("=")
            sizes[op] = float("inf" if _MODES.get(size) == "off" and size != "0" else size)
            if op not in operations or not sizes[op] >= 0:
                raise ValueError(entry)
        return sizes

    valid = f"entries such as matmul=1000,svd=off, for {', '.join(sorted(operations))}"
    return _read("BLASSHIM_CROSSOVER", parse, {}, valid)
