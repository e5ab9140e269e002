"""Scores on Ray Data. Tasks read the files, a pool of actors scores them, and the caller writes, in order."""

import io
import logging
import os
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from tfthaw.compile.calling.function import Function
from tfthaw.cores import usable_cores
from tfthaw.errors import ExecutionError, InputError, TfthawError
from tfthaw.formats import storage
from tfthaw.tables.chunks import Chunk, Scored
from tfthaw.tables.names import Wanted
from tfthaw.tables.reading import Part, read_part
from tfthaw.tables.scoring import Options, Scorer

_ITEM = "item"  # the datasets' only column: a pickled part, chunk, result or error
_BLOCK_BYTES = 2**16  # small, so that the chunks of one file spread over the workers


@contextmanager
def private_ray() -> Iterator[None]:
    """A Ray that is started within this listens on loopback, and sends nothing to anyone.

    Even with usage reports off, Ray's dashboard process asks cloud metadata services where it runs, and a
    node finds its own address by way of a public one. Ray has no public switch for either.
    """
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    from ray._private import node, ray_constants

    switches = (
        (ray_constants, "ENABLE_RAY_CLUSTER", False),
        (node.Node, "start_api_server", lambda *_, **__: None),
    )
    with ExitStack() as undo:
        undo.callback(os.environ.update, {name: os.environ[name] for name in quiet.keys() & os.environ})
        for name in quiet:
            undo.callback(os.environ.pop, name, None)
        os.environ.update(quiet)
        for owner, name, value in switches:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def _connected(address: str | None) -> Iterator[None]:
    import ray.data

    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address.startswith("ray://"):
        raise InputError(
            f"Ray Data does not run over {address}. Run this on a node of the cluster, with --ray auto."
        )
    with ExitStack() as cleanup:
        if address == "local":
            cleanup.enter_context(private_ray())
        cleanup.callback(ray.shutdown)
        log = logging.getLogger("ray.data")
        cleanup.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR)
        try:
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"No Ray cluster answers at {address}: {error}") from None
        yield


def score_on_ray(
    scorer: Scorer, items: Iterable[Part] | Iterable[Chunk], address: str | None, threads: int
) -> Generator[Scored]:
    """Ray repeats the work of a worker that dies, and hands on each block once."""
    restore, (*packed, settings) = scorer.function.__reduce__()
    load, inputs = partial(restore, *packed, replace(settings, threads=threads)), list[Part | Chunk]()
    for item in items:
        inputs += item.split(scorer.chunk_rows) if isinstance(item, Chunk) else [item]
    with _connected(address):
        import ray

        try:
            dataset = _dataset(scorer, load, inputs, threads)
            for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
                for result in _unpacked(batch):
                    if isinstance(result, TfthawError):
                        raise result
                    yield result
        except ray.exceptions.RayError as error:
            raise ExecutionError(
                f"Ray could not finish the job. Does every node have tfthaw? {error}"
            ) from error


def _dataset(scorer: Scorer, load: Callable[[], Function], inputs: list[Any], threads: int) -> Any:
    import ray.data

    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    cpus = [int(node["Resources"].get("CPU", 0)) for node in nodes if node["Alive"]]
    if 0 < max(cpus) < threads:
        raise InputError(f"No node has {threads} CPUs for a worker. Use --threads {max(cpus)} or fewer.")
    workers = max(1, sum(count // threads for count in cpus))
    dataset: Any = ray.data.from_arrow([_packed(item) for item in inputs])
    context = dataset.context
    context.execution_options.preserve_order = True
    context.target_max_block_size = _BLOCK_BYTES
    context.max_errored_blocks = 0
    context.enable_progress_bars = context.print_on_execution_start = False
    batches: dict[str, Any] = {"batch_size": None, "batch_format": "pyarrow"}
    if isinstance(inputs[0], Part):
        # Readers ask for no CPU, so the workers may have them all. Only this node is sure to see local files.
        is_local = any(storage.is_local(part.source.path) for part in inputs)
        here = (
            {"label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}
            if is_local
            else {}
        )
        readers = ray.data.TaskPoolStrategy(
            size=min(workers, len(inputs), usable_cores() if is_local else workers)
        )
        dataset = dataset.map_batches(
            _read,
            fn_args=[scorer.wiring.wanted, scorer.chunk_rows],
            compute=readers,
            num_cpus=0,
            **batches,
            **here,
        )
    pool = ray.data.ActorPoolStrategy(min_size=1, max_size=workers, initial_size=workers)
    return dataset.map_batches(
        _Worker, fn_constructor_args=[load, scorer.options], compute=pool, num_cpus=threads, **batches
    )


def _read(batch: pa.Table, wanted: Wanted, rows: int) -> Iterator[pa.Table]:
    try:
        for part in _unpacked(batch):
            for chunk in read_part(part, wanted):
                yield from map(_packed, chunk.split(rows))
    except TfthawError as error:
        yield _packed(error)


class _Worker:
    """Errors travel as results, so that the earliest is reported, and as it would be without Ray."""

    def __init__(self, load: Callable[[], Function], options: Options) -> None:
        self._scorer: Scorer | TfthawError
        try:
            self._scorer = Scorer(load(), options)
        except TfthawError as error:
            self._scorer = error

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        for chunk in _unpacked(batch):
            yield _packed(self._score(chunk))

    def _score(self, chunk: Chunk | TfthawError) -> Scored | TfthawError:
        if isinstance(self._scorer, TfthawError):
            return self._scorer
        try:
            return chunk if isinstance(chunk, TfthawError) else self._scorer(chunk)
        except TfthawError as error:
            return error


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Arrow would pickle all of the memory that a slice points into."""
        if not isinstance(value, pa.Table):
            return NotImplemented
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, value.schema) as writer:
            writer.write_table(value)
        return _read_table, (sink.getvalue(),)


def _read_table(data: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def _packed(item: object) -> pa.Table:
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(item)
    return pa.table({_ITEM: pa.array([file.getvalue()], pa.large_binary())})


def _unpacked(batch: pa.Table) -> Iterator[Any]:
    return (pickle.loads(item.as_buffer()) for item in batch.column(_ITEM))
