"""The decision forests among a model's assets, from their headers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TypedDict

from tfthaw.errors import TfthawError
from tfthaw.graph.bound_model import BoundModel

_MARK = "data_spec.pb"  # every forest has this file, behind its prefix


class ForestSummary(TypedDict):
    prefix: str  # of its files
    kind: str
    task: str
    trees: int
    features: dict[str, str]  # number, boolean, category or set, by name


def find_forests(model: BoundModel) -> Iterator[ForestSummary]:
    names = dict.fromkeys(asset.filename for asset in model.assets)
    for prefix in (name.removesuffix(_MARK) for name in names if name.endswith(_MARK)):
        with suppress(TfthawError):  # the signatures that use it say why it cannot be read
            yield _summarize(model, prefix)


def _summarize(model: BoundModel, prefix: str) -> ForestSummary:
    from tfthaw.ops.trees.ydf_files import Task, read_headers

    headers = read_headers(lambda name: model.read_asset(os.fsencode(f"assets/{prefix}{name}")))
    return ForestSummary(
        prefix=prefix,
        kind=headers.model.name.decode().lower().replace("_", " "),
        task=Task(headers.model.task).name.lower().replace("_", " "),
        trees=headers.forest.trees,
        features={
            headers.columns[n].name.decode(errors="replace"): bank.name.lower()
            for n, bank in headers.banks.items()
        },
    )
