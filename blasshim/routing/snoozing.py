"""How long a verdict for the CPU stands, and for which calls.

Deciding takes about 0.1 ms, which is as long as the smallest calls past the gate.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from blasshim.ops.job import Job
from blasshim.routing import costs, record
from blasshim.routing.forcing import is_forced_anywhere

_MOST_CALLS = 10_000
# The CPU time for which a verdict stands: briefly, where a resident operand could overturn it.
_BRIEF_SECONDS = 8e-3
_LASTING_SECONDS = 64e-3
# The GPU's time over the CPU's, from which an eighth more on each side does not change the winner.
_CLEAR_RATIO = 1.2
_DECLINED_ELEMENTS = 1 << 22
# Their routes must go by shape alone, and a signature does not show every reason to decline.
_OPS_WITH_FREEDOMS = frozenset({"svd", "eigh", "eig"})


class Snooze(NamedTuple):
    calls: int = 0
    """How many more calls like this one stay on the CPU unasked."""
    is_broad: bool = False
    """Whether those of similar shapes count as alike."""


NONE = Snooze()
LONGEST = Snooze(_MOST_CALLS)
LONGEST_AND_BROAD = Snooze(_MOST_CALLS, is_broad=True)


def is_allowed() -> bool:
    """Not while anyone wants each call's record, or forces the GPU."""
    return not (record.is_wanted() or is_forced_anywhere())


def brief(cpu: float) -> Snooze:
    return Snooze(min(_MOST_CALLS, int(_BRIEF_SECONDS / cpu)))


def lasting(job: Job, cpu: float, gpu: float) -> Snooze:
    """For a call that the GPU loses even at its best, `gpu`. The wider the gap, the longer."""
    ratio = gpu / cpu
    calls = min(_MOST_CALLS, int(_LASTING_SECONDS * ratio / cpu))
    return Snooze(calls, ratio >= _CLEAR_RATIO and _do_similar_shapes_cost_alike(job))


def _do_similar_shapes_cost_alike(job: Job) -> bool:
    """A transform's cost goes by its lengths' factors, and the gate keeps only the last exact."""
    if job.work.op not in costs.TRANSFORMS:
        return True
    return [cut.result_axis for cut in job.cuts] == list(range(job.operands[0].ndim - 1))


def after_failures(job: Job, failures: int) -> Snooze:
    """A loop whose data the checks keep refusing stops trying."""
    return NONE if job.has_fixed_route else Snooze(min(1000, 3 ** min(failures, 7) - 1))


def after_declining(op: str, arguments: Iterable[Any]) -> Snooze:
    """For a call that no reader understood. Its size stands in for its time."""
    sizes = [value.size for value in arguments if isinstance(value, np.ndarray)]
    if op in _OPS_WITH_FREEDOMS or not any(sizes):
        return NONE
    return Snooze(min(_MOST_CALLS, _DECLINED_ELEMENTS // max(sizes)), is_broad=True)
