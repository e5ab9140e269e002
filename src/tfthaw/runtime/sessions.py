"""Creates ONNX Runtime sessions, and keeps their runs open to Ctrl-C."""

import itertools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the library loads

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as ort_state

from tfthaw.cores import usable_cores
from tfthaw.dtypes import Array
from tfthaw.errors import InputError
from tfthaw.onnx.legalize import optimizers, targets
from tfthaw.onnx.legalize.large_tensors import USUAL_SIZES, Sizes
from tfthaw.onnx.pipeline import switches
from tfthaw.runtime.stopping import current_stopper
from tfthaw.threads import started

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

    from tfthaw.onnx.int8.qdq import Recipe
    from tfthaw.runtime.recorder import Recorder

Session: TypeAlias = ort.InferenceSession
Provider = str | tuple[str, dict[str, Any]]

ERRORS = (
    ort_state.Fail,
    ort_state.InvalidArgument,
    ort_state.InvalidGraph,
    ort_state.InvalidProtobuf,
    ort_state.NotImplemented,
    ort_state.RuntimeException,
    RuntimeError,
)
CPU = "CPUExecutionProvider"
MAX_PACKED_BYTES = 2**30  # packed matrices multiply a little faster, but are a second copy of the weights
_SLOW_TO_PACK_BYTES = 2**24
_LOG_NOTHING = 4  # every failure is raised, so the log would only repeat it


@dataclass(frozen=True)
class Settings:
    threads: int | None = None  # None: one for each core that this process may use
    providers: tuple[Provider, ...] = (CPU,)
    optimize: bool = True  # False for work that is done once or rarely, and should leave no memory behind
    packs_weights: bool = True  # False where another session holds the packed copy
    int8: "Recipe | None" = None
    sizes: Sizes = USUAL_SIZES  # what to expect of those that are unknown
    recorder: "Recorder | None" = None  # for `profile`

    @property
    def target(self) -> targets.Target:
        return targets.CPU if CPU in (self.providers[0], self.providers[0][0]) else targets.OTHER_PROVIDER

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads < 1:
            raise InputError(f"threads must be at least 1, not {self.threads}")
        for provider in self.providers:
            name = provider if isinstance(provider, str) else provider[0]
            if name != CPU and name not in (available := ort.get_available_providers()):
                raise InputError(
                    f"ONNX Runtime has no provider {name!r} here. It has: {', '.join(available)}"
                )


def _default_threads() -> int:
    """0 lets ONNX Runtime take every physical core, which is too many where the process may use fewer."""
    return 0 if (cores := usable_cores()) == os.cpu_count() else cores


def create_session(
    model: bytes, weights: Mapping[str, Array], settings: Settings, *, is_light: bool, is_alone: bool
) -> Session:
    """`weights` are the model's external files. The session points into them, so they must outlive it."""
    options = ort.SessionOptions()
    options.log_severity_level = _LOG_NOTHING
    options.intra_op_num_threads = 1 if is_light else settings.threads or _default_threads()
    if settings.recorder and (prefix := settings.recorder.next_file()):
        options.enable_profiling, options.profile_file_prefix = True, prefix
    if not is_alone:  # idle threads would spin on the cores that the next step needs
        options.add_session_config_entry("session.force_spinning_stop", "1")
    if not settings.optimize or "-onnxruntime" in switches():
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
    size = sum(array.nbytes for array in weights.values())
    if not settings.packs_weights or size > MAX_PACKED_BYTES:
        options.add_session_config_entry("session.disable_prepacking", "1")
    elif size > _SLOW_TO_PACK_BYTES:
        options.add_session_config_entry("session.prepack.enable_parallel", "1")
    if weights:
        buffers = [array.reshape(-1).view("uint8") for array in weights.values()]
        options.add_external_initializers_from_files_in_memory([*weights], buffers, [*map(len, buffers)])
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    left_out = settings.target.left_out_optimizers - (optimizers.FOR_INT8 if settings.int8 else set())
    return Session(
        model,
        options,
        providers=settings.providers,
        enable_fallback=False,
        disabled_optimizers=left_out,
    )


def plain_session(model: str | bytes) -> Session:
    """For an ONNX file, with ONNX Runtime's default settings."""
    options = ort.SessionOptions()
    options.log_severity_level = _LOG_NOTHING
    return Session(model, options, providers=[CPU])


def abandon(session: Session) -> None:
    """In a forked child, freeing a session would crash, as it joins threads that the child does not have."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


def direct_run(session: Session) -> Callable[[Sequence[str], Mapping[str, Array], None], Any]:
    """`session.run` without its checks of the names, which take as long as a small graph does."""
    return session._sess.run  # type: ignore[no-any-return]


_runs = itertools.count()


def run_interruptibly(session: Session, names: Sequence[str], feeds: Mapping[str, Array]) -> Any:
    """For a graph with a loop. Python handles signals on the main thread, and only while it runs Python."""
    if threading.current_thread() is not threading.main_thread():
        stopper = current_stopper.get()
        return session.run(names, feeds, stopper and stopper.run_options)
    options = ort.RunOptions()
    run = partial(session.run, names, feeds, options)
    try:
        # Many programs need one run only, and so no executor.
        return _worker(os.getpid()).submit(run).result() if next(_runs) else started(run, "tfthaw-loop")()
    finally:
        options.terminate = True


@cache
def _worker(process: int) -> "ThreadPoolExecutor":
    """By process, since threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1, "tfthaw-loop")
