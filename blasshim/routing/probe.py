"""The quick probe: a machine's basic rates, in well under a second."""

from collections.abc import Callable
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

from blasshim.device.interface import Gpu
from blasshim.device.startup import Device
from blasshim.device.transfer import Transfers
from blasshim.routing import machine
from blasshim.routing.calibration import Rates
from blasshim.routing.costs import bus_rate
from blasshim.routing.forcing import cpu

_SECONDS_EACH = 0.04


def _best_seconds(action: Callable[[], object]) -> float:
    """The fastest of a few runs, at least two so that the first may warm up."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 8 and sum(times) < _SECONDS_EACH):
        started = perf_counter()
        action()
        times.append(perf_counter() - started)
    return min(times)


def _matrix(n: int, dtype: str) -> np.ndarray:
    return np.resize(np.sin(np.arange(10007, dtype=dtype)), (n, n))


def _cpu_rate(n: int, dtype: str) -> float:
    a = _matrix(n, dtype)
    out = np.empty_like(a)
    return 2 * n**3 / _best_seconds(lambda: np.matmul(a, a, out=out))


def _gpu_rate(gpu: Gpu, n: int, dtype: str) -> float:
    a = gpu.put(_matrix(n, dtype)[None])

    def product() -> None:
        gpu.matmul(a, a)
        gpu.synchronize()

    product()  # loading its kernel would use up the time for repeats
    return 2 * n**3 / _best_seconds(product)


def measure_rates(device: Device) -> Rates:
    size = min(192 << 20, device.card.memory_limit // 4)
    host, n = np.ones(size, np.uint8), min(1536, int((size / 8) ** 0.5))
    # The card goes first: after a CPU product, its spinning threads would slow the lanes.
    with cpu(), np.errstate(all="ignore"):
        with device.card.session("probe") as gpu, Transfers(gpu, device.lanes) as transfers:
            array = transfers.upload(host, host.dtype).wait()
            upload = _best_seconds(lambda: transfers.upload(host, host.dtype).wait())
            download = _best_seconds(lambda: transfers.download(array, np.empty_like(host)).wait())
            gpu_single, gpu_double = _gpu_rate(gpu, n, "f"), _gpu_rate(gpu, n, "d")
        source, target = host[: size // 4], host[-(size // 4) :]
        host_bytes = source.size / _best_seconds(lambda: np.copyto(target, source))
        threads = machine.blas_threads()
        with threadpool_limits(1, "blas"):
            cpu_single, cpu_double = _cpu_rate(384, "f"), _cpu_rate(384, "d")
        speedup = _cpu_rate(384 * round(threads ** (1 / 3)), "d") / cpu_double
    cpu_rates = (cpu_single, cpu_double, threads, speedup, host_bytes)
    bus_rates = (bus_rate(size, upload), bus_rate(size, download))
    return Rates(*cpu_rates, gpu_single, gpu_double, *bus_rates)
