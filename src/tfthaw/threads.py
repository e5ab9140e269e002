"""Threads for single jobs. To import an executor would take longer than most of those at a start do."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

T = TypeVar("T")


def started(job: Callable[[], T], name: str = "tfthaw-job") -> Callable[[], T]:
    """Starts the job on a new thread. The function waits for it, and gives its result or raises its error."""
    outcome: list[Any] = []
    has_ended = threading.Event()  # an interrupted `join` would mark the thread as ended

    def work() -> None:
        try:
            outcome.extend([job(), None])
        except BaseException as error:
            outcome.append(error)
        has_ended.set()

    def result() -> Any:
        has_ended.wait()
        if outcome[-1] is not None:
            raise outcome.pop()
        return outcome.pop(0)

    try:
        threading.Thread(target=work, name=name).start()
    except RuntimeError:  # the process may have no more threads
        work()
    return result


def side_by_side(own: Callable[[], object], *others: Callable[[], object]) -> None:
    """The caller does the first job. All have ended by the time that it returns or raises."""
    with ExitStack() as waits:
        for job in others:
            waits.callback(started(job))
        own()
