"""The variables, the switches, the forced routes and the profile."""

import asyncio
import io
import sysconfig
import threading
from pathlib import Path

import numpy as np
import pytest

import blasshim
from blasshim import settings
from tests import programs

SMALL, LARGE = np.eye(3), np.eye(200)


def routes(call):
    with blasshim.profile() as p:
        call()
    return [record.route for record in p.calls]


def test_disable_and_enable():
    blasshim.disable()
    try:
        with blasshim.gpu():
            assert not blasshim.is_enabled() and routes(lambda: LARGE @ LARGE) == []
    finally:
        blasshim.enable()
    with blasshim.gpu():
        assert blasshim.is_enabled() and routes(lambda: LARGE @ LARGE) == ["gpu"]


def test_forced_routes_nest():
    with blasshim.gpu():
        assert routes(lambda: SMALL @ SMALL) == ["gpu"]
        with blasshim.cpu():
            assert routes(lambda: (SMALL @ SMALL, LARGE @ LARGE)) == ["cpu"]
        assert routes(lambda: SMALL @ SMALL) == ["gpu"]
    assert routes(lambda: SMALL @ SMALL) == []


def test_a_forced_route_belongs_to_its_thread():
    thread = threading.Thread(target=lambda: SMALL @ SMALL)
    with blasshim.gpu():
        assert routes(lambda: (thread.start(), thread.join())) == []


def test_a_forced_route_belongs_to_its_task():
    async def task(route):
        with route():
            await asyncio.sleep(0)
            return routes(lambda: LARGE @ LARGE)

    async def both():
        return await asyncio.gather(task(blasshim.gpu), task(blasshim.cpu))

    assert asyncio.run(both()) == [["gpu"], ["cpu"]]


def test_the_profile_records_and_prints_each_call(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    a, b = np.ones((300, 200), "float32"), np.ones((200, 100), "float32")
    with blasshim.profile() as p:
        with blasshim.gpu():
            a @ b
        with blasshim.cpu():
            np.linalg.qr(a)
    first, second = p.calls
    assert (first.op, first.shapes, first.dtype) == ("matmul", (a.shape, b.shape), "float32")
    assert (first.route, first.uploaded, first.downloaded) == ("gpu", 320_000, 120_000)
    assert (second.op, second.route, second.uploaded) == ("qr", "cpu", 0)
    assert first.seconds > 0 and second.seconds > 0
    header, _, *rows = str(p).splitlines()
    assert "reason" in header and "300x200, 200x100" in rows[0] and "blasshim.cpu()" in rows[1]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("0", "False []"), (" OFF", "False []"), ("True", "True []"), ("Force", "True ['gpu']")],
)
def test_the_variable_sets_the_mode(value, expected):
    program = """
        blasshim.enable()
        with blasshim.profile() as p:
            np.eye(3) @ np.eye(3)
        print(blasshim.is_enabled(), [call.route for call in p.calls])
    """
    done = programs.run_with_device(program, BLASSHIM=value)
    assert (done.stdout.strip(), done.stderr) == (expected, "")


def test_a_mistyped_mode_is_reported_and_means_off():
    done = programs.run("import blasshim; print(blasshim.is_enabled())", BLASSHIM="of")
    assert done.stdout == "False\n"
    assert done.stderr == "blasshim: ignoring BLASSHIM='of': use 0, 1 or force; staying off\n"


@pytest.mark.skipif(
    not Path(sysconfig.get_path("platlib"), "zz_blasshim.pth").exists(), reason="not installed"
)
@pytest.mark.parametrize(
    ("value", "is_on"), [("1", True), (" On", True), ("0", False), ("", False)]
)
def test_the_variable_alone_turns_it_on(value, is_on):
    program = "import sys; print('blasshim' in sys.modules, 'numpy' in sys.modules)"
    assert programs.run(program, BLASSHIM=value).stdout == f"{is_on} False\n"


@pytest.mark.parametrize(
    ("typed", "limit"),
    [("25%", 16 << 30), ("8GiB", 8 << 30), (" 8 GB", 8e9), ("8g", 8 << 30), ("1.5 mib", 3 << 19)],
)
def test_memory_limits_as_people_type_them(typed, limit, monkeypatch):
    monkeypatch.setenv("BLASSHIM_MEMORY", typed)
    assert settings.memory_limit(64 << 30) == limit


@pytest.mark.parametrize("typed", ["8", "lots", "0%", "-1g", "1.2.3g"])
def test_a_bad_memory_limit_is_reported_and_ignored(typed, monkeypatch, capsys):
    monkeypatch.setenv("BLASSHIM_MEMORY", typed)
    assert settings.memory_limit(64 << 30) == 32 << 30
    assert f"BLASSHIM_MEMORY={typed!r}: use a share" in capsys.readouterr().err


def test_the_log_has_a_line_for_each_call():
    done = programs.run_with_device("np.eye(3) @ np.eye(3)", BLASSHIM="force", BLASSHIM_LOG="Info")
    assert done.stdout == "" and "numpy.matmul(3x3, 3x3) float64 ran on the GPU" in done.stderr


def test_the_debug_log_has_the_setup_the_line_and_the_traceback_of_a_swallowed_error():
    program = """
        from blasshim.hooks import handler
        handler.rehearse = lambda *arguments: 1 / 0
        np.eye(3) @ np.eye(3)
    """
    done = programs.run_with_device(program, BLASSHIM="force", BLASSHIM_LOG=" DEBUG")
    assert done.stdout == ""
    for part in ("calibration file: /", "BLAS threads: ", "Traceback", "[<string>:6, 0 bytes up"):
        assert part in done.stderr


def test_the_programs_own_logging_gets_the_lines(caplog):
    with caplog.at_level("INFO", "blasshim"), blasshim.gpu():
        SMALL @ SMALL
    assert [entry.name for entry in caplog.records] == ["blasshim"]


@pytest.mark.parametrize(
    ("typed", "level"), [("On", 20), (" 1", 20), ("WARN", 30), ("off", 50), ("", None)]
)
def test_log_levels_as_people_type_them(typed, level, monkeypatch):
    monkeypatch.setenv("BLASSHIM_LOG", typed)
    assert settings.log_level.__wrapped__() == level


@pytest.mark.parametrize("stream", [None, io.TextIOBase()], ids=["none", "unwritable"])
def test_a_message_without_a_stderr_goes_nowhere(stream, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr("sys.stderr", stream)
        settings.complain("anything")
    assert capsys.readouterr() == ("", "")


def test_each_bad_value_gives_one_message_and_the_program_runs():
    bad = {f"BLASSHIM_{name}": "what?" for name in ("LOG", "DEVICE", "MEMORY", "CROSSOVER")}
    program = """
        for _ in range(2):
            blasshim.settings.report_bad_values()
            print((np.eye(3) @ np.eye(3)).trace())
    """
    done = programs.run_with_device(program, BLASSHIM="force", **bad)
    assert done.stdout == "3.0\n3.0\n"
    starts = [line.partition(": use ")[0] for line in done.stderr.splitlines()]
    assert starts == [f"blasshim: ignoring {name}='what?'" for name in bad]


WITHOUT_A_GPU = """
    import numpy as np, blasshim
    from blasshim.device import startup
    {setup}
    a = np.random.default_rng(0).random((400, 400))
    def results():
        return [a @ a, np.linalg.solve(a, a), *np.linalg.qr(a), *np.linalg.svd(a), np.fft.fft(a)]
    with blasshim.profile() as p, blasshim.gpu():
        ours = results()
    blasshim.disable()
    assert all(x.tobytes() == y.tobytes() for x, y in zip(ours, results()))
    assert [call.op for call in p.calls] == ["matmul", "solve", "qr", "svd", "fft"]
    print(*{{(call.route, call.reason) for call in p.calls}})
"""


@pytest.mark.parametrize(
    ("setup", "reason", "warnings"),
    [
        ("startup._DRIVER_FILES = ()", "no NVIDIA driver", 0),
        ("startup._DRIVER_FILES = ['/']; startup.find_spec = lambda _: None", "CuPy is not", 1),
        ("startup._DRIVER_FILES = ['/']", "the GPU did not start", 1),
    ],
)
def test_without_a_gpu_results_are_bit_identical_and_the_profile_says_why(setup, reason, warnings):
    done = programs.run(WITHOUT_A_GPU.format(setup=setup), CUDA_VISIBLE_DEVICES="")
    assert done.stdout.count("'cpu'") == 1 and reason in done.stdout
    assert len(done.stderr.splitlines()) == warnings
