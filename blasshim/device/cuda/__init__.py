"""The device interface on CuPy and nvmath.bindings. Importing it loads CUDA."""
