"""Simulated machines: the reference machine's rates, scaled."""

from blasshim.routing import calibration

SHIPPED = calibration.read(calibration.REFERENCE_FILE)
RATES = SHIPPED.rates
MACHINES = {
    "reference": RATES,
    "slow float64": RATES._replace(gpu_single=2e13, gpu_double=2e13 / 64),
    "slow bus": RATES._replace(upload_bytes=8e8, download_bytes=8e8),
    "slow cpu": RATES._replace(cpu_single=2e8, cpu_double=1e8, host_bytes=3e9),
}


def simulated(name):
    return calibration.Calibration({}, MACHINES[name])
