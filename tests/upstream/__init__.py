"""Runs the installed test suites of NumPy and SciPy under BLASSHIM=force."""
