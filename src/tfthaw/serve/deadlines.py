"""One time limit for many tasks. `asyncio.timeout` would add a tenth to the cost of a small request."""

import asyncio
import time
from typing import Any

MAX_CALL_SECONDS = 600  # where neither a flag nor the client sets a limit


class Deadlines:
    """Cancels each task that takes too long. All get the same time, so one timer, for the oldest, will do."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._ends: dict[asyncio.Task[Any], float] = {}  # the oldest first
        self._watched_loop: asyncio.AbstractEventLoop | None = None

    def start(self) -> asyncio.Task[Any]:
        """Give the current task its time, from now on."""
        loop = asyncio.get_running_loop()
        task = asyncio.current_task(loop)
        assert task is not None
        self._ends[task] = time.monotonic() + self.seconds
        if self._watched_loop is not loop:
            self._watched_loop = loop
            loop.call_later(self.seconds, self._expire, loop)
        return task

    def stop(self, task: asyncio.Task[Any]) -> None:
        """Raises TimeoutError if the task was cancelled for being late."""
        if self._ends.pop(task, None) is None and not task.uncancel():
            raise TimeoutError

    def _expire(self, loop: asyncio.AbstractEventLoop) -> None:
        now = time.monotonic()
        for task, end in list(self._ends.items()):
            if end > now:
                loop.call_later(end - now, self._expire, loop)
                return
            del self._ends[task]
            task.cancel()
        self._watched_loop = None
