"""Worker processes: they inherit the shim, and share one card."""

import numpy as np
import pytest

import blasshim
from blasshim.device import residency, sharing, startup
from tests import double, programs

# Nothing that a worker runs imports blasshim before it has looked.
STATE = "getattr(__import__('sys').modules.get('blasshim'), 'is_enabled', str)()"
WORK = f"""
assert {STATE}
{programs.WITH_DEVICE}import blasshim, numpy as np
with blasshim.gpu(), blasshim.profile() as p:
    assert np.linalg.inv(2 * np.eye(3))[0, 0] == 0.5
    np.fft.fft(np.ones(8))
print(*(call.route for call in p.calls), flush=True)
"""
POOLS = {
    **{
        method: f"multiprocessing.get_context('{method}').Pool(1).apply({{}}, ({{!r}}, dict()))"
        for method in ("fork", "spawn", "forkserver")
    },
    "joblib": "joblib.Parallel(2)([joblib.delayed({})({!r}, dict())])[0]",
}


@pytest.mark.parametrize("pool", POOLS)
def test_workers_inherit_the_shim_and_its_crossovers(pool):
    program = f"""
        import blasshim, joblib, multiprocessing, numpy as np
        blasshim.set_crossover("fft", "off")
        np.ones((3, 3)) @ np.ones(3)
        {POOLS[pool].format("exec", WORK)}
    """
    assert programs.run(program).stdout == "gpu cpu\n"


def test_other_programs_and_a_disabled_parents_workers_load_nothing():
    program = f"""
        import multiprocessing, subprocess, sys
        import blasshim
        subprocess.run([sys.executable, "-c", {f"print(repr({STATE}))"!r}])
        blasshim.disable()
        print(repr({POOLS["spawn"].format("eval", STATE)}))
    """
    assert programs.run(program).stdout.split() == ["''", "''"]


class SharedCard(double.Card):
    """Of 64 GiB."""

    memory_total, memory_limit = 64 << 30, 32 << 30

    def __init__(self, held, free):
        self.held, self.free = int(held * 2**30), int(free * 2**30)

    def memory_held(self):
        return self.held

    def memory_free(self):
        return self.free

    def release(self):
        self.held, self.free = 0, self.free + self.held


@pytest.mark.parametrize(("held", "free", "keeps"), [(20, 40, True), (20, 10, False), (1, 0, True)])
def test_idle_memory_goes_back_when_the_card_is_crowded(held, free, keeps):
    blasshim.release()
    card = SharedCard(held, free)
    sharing.give_way(card)
    assert bool(card.held) == keeps


@pytest.mark.parametrize(
    ("size", "free", "fits"), [(20, 60, True), (31, 60, False), (5, 10, False), (0.5, 1, True)]
)
def test_a_resident_copy_leaves_room_for_others(size, free, fits):
    blasshim.release()
    assert sharing.has_room_to_keep(SharedCard(0, free), int(size * 2**30)) == fits


def test_a_reused_matrix_that_cannot_be_kept_stays_on_the_cpu(monkeypatch):
    a, x = np.ones((5000, 5000)), np.ones(5000)
    monkeypatch.setattr(startup.start().card, "memory_limit", a.nbytes)
    monkeypatch.setattr(residency, "_buffers", {})
    with blasshim.profile() as p:
        for _ in range(30):
            a @ x
    assert not any("moves to the GPU" in call.reason for call in p.calls)


@pytest.mark.whole_gpu
def test_sixteen_workers_that_together_outgrow_the_card_all_use_it():
    program = """
        import multiprocessing, time
        from blasshim.device import startup
        turn, everyone = multiprocessing.Lock(), multiprocessing.Barrier(16, timeout=100)
        def work(_):
            card = startup.start().card
            everyone.wait()
            with turn:
                with card.session("test") as gpu:  # as a large call would leave the pool
                    gpu.xp.empty(card.memory_total // 10, "uint8")
                time.sleep(0.25)
            everyone.wait()
            a = np.ones((3000, 3000))
            with blasshim.gpu(), blasshim.profile() as p:
                assert (a @ a == 3000).all()
            return p.calls[0].route
        with multiprocessing.get_context("fork").Pool(16) as pool:
            print(*set(pool.map(work, range(16), 1)))
    """
    assert programs.run_with_device(program).stdout == "gpu\n"
