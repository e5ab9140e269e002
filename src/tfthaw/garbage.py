"""Fewer garbage collections during work that makes many objects which all stay alive."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_BETWEEN_COLLECTIONS = 50_000


@contextmanager
def collected_less_often() -> Iterator[None]:
    """For importing and compiling. The collector stays on, and a threshold that the program sets stands."""
    before = gc.get_threshold()[0]
    is_raised = 0 < before < OBJECTS_BETWEEN_COLLECTIONS
    if is_raised:
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if is_raised and gc.get_threshold()[0] == OBJECTS_BETWEEN_COLLECTIONS:
            gc.set_threshold(before)
