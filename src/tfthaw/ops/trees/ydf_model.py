"""What a TF-DF or YDF model predicts: its forest, its leaves' scores, and what is done to their sums."""

from typing import Literal, NamedTuple

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import UnsupportedError
from tfthaw.ops.common.grouping import row_of_each
from tfthaw.ops.trees.forest import Forest, Scores
from tfthaw.ops.trees.message_arrays import Spans
from tfthaw.ops.trees.schemas import expect
from tfthaw.ops.trees.ydf_conditions import Layout, read_conditions
from tfthaw.ops.trees.ydf_files import Headers, Read, Task, link, read_headers, read_nodes

Activation = Literal["none", "clip", "sigmoid", "softmax", "exp"]

_ACTIVATIONS: dict[int, Activation] = {  # by loss
    **dict.fromkeys((1, 6), "sigmoid"),  # binomial, focal
    3: "softmax",
    7: "exp",  # Poisson
    **dict.fromkeys((2, 4, 5, 8, 9, 10), "none"),  # squared and absolute error, three for ranking, Cox
}


class Model(NamedTuple):
    forest: Forest
    layout: Layout
    scores: Scores
    initial: Array  # is added to the sums
    activation: Activation
    width: int  # of the predictions; 2 for one sum, if that gives the probability of the second class
    names: dict[int, bytes] | None  # of the predictions' columns; None if they are the classes' numbers
    gives_leaves: bool


def read_model(read: Read, gives_leaves: bool = False) -> Model:
    headers = read_headers(read)
    classifier, regressor, conditions, uplift = read_nodes(read, headers.forest).fields(1, 2, 3, 5)
    is_split = conditions.is_present
    trees, leaf_counts = link(is_split, headers.forest.trees)
    trees.levels()  # it limits the depth
    splits, layout = read_conditions(headers, conditions.at(is_split), trees, gives_leaves)
    forest, task = Forest(trees, splits, leaf_counts), headers.model.task
    by_task = {
        Task.CLASSIFICATION: classifier,
        Task.CATEGORICAL_UPLIFT: uplift,
        Task.NUMERICAL_UPLIFT: uplift,
    }
    leaves = (regressor if headers.is_boosted else by_task.get(task, regressor)).at(~is_split)
    expect(leaves.is_present, "a leaf has no value for the model's task")
    label = headers.columns[headers.model.label].categories
    classes = label.count - 1 if task == Task.CLASSIFICATION else None  # category 0 is for unknown labels
    expect(classes is None or classes > 0, "its label has no classes")
    with np.errstate(all="ignore"):
        if headers.is_boosted:
            scores, initial, activation = _boosted(headers, leaves, leaf_counts, classes)
        else:
            scores, initial = _averaged(headers, leaves, classes), np.zeros(1, np.float32)
            activation = "clip" if classes else "none"
    width, names = classes or scores.width, dict[int, bytes]()
    if classes == 2 and not headers.model.gives_probabilities:
        width, names = 1, {0: b"logit"}
    elif classes:
        names = {item.position.index - 1: item.name for item in label.dictionary}
    expect(scores.width == width or (scores.width, width) == (1, 2), "its classes do not fit its leaves")
    is_numbered = classes == width and label.are_integers
    return Model(
        forest, layout, scores, initial, activation, width, None if is_numbered else names, gives_leaves
    )


def _boosted(
    headers: Headers, leaves: Spans, leaf_counts: Array, classes: int | None
) -> tuple[Scores, Array, Activation]:
    header, width = headers.forest, headers.forest.trees_per_step
    if header.loss not in _ACTIVATIONS:
        raise UnsupportedError(f"its model was trained with the unknown loss {header.loss}")
    activation = _ACTIVATIONS[header.loss]
    expect((activation in ("sigmoid", "softmax")) == bool(classes), "its loss does not fit its task")
    wanted = classes if activation == "softmax" else 1
    expect(len(header.initial) == width == wanted, "its trees do not fit its loss")
    scores = Scores(width, leaves.fields(1)[0].floats(), row_of_each(leaf_counts) % width)
    return scores, np.array(header.initial, np.float32), "none" if header.gives_logits else activation


def _averaged(headers: Headers, leaves: Spans, classes: int | None) -> Scores:
    count = headers.forest.trees
    expect(count > 0, "it has no trees")
    if headers.model.task in (Task.CATEGORICAL_UPLIFT, Task.NUMERICAL_UPLIFT):
        effects, sizes = leaves.fields(4)[0].packed("<f4")
        expect((sizes == sizes[0]) & (sizes > 0), "its leaves differ in their number of treatments")
        return Scores(int(sizes[0]), effects.reshape(len(sizes), -1) / np.float32(count))
    tops, distributions = leaves.fields(1, 2)
    if not classes:
        return Scores(1, tops.floats()[:, np.newaxis] / np.float32(count))
    if headers.forest.votes:
        votes = tops.integers()
        expect((votes >= 0) & (votes <= classes), "a leaf votes for a class that does not exist")
        if classes == 2 and votes.all():
            return Scores(1, (votes == 2)[:, np.newaxis] / np.float32(count))
        return Scores(classes, (votes > 0) / np.float32(count), np.maximum(votes - 1, 0))
    counts, totals = distributions.fields(1, 2)
    examples, sizes = counts.packed("<f8")
    expect(sizes == classes + 1, "a leaf has too many or few classes")
    shares = examples.reshape(len(sizes), -1) / (totals.floats("<f8")[:, np.newaxis] * count)
    kept = shares[:, 2 if classes == 2 else 1 :].astype(np.float32)
    return Scores(kept.shape[1], kept)
