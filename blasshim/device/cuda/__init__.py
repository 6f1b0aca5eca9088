"""The device interface on CuPy and nvmath.bindings."""
