"""The docs' examples run, and their generated table is current."""

import re
import runpy

import numpy as np
import pytest

from tests import programs

PAGES = [programs.ROOT / "README.md", *sorted((programs.ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page):
    text = page.read_text()
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        assert programs.run(example).stderr == ""
    for target in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / target).exists()


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="the table lists NumPy 2.2's functions too")
def test_the_table_of_offloaded_functions_is_current():
    script = runpy.run_path(programs.ROOT / "scripts" / "offloaded_table.py")
    assert script["table"]() in script["PAGE"].read_text()
