"""The public functions that need NumPy, which they import when they are called."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from blasshim import _gate

if TYPE_CHECKING:
    import numpy as np

    from blasshim.report.crossovers import Crossovers


def calibrate(
    seconds: float = 50, progress: Callable[[float], None] = lambda share: None
) -> "Crossovers":
    """Time every operation on both sides for about `seconds`, store the result and use it.

    Raises RuntimeError if there is no usable GPU.
    """
    from blasshim.calibrating import calibrate

    return calibrate(seconds, progress)


def resident(a: Any) -> "np.ndarray":
    """A read-only copy of `a` that stays on the GPU, if there is one, until it dies."""
    import numpy as np

    from blasshim.device import residency, startup
    from blasshim.ops.execution import preload

    array = np.asanyarray(a)
    if type(array) not in (np.ndarray, np.memmap) or array.dtype.hasobject:
        kind = "an array of objects" if array.dtype.hasobject else f"a {type(array).__name__}"
        raise TypeError(f"resident() takes a plain array of numbers, not {kind}")
    sealed = residency.seal(array.astype(array.dtype.newbyteorder("="), copy=False))
    if _gate.is_enabled():
        with suppress(startup.Unavailable):
            preload(sealed, startup.start())
        _gate.wake()
    return sealed


def release() -> None:
    """Give back all the GPU memory that blasshim holds."""
    from blasshim.device import residency, startup

    residency.evict()
    if device := startup.running():
        device.card.release()
