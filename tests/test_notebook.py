"""The extension and its cell magic, in a real IPython kernel."""

import os

import pytest

from tests import programs

pytest.importorskip("ipykernel")
manager = pytest.importorskip("jupyter_client.manager")


@pytest.fixture(scope="module")
def execute(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    (folder / "a<b>.py").write_text("def square(a):\n    return a @ a\n")
    path = os.pathsep.join([str(programs.ROOT), os.environ.get("PYTHONPATH", "")])
    variables = os.environ | {"PYTHONPATH": path, "IPYTHONDIR": str(folder)}
    kernel, client = manager.start_new_kernel(env=variables, cwd=folder)

    def execute(cell):
        messages = []
        reply = client.execute_interactive(
            cell, output_hook=messages.append, timeout=100, stop_on_error=False
        )
        return reply["content"], {m["msg_type"]: m["content"].get("data") for m in messages}

    try:
        reply, _ = execute("%load_ext blasshim\nimport numpy as np; a = np.eye(200)")
        assert reply["status"] == "ok"
        yield execute
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_the_cell_runs_as_usual_and_its_table_is_escaped(execute):
    execute("import runpy; square = runpy.run_path('a<b>.py')['square']")
    execute("def invert(a):\n    return np.linalg.inv(a)")
    cell = "%%blasshim.profile\n\nb = a @ a  # <script>\nsquare(a), invert(a)\nint(b.sum())"
    _, outputs = execute(cell)
    assert outputs["execute_result"]["text/plain"] == "200"
    html = outputs["display_data"]["text/html"]
    assert "this cell:3  b = a @ a  # &lt;script&gt;" in html and "&lt;b&gt;.py:2" in html
    assert "<script>" not in html and "<b>" not in html
    assert "]:2  return np.linalg.inv(a)" in outputs["display_data"]["text/plain"]
    assert execute("b.shape")[1]["execute_result"]["text/plain"] == "(200, 200)"
    assert "execute_result" not in execute("%%blasshim.profile\nb;")[1]


def test_an_error_fails_the_cell_and_the_table_still_shows(execute):
    reply, outputs = execute("%%blasshim.profile\na @ a\n1 / 0")
    assert reply["ename"] == "ZeroDivisionError"
    assert f"In[{reply['execution_count'] + 1}]" not in "".join(reply["traceback"])
    assert "matmul" in outputs["display_data"]["text/html"]
    assert "takes no arguments" in execute("%%blasshim.profile -x\n1")[0]["evalue"]
