"""For `--what-if`: a card that routing takes for a real one, and that is never given work."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

from blasshim.device import startup


class _AbsentCard:
    name = "--what-if"
    memory_total = memory_limit = sys.maxsize

    def session(self, label: str) -> NoReturn:
        raise startup.Unavailable("--what-if uses no GPU")

    def memory_held(self) -> int:
        return 0

    def may_have_pinned(self, address: int, size: int) -> bool:
        return False

    def is_out_of_memory(self, error: Exception) -> bool:
        return False

    def release(self) -> None:
        """It holds no memory."""


def install(on_start: Callable[[], None]) -> None:
    def open_card() -> Any:
        on_start()
        return _AbsentCard()

    vars(startup).update(has_driver=lambda: True, missing_part=lambda: None, open_card=open_card)
