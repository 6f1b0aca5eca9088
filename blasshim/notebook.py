"""`%%blasshim.profile` for IPython."""

import ast
from functools import partial, update_wrapper
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import output_can_be_silenced
from IPython.display import display

from blasshim.report.profile import listening
from blasshim.report.summary import Summary
from blasshim.routing.record import Record

_MAGIC = "blasshim.profile"


def register(shell: Any) -> None:
    shell.register_magic_function(
        update_wrapper(partial(_profile, shell), _profile), "cell", _MAGIC
    )


@output_can_be_silenced
def _profile(shell: Any, line: str, cell: str) -> Any:
    """Run the cell, and show which of its large calls ran on the GPU, and why."""
    __tracebackhide__ = True
    if line.strip():
        raise UsageError(f"%%{_MAGIC} takes no arguments, but got {line.strip()!r}")
    # Line numbers count the magic and the leading blank lines, which IPython drops.
    blanks = cell.removesuffix(cell.lstrip()).count("\n")
    code = "\n" * (1 + blanks) + shell.transform_cell(cell)
    file, summary = shell.compile.cache(code, shell.displayhook.prompt_count), Summary()

    def add(call: Record) -> None:
        label = shell.compile.format_code_name(call.source.file) or [call.source.file]
        name = "this cell" if call.source.file == file else " ".join(label)
        summary.add(call._replace(source=call.source._replace(file=name)))

    # A nested `run_cell` would swallow errors, and the cells below would then run.
    tree = shell.transform_ast(shell.compile.ast_parse(code, file))
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    scope = shell.user_global_ns, shell.user_ns
    try:
        with listening(add):
            exec(shell.compile(tree, file, "exec"), *scope)
            return last and eval(shell.compile(ast.Expression(last.value), file, "eval"), *scope)
    finally:
        display({"text/plain": str(summary), "text/html": summary._repr_html_()}, raw=True)
