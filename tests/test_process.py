"""Forks, threads, other CUDA users, interrupts and exits, each in a process of its own."""

import pytest

from tests import programs

PRELUDE = """
    import os, threading, time, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    a = np.random.default_rng(0).random((1100, 1100))
    with blasshim.cpu():
        expected = a @ a[:, :600]
    def route():
        with blasshim.gpu(), blasshim.profile() as p:
            assert np.allclose(a @ a[:, :600], expected, rtol=1e-12)
        return p.calls[-1].route
"""


def output(program, **variables):
    done = programs.run_with_device(PRELUDE + program, **variables)
    assert done.stderr == ""
    return done.stdout.split()


FORK = """
    if not os.fork():
        print(route(), flush=True)
        raise SystemExit
    assert os.wait()[1] == 0
    print(route())
"""


def test_a_child_forked_after_the_start_uses_the_cpu():
    assert output("    route(), route(), route()" + FORK) == ["cpu", "gpu"]


def test_a_child_forked_before_the_start_may_use_the_gpu():
    assert output(FORK) == ["gpu", "gpu"]


def test_threads_run_at_once_and_short_lived_ones_leave_nothing_behind():
    program = """
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor(8) as pool:
        print(*set(pool.map(lambda _: route(), range(24))))
    before = threading.active_count()
    def small():
        with blasshim.gpu():
            assert np.linalg.solve(2 * np.eye(3), np.ones(3))[0] == 0.5
    for _ in range(300):
        thread = threading.Thread(target=small)
        thread.start(), thread.join()
    print(threading.active_count() - before)
    """
    assert output(program) == ["gpu", "0"]


def test_ctrl_c_in_a_transfer_leaves_everything_usable():
    program = """
    import signal
    route()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for delay in np.linspace(0.0005, 0.01, 20):
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            while True:
                with blasshim.gpu():
                    a.copy() @ a[:, :600]
        except KeyboardInterrupt:
            pass
    print(route())
    """
    assert output(program) == ["gpu"]


def test_calls_at_exit_are_right_and_quiet():
    program = """
    import atexit
    class Late:
        def __del__(self, a=a):
            print((a @ a).shape[0])
    late = Late()
    atexit.register(lambda: print(route()))
    def forever():
        while True:
            with blasshim.gpu():
                np.ones((800, 800)) @ np.ones((800, 9))
    route()
    del late
    threading.Thread(target=forever, daemon=True).start()
    time.sleep(0.1)
    """
    assert output(program) == ["1100", "gpu"]


@pytest.mark.real_gpu
def test_the_programs_own_cupy_and_pytorch_are_undisturbed():
    program = """
    import cupy, torch
    allocator, pool = cupy.cuda.get_allocator(), cupy.get_default_memory_pool()
    with cupy.cuda.Stream() as stream:
        print(route(), cupy.cuda.get_current_stream() is stream)
    print(cupy.cuda.get_allocator() == allocator, pool.total_bytes())
    print(int(cupy.ones(3) @ cupy.ones(3)), int(torch.ones(3, device="cuda").sum()), route())
    """
    assert output(program) == ["gpu", "True", "True", "0", "3", "3", "gpu"]
