"""`blasshim run` puts this folder on PYTHONPATH, so that Python imports this file as it starts."""

import json
import os
import sys
from importlib import import_module


def _boot() -> None:
    folder = os.path.dirname(__file__)
    python_path, plan = json.loads(os.environ.pop("_BLASSHIM_RUN"))
    sys.path.remove(folder)
    del os.environ["PYTHONPATH"]
    if python_path is not None:
        os.environ["PYTHONPATH"] = python_path

    # The command may have found blasshim in the current folder only.
    sys.path.append(folder.rsplit(os.sep, 3)[0])
    from blasshim.running.plan import Plan
    from blasshim.running.session import begin

    sys.path.pop()
    begin(Plan(*plan))

    # The file that this one hides. If there is none, `site` expects the ImportError.
    del sys.modules[__name__]
    import_module(__name__)


_boot()
