"""One file per operation: its work estimate, algorithm and checks, for NumPy and SciPy alike."""

import numpy  # noqa: F401  # first, because its import loads the hooks, which need this package
