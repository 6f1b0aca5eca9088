"""What a reader says about a call, and the checks that readers share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from blasshim.ops.job import Decline, Job, double_of, require

IS_NUMPY_2_6 = tuple(map(int, np.__version__.split(".")[:2])) >= (2, 6)


class Unrelated(Decline):
    """This use of a hooked function is no linear algebra, and gets no record."""


class Call(NamedTuple):
    """A job whose results are not simply the function's, one for one."""

    job: Job
    adjust: Callable[..., Sequence[Any]] | None = None
    """Turns the rehearsal's results and the job's into the function's leading results."""
    notice: Callable[..., Callable[[], object] | None] | None = None
    """Turns the job's results into a callable that gives the CPU's warning, if it has one."""
    rehearsal: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    """Arguments to rehearse with, where the call's own would not fit small operands."""
    out: np.ndarray | None = None
    """Where the result goes, if the rehearsal cannot show that."""
    threads: int | None = None
    """The CPU's, if they are not the BLAS's."""


def operand(value: Any) -> np.ndarray:
    """`value` as a plain array. Other types may override NumPy's functions, and are left to it."""
    if type(value) is not np.ndarray:
        if type(value) not in (np.memmap, list, tuple):
            raise Decline(f"an operand is a {type(value).__name__}, not a plain array")
        value = np.asarray(value)
    require(value.ndim > 0 and value.size > 0, "an operand is empty or a scalar")
    return value


def matrix(value: Any) -> np.ndarray:
    array = operand(value)
    require(array.ndim >= 2, "an operand is not a matrix")
    return array


def common_dtype(*arrays: np.ndarray) -> np.dtype:
    """The type that LAPACK or the FFT would work in. Wide integers count as float64."""
    for array in arrays:
        if array.dtype.char not in "fdFDiIlLqQ":
            raise Decline(f"{array.dtype} is not computed on the GPU")
    return np.dtype(np.result_type(*(array.dtype for array in arrays), np.float32).char)


def numpy_dtype(*arrays: np.ndarray) -> np.dtype:
    """NumPy's linalg and fft compute in double precision, and round afterwards."""
    return double_of(common_dtype(*(x for x in arrays if x.dtype.kind not in "biu")))


def product_dtype(*arrays: np.ndarray) -> np.dtype:
    """Products keep integers and half precision as they are."""
    dtype = np.result_type(*[array.dtype for array in arrays])
    if dtype.char not in "fdFD":
        raise Decline(f"{dtype} is not computed on the GPU")
    return dtype


def require_underflow_ignored() -> None:
    require(np.geterr()["under"] == "ignore", "np.errstate asks about underflow")


def no_gpu_routine(*args: Any, **kwargs: Any) -> NoReturn:
    raise Decline("no GPU routine exists for it")
