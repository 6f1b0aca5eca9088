"""The docs' examples run, and their generated table and plot are current."""

import json
import re
import runpy
import shlex

import numpy as np
import pytest

from tests import programs

PAGES = [programs.ROOT / "README.md", *sorted((programs.ROOT / "docs").glob("*.md"))]
# Dask logs an error if a worker's heartbeat is still connecting when its cluster closes.
NO_HEARTBEAT = "def dask_setup(worker): worker.periodic_callbacks['heartbeat'].callback_time = 1e6"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__PRELOAD", repr([NO_HEARTBEAT]))
    text = page.read_text()
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        assert programs.run(example).stderr == ""
    for target in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / target).exists()


def test_the_commands_of_the_profiling_page_run(tmp_path, monkeypatch):
    text = (programs.ROOT / "docs" / "profiling.md").read_text()
    program, name = re.search(r"```python\n(# (\S+)\n.*?)```", text, re.DOTALL).groups()
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(program)
    blocks = re.findall(r"```console\n\$ (.*?)\n(.*?)```", text, re.DOTALL)
    assert blocks
    for command, shown in blocks:
        printed = programs.python("-m", *shlex.split(command)).stderr
        # Figures and routes depend on the machine, but the headings do not.
        for heading in re.findall(rf"^(?:By |{name}:).*", shown, re.MULTILINE):
            assert heading in printed
    assert all(f"`{key}`" in text for key in json.loads((tmp_path / "fit.json").read_text()))


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="the table lists NumPy 2.2's functions too")
def test_the_table_of_offloaded_functions_is_current():
    script = runpy.run_path(programs.ROOT / "scripts" / "offloaded_table.py")
    assert script["table"]() in script["PAGE"].read_text()


def test_the_speed_plot_shows_the_published_figures():
    script = runpy.run_path(programs.ROOT / "scripts" / "speed_plot.py")
    shown = re.findall(r">([^<]+)</text>", script["PLOT"].read_text())
    rows = script["speed_ups"]()
    ports, ours = np.transpose(list(rows.values()))
    assert "\n".join(rows) in "\n".join(shown)
    assert "\n".join(map(script["label"], [*ours, *ports])) in "\n".join(shown)
