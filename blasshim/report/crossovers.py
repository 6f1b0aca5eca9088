"""Where the GPU starts to win, for each function and dtype, as a table, data or a plot."""

from math import ceil
from typing import Any, NamedTuple

import numpy as np

from blasshim import timing
from blasshim.report.tables import text_table
from blasshim.routing.costs import CostModel, size_of
from blasshim.routing.examples import Maker
from blasshim.timing import Trial

LARGE = 4096
_TICKS = (128, 512, 2048)


class Crossover(NamedTuple):
    op: str
    function: str
    dtype: str
    size: int | None
    """The side of a square matrix, or a transform's points. None if the GPU never wins."""
    speedup: float
    """Predicted at a side of 4096, or at 4096 squared points."""


class Crossovers(NamedTuple):
    rows: list[Crossover]
    model: CostModel

    def as_data(self) -> dict[str, Any]:
        rates = self.model.rates._asdict()
        return {"rates": rates, "crossovers": [row._asdict() for row in self.rows]}

    def __str__(self) -> str:
        cells: dict[tuple[str, str], list[str]] = {}
        for row in self.rows:
            size = "never" if row.size is None else f"{row.size:,}"
            cells.setdefault((row.op, row.function), []).append(f"{size} {row.speedup:5.1f}x")
        dtypes = [dtype.name for dtype in timing.DTYPES]
        table = text_table(
            ["op", "function", *dtypes], ([*k, *v] for k, v in cells.items()), dtypes
        )
        return (
            f"{table}\n\nEach cell has the size from which the GPU beats "
            f"{self.model.rates.threads} CPU threads (a square's side, or a\ntransform's points), "
            f"and the predicted speed-up at {LARGE} x {LARGE}. Transfers are counted."
        )

    def plot(self, path: str) -> None:
        """Each function's float64 curves. Needs matplotlib."""
        from matplotlib.figure import Figure

        trials = [_trial(hook, np.dtype("float64")) for hook in timing.timed_hooks()]
        marks = {row.function: row.size for row in self.rows if row.dtype == "float64"}
        lines, threads = ceil(len(trials) / 6), self.model.rates.threads
        figure = Figure(figsize=(18, 2.5 * lines), layout="constrained")
        for position, trial in enumerate(trials):
            ladder = [trial.sized(size) for size in np.geomspace(timing.SMALLEST, LARGE, 24)]
            sizes = [size_of(step.load().work) for step in ladder]
            times = 1e3 * np.array([step.predicted(self.model, threads) for step in ladder])
            axes = figure.add_subplot(lines, 6, position + 1)
            axes.loglog(sizes, times, label=["CPU", "GPU with transfers"])
            axes.minorticks_off()
            if sizes[-1] <= LARGE:
                axes.set_xticks(_TICKS, map(str, _TICKS))
            axes.set_title(trial.hook.label, fontsize=10)
            if (mark := marks[trial.hook.label]) is not None:
                axes.axvline(mark, color="grey", linestyle=":", label="crossover")
                # The curves rise, so this corner is free wherever they cross.
                axes.legend([], title=f"GPU from {mark:,}", loc="upper left", framealpha=1)
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3
        )
        figure.supxlabel("a square matrix's side, or a transform's points (float64)")
        figure.supylabel("predicted milliseconds")
        figure.savefig(path)


def _trial(hook: Any, dtype: np.dtype) -> Trial:
    return Trial(hook, Maker(LARGE, dtype))


def _size(trial: Trial, model: CostModel, threads: int) -> int | None:
    first = trial.crossover(model, threads)
    return None if first is None else round(size_of(first.load().work))


def by_operation(model: CostModel, threads: int) -> dict[str, int | None]:
    """In float64, for each operation's first function: NumPy's, if it has one."""
    firsts: dict[str, Trial] = {}
    for hook in sorted(timing.timed_hooks(), key=lambda hook: hook.library):
        firsts.setdefault(hook.op, _trial(hook, np.dtype("float64")))
    return {op: _size(trial, model, threads) for op, trial in firsts.items()}


def crossovers(model: CostModel) -> Crossovers:
    rows = []
    for hook in timing.timed_hooks():
        for dtype in timing.DTYPES:
            trial = _trial(hook, dtype)
            cpu, gpu = trial.predicted(model, model.rates.threads)
            size = _size(trial, model, model.rates.threads)
            rows.append(Crossover(hook.op, hook.label, dtype.name, size, round(cpu / gpu, 2)))
    return Crossovers(rows, model)
