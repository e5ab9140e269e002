"""Lets one thread end the loops of a call that another thread is making."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from tfthaw.errors import ExecutionError

T = TypeVar("T")

current_stopper: ContextVar["Stopper | None"] = ContextVar("current_stopper", default=None)


class Stopper:
    def __init__(self) -> None:
        from onnxruntime import RunOptions

        self.run_options = RunOptions()

    def run(self, call: Callable[[], T]) -> T:
        token = current_stopper.set(self)
        try:
            return call()
        finally:
            current_stopper.reset(token)

    def stop(self) -> None:
        self.run_options.terminate = True


def raise_if_stopped() -> None:
    """For a loop that runs in Python."""
    if (stopper := current_stopper.get()) is not None and stopper.run_options.terminate:
        raise ExecutionError("The call was stopped.")
