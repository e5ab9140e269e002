"""Fewer garbage collections during work that makes many objects which all stay alive."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_BETWEEN_COLLECTIONS = 200_000
MANY_MODULES = 20  # only a process's first calls import so many


@contextmanager
def collected_less_often() -> Iterator[None]:
    """For importing and compiling. The collector stays on, and a threshold that the program sets stands."""
    before, module_count = gc.get_threshold()[0], len(sys.modules)
    is_raised = 0 < before < OBJECTS_BETWEEN_COLLECTIONS
    if is_raised:
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if is_raised and gc.get_threshold()[0] == OBJECTS_BETWEEN_COLLECTIONS:
            if len(sys.modules) > module_count + MANY_MODULES and not gc.get_freeze_count():
                # Together these put all objects in the oldest generation. Two collections would find that
                # they belong there, and take a tenth of a start.
                gc.freeze()
                gc.unfreeze()
            gc.set_threshold(before)
