"""The products that OpenBLAS leaves on one thread, however many it may use.

Their time jumps severalfold at one size, which no interpolation between timings can follow.
"""

from blasshim.routing import machine
from blasshim.routing.calibration import Load

# By kernel set: syrk shares its work only if each thread gets this many rows of the result.
_ROWS_PER_THREAD = {"Haswell": 8, "Zen": 8, "SkylakeX": 16, "Cooperlake": 16, "SapphireRapids": 16}
# The multiplications from which gemm takes a second thread.
_REAL_SHARED, _COMPLEX_SHARED = 2**19, 2**16


def usable_threads(load: Load, threads: int) -> int:
    """All of them with any other BLAS or kernel set, whose rules are not known."""
    rows_per_thread = _ROWS_PER_THREAD.get(machine.blas_kernels())
    if rows_per_thread is None:
        return threads
    op, (m, n, k) = load.work.op, load.work.dims
    if op == "gram":
        return threads if m >= threads * rows_per_thread else 1
    if op in ("matmul", "power"):
        multiplications = m**3 if op == "power" else m * n * k
        least = _COMPLEX_SHARED if load.dtype.isupper() else _REAL_SHARED
        return threads if multiplications >= least else 1
    return threads
