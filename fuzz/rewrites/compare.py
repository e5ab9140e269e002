"""Runs a case in TensorFlow, through `compile` for small and large inputs, and as an exported file."""

import os
from unittest.mock import patch

import numpy as np
import onnxruntime
import tensorflow as tf

import tfthaw
from fuzz.rewrites.cases import make_case

ROUNDINGS = 200  # that a result may be off by, measured in its dtype's precision
TRIALS = 4
_TIMEOUT_MS = 500  # a changed loop may never end


class RejectedError(Exception):
    """TensorFlow does not accept the case."""


def _nudged(array, numbers):
    if array.dtype.kind != "f":
        return array
    steps = numbers.choice([-2, -1, 1, 2], array.shape) * np.finfo(array.dtype).eps
    return (array * (1 + steps)).astype(array.dtype)


def tensorflow_results(case):
    """The outputs, and then those for inputs that are off by a rounding, which show the noise."""
    config = tf.compat.v1.ConfigProto(operation_timeout_in_ms=_TIMEOUT_MS)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    numbers = np.random.default_rng(0)
    nudged = [{name: _nudged(a, numbers) for name, a in case.feeds.items()} for _ in range(TRIALS)]
    with tf.Graph().as_default():
        tf.import_graph_def(case.graph, name="")
        with tf.compat.v1.Session(config=config) as session:
            return [session.run(case.outputs, feeds) for feeds in (case.feeds, *nudged)]


def _is_close(got, want, nearby):
    limits, wide, nearby = np.finfo(want.dtype), want.astype(np.float64), np.array(nearby, np.float64)
    noise = np.nan_to_num(np.abs(nearby - wide)).max(0)
    sizes = np.abs(wide[np.isfinite(wide)])
    typical = np.quantile(sizes, 0.9) if sizes.size else 0
    rounding = min(ROUNDINGS * limits.eps, 0.02) * (np.abs(wide) + typical) + limits.tiny
    allowed = rounding + 20 * (noise + np.quantile(noise, 0.75, method="lower"))
    is_near = (got == want) | (np.isfinite(wide) & (np.abs(got - wide) <= allowed))
    # A sum whose terms overflow is NaN or infinite, depending on their order.
    is_lost = np.isnan(want) & ~np.isfinite(got)
    return is_near | is_lost | (np.isnan(nearby) != np.isnan(want)).any(0)


def difference(got, want, *nearby):
    """How `got` differs from `want` by more than rounding explains, if it does."""
    want = np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)} in place of {want.dtype}{list(want.shape)}"
    if not want.size or any(np.shape(other) != want.shape for other in nearby):
        return None
    if want.dtype.kind == "f":
        agrees = _is_close(got, want, nearby)
    else:
        agrees = (got == want) | (np.array(nearby) != want).any(0)
    wrong = ~np.asarray(agrees)
    if not wrong.any():
        return None
    return f"{wrong.sum()} of {wrong.size} differ: {got[wrong][:3]} in place of {want[wrong][:3]}"


def _compiled(path, case):
    function = tfthaw.load(path).compile(inputs=list(case.feeds), outputs=case.outputs, threads=1)
    return list(function(case.feeds).values())


def _for_large_inputs(path, case):
    with patch.dict(os.environ, TFTHAW_PASSES="check,large"):
        return _compiled(path, case)


def _exported(path, case):
    target = path.with_suffix(".onnx")
    tfthaw.convert(path, target, inputs=list(case.feeds), outputs=case.outputs, overwrite=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(target, options).run(None, case.feeds)


def findings(seed, folder, pattern=None, announce=lambda stage: None):
    """A line for each way in which tfthaw gets the case wrong. A refusal is not wrong."""
    announce("tensorflow")
    with np.errstate(all="ignore"):
        try:
            case = make_case(seed, pattern)
            wanted = list(zip(*tensorflow_results(case), strict=True))
        except (tf.errors.OpError, ValueError, TypeError) as error:
            raise RejectedError(str(error)) from error
        (path := folder / "graph.pb").write_bytes(case.graph.SerializeToString())
        found = []
        for stage, run in (("compile", _compiled), ("large", _for_large_inputs), ("export", _exported)):
            announce(stage)
            try:
                faults = [difference(got, *want) for got, want in zip(run(path, case), wanted, strict=True)]
            except tfthaw.UnsupportedError as error:
                faults = [str(error)] if stage != "export" else []
            except Exception as error:
                faults = [f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"]
            if fault := next(filter(None, faults), None):
                found.append(f"seed {seed}, {stage}: {'; '.join(case.story)}: {fault}")
    return found
