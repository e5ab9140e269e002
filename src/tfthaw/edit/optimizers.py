"""Telling an optimizer's state from a model's own."""

from __future__ import annotations

import re
from collections.abc import Collection

from tfthaw.edit.saved_objects import reached
from tfthaw.errors import UnsupportedError
from tfthaw.formats.ckpt.objects import ObjectGraph, TrackedObject

_NAME = (
    r"(?:Adam|AdamW|AdaMax|Adamax|Nadam|LazyAdam|AdamWeightDecayOptimizer|Momentum|MomentumW|SGD|RMSProp|RMSprop"
    r"|Adagrad|AdagradDA|ProximalAdagrad|Adadelta|Adafactor|Ftrl|LAMB|LARSOptimizer)(?:_\d+)?"
)
# tf.train keeps slots under the variable's name, and so do the optimizers of BERT and T5.
_SLOT = re.compile(rf"(.+)/(?:{_NAME}|adam_[mv]|lamb_[mv]|adafactor_(?:m|v|vr|vc))", re.DOTALL)
_POWER = re.compile(r"(?:.*/)?beta[12]_power(?:_\d+)?", re.DOTALL)
# Keras keeps everything under the optimizer's name.
_KERAS_STATE = re.compile(
    rf"(?:.*/)?{_NAME}/(?:.*/)?(?:m|v|vhat|momentum|moment|rms|mg|accumulator|accum_grad|accum_var|linear|iter"
    r"|iterations|lr|learning_rate|decay|beta_[12]|rho|epsilon|momentum_cache|Variable)(?:_\d+)?",
    re.DOTALL,
)
_STEP_COUNTERS = {"iter", "iterations", "_iterations"}
_RATES = {"learning_rate", "_learning_rate", "_variables"}


def optimizer_keys(keys: Collection[str]) -> set[str]:
    """The keys of optimizer state, in a checkpoint that goes by variable names. `global_step` is not."""

    def is_slot(key: str) -> bool:
        parts = match[1].split("/") if (match := _SLOT.fullmatch(key)) else []
        return any("/".join(parts[start:]) in keys for start in range(len(parts)))  # a scope may come first

    return {key for key in keys if is_slot(key) or _POWER.fullmatch(key) or _KERAS_STATE.fullmatch(key)}


def optimizer_objects(graph: ObjectGraph) -> set[int]:
    """The ids of the optimizers. The weights that they merely refer to must have a path of their own."""
    named = (node.children["optimizer"] for node in graph if "optimizer" in node.children)
    found = {node.id for node in (*named, *filter(_is_optimizer, graph))} - {0}
    kept = reached(graph.message, found)
    for number in found:
        weights = graph.nodes[number].children.get("_trainable_variables")
        for weight in weights.children.values() if weights else ():
            if weight.id not in kept and weight.keys:
                raise UnsupportedError(
                    f"The weight {weight.keys[0]!r} is saved only as a part of the optimizer, and would go "
                    "with it. Use --drop for the optimizer's other tensors."
                )
    return found


def _is_optimizer(node: TrackedObject) -> bool:
    names = node.children.keys()
    return bool(node.message.slot_variables or (names & _STEP_COUNTERS and names & _RATES))
