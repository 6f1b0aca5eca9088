"""The only code that knows CUDA: start-up, transfers, residency and the libraries' routines."""

import numpy  # noqa: F401  # first, because its import loads the hooks, which need this package
