"""The doctor's crossovers, and the commands that it prints."""

import json
import shlex
import subprocess
import sys
import tomllib

import pytest

import blasshim
from blasshim.device import startup
from blasshim.hooks.registry import hooks
from blasshim.report import doctor
from blasshim.routing import machine, overrides, store
from tests import programs


def command_in(advice):
    return advice.splitlines()[0].rpartition(": ")[2]


def test_every_operation_has_a_crossover_and_overrides_show():
    blasshim.set_crossover("svd", "off")
    blasshim.set_crossover("qr", 777)
    try:
        report = doctor.diagnose()
    finally:
        blasshim.set_crossover("svd", None)
        blasshim.set_crossover("qr", None)
    assert set(json.loads(json.dumps(report))["crossovers"]) == overrides.OPERATIONS
    assert "svd=never" in doctor.as_text(report) and "qr=777" in doctor.as_text(report)


@pytest.mark.parametrize(
    ("driver", "installed", "extra", "removed"),
    [
        ("580.1", [], "cuda13", []),
        ("570.1", [], "cuda12", []),
        ("580.1", ["cupy-cuda12x"], "cuda12", []),
        ("570.1", ["cupy-cuda13x"], "cuda12", ["cupy-cuda13x"]),
        (None, ["cupy-cuda13x"], "cuda13", []),
    ],
)
def test_the_install_command_fits_the_driver(driver, installed, extra, removed, monkeypatch):
    monkeypatch.setattr(doctor, "driver_version", lambda: driver)
    monkeypatch.setattr(startup, "missing_part", lambda: "CuPy is not installed")
    monkeypatch.setattr(machine, "package_version", lambda n: "1" if n in installed else "none")
    project = tomllib.loads((programs.ROOT / "pyproject.toml").read_text())["project"]
    *removals, install = map(shlex.split, command_in(doctor.remedy()).split(" && "))
    pip = [sys.executable, "-m", "pip"]
    assert install == [*pip, "install", *project["optional-dependencies"][extra]]
    assert removals == [[*pip, "uninstall", "-y", name] for name in removed]


def test_a_hidden_gpu_a_switch_and_a_failed_hook_each_get_a_command(monkeypatch):
    monkeypatch.setitem(hooks, "numpy.dot", hooks["numpy.dot"]._replace(problem="it has moved"))
    blasshim.disable()
    try:
        report = doctor.diagnose()
    finally:
        blasshim.enable()
    assert command_in(report["enabled_remedy"]) == "unset BLASSHIM"
    assert "pip install 'numpy>=" in report["hooks_remedy"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert command_in(doctor.remedy()) == "unset CUDA_VISIBLE_DEVICES"


def test_the_command_for_an_unusable_calibration_keeps_it_and_stores_a_new_one(
    tmp_path, monkeypatch
):
    path = tmp_path / "my file.json"
    path.write_text("{broken")
    monkeypatch.setenv("BLASSHIM_CALIBRATION", str(path))
    move, calibrate = command_in(doctor._calibration(True)["calibration_remedy"]).split(" && ")
    subprocess.run(move, shell=True, check=True)
    python, *arguments = shlex.split(calibrate)
    assert [python, *arguments[:2]] == [sys.executable, "-m", "blasshim"]
    program = f"{programs.WITH_DEVICE}import blasshim.__main__"
    programs.python("-c", program, *arguments[2:], "--seconds", "0.1")
    assert store.load() and (tmp_path / "my file.json.old").read_text() == "{broken"
