"""Takes a call from the gate to its route, and records what became of it."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from blasshim._gate import Fallback
from blasshim.device import startup
from blasshim.device.transfer import copy_on_host
from blasshim.hooks import caller
from blasshim.hooks.call import Call
from blasshim.hooks.registry import Hook
from blasshim.hooks.rehearsal import rehearse
from blasshim.log import logger
from blasshim.ops.execution import Outcome, Reuse
from blasshim.routing import decision, forcing, machine, model, record, recovery

_NOT_OURS = Fallback()
_NO_GPU = Fallback(decision.LONGEST_SNOOZE, exclusive=True)


class _Published(threading.local):
    count = 0


_published = _Published()

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def handle(
    hook: Hook, args: tuple[Any, ...], kwargs: dict[str, Any], is_large: bool
) -> Fallback | Callable[[], Any]:
    """A Fallback for the CPU, or a callable that gives the GPU's result and warning."""
    if not is_large and forcing.forced_route() != "gpu":
        return _NOT_OURS
    is_recorded = bool(record.listeners) or logger().isEnabledFor(logging.INFO)
    if not is_recorded and startup.failure():
        return _NO_GPU
    started, load, snooze = perf_counter(), None, 0

    earlier = _published.count

    def report(reason: str) -> None:
        if _published.count == earlier:  # else its inner calls tell the story
            _publish(_record(hook, (args, kwargs), "cpu", reason, perf_counter() - started))

    try:
        call = hook.describe(*args, **kwargs)
        load = decision.load_of(call.job, hook.library)
        route = decision.choose(hook.op, call.job, load, call.threads)
        reason, snooze = route.reason, route.snooze
        if route.is_gpu:
            snooze = decision.note_attempt(call.job, load)
            finish, outcome = _on_gpu(hook, call, (args, kwargs), route.reuse)
            decision.note_success(load)
            if is_recorded:
                entry = _record(hook, (args, kwargs), "gpu", reason, perf_counter() - started)
                on_cpu, _ = model.current().seconds(load, call.threads or machine.blas_threads())
                _publish(
                    entry._replace(
                        uploaded=outcome.uploaded,
                        downloaded=outcome.downloaded,
                        saved=on_cpu - entry.seconds,
                    )
                )
            return finish
    except Exception as error:
        reason = recovery.describe(error)
    if is_recorded or forcing.is_forced_anywhere():
        snooze = 0
    # A call that no reader understood may still make inner calls that one does.
    exclusive = load is not None
    return Fallback(snooze, exclusive, partial(report, reason) if is_recorded else None)


def _on_gpu(
    hook: Hook, call: Call, arguments: Arguments, reuse: Reuse
) -> tuple[Callable[[], Any], Outcome]:
    rehearsal = rehearse(hook.target, *(call.rehearsal or arguments))
    if call.adjust is None:
        rehearsal.require_alike(call.job)
    outcome = recovery.run(rehearsal.dress(call.job), reuse)
    leaves, lanes = rehearsal.template.leaves, startup.start().lanes
    values = list(call.adjust(leaves, *outcome.arrays) if call.adjust else outcome.arrays)
    notice = call.notice(*outcome.arrays) if call.notice else None
    homes = [rehearsal.destination(*pair) for pair in enumerate(values[: len(leaves)])]
    homes[0] = homes[0] if call.out is None else call.out

    def finish() -> Any:
        # Nothing of the caller's has been written until here, and nothing falls back from here.
        rehearsal.spoil()
        for position, home in enumerate(homes):
            if home is not None:
                copy_on_host(lanes, home, values[position])
                values[position] = home
        if notice is not None:
            notice()
        return rehearsal.assemble(values)

    return finish, outcome


def _record(
    hook: Hook, arguments: Arguments, route: str, reason: str, seconds: float
) -> record.Record:
    values = [*arguments[0], *(value for name, value in arguments[1].items() if name != "out")]
    firsts = (value[0] if type(value) is tuple and value else value for value in values)
    arrays = [value for value in firsts if isinstance(value, np.ndarray) and value.ndim]
    dtype = max(arrays, key=lambda array: array.size).dtype.name if arrays else ""
    shapes = tuple(array.shape for array in arrays)
    return record.Record(
        hook.op, hook.label, shapes, dtype, route, reason, seconds, source=caller.source()
    )


def _publish(entry: record.Record) -> None:
    _published.count += 1
    line = "%s(%s) %s ran on the %s in %.3g ms: %s"
    facts = (entry.function, entry.operands, entry.dtype, entry.route.upper())
    logger().info(line, *facts, entry.seconds * 1e3, entry.reason)
    for listener in record.listeners[:]:
        listener(entry)
