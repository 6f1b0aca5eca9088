"""Whether a transform of a new shape is worth planning, which a call's predicted time leaves out.

A plan is quick to make, unless the driver must first compile its kernel. It keeps those on disk,
and does not tell which it has. So plans count as quick only while a reserve covers compiling.
"""

from dataclasses import dataclass
from functools import lru_cache

from blasshim.ops.fft import BLUESTEIN_ROUGHNESS
from blasshim.ops.job import Work
from blasshim.routing.calibration import Load
from blasshim.routing.costs import TRANSFORMS

# Means for one axis of a length with small factors. Bluestein's method takes three times as long.
PLANNING_SECONDS = 1.3e-3
COMPILING_SECONDS = 50e-3
# Longer signals are split into transforms whose kernels mostly exist.
_LONG = 1 << 15

MOST_RESERVE_SECONDS = 0.3
# The card keeps about as many transforms' plans.
_SHAPES = 32

_reserve = MOST_RESERVE_SECONDS


@dataclass
class _Account:
    is_planned: bool = False
    seconds_lost: float = 0


@lru_cache(maxsize=_SHAPES)
def _account(work: Work, is_double: bool) -> _Account:
    return _Account()


def _seconds(work: Work) -> tuple[float, float]:
    """For all plans, with their kernels on disk and without."""
    size, axes, roughness = work.dims
    count = axes * (3 if roughness >= BLUESTEIN_ROUGHNESS else 1)
    compiled = 0.25 if size > _LONG**axes else count
    return count * PLANNING_SECONDS, compiled * COMPILING_SECONDS


def note_made(load: Load) -> None:
    if load.work.op in TRANSFORMS:
        _account(load.work, load.is_double).is_planned = True


def have_paid(load: Load, saving: float) -> bool:
    """For a call that the GPU wins by `saving`: whether going without plans has cost as much."""
    global _reserve
    if load.work.op not in TRANSFORMS:
        return True
    account = _account(load.work, load.is_double)
    if not account.is_planned:
        account.seconds_lost += saving
        quick, slow = _seconds(load.work)
        if account.seconds_lost < max(quick, slow - _reserve):
            return False
        account.is_planned, saving = True, account.seconds_lost - slow
    _reserve = min(_reserve + saving, MOST_RESERVE_SECONDS)
    return True
