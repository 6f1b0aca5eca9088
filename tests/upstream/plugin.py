"""Loaded into each pytest process of the upstream run: notes outcomes and where calls ran."""

import json
import os
from collections import Counter
from pathlib import Path

from blasshim.routing.record import listeners
from tests import double

double.install_unless_there_is_a_gpu()
calls = Counter()
outcomes = {}
listeners.append(lambda call: calls.update([f"{call.op} {call.route}"]))


def pytest_runtest_logreport(report):
    if report.failed:
        lines = [line for line in str(report.longrepr).splitlines() if line.startswith("E ")]
        outcomes[report.nodeid] = (
            " ".join(" ".join(lines).replace("E ", "").split())[:300] or "failed"
        )
    elif report.passed and report.when == "call":
        outcomes.setdefault(report.nodeid, None)


def pytest_sessionfinish():
    notes = {"calls": calls, "outcomes": outcomes}
    Path(os.environ["UPSTREAM_NOTES"], f"{os.getpid()}.json").write_text(json.dumps(notes))
