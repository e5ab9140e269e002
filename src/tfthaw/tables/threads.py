"""Scores on one machine: reading, computing and writing overlap, and rows stay in order."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from tfthaw.tables.chunks import Chunk, Scored
from tfthaw.tables.scoring import Scorer


def score_in_threads(scorer: Scorer, chunks: Iterator[Chunk], threads: int) -> Generator[Scored]:
    """Only a few chunks are under way at once. Of several faults, the one in the earliest chunk is raised."""
    # Once glibc has seen a block of this size freed, it stops handing each batch's arrays back to the system.
    np.empty(2**24, np.uint8)
    pieces = (piece for chunk in chunks for piece in chunk.split(scorer.chunk_rows))
    reader = ThreadPoolExecutor(1, "tfthaw-read")
    workers = ThreadPoolExecutor(1 if scorer.function.changes_state else threads, "tfthaw-score")

    def start_next() -> Future[Scored] | None:
        chunk = next(pieces, None)
        return None if chunk is None else workers.submit(scorer, chunk)

    try:
        waiting = deque(reader.submit(start_next) for _ in range(threads + 2))
        while scored := waiting.popleft().result():
            result = scored.result()
            waiting.append(reader.submit(start_next))
            yield result
    finally:
        scorer.stop()
        reader.shutdown(cancel_futures=True)
        workers.shutdown(cancel_futures=True)
