"""Catches NumPy's and SciPy's calls, reads their arguments and wraps results as they would."""

from functools import cache, partial
from importlib import import_module

from blasshim.hooks.imports import after_import

MODULES = {
    "numpy": ("numpy_products", "numpy_einsum", "numpy_linalg"),
    "numpy.fft": ("numpy_fft",),
    "scipy.linalg": ("scipy_solvers", "scipy_decompositions", "scipy_routines"),
    "scipy.fft": ("scipy_fft",),
}


def _load(names: tuple[str, ...]) -> None:
    for name in names:
        import_module(f"{__name__}.{name}")


@cache
def install() -> None:
    """Hook each library now, or as soon as the program imports it."""
    for library, names in MODULES.items():
        after_import(library, partial(_load, names))


def install_everything() -> None:
    for library, names in MODULES.items():
        import_module(library)
        _load(names)
