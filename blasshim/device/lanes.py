"""Threads that copy chunks between the host and the card, each through its own pinned buffer.

One thread copies about 7 GB/s and the bus takes 55, so a transfer needs many.
"""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue

from blasshim.device.interface import Card, Channel

STAGING_BYTES = 4 << 20
MOST_LANES = 16

Task = Callable[[Channel], None]


class Batch:
    """Tasks under way. They hold their arrays, so none is freed while it is being copied."""

    def __init__(self, tasks: Iterable[Task] = ()) -> None:
        self._tasks = deque(tasks)
        self.size = len(self._tasks)
        self._finished = itertools.count(1)
        self._error: Exception | None = None
        self._cancelled = False
        self._done = threading.Event()
        if not self.size:
            self._done.set()

    def run_next(self, open_channel: Callable[[], Channel]) -> None:
        task = self._tasks.popleft()
        try:
            if not self._cancelled:
                task(open_channel())
        except Exception as error:
            self._error, self._cancelled = error, True
        del task  # the caller must find its arrays unreferenced when it wakes
        if next(self._finished) == self.size:
            self._done.set()

    def wait(self) -> None:
        if self.size:
            self._done.wait()
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None  # its traceback holds the arrays

    def cancel(self) -> None:
        """Skip the tasks that have not begun, and wait for the others."""
        self._cancelled = True
        self._done.wait()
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

    def submit(self, tasks: Iterable[Task]) -> Batch:
        """Tasks begin in the order of submission."""
        batch = Batch(tasks)
        # One call into C, so that Ctrl-C cannot leave a batch half queued.
        deque(map(self._queue.put, itertools.repeat(batch, batch.size)), maxlen=0)
        return batch

    def close(self) -> None:
        """Let running copies end before CUDA is torn down."""
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join(timeout=1)

    def _serve(self) -> None:
        channel = None

        def open_channel() -> Channel:
            nonlocal channel
            channel = channel or self._card.channel(STAGING_BYTES)
            return channel

        while (batch := self._queue.get()) is not None:
            batch.run_next(open_channel)
