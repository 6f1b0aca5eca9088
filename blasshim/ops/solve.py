"""Linear systems and inverses: NumPy's plain LU, and SciPy's structures and condition numbers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops import cholesky, lu, refinement
from blasshim.ops.checks import require_scaled
from blasshim.ops.job import Job, as_columns, flops_in, real_of, require
from blasshim.ops.matrices import (
    adjoint,
    hermitian,
    holds,
    identity,
    largest_at,
    norm1,
    probe,
    symmetric,
    transposed,
    triangle,
)
from blasshim.ops.patterns import apparent_pattern
from blasshim.ops.triangular import require_invertible, substitute

Solver = Callable[..., DeviceArray]
"""Takes right-hand sides and `trans`, which is 2 for the adjoint's system."""

# One random solve underestimates the inverse's norm by this much once in a million.
_PROBE_MARGIN = 1e6
_LARGEST_INVERTED = 2500


class Structure(NamedTuple):
    """What to take a matrix for, from which triangle."""

    kind: str
    """One of general, triangular, definite, hermitian, symmetric and unknown."""
    lower: bool = False


GENERAL = Structure("general")


def _possible_structures(a: np.ndarray) -> list[Structure]:
    """Those that the first member's far corners do not rule out, which for most is none."""
    first = a[(0,) * (a.ndim - 2)]
    low, high = first.item(-1, 0), first.item(0, -1)
    tests = {
        Structure("triangular", lower=False): low == 0,
        Structure("triangular", lower=True): high == 0,
        Structure("hermitian"): low == high.conjugate(),
        Structure("symmetric"): a.dtype.kind == "c" and low == high,
    }
    return [structure for structure, is_possible in tests.items() if is_possible]


def _as_structured(gpu: Gpu, a: DeviceArray, structure: Structure) -> DeviceArray:
    if structure == GENERAL:
        return a
    complete = {"triangular": triangle, "symmetric": symmetric}.get(structure.kind, hermitian)
    return complete(gpu, a, structure.lower)


def _solver(gpu: Gpu, a: DeviceArray, structure: Structure, columns: int) -> Solver:
    is_small_stack = lu.is_small_stack(a, columns)
    if structure != GENERAL or is_small_stack:
        require_scaled(gpu, a)
    if structure.kind == "triangular":
        require_invertible(gpu, a)
        return partial(substitute, gpu, a, lower=structure.lower)
    if structure.kind in ("definite", "hermitian"):
        factor = cholesky.try_factor(gpu, a)
        if factor is not None:
            return lambda b, trans=0: cholesky.solve_with(gpu, factor, b)
        require(structure.kind == "hermitian", cholesky.INDEFINITE)
    if is_small_stack:
        return partial(lu.solve_small, gpu, a)
    factors = lu.factor(gpu, a)
    return partial(factors.solve, gpu, order=factors.row_order(gpu))


def _inverse_norm(gpu: Gpu, a: DeviceArray, solve: Solver) -> DeviceArray:
    """Hager and Higham's estimate of the inverse's 1-norm, which LAPACK's `gecon` uses too."""
    xp, (count, n, _) = gpu.xp, a.shape
    rows = xp.arange(n)[:, None]
    alternating = ((1 - 2 * (rows % 2)) * (1 + rows / max(n - 1, 1))).astype(a.dtype)
    estimate = norm1(gpu, solve(xp.broadcast_to(alternating, (count, n, 1)))) * (2 / (3 * n))
    x, best = xp.full((count, n, 1), 1 / n, a.dtype), 0
    for _ in range(5):
        y = solve(x)
        found = norm1(gpu, y)
        if holds(gpu, found <= best):
            break
        best = xp.maximum(found, best)
        signs = xp.where(y == 0, a.dtype.type(1), y / abs(y))
        steepest = largest_at(gpu, abs(solve(signs, trans=2))[:, :, 0])
        x = (rows == steepest[:, None, None]).astype(a.dtype)
    return xp.maximum(estimate, best)


def _from_solution(gpu: Gpu, a: DeviceArray, solved: DeviceArray) -> DeviceArray:
    """The reciprocal condition: exact from the inverse, and rough from the probe's solution."""
    return 1 / (norm1(gpu, a) * norm1(gpu, solved))


def _if_well_conditioned(gpu: Gpu, a: DeviceArray, probed: DeviceArray) -> DeviceArray | None:
    """The rough reciprocal condition, if all are far above epsilon."""
    rough = _from_solution(gpu, a, probed)
    return rough if holds(gpu, rough > _PROBE_MARGIN * float(np.finfo(a.dtype).eps)) else None


def _by_refinement(
    gpu: Gpu, a: DeviceArray, b: DeviceArray, with_condition: bool
) -> list[DeviceArray] | None:
    """The solution, then its rough reciprocal condition. What is near singular needs pivoting."""
    require_scaled(gpu, a)
    z = probe(gpu, a)
    x = refinement.try_solve(gpu, a, gpu.xp.concatenate([b, z], axis=2))
    if x is None:
        return None
    solution, probed = x[:, :, :-1], x[:, :, -1:]
    if with_condition:
        rough = _if_well_conditioned(gpu, a, probed)
        return None if rough is None else [solution, rough]
    # A singular matrix leaves unsolved the probe's part outside its range.
    return [solution] if gpu.norm(z - gpu.matmul(a, probed)) < 1 / _PROBE_MARGIN else None


def _is_best_inverted(dtype: np.dtype, n: int) -> bool:
    """Single precision has no room for the probe's margin, and an estimate takes many steps."""
    return dtype.char in "fF" and n <= _LARGEST_INVERTED


def _reciprocal_condition(gpu: Gpu, a: DeviceArray, solve: Solver) -> DeviceArray:
    """Each member's or, if all are far above epsilon, a cheaper and higher figure."""
    if _is_best_inverted(a.dtype, a.shape[1]):
        return _from_solution(gpu, a, solve(identity(gpu, a)))
    rough = _if_well_conditioned(gpu, a, solve(probe(gpu, a)))
    return 1 / (norm1(gpu, a) * _inverse_norm(gpu, a, solve)) if rough is None else rough


def _costed_by_pattern(job: Job, structure: Structure) -> Job:
    """SciPy's shortcuts have their own timings. Their work is what the GPU does."""
    pattern = apparent_pattern(job.operands[0]) if structure.kind == "unknown" else structure.kind
    n, _, columns = job.work.dims
    work = job.work._replace(op=f"{pattern} {job.work.op}")
    if pattern in ("triangular", "diagonal"):
        work = work._replace(flops=flops_in(job.dtype, n * n * columns), steps=0.3 * n)
    elif work.op != "tridiagonal solve":
        return job
    return job._replace(work=work)


def solve(
    a: np.ndarray,
    b: np.ndarray | None,
    dtype: np.dtype,
    structure: Structure = GENERAL,
    *,
    transpose: bool = False,
    with_condition: bool = False,
) -> Job:
    """The solution or, without `b`, the inverse; then the reciprocal condition, if asked for."""
    is_unknown = structure.kind == "unknown"
    host = a

    def prepared(gpu: Gpu, a: DeviceArray) -> tuple[DeviceArray, Structure]:
        if not is_unknown:
            return _as_structured(gpu, a, structure), structure
        for candidate in _possible_structures(host):
            if holds(gpu, _as_structured(gpu, a, candidate) == a):
                return a, candidate
        return a, GENERAL

    def compute(gpu: Gpu, a: DeviceArray, *b: DeviceArray) -> list[DeviceArray]:
        a, found = prepared(gpu, a)
        if transpose:
            a = transposed(a)
            found = found._replace(lower=not found.lower) if found != GENERAL else found
        if b:
            require_scaled(gpu, b[0])
            is_worth_trying = found == GENERAL and refinement.is_worth_trying(a, b[0])
            if is_worth_trying and (refined := _by_refinement(gpu, a, b[0], with_condition)):
                return refined
        solver = _solver(gpu, a, found, (b[0] if b else a).shape[2])
        if b:
            x = solver(b[0])
            return [x, _reciprocal_condition(gpu, a, solver)] if with_condition else [x]
        x = solver(identity(gpu, a))
        if found.kind in ("definite", "hermitian", "symmetric"):
            # Averaging makes it exactly symmetric, as on the CPU.
            x = (x + (transposed(x) if found.kind == "symmetric" else adjoint(x))) / 2
        return [x, _from_solution(gpu, a, x)] if with_condition else [x]

    n = a.shape[-1]
    condition = [((), real_of(dtype))] if with_condition else []
    if b is None:
        job = lu.lu_job("inv", compute, [a], [((n, n), dtype), *condition], dtype, n)
        return _costed_by_pattern(job, structure)
    b, trailing = as_columns(b)
    results = [((n, *trailing), dtype), *condition]
    job = lu.lu_job("solve", compute, [a, b], results, dtype, b.shape[-1])
    scratch = 6 if with_condition and _is_best_inverted(dtype, n) else 3
    return _costed_by_pattern(job._replace(scratch=scratch), structure)
