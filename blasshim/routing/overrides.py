"""Crossovers that the user has set, in place of the cost model."""

from functools import cache
from math import inf

from blasshim import _gate, settings

OPERATIONS = frozenset(
    {
        *("matmul", "solve", "inv", "det", "lu", "lu_solve", "cholesky", "cho_solve"),
        *("solve_triangular", "qr", "svd", "eigh", "eig", "lstsq", "pinv", "expm", "fft", "dct"),
        *("einsum", "ldl"),
    }
)


@cache
def crossovers() -> dict[str, float]:
    return settings.crossovers(OPERATIONS)


def set_crossover(op: str, size: float | str | None) -> None:
    """Send `op` to the GPU from this size on. "off" switches it off; None restores the model."""
    if op not in OPERATIONS:
        raise ValueError(f"unknown operation {op!r}: use one of {', '.join(sorted(OPERATIONS))}")
    if size is None:
        crossovers().pop(op, None)
    elif size == "off":
        crossovers()[op] = inf
    elif isinstance(size, str | bool) or not size >= 0:
        raise ValueError(f'a crossover is a size of zero or more, "off" or None, not {size!r}')
    else:
        crossovers()[op] = size
    _gate.wake()
