"""Arithmetic and checks on sizes give the same for the same sizes, so their segment need not run again."""

from collections.abc import Callable, Sequence

import numpy as np

from tfthaw.dtypes import Array

Run = Callable[..., Sequence[Array]]

KEPT_SIZES = 128  # for one segment
KEPT_BYTES = 2**10  # of one result


def remembering(run: Run) -> Run:
    known: dict[bytes, Sequence[Array]] = {}

    def recall(*sizes: Array) -> Sequence[Array]:
        key = b"".join(map(np.ndarray.tobytes, sizes))
        if (results := known.get(key)) is None:
            results = run(*sizes)
            if sum(result.nbytes for result in results) <= KEPT_BYTES:
                if len(known) >= KEPT_SIZES:
                    known.clear()
                known[key] = results
        return results

    return recall
