"""`blasshim run` behaves as `python` does, and reports when the program ends."""

import json
import signal
import zipfile

import pytest

from blasshim import cli
from tests import programs

SHOW = """\
import os, sys, __main__
print(sys.argv, sys.path, __name__, vars(__main__).get("__file__"), sorted(vars(__main__)))
print(sorted(os.environ.items()), sys.flags, "numpy" in sys.modules)
print(sys.modules.get("sitecustomize"))
"""
LARGE = "import numpy as np; a = np.eye(200)\n"


def run(*arguments, **options):
    return programs.python("-m", "blasshim", "run", *arguments, **options)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "program",
    [["app/__main__.py"], ["app"], ["app.zip"], ["-m", "app"], ["-mapp"], ["-c", SHOW]],
    ids=["script", "folder", "zip", "module", "joined", "code"],
)
def test_the_program_sees_what_python_would_show_it(program, folder):
    (folder / "app").mkdir()
    (folder / "app" / "__main__.py").write_text(SHOW)
    with zipfile.ZipFile("app.zip", "w") as archive:
        archive.writestr("__main__.py", SHOW)
    arguments = [*program, "--profile", "--", "-h", "--what-if", "", "a b"]
    assert run("--profile", *arguments).stdout == programs.python(*arguments).stdout


def test_the_interpreters_flags_and_a_sitecustomize_still_apply(folder):
    (folder / "sitecustomize.py").write_text("")
    path = f"{programs.ROOT}:{folder}"
    ours = programs.python("-O", "-m", "blasshim", "run", "-c", SHOW, PYTHONPATH=path)
    assert ours.stdout == programs.python("-O", "-c", SHOW, PYTHONPATH=path).stdout
    assert str(folder / "sitecustomize.py") in ours.stdout and ours.stderr == ""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("raise SystemExit(3)", 3),
        ("raise SystemExit('it went wrong')", 1),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("np.linalg.inv(0 * a)", 1),
    ],
)
def test_a_failure_looks_as_in_python_and_the_profile_follows(ending, status, folder):
    (folder / "fails.py").write_text(f"{LARGE}a @ a\n{ending}\n")
    theirs = programs.python("fails.py", status=status).stderr
    ours = run("--profile", "fails.py", status=status).stderr
    assert ours.startswith(f"{theirs}\nBy operation") and "fails.py:2  a @ a" in ours


def test_late_calls_count_and_children_report_nothing(folder):
    (folder / "busy.py").write_text(
        f"""{LARGE}
import atexit, multiprocessing, os, sys, threading
def twice(n): return 2 * n
def late():
    threading.main_thread().join()
    np.linalg.inv(a)
if __name__ == "__main__":
    if not os.fork():
        np.linalg.det(a)
        raise SystemExit
    os.wait()
    print(os.path.exists("out.json"))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(twice, [21]))
    atexit.register(np.dot, a, a)
    threading.Thread(target=late).start()
    os.chdir("/")
    sys.stderr = sys.stdout
"""
    )
    done = run("--profile", "--profile-json", "out.json", "busy.py")
    assert done.stdout == "False\n[42]\n" and done.stderr.count("By operation") == 1
    saved = json.loads((folder / "out.json").read_text())
    assert {row["op"]: row["text"] for row in saved["by_line"]} == {
        "inv": "np.linalg.inv(a)",
        "matmul": "",
    }
    assert saved["seconds"] > sum(row["seconds"] for row in saved["by_operation"])


def test_a_bad_mode_is_reported_once_and_the_profile_says_that_blasshim_was_off():
    done = run("--profile", "-c", "print(1)", BLASSHIM="onn")
    assert done.stdout == "1\n" and done.stderr.count("'onn'") == 1 and "was off" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--profile-json missing/out.json x.py", "missing/out.json: No such file"),
        ("--profile-json . x.py", "Is a directory"),
        ("--profile-json x.py data", "would overwrite x.py"),
        ("--what-if good.json --profile-json good.json x.py", "would overwrite good.json"),
        ("--what-if a100 x.py", "takes h100 or a calibration file, and cannot use a100"),
        ("--what-if=x.py x.py", "not a valid calibration"),
        ("--profile-json good.json", "name a program"),
    ],
)
def test_bad_options_fail_before_the_program_runs(arguments, message, folder, capsys, monkeypatch):
    monkeypatch.delattr("os.execve")
    calibration = (programs.ROOT / "tests" / "calibration-format-1.json").read_text()
    files = {"x.py": "print(1)", "good.json": calibration}
    for name, text in files.items():
        (folder / name).write_text(text)
    assert cli.main(["run", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert {path.name: path.read_text() for path in folder.iterdir()} == files
