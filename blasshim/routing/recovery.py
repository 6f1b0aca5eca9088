"""Runs a job on the GPU, and turns every way in which that can fail into a reason for the CPU."""

import signal
import traceback
from collections import Counter

import numpy as np

from blasshim.device import residency, startup
from blasshim.device.startup import Device
from blasshim.log import logger
from blasshim.ops import tiles
from blasshim.ops.execution import Outcome, execute
from blasshim.ops.job import Decline, Job
from blasshim.routing import model
from blasshim.routing.decision import Route

_MOST_FAILURES_IN_A_ROW = 3
_OUT_OF_MEMORY = "the GPU is out of memory"

_failures: Counter[tuple[str, np.dtype]] = Counter()
_given_up: dict[tuple[str, np.dtype], str] = {}


def describe(error: Exception) -> str:
    """The reason to record. An exception from the program's own signal handler is raised on."""
    if isinstance(error, Decline | startup.Unavailable):
        return str(error)
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _with_one_retry(job: Job, device: Device, route: Route) -> Outcome:
    card = device.card
    try:
        return execute(job, device, route.reuse or [None] * len(job.operands), card.memory_limit)
    except Exception as error:
        if not card.is_out_of_memory(error):
            raise
    residency.evict()
    card.release()
    budget = min(card.memory_limit, card.memory_free()) * 0.7
    if tiles.extra_upload(job, budget) > route.margin * model.current().rates.upload_bytes:
        raise Decline(_OUT_OF_MEMORY)
    return execute(job, device, [None] * len(job.operands), budget)


def run(job: Job, route: Route) -> Outcome:
    """Raises Decline if the CPU must take over."""
    kind = (job.work.op, job.dtype)
    if kind in _given_up:
        raise Decline(_given_up[kind])
    device = startup.start()
    try:
        outcome = _with_one_retry(job, device, route)
    except Decline:
        raise
    except Exception as error:
        reason, is_memory = describe(error), device.card.is_out_of_memory(error)
    else:
        _failures.pop(kind, None)
        return outcome
    if not device.card.is_healthy():
        startup.retire(f"the GPU failed ({reason})")
    elif is_memory:
        device.card.release()
        raise Decline(_OUT_OF_MEMORY)
    else:
        _failures[kind] += 1
        if _failures[kind] == _MOST_FAILURES_IN_A_ROW:
            _given_up[kind] = f"{job.work.op} in {job.dtype} keeps failing on the GPU ({reason})"
            logger().warning("%s; blasshim leaves it on the CPU", _given_up[kind])
    raise Decline(f"the GPU failed ({reason})")
