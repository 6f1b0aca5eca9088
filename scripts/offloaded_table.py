"""Rewrites the table in docs/offloaded.md from the hooks."""

import re
from pathlib import Path

from blasshim.hooks import install_everything
from blasshim.routing.overrides import OPERATIONS

PAGE = Path(__file__).parent.parent / "docs" / "offloaded.md"


def table():
    install_everything()
    from blasshim.hooks.registry import hooks

    names = {}
    for hook in hooks.values():
        if "._" not in hook.label and hook.op in OPERATIONS:
            name = re.sub(r"(?<=\.blas\.).|(?<=\.lapack\.).", "?", hook.label)
            module, _, function = name.rpartition(".")
            names.setdefault(hook.op, {}).setdefault(module, set()).update(function.split("/"))
    rows = ["| Operation | Functions |", "|---|---|"]
    for op, modules in sorted(names.items()):
        cells = (f"`{module}`: {', '.join(sorted(modules[module]))}" for module in sorted(modules))
        rows.append(f"| `{op}` | {'<br>'.join(cells)} |")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    PAGE.write_text(re.sub(r"\| Operation .*\n(\|.*\n)*", table(), PAGE.read_text(), count=1))
