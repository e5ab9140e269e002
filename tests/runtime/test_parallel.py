import threading

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, sample

import tfthaw
from tfthaw.runtime import parallel


def test_results_keep_their_order_and_calls_may_nest():
    def row(count):
        return parallel.in_parallel(lambda item: item * count, range(count))

    assert parallel.in_parallel(row, range(40)) == [[i * n for i in range(n)] for n in range(40)]


def test_the_earliest_error_is_raised():
    with pytest.raises(ValueError, match="'x'"):
        parallel.in_parallel(int, [*"123" * 50, *"xyz" * 50])


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_rows_and_elements(count, monkeypatch):
    monkeypatch.setattr(parallel, "PART_ELEMENTS", 50)
    x = sample("float32", count, 7)
    np.testing.assert_array_equal(parallel.by_rows(lambda x: x.argmax(1), x), x.argmax(1), strict=True)
    with np.errstate(all="ignore"):  # the helpers must follow this too
        np.testing.assert_array_equal(parallel.by_elements(lambda x: x / 0, x), x / 0, strict=True)


def test_a_function_with_one_thread_uses_no_other(tmp_path, monkeypatch):
    found = set()

    def cumulate(ufunc, rows, *_, **__):
        found.update(
            parallel.in_parallel(lambda _: (threading.get_ident(), parallel.thread_limit.get()), rows)
        )
        return rows

    monkeypatch.setattr("tfthaw.ops.math.scans.scan", cumulate)
    case = Case(tf.math.cumprod, [sample("float32", 50)], "dynamic")
    tfthaw.load(case.write(tmp_path)).compile(inputs=[*case.feeds], outputs=case.outputs, threads=1)(
        case.feeds
    )
    assert found == {(threading.get_ident(), 1)}
    assert parallel.thread_limit.get() is None
