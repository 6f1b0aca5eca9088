"""Linear systems and inverses: NumPy's plain LU, and SciPy's matrix structures."""

from functools import partial
from typing import NamedTuple

import numpy as np

from blasshim.device.interface import DeviceArray, Gpu
from blasshim.ops import cholesky, condition, lu, refinement
from blasshim.ops.checks import require_scaled
from blasshim.ops.job import Job, as_columns, flops_in, real_of, require
from blasshim.ops.matrices import (
    adjoint,
    hermitian,
    holds,
    identity,
    probe,
    symmetric,
    transposed,
    triangle,
)
from blasshim.ops.patterns import apparent_pattern
from blasshim.ops.triangular import require_invertible, substitute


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


def _solver(gpu: Gpu, a: DeviceArray, structure: Structure, columns: int) -> condition.Solver:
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
        rough = condition.if_far_from_singular(gpu, a, probed)
        return None if rough is None else [solution, rough]
    # A singular matrix leaves unsolved the probe's part outside its range.
    return [solution] if gpu.norm(z - gpu.matmul(a, probed)) < 1 / condition.PROBE_MARGIN else None


def _costed_by_pattern(job: Job, structure: Structure) -> Job:
    """SciPy's shortcuts have their own timings. Their work is what the GPU does."""
    pattern = apparent_pattern(job.operands[0]) if structure.kind == "unknown" else structure.kind
    op, is_substitution = f"{pattern} {job.work.op}", pattern in ("triangular", "diagonal")
    if not is_substitution and op != "tridiagonal solve":
        return job
    work = job.work._replace(op=op)
    if is_substitution:
        n, _, columns = work.dims
        work = work._replace(flops=flops_in(job.dtype, n * n * columns), steps=0.3 * n)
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
            return [x, condition.reciprocal(gpu, a, solver)] if with_condition else [x]
        x = solver(identity(gpu, a))
        if found.kind in ("definite", "hermitian", "symmetric"):
            # Averaging makes it exactly symmetric, as on the CPU.
            x = (x + (transposed(x) if found.kind == "symmetric" else adjoint(x))) / 2
        return [x, condition.from_solution(gpu, a, x)] if with_condition else [x]

    n = a.shape[-1]
    rcond = [((), real_of(dtype))] if with_condition else []
    if b is None:
        job = lu.lu_job("inv", compute, [a], [((n, n), dtype), *rcond], dtype, n)
        return _costed_by_pattern(job, structure)
    b, trailing = as_columns(b)
    results = [((n, *trailing), dtype), *rcond]
    job = lu.lu_job("solve", compute, [a, b], results, dtype, b.shape[-1])
    scratch = 6 if with_condition and condition.is_best_inverted(dtype, n) else 3
    return _costed_by_pattern(job._replace(scratch=scratch), structure)
