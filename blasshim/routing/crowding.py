"""What a call loses to the BLAS's threads, which spin on every core after a call on the CPU.

This goes by the order of calls and not by the cores' load, so that routes repeat.
"""

from math import sqrt

from blasshim import _gate
from blasshim.routing import machine
from blasshim.routing.calibration import Load
from blasshim.routing.costs import CostModel

_SPINNING_SECONDS = 0.1
# The share that the GPU's route takes longer, since its copies and launches need a core too.
# It is about midway between hosts, which range from a fiftieth to a quarter.
_GPU_DELAY = 0.12


def is_crowded(workers: int | None) -> bool:
    """`workers` are the CPU's threads for this call, if not the BLAS's. Holds for one call."""
    if workers is None:
        # A loop's own runs on the CPU do not count, or it would never leave.
        return _gate.has_other_threaded_call_run() and 1 < machine.blas_threads() >= machine.cores()
    if not _gate.has_threaded_call_run():
        return False
    # One thread slows as much as the GPU's route does.
    return workers > 1 and workers + machine.blas_threads() - 1 > machine.cores()


def slowed(
    cpu: float, gpu: float, model: CostModel, load: Load, workers: int | None
) -> tuple[float, float]:
    """What a call's undisturbed seconds become when it is crowded."""
    if workers is None:
        return cpu, gpu + _GPU_DELAY * min(gpu, _SPINNING_SECONDS)
    # An FFT's workers are left the square root of their speed-up.
    return min(sqrt(cpu * model.seconds(load, 1)[0]), cpu + _SPINNING_SECONDS / 2), gpu
