"""Passes blasshim on to the workers that multiprocessing and joblib spawn.

A variable would reach every other program that this one starts. A process's `_config` is pickled
into its workers alone, and on into theirs.
"""

from typing import Any

from blasshim import _gate
from blasshim.routing.overrides import crossovers


class _Bequest:
    def __reduce__(self) -> tuple[Any, ...]:
        return (_inherit, (crossovers(),)) if _gate.is_enabled() else (tuple, ())


def _inherit(parents_crossovers: dict[str, float]) -> _Bequest:
    """Finding this function has imported blasshim, and so turned it on."""
    crossovers().update(parents_crossovers)
    return _Bequest()


def bequeath() -> None:
    from multiprocessing.process import current_process

    current_process()._config["blasshim"] = _Bequest()  # type: ignore[attr-defined]
