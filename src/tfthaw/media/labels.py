"""The best classes of a model's scores, by name."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import InputError
from tfthaw.formats import storage
from tfthaw.formats.strings import object_array
from tfthaw.graph.signatures import TensorSpec
from tfthaw.media.files import read_lines
from tfthaw.wording import counted, describe_type, listed

Labels: TypeAlias = "storage.PathLike | Sequence[str]"


class Ranking:
    """Replaces each output of scores by `label_1`, `score_1`, `label_2` and so on."""

    def __init__(
        self, outputs: Mapping[str, TensorSpec], top: int | None, labels: Labels | None, encoding: str
    ) -> None:
        if top is not None and top < 1:
            raise InputError(f"--top must be at least 1, not {top}.")
        names = None if labels is None else read_labels(labels, encoding)
        self._labels = None if names is None else object_array([name.encode() for name in names])
        self._top = min(top or 1, len(names) if names else top or 1)
        ranked = [key for key, spec in outputs.items() if self._holds_scores(spec)]
        if not ranked:
            wanted = f"a score for each of the {counted(len(names), 'label')}" if names else "scores to rank"
            has = [
                f"{key} is {describe_type(spec.dtype, spec.shape, spec.kind)}"
                for key, spec in outputs.items()
            ]
            hint = " Some models count a background class first." if names else ""
            raise InputError(f"No output has {wanted}: {listed(has)}.{hint}")
        ranked = [key for key in ranked if _width(outputs[key]) not in (None, 1)] or ranked
        self._columns: dict[str, list[str]] = {}
        self.outputs: dict[str, TensorSpec] = {}
        for key, spec in outputs.items():
            if key not in ranked:
                self.outputs[key] = spec
                continue
            prefix = f"{key}_" if len(ranked) > 1 or {"label_1", "score_1"} & outputs.keys() else ""
            places = range(1, min(self._top, max(_width(spec) or self._top, 2)) + 1)
            self._columns[key] = [
                f"{prefix}{part}_{place}" for place in places for part in ("label", "score")
            ]
            kinds = [dtypes.string if names else dtypes.int64, spec.dtype] * len(places)
            for name, dtype in zip(self._columns[key], kinds, strict=True):
                self.outputs[name] = TensorSpec(dtype, None, "dense", ())

    def _holds_scores(self, spec: TensorSpec) -> bool:
        if spec.kind != "dense" or spec.dtype is None or spec.shape == ():
            return False
        if self._labels is None:
            return (spec.dtype.is_float or spec.dtype.itemsize == 1) and _width(spec) != 1
        count = len(self._labels)
        if spec.dtype.is_float:
            return _width(spec) in (count, None) or (_width(spec), count) == (1, 2)
        return spec.dtype.is_integer and spec.dtype.itemsize == 1 and _width(spec) == count  # quantized

    def __call__(self, results: Mapping[str, Any], has_batch_axis: bool = True) -> dict[str, Any]:
        ranked: dict[str, Any] = {}
        for key, result in results.items():
            if key not in self._columns:
                ranked[key] = result
                continue
            names, scores = self._columns[key], self._by_class(key, result)
            scores = scores.squeeze(
                tuple(a for a in range(has_batch_axis, scores.ndim - 1) if scores.shape[a] == 1)
            )
            best = _best(scores, len(names) // 2)
            for place, classes in enumerate(best):
                ranked[names[2 * place]] = (
                    classes if self._labels is None else self._labels[classes[None]].reshape(classes.shape)
                )
                ranked[names[2 * place + 1]] = np.take_along_axis(scores, classes[..., None], -1)[..., 0]
        return ranked

    def _by_class(self, key: str, scores: Array) -> Array:
        width, count = (
            scores.shape[-1] if scores.ndim else 0,
            None if self._labels is None else len(self._labels),
        )
        if (width, count) == (1, 2):
            if ((scores < 0) | (scores > 1)).any():
                raise InputError(f"{key!r} has one score for two labels, but it is no probability.")
            return np.concatenate([1 - scores, scores], -1)
        if width != (count or width) or width < len(self._columns[key]) // 2:
            wanted = f"--top is {self._top}" if count is None else f"there are {counted(count, 'label')}"
            raise InputError(f"{key!r} has {counted(width, 'score')}, but {wanted}.")
        return scores


def _width(spec: TensorSpec) -> int | None:
    return spec.shape[-1] if spec.shape else None


def _best(scores: Array, count: int) -> list[Array]:
    """Of equal scores, the earlier class comes first. NaN comes last."""
    order = np.argsort(-scores.astype(np.float64), -1, kind="stable")
    return [order[..., place] for place in range(count)]


def read_labels(labels: Labels, encoding: str) -> list[str]:
    if isinstance(labels, list | tuple | np.ndarray):
        names = list(map(str, labels))
    else:
        path = storage.as_path(labels)  # type: ignore[arg-type]
        text = "\n".join(read_lines(path, encoding)).rstrip()
        names = _from_json(text, path) if path.suffix.lower() == ".json" else text.split("\n") if text else []
    if not names:
        raise InputError(f"{labels} holds no labels. Give one on each line.")
    return [name.strip() for name in names]


def _from_json(text: str, path: Path) -> list[str]:
    """A list; names by number, as for ImageNet; or numbers by name, as Keras's `class_indices`."""
    with suppress(ValueError, LookupError, RecursionError):
        stored = json.loads(text)
        if isinstance(stored, dict):
            is_by_name = all(isinstance(value, int) for value in stored.values())
            by_number = (
                {v: k for k, v in stored.items()} if is_by_name else {int(k): v for k, v in stored.items()}
            )
            stored = [by_number[number] for number in range(len(stored))]
        if isinstance(stored, list):
            return [str(item[-1] if isinstance(item, list) else item) for item in stored]
    raise InputError(f"{path} must hold a JSON list of labels, or an object that numbers them from 0.")
