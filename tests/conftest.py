"""The tests run on the real GPU where there is one, and else on the double."""

import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

for variable in [name for name in os.environ if name.startswith("BLASSHIM")]:
    del os.environ[variable]
CACHE = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = CACHE.name

pytest.register_assert_rewrite("tests.parity")

import blasshim  # noqa: E402
from blasshim.device import startup  # noqa: E402
from blasshim.routing import decision, machine, model, overrides, plans  # noqa: E402
from tests import double  # noqa: E402
from tests.machines import simulated  # noqa: E402

double.install_unless_there_is_a_gpu()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_report_header():
    return f"device: {'real GPU' if double.HAS_GPU else 'test double'}"


def pytest_runtest_setup(item):
    is_whole = item.get_closest_marker("whole_gpu")
    if (is_whole or item.get_closest_marker("real_gpu")) and not double.HAS_GPU:
        pytest.skip("needs a real GPU")
    if is_whole and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("needs the GPU to itself")
    if is_whole:
        blasshim.release()  # else this process would give way while the test fills the card


@pytest.fixture
def simulate(monkeypatch):
    startup.start()
    for name in ("_model", "_is_measured"):
        monkeypatch.setattr(model, name, getattr(model, name))
    monkeypatch.setattr(decision, "_fixed_routes", {})
    monkeypatch.setattr(plans, "_reserve", plans.MOST_RESERVE_SECONDS)
    plans._account.cache_clear()
    monkeypatch.setattr(machine, "blas_threads", lambda: 16)
    yield lambda name: model.use(simulated(name))
    overrides.crossovers().clear()
    blasshim.release()
