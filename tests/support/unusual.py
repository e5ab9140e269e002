"""Varies a graph's inputs as kernels tend to get wrong, and compares TensorFlow, tfthaw and the file."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, assert_same, failing_session

import tfthaw

_UNUSUAL = {"f": [[np.nan], [np.inf], [-np.inf], [np.inf, -np.inf]], "i": [[-1], [-2], [50]]}


def variants(feeds, axes):
    """Each with a label, and whether a refusal by TensorFlow is one of an index."""
    yield "as given", feeds, False
    first = next(iter(feeds.values()))
    for axis in range(first.ndim) if axes is None else axes:
        size, emptied = first.shape[axis], {}
        for name, x in feeds.items():
            emptied[name] = x.take([], axis) if x.shape[axis : axis + 1] == (size,) else x
        yield f"axis {axis} empty", emptied, False
    for name, x in feeds.items():
        for items in _UNUSUAL.get(x.dtype.kind, ()):
            for place in {0, x.size // 2, x.size - len(items)} if x.size >= 2 * len(items) - 1 else ():
                changed = x.copy()
                changed.flat[place : place + len(items)] = items
                yield f"{items} at {place} of {name}", {**feeds, name: changed}, x.dtype.kind == "i"


def check_unusual(build, *inputs, axes=None, tolerance=None):
    """With each of the first input's `axes` empty, with NaN and infinities, and with indices out of range."""
    case = Case(build, inputs, "dynamic")
    predict, run_file = case.compile(), case.export()
    with case.session() as session:
        for label, feeds, is_index in variants(case.feeds, axes):
            try:
                wanted = session.run(case.outputs, feeds)
            except tf.errors.OpError:
                assert label != "as given"
                if is_index:
                    with pytest.raises(tfthaw.ExecutionError):
                        predict(feeds)
                    with failing_session():
                        run_file(feeds)
                continue
            for way, results in (("tfthaw", predict(feeds).values()), ("file", run_file(feeds))):
                for got, want in zip(results, wanted, strict=True):
                    assert_same(got, want, tolerance, f"{label}, {way}")
