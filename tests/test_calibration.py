"""The stored calibration, and the commands that make and show it."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from random import Random

import pytest

import blasshim
from blasshim import calibrating, precompiling, timing
from blasshim.routing import calibration, machine, overrides, store
from blasshim.routing.costs import CostModel
from blasshim.routing.examples import FORMS, Maker
from tests import programs

WORTH_IT = """
    with blasshim.profile() as p:
        np.linalg.svd(np.random.default_rng(0).random((500, 500)))
    from blasshim.routing import model
    print(model.current().rates.upload_bytes)
"""
FORMAT_1 = Path(__file__).with_name("calibration-format-1.json")


def command(*arguments, **options):
    program = f"{programs.WITH_DEVICE}from blasshim.cli import main; raise SystemExit(main())"
    return programs.python("-c", program, *arguments, **options)


def test_the_first_worthwhile_call_stores_a_probe_that_later_runs_use(tmp_path):
    first, second = (programs.run_with_device(WORTH_IT, XDG_CACHE_HOME=tmp_path) for _ in range(2))
    (path,) = (tmp_path / "blasshim").iterdir()
    stored = calibration.read(path)
    assert stored.machine == machine.description() and not stored.samples
    assert float(first.stdout) == float(second.stdout) == stored.rates.upload_bytes
    assert first.stderr == second.stderr == ""


def test_many_processes_may_start_at_once(tmp_path):
    with ThreadPoolExecutor() as pool:
        runs = pool.map(
            lambda _: programs.run_with_device(WORTH_IT, XDG_CACHE_HOME=tmp_path), range(4)
        )
    assert [run.stderr for run in runs] == [""] * 4
    (path,) = (tmp_path / "blasshim").iterdir()
    assert calibration.read(path).machine == machine.description()


def test_a_home_that_cannot_be_written_works(tmp_path):
    (tmp_path / "home").write_text("not a folder, which stops even root")
    done = programs.run_with_device(
        WORTH_IT
        + "    assert 'fail' not in p.calls[0].reason and 'start' not in p.calls[0].reason",
        HOME=tmp_path / "home",
        XDG_CACHE_HOME="",
    )
    assert done.stderr == ""


def here(**changes):
    data = json.loads(FORMAT_1.read_text()) | {"machine": machine.description()}
    return json.dumps(data | changes)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: here()[:200], "not a valid calibration"),
        (lambda: "", "not a valid calibration"),
        (lambda: "[1]", "not a valid calibration"),
        (lambda: here(samples=[["qr", 1]]), "not a valid calibration"),
        (lambda: here().replace('"threads": 16', '"threads": 0'), "not positive"),
        (lambda: here(format=2), "from a newer blasshim"),
        (lambda: here(machine=machine.description() | {"gpu": "Other"}), "its gpu is Other"),
    ],
)
def test_an_unusable_file_gives_one_message_and_a_probe_and_is_kept(content, cause, tmp_path):
    path = tmp_path / "mine.json"
    path.write_text(content())
    done = programs.run_with_device(WORTH_IT, BLASSHIM_CALIBRATION=path)
    (message,) = done.stderr.splitlines()
    assert cause in message and str(path) in message and path.read_text() == content()
    assert float(done.stdout) != calibration.reference().rates.upload_bytes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_opens_whole(encoding, tmp_path):
    path = tmp_path / "saved.json"
    path.write_text(FORMAT_1.read_text(), encoding, newline="\r\n")
    assert json.loads(calibration.read(path).to_json()) == json.loads(FORMAT_1.read_text())


def test_machines_that_share_a_home_have_their_own_files(monkeypatch):
    ours, other = store.path(), machine.description() | {"cpu": "Other"}
    monkeypatch.setattr(machine, "description", lambda: other)
    assert store.path() != ours


def test_a_probe_does_not_replace_a_full_calibration(tmp_path, monkeypatch):
    monkeypatch.setenv("BLASSHIM_CALIBRATION", str(tmp_path / "new folder" / "mine.json"))
    full = calibration.read(FORMAT_1)._replace(machine=machine.description())
    store.save(full)
    store.save(full._replace(samples=()))
    assert store.load() == full


def test_calibrate_prints_every_operation_and_draws_the_curves(tmp_path):
    plot, path = tmp_path / "curves.png", tmp_path / "mine.json"
    table = command(
        "calibrate", "--seconds", "0.5", "--plot", plot, BLASSHIM_CALIBRATION=path
    ).stdout
    assert {line.partition(" ")[0] for line in table.splitlines()} >= overrides.OPERATIONS
    assert "complex128" in table and plot.read_bytes().startswith(b"\x89PNG")
    assert calibration.read(path).machine == machine.description()


def test_calibrate_prints_json(tmp_path):
    done = command("calibrate", "--seconds", "0.5", "--json", XDG_CACHE_HOME=tmp_path)
    rows = json.loads(done.stdout)["crossovers"]
    assert len({(row["op"], row["dtype"]) for row in rows}) == 4 * len(overrides.OPERATIONS)
    assert all(row["speedup"] > 0 for row in rows)


def test_a_round_of_trials_gives_samples_from_both_sides():
    hooks = [hook for hook in timing.timed_hooks() if hook.op in ("solve", "dct")]
    trials = calibrating._near_crossovers(hooks, CostModel(calibration.reference()), Random(0))
    samples = list(calibrating._measure(trials, 1, float("inf")))
    assert {sample.load.work.op.split()[-1] for sample in samples} == {"solve", "dct"}
    assert all(min(sample[1:]) > 0 for sample in samples)


@pytest.mark.parametrize(("on_all_threads", "kept"), [([0.5], 0.5), ([40, 0.5], 0.5), ([4, 5], 4)])
def test_a_call_that_threads_slow_is_timed_again_and_kept(on_all_threads, kept, monkeypatch):
    times = iter([1, *on_all_threads])
    monkeypatch.setattr(calibrating, "_cpu_seconds", lambda trial: next(times))
    hook = next(hook for hook in timing.timed_hooks() if hook.op == "solve")
    trial = timing.Trial(hook, Maker(128, timing.DTYPES[0]))
    (sample,) = calibrating._measure([trial], 2, float("inf"))
    assert (sample.cpu_one_thread, sample.cpu_all_threads) == (1, kept)


@pytest.mark.parametrize("dtype", timing.DTYPES)
def test_every_example_is_timed_on_the_gpu(dtype):
    trials = [timing.Trial(hook, Maker(128, dtype)) for hook in timing.timed_hooks()]
    with timing.on_threads(1), blasshim.gpu():
        assert [trial.hook.name for trial in trials if not calibrating._gpu_seconds(trial)] == []


@pytest.mark.parametrize(
    ("form", "stretch"), [*product(FORMS, (2, 24)), ("tall", 100), ("wide", 100)]
)
def test_no_reader_declines_the_smallest_trial_of_any_form(form, stretch):
    for hook, dtype in product(timing.timed_hooks(), timing.DTYPES):
        maker = Maker(timing.SMALLEST, dtype, form, stretch)
        assert timing.Trial(hook, maker).load().uploaded > 0


@pytest.mark.parametrize("library", ["numpy", "scipy"])
def test_a_compiling_worker_runs_every_operation_of_its_library_on_the_gpu(library):
    with blasshim.profile() as p:
        precompiling.run_examples(library, "float32")
    expected = {hook.op for hook in timing.timed_hooks() if hook.library == library}
    assert {call.op for call in p.calls if call.route == "gpu"} >= expected


def test_compiling_workers_share_the_libraries_and_dtypes(tmp_path, monkeypatch):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/log; exit 1\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    precompiling.precompile(0)
    precompiling.precompile(100)
    commands = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert len(commands) == len({tuple(words[-2:]) for words in commands}) == 8
    monkeypatch.undo()
    assert programs.python(*min(commands)).stdout == ""


def test_calibrate_without_a_gpu_says_what_to_install():
    done = programs.python("-m", "blasshim", "calibrate", status=1, CUDA_VISIBLE_DEVICES="")
    assert "no GPU to calibrate" in done.stderr and "-m pip install" in done.stderr
    assert "Traceback" not in done.stderr


def test_doctor_reports_the_self_test_and_the_residency_mode():
    report = json.loads(command("doctor", "--json").stdout)
    assert report["self_test"] == "passed" and report["hooks_not_installed"] == {}
    assert report["residency"].startswith(("automatic", "only through resident()"))


def test_doctor_without_a_gpu_names_the_remedy():
    done = programs.python("-m", "blasshim", "doctor", CUDA_VISIBLE_DEVICES="")
    assert "problem" in done.stdout and "-m pip install" in done.stdout
