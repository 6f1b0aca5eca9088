"""Makes the CUDA context in the background, which takes as long as importing CuPy."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cuda.bindings import driver


def _make(index: int) -> None:
    with suppress(Exception):  # CuPy meets the same failure next, and explains it
        driver.cuInit(0)
        status, device = driver.cuDeviceGet(index)
        if not status:
            driver.cuDevicePrimaryCtxRetain(device)


@contextmanager
def made_meanwhile(index: int) -> Iterator[None]:
    thread = threading.Thread(target=_make, args=(index,))
    thread.start()
    try:
        yield
    finally:
        thread.join()
