"""Times a call, and tells the log and the listeners what became of it."""

import threading
from collections.abc import Callable
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

from blasshim import settings
from blasshim.hooks import caller
from blasshim.hooks.registry import Hook
from blasshim.log import DEBUG, logger
from blasshim.ops.execution import Outcome
from blasshim.routing import machine, model, store
from blasshim.routing.calibration import Load
from blasshim.routing.record import Record, listeners


class _Published(threading.local):
    count = 0


_published = _Published()


class Recorder:
    """Exists only while someone listens, so its look-ups cost other programs nothing."""

    def __init__(self, hook: Hook, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._hook = hook
        self._values = [*args, *(value for name, value in kwargs.items() if name != "out")]
        self._earlier, self._started = _published.count, perf_counter()

    def ran_on_cpu(self, reason: str, amend: Callable[[Record], Record] | None) -> None:
        if _published.count == self._earlier:  # else its inner calls tell the story
            call = self._record("cpu", reason)
            _publish(amend(call) if amend else call)

    def ran_on_gpu(self, reason: str, outcome: Outcome, load: Load, threads: int | None) -> None:
        call = self._record("gpu", reason)
        on_cpu, _ = model.current().seconds(load, threads or machine.blas_threads())
        call = call._replace(uploaded=outcome.uploaded, downloaded=outcome.downloaded)
        _publish(call._replace(saved=on_cpu - call.seconds))

    def _record(self, route: str, reason: str) -> Record:
        hook, seconds = self._hook, perf_counter() - self._started
        firsts = (value[0] if type(value) is tuple and value else value for value in self._values)
        arrays = [value for value in firsts if isinstance(value, np.ndarray) and value.ndim]
        dtype = max(arrays, key=lambda array: array.size).dtype.name if arrays else ""
        shapes = tuple(array.shape for array in arrays)
        return Record(
            hook.op, hook.label, shapes, dtype, route, reason, seconds, source=caller.source()
        )


@cache
def _log_setup() -> None:
    facts = {"mode": settings.mode(), **machine.description()}
    facts |= {"BLAS threads": str(machine.blas_threads()), "calibration file": str(store.path())}
    for name, value in facts.items():
        logger().debug("%s: %s", name, value)


def _publish(call: Record) -> None:
    _published.count += 1
    line = "%s(%s) %s ran on the %s in %.3g ms: %s"
    facts: list[Any] = [call.function, call.operands, call.dtype, call.route.upper()]
    facts += [call.seconds * 1e3, call.reason]
    if logger().isEnabledFor(DEBUG):
        _log_setup()
        line += " [%s:%d, %d bytes up, %d down]"
        facts += [*call.source[:2], call.uploaded, call.downloaded]
    logger().info(line, *facts)
    for listener in listeners[:]:
        listener(call)
