"""The table of hooks, and the check that each hook point is as expected."""

import re
import sys
from collections.abc import Callable
from functools import partial
from math import inf
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from blasshim import _gate
from blasshim.hooks.call import Call
from blasshim.ops.job import Job

if TYPE_CHECKING:
    from blasshim.routing.examples import Maker

Reader = Callable[..., Job | Call]
"""Takes the hooked function's arguments, and describes the call or raises Decline."""
Example = Callable[["Maker"], tuple[Any, ...]]
R = TypeVar("R", bound=Reader)


class Gate(NamedTuple):
    measure: str
    threshold: int
    """Below this size the fastest GPU loses to one CPU thread."""
    threaded: float
    """From about this size on, the CPU's call wakes the BLAS's threads."""


MATRIX = Gate("elements", 128 * 128, 128 * 128)
PRODUCT = Gate("products", 1 << 22, 1 << 20)
CONTRACTION = Gate("chain", 1 << 22, inf)
SUBSTITUTION = Gate("chain", 1 << 19, 1 << 19)
TRANSFORM = Gate("points", 1 << 14, inf)

ROUTINE_DTYPES = dict(zip("sdcz", map(np.dtype, "fdFD")))


class Hook(NamedTuple):
    name: str
    label: str
    """The public functions that it catches, if its name is a private one."""
    op: str
    read: Reader
    target: Any
    example: Example | None
    """Arguments to time it with. Hooks without share the timings of those with."""
    problem: str | None
    """Why it is not installed."""

    @property
    def library(self) -> str:
        return self.name.partition(".")[0]

    def for_dtype(self, dtype: np.dtype) -> "Hook":
        """LAPACK has a routine for each dtype, and the example is on that for float64."""
        prefix = next(prefix for prefix, its in ROUTINE_DTYPES.items() if its == dtype)
        return hooks[self.name.replace(".lapack.d", f".lapack.{prefix}")]

    def describe(self, *args: Any, **kwargs: Any) -> Call:
        described = self.read(*args, **kwargs)
        return described if isinstance(described, Call) else Call(described)


hooks: dict[str, Hook] = {}


def _find(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(sys.modules.get(module) or _find(module), attribute) if module else None


def _parameters(function: Any) -> dict[str, Any] | None:
    """The positional parameters with their defaults, if they can be told."""
    if type(function).__name__ == "fortran":
        listed = function.__doc__.partition("(")[2].partition(")")[0]
        return dict.fromkeys(re.findall(r"\w+", listed), ...)
    if isinstance(function, MethodType):
        return dict(list((_parameters(function.__func__) or {}).items())[1:])
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if not isinstance(function, FunctionType):
        return None
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(names), reversed(function.__defaults__ or ())))
    return {name: defaults.get(name, ...) for name in names}


def _check_signature(target: Any, read: Reader) -> None:
    """A reader may know fewer parameters than its target: a call that uses others is declined."""
    theirs, ours = _parameters(target), _parameters(read)
    if theirs is None or ours is None:
        return
    for (name, default), (our_name, our_default) in zip(theirs.items(), ours.items()):
        is_plain = isinstance(default, int | str | tuple) and our_default is not ...
        if name != our_name or (is_plain and default != our_default):
            raise TypeError(f"its parameter {name} is not as expected")


def _handle(name: str, *call: Any) -> Any:
    # Loaded at the first large call, so that a program without one pays nothing for it.
    from blasshim.hooks.handler import handle

    return handle(hooks[name], *call)


def hook(
    name: str, op: str, gate: Gate = MATRIX, example: Example | None = None, label: str = ""
) -> Callable[[R], R]:
    """Put a gate into the function `name`, and pass its large calls to the decorated reader."""

    def install(read: R) -> R:
        target = problem = None
        try:
            target = _find(name)
            _check_signature(target, read)
            _gate.attach(target, partial(_handle, name), np.ndarray, *gate)
        except (AttributeError, TypeError) as error:
            problem = str(error)
        hooks[name] = Hook(name, label or name, op, read, target, example, problem)
        return read

    return install
