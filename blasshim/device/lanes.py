"""Threads that copy pieces between the host and the card, each through its own pinned buffer.

One thread copies about 7 GB/s and the bus takes 55, so a transfer needs many.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

from blasshim.device.interface import Card, Channel

# More only wait for the host's memory, and for the GIL.
MOST_LANES = 12

Work = Callable[[Iterator[Any], Channel], None]
"""What a lane does with its share of the pieces."""


class Batch:
    """Pieces under way. It holds their arrays, so none is freed while it is being copied.

    With `own_channel`, whoever waits takes pieces too, and so never waits for a lane to wake.
    """

    def __init__(
        self, work: Work, pieces: Iterable[Any], own_channel: Channel | None = None
    ) -> None:
        self._work: Work | None = work
        self._pieces, self._own_channel = deque(pieces), own_channel
        self._working: set[int] = set()
        self._error: Exception | None = None
        self._lanes_done = threading.Event()

    def __len__(self) -> int:
        return len(self._pieces)

    def _unclaimed(self) -> Iterator[Any]:
        with suppress(IndexError):
            while True:
                yield self._pieces.popleft()

    def take_part(self, open_channel: Callable[[], Channel]) -> None:
        self._working.add(lane := threading.get_ident())
        try:
            if self._pieces and self._work:
                self._work(self._unclaimed(), open_channel())
        except Exception as error:
            self._error = error
            self._pieces.clear()
        self._working.remove(lane)
        if not self._working:
            self._lanes_done.set()

    def _finish(self) -> None:
        # In this order, because a lane enlists before it claims a piece.
        if self._pieces or self._working:
            self._lanes_done.wait()
        self._work = None  # a late lane must not keep the arrays alive

    def wait(self) -> None:
        if self._pieces and self._work and self._own_channel:
            self._work(self._unclaimed(), self._own_channel)
        self._finish()
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None  # its traceback holds the arrays

    def cancel(self) -> None:
        """Skip the pieces that have not begun, and wait for the others."""
        self._pieces.clear()
        self._finish()
        self._error = None


class Lanes:
    def __init__(self, card: Card) -> None:
        self._card = card
        self._queue: SimpleQueue[Batch | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._serve, name="blasshim-lane", daemon=True)
            for _ in range(min(MOST_LANES, len(os.sched_getaffinity(0))))
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, batch: Batch, most_lanes: int) -> None:
        """Batches begin in the order of submission."""
        for _ in range(min(most_lanes, len(batch), len(self._threads))):
            self._queue.put(batch)

    def close(self) -> None:
        """Let running copies end before CUDA is torn down."""
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join(timeout=1)

    def _serve(self) -> None:
        open_channel = cache(self._card.channel)
        while (batch := self._queue.get()) is not None:
            batch.take_part(open_channel)
