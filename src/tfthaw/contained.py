"""Does work for an untrusted model in a child process, which is ended if it takes too much."""

import gc
import os
import pickle
import select
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, NoReturn, TypeVar

from tfthaw.errors import LimitError, TfthawError

T = TypeVar("T")

CAN_CONTAIN = sys.platform == "linux" and os.path.exists("/proc/self/statm")  # elsewhere a fork is unsafe
_POLL_SECONDS = 0.01
_MAX_SLOWDOWN = 40  # a child that waits this much longer than it may work is stuck


class Allowance(NamedTuple):
    seconds: float  # of processor time, so that a busy machine changes no answer
    memory: int  # bytes beyond those that the process starts with


def _of_children(times: os.times_result) -> float:
    return times.children_user + times.children_system


def contained(
    work: Callable[[], T],
    allowance: Allowance,
    start: os.times_result,
    doing: str = "preparing it",
    meanwhile: Iterable[object] = (),
) -> T:
    """What `work` returns or raises. LimitError if it goes past the allowance or ends its process.

    The time of the children that have ended since `start` counts too. This process takes steps of
    `meanwhile` for as long as it would wait.
    """
    seconds, memory = (
        allowance.seconds - (_of_children(os.times()) - _of_children(start)),
        allowance.memory + _usage(os.getpid()).memory,
    )
    too_slow = LimitError(f"{doing} takes more than {allowance.seconds:.0f} s")
    if seconds <= 0:
        raise too_slow
    reading, writing = os.pipe()
    with open(reading, "rb") as reader, open(writing, "wb") as writer:
        with warnings.catch_warnings(action="ignore"):  # of other threads, which the child does not need
            child = os.fork()
        if not child:
            _work_and_exit(work, writer, allowance, doing)
        try:
            writer.close()
            poll = select.poll()
            poll.register(reader)
            any(poll.poll(0) for _ in meanwhile)
            deadline = time.monotonic() + _MAX_SLOWDOWN * allowance.seconds
            while not poll.poll(1000 * _POLL_SECONDS):
                used = _usage(child)
                if used.seconds > seconds or time.monotonic() > deadline:
                    raise too_slow
                if used.memory > memory:
                    raise LimitError(f"{doing} takes more than {allowance.memory >> 20:,} MiB of memory")
            reply = reader.read()
        finally:
            with suppress(ProcessLookupError, ChildProcessError):  # the caller may ignore SIGCHLD
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
    if not reply:
        raise LimitError(f"{doing} ends the process")
    result: T | Exception = pickle.loads(reply)
    if isinstance(result, Exception):
        raise result
    return result


def _work_and_exit(
    work: Callable[[], object], writer: BinaryIO, allowance: Allowance, doing: str
) -> NoReturn:
    try:
        import resource

        gc.freeze()  # the parent's garbage may own threads that do not exist here
        # This ends the child even if its parent is killed first.
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, 2 * allowance.seconds)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        try:
            result = work()
        except TfthawError as error:
            result = error
        except MemoryError:
            result = LimitError(f"{doing} takes more memory than there is")
        except Exception:
            result = RuntimeError(traceback.format_exc())
        writer.write(pickle.dumps(result))
        writer.flush()
    finally:
        os._exit(0)


def _usage(process: int) -> Allowance:
    """Mapped files are left out of the memory: the system can drop their pages."""
    user, system = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[11:13]
    resident, mapped = Path(f"/proc/{process}/statm").read_bytes().split()[1:3]
    return Allowance(
        (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"),
        (int(resident) - int(mapped)) * os.sysconf("SC_PAGE_SIZE"),
    )
