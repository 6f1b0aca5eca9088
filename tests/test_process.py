"""Forks, threads, other CUDA users, interrupts and exits, each in a process of its own."""

import signal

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
    from blasshim.device import startup
    def state():
        blasshim.release()
        return threading.active_count(), len(os.listdir("/proc/self/fd")), card.memory_held()
    card = startup.start().card
    def small():
        with blasshim.gpu():
            assert np.linalg.solve(2 * np.eye(3), np.ones(3))[0] == 0.5
    small()
    before = state()
    for _ in range(1000):
        thread = threading.Thread(target=small)
        thread.start(), thread.join()
    print(state() == before)
    """
    assert output(program) == ["gpu", "True"]


def test_other_threads_run_while_a_call_copies_and_waits():
    program = """
    import sys
    route()
    sys.setswitchinterval(1000)  # a thread now loses the GIL only by releasing it
    ticks, is_done = 0, False
    def tick():
        global ticks
        while not is_done:
            ticks += 1
            time.sleep(1e-5)
    threading.Thread(target=tick, daemon=True).start()
    with blasshim.gpu():
        before = ticks
        a @ a.copy()
    print(ticks > before)
    is_done = True
    """
    assert output(program) == ["True"]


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


def test_ctrl_c_in_a_program_that_does_not_catch_it_ends_the_program():
    program = """
    import signal
    route()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with blasshim.gpu():
        while True:
            a.copy() @ a
    """
    done = programs.run_with_device(PRELUDE + program, status=-signal.SIGINT)
    assert done.stderr.count("Traceback") == 1 and done.stderr.endswith("KeyboardInterrupt\n")


@pytest.mark.real_gpu
@pytest.mark.parametrize("is_ours_first", [True, False])
def test_the_programs_own_cupy_and_pytorch_are_undisturbed(is_ours_first):
    pytest.importorskip("torch")
    program = f"""
    {is_ours_first} and route()
    import cupy, torch
    cupy.cuda.runtime.free(0), torch.cuda.init()
    allocator, pool = cupy.cuda.get_allocator(), cupy.get_default_memory_pool()
    with cupy.cuda.Stream() as stream:
        print(route(), cupy.cuda.get_current_stream() is stream)
    print(cupy.cuda.get_allocator() == allocator, pool.total_bytes())
    x = torch.ones(3, 3, device="cuda")
    print(int(cupy.ones(3) @ cupy.ones(3)), int((x @ x).sum()), route())
    """
    assert output(program) == ["gpu", "True", "True", "0", "3", "27", "gpu"]


@pytest.mark.real_gpu
@pytest.mark.parametrize("is_ours_first", [True, False])
def test_the_programs_own_jax_is_undisturbed(is_ours_first):
    pytest.importorskip("jax")
    program = f"""
    {is_ours_first} and route()
    import jax.numpy as jnp
    x = jnp.ones(3) + 1
    print(route(), x.device.platform, int((x + x)[0]))
    """
    done = programs.run_with_device(PRELUDE + program, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    assert done.stdout.split() == ["gpu", "gpu", "4"]


@pytest.mark.real_gpu
def test_a_child_forked_after_the_program_itself_started_cuda_uses_the_cpu():
    start = "    import cupy; cupy.cuda.runtime.free(0)"
    assert programs.run_with_device(PRELUDE + start + FORK).stdout.split() == ["cpu", "gpu"]


@pytest.mark.real_gpu
def test_a_sticky_error_gives_one_warning_and_the_cpus_answers():
    program = """
    import contextlib, cupy
    route()
    source = 'extern "C" __global__ void fail() { __trap(); }'
    with contextlib.suppress(Exception):
        (kernel := cupy.RawKernel(source, "fail"))((1,), (1,), ())
        cupy.cuda.runtime.deviceSynchronize()
    print(route(), route(), route(), flush=True)
    os.write(2, b"END")  # the program's own CuPy complains at exit
    """
    done = programs.run_with_device(PRELUDE + program)
    (warning,) = done.stderr.partition("END")[0].splitlines()
    assert done.stdout.split() == ["cpu"] * 3 and "stays on the CPU" in warning


@pytest.mark.whole_gpu
def test_a_full_card_gives_the_cpus_answers_until_there_is_room_again():
    program = """
    import contextlib
    from cupy.cuda import runtime
    def routes():
        with blasshim.gpu(), blasshim.profile() as p:
            assert np.allclose(a @ np.linalg.solve(a, a[0]), a[0])
            assert np.allclose(np.fft.ifft(np.fft.fft(a)), a)
        return {call.route for call in p.calls}
    route(), blasshim.release()
    taken = []
    for attempt in range(4):  # at first, cuSOLVER and cuFFT have no handles
        for size in 2 ** np.arange(40, 18, -1):
            with contextlib.suppress(runtime.CUDARuntimeError):
                while True:
                    taken.append(runtime.malloc(int(size)))
        found = routes()
        assert attempt or "cpu" in found
        route()
    for memory in taken:
        runtime.free(memory)
    print(*routes())
    """
    assert output(program) == ["gpu"]


@pytest.mark.whole_gpu
def test_many_fft_sizes_hold_little_memory():
    program = """
    from blasshim.device import startup
    card, x = startup.start().card, np.ones(300_000, complex)
    with blasshim.gpu(), blasshim.profile() as p:
        for n in range(1, 161):
            np.fft.fft(x, 2**9 * 3 * (n + 400))
            if n == 80:
                before = card.memory_free() + card.memory_held()
    growth = before - card.memory_free() - card.memory_held()
    print(*{call.route for call in p.calls}, growth < 2**27)
    """
    assert output(program) == ["gpu", "True"]
