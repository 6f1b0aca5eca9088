"""Takes a call from the gate to its route, and records what became of it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from blasshim._gate import Fallback
from blasshim.device import startup
from blasshim.device.transfer import copy_on_host
from blasshim.hooks.call import Call, Unrelated
from blasshim.hooks.recorder import Recorder
from blasshim.hooks.registry import Hook
from blasshim.hooks.rehearsal import rehearse
from blasshim.log import logger
from blasshim.ops.execution import Outcome, Reuse
from blasshim.ops.job import Decline, Job
from blasshim.routing import decision, forcing, record, recovery, snoozing
from blasshim.routing.calibration import Load
from blasshim.routing.record import Record

_NOT_OURS = Fallback()
_NO_GPU = Fallback(*snoozing.LONGEST_AND_BROAD, exclusive=True)


Arguments = tuple[tuple[Any, ...], dict[str, Any]]

simulator: Callable[[Job, Load, Reuse], Callable[[Record], Record]] | None = None
"""Takes the GPU's place under `--what-if`, and gives what completes the CPU's record."""
verifier: Callable[[Hook, Job, Arguments], Callable[[Any], None]] | None = None
"""Under `--verify`, sees an offloaded call's intact operands, and gives what checks its result."""


def handle(
    hook: Hook, args: tuple[Any, ...], kwargs: dict[str, Any], is_large: bool
) -> Fallback | Callable[[], Any]:
    """A Fallback for the CPU, or a callable that gives the GPU's result and warning."""
    if not is_large and forcing.forced_route() != "gpu":
        return _NOT_OURS
    recorder = Recorder(hook, args, kwargs) if record.is_wanted() else None
    if recorder is None and startup.failure():
        return _NO_GPU
    load, snooze, amend = None, snoozing.NONE, None
    try:
        call = hook.describe(*args, **kwargs)
        load = decision.load_of(call.job, hook.library)
        route = decision.choose(hook.op, call.job, load, call.threads)
        reason, snooze = route.reason, route.snooze
        if route.is_gpu and simulator:
            amend = simulator(call.job, load, route.reuse)
        elif route.is_gpu:
            snooze = decision.note_attempt(call.job, load)
            finish, outcome = _on_gpu(hook, call, (args, kwargs), route)
            decision.note_success(load)
            if recorder:
                recorder.ran_on_gpu(reason, outcome, load, call.threads)
            return finish
    except Unrelated:
        return _NOT_OURS
    except Exception as error:
        reason = recovery.describe(error)
        if load is None:
            snooze = snoozing.after_declining(hook.op, (*args, *kwargs.values()))
        if recorder and not isinstance(error, Decline | startup.Unavailable):
            logger().debug("%s is left to the CPU after this error:", hook.label, exc_info=error)
    # A call that no reader understood may still make inner calls that one does.
    exclusive = load is not None
    done = partial(recorder.ran_on_cpu, reason, amend) if recorder else None
    return Fallback(*(snooze if snoozing.is_allowed() else snoozing.NONE), exclusive, done)


def _on_gpu(
    hook: Hook, call: Call, arguments: Arguments, route: decision.Route
) -> tuple[Callable[[], Any], Outcome]:
    rehearsal = rehearse(hook.target, *(call.rehearsal or arguments))
    if call.adjust is None:
        rehearsal.require_alike(call.job)
    outcome = recovery.run(rehearsal.dress(call.job), route)
    leaves, lanes = rehearsal.template.leaves, startup.start().lanes
    values = list(call.adjust(leaves, *outcome.arrays) if call.adjust else outcome.arrays)
    notice = call.notice(*outcome.arrays) if call.notice else None
    homes = [rehearsal.destination(*pair) for pair in enumerate(values[: len(leaves)])]
    homes[0] = homes[0] if call.out is None else call.out

    def finish() -> Any:
        check = verifier(hook, call.job, arguments) if verifier else None
        # Nothing of the caller's has been written until here, and nothing falls back from here.
        rehearsal.spoil()
        for position, home in enumerate(homes):
            if home is not None:
                copy_on_host(lanes, home, values[position])
                values[position] = home
        if notice is not None:
            notice()
        result = rehearsal.assemble(values)
        if check is not None:
            check(result)
        return result

    return finish, outcome
