"""Times an ordinary NumPy program with blasshim off and on, and shows what ran where."""

from time import perf_counter

import numpy as np

import blasshim
from blasshim.device import startup


def program(n):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((n, n)), rng.standard_normal((n, 8))
    singular_values = np.linalg.svd(a).S
    product = a @ a.T
    solution = np.linalg.solve(a, b)
    triangle = np.linalg.qr(a).R
    spectrum = np.fft.fft2(a)
    small = a[:3, :3] @ b[:3]
    return singular_values, product, solution, triangle, spectrum, small


def timed(label, n):
    started = perf_counter()
    results = program(n)
    print(f"{label:42}{perf_counter() - started:6.2f} s")
    return results


lack = startup.missing_part()
size = 1000 if lack else 4000
print(f"A NumPy program on {size} x {size} matrices\n")
blasshim.disable()
plain = timed("blasshim off", size)
blasshim.enable()
if not lack:
    timed("blasshim on, with the GPU's start-up", size)
with blasshim.profile() as profile:
    offloaded = timed("blasshim on", size)
difference = max(abs(x - y).max() / abs(x).max() for x, y in zip(plain, offloaded))
print(f"\nLargest relative difference between the results: {difference:.0e}\n\n{profile}")
