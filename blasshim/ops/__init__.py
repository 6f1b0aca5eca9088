"""One file per operation: its work estimate, algorithm and checks, for NumPy and SciPy alike."""
