"""Locks that survive a fork. The thread that held one is gone in the child, and would never release it."""

import os
import threading
from weakref import WeakSet

_locks: "WeakSet[threading.RLock]" = WeakSet()


def new_lock() -> "threading.RLock":
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def _free_orphaned_locks() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # type: ignore[attr-defined]  # as the logging module does


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_orphaned_locks)
