"""Operands for timing an operation: a size, a form and a dtype make a whole call."""

from functools import cache
from math import inf, prod
from typing import NamedTuple

import numpy as np

FORMS = ("square", "tall", "wide", "stack")
# How many diagonals have entries, below the main one and above it.
_BANDS = {"general": (inf, inf), "triangular": (inf, 0), "tridiagonal": (1, 1), "diagonal": (0, 0)}
PATTERNS = tuple(_BANDS)


@cache
def _noise(dtype: np.dtype) -> np.ndarray:
    """Of prime length, so that no row of a matrix tiled from it repeats another."""
    parts = np.random.default_rng(0).standard_normal(2 * 4_194_301).astype(dtype.char.lower())
    return parts.view(dtype)[:4_194_301]


class Maker(NamedTuple):
    """Makes operands that are about as much work as a square matrix of side `size`."""

    size: int
    dtype: np.dtype
    form: str = "square"
    stretch: float = 8
    """How far the form is from square: the aspect ratio, or a stack's members' smallness."""
    order: str = "C"
    pattern: str = "general"
    check_finite: bool = True
    """This and `pattern` are for the functions whose cost they change."""
    is_blank: bool = False
    """Leave the values unset, where only the shapes matter."""

    def array(self, *shape: int, dtype: str | None = None) -> np.ndarray:
        flat = np.empty(prod(shape), dtype or self.dtype)
        if not self.is_blank:
            noise = _noise(flat.dtype)
            for start in range(0, flat.size, noise.size):
                flat[start : start + noise.size] = noise[: flat.size - start]
        return flat.reshape(shape, order="F" if self.order == "F" and len(shape) == 2 else "C")

    @property
    def _batch(self) -> tuple[int, ...]:
        return (max(2, round(self.stretch**2.3)),) if self.form == "stack" else ()

    @property
    def _side(self) -> int:
        return max(2, round(self.size / self.stretch)) if self.form == "stack" else self.size

    @property
    def _sides(self) -> tuple[int, int]:
        if self.form in ("square", "stack"):
            return self._side, self._side
        short = max(2, round(self.size / self.stretch ** (1 / 3)))
        long = round(short * self.stretch)
        return (long, short) if self.form == "tall" else (short, long)

    def matrix(self) -> np.ndarray:
        return self.array(*self._batch, *self._sides)

    def single(self) -> "Maker":
        """For a function that takes no stacks."""
        return self._replace(form="square") if self.form == "stack" else self

    def square(self) -> np.ndarray:
        return self.array(*self._batch, self._side, self._side)

    def dominant(self) -> np.ndarray:
        """A square whose triangles are well conditioned, and definite when mirrored."""
        a = self.square()
        if not self.is_blank:
            np.einsum("...ii->...i", a)[...] = 4 * self._side**0.5 + 4
        return a

    def contraction(self) -> np.ndarray:
        """A square whose powers and exponential stay moderate."""
        a = self.square()
        return a if self.is_blank else np.multiply(a, self._side**-0.5, out=a)

    def patterned(self, square: np.ndarray) -> np.ndarray:
        """Even a blank one gets the values that show its pattern."""
        if self.pattern == "general":
            square[..., -1, 0] = square[..., 0, -1] = 1
            return square
        if self.is_blank:
            square.fill(1)
        below, above = _BANDS[self.pattern]
        rows, columns = np.ogrid[: self._side, : self._side]
        np.copyto(square, 0, where=(rows > columns + below) | (columns > rows + above))
        return square

    def columns(self, a: np.ndarray) -> np.ndarray:
        """Right-hand sides for `a`: one if it is tall, many if it is wide, else a few."""
        many = max(2, round(self.size * self.stretch / 16))
        return self.array(*a.shape[:-1], {"tall": 1, "wide": many}.get(self.form, 8))

    def system(self, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return a, self.columns(a)

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """For a product; "wide" has a long inner dimension, and "tall" a short one."""
        a = self.matrix()
        return a, self.array(*a.shape[:-2], a.shape[-1], a.shape[-2])

    def matrix_and_vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """One vector if the form is square, and else up to 16 of them, as rows."""
        a = self.single().matrix()
        count = 1 if self.form == "square" else min(16, round(self.stretch**0.6))
        return a, self.array(count, a.shape[1])

    def signal_shape(self, axes: int) -> tuple[int, ...]:
        """`size` squared points; "tall" has a rough length, and "stack" is a batch."""
        points = self.size**2 / prod(self._batch)
        length = max(2, round(points ** (1 / axes)))
        if self.form == "tall":
            length += int(self.stretch) % 8  # a square number's factors are unusually small
        else:
            unit = 2 ** max(0, length.bit_length() - 3)
            length = round(length / unit) * unit
        return (*self._batch, *[length] * axes)
