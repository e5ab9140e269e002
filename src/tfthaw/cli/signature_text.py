"""What a model takes and gives, as rows of text. None of it is left out."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from tfthaw.cli.terminal import aligned
from tfthaw.wording import describe_type, listed

if TYPE_CHECKING:
    from tfthaw.inspect.model_summary import MetaGraphSummary, SignatureSummary, SpecSummary
    from tfthaw.inspect.trial import FeatureSummary

Row = tuple[str, ...]


def signature_rows(signatures: Mapping[str, SignatureSummary], width: int | None) -> list[Row]:
    """With a `width`, features are listed once, and the tensors behind the keys only if there is room."""
    rows: list[Row] = []
    listed_by: dict[str, str] = {}
    for name, signature in sorted(signatures.items(), key=lambda item: item[0] != "serving_default"):
        rows.append((f"{name}: {'runs' if signature['runs'] else 'cannot run'}",))
        rows += _obstacle_rows(signature["obstacles"])
        for role, specs in (("in", signature["inputs"]), ("out", signature["outputs"])):
            for key, spec in specs.items():
                rows.append((f"  {role}", key, spec_text(spec), listed(spec["tensors"], 1)))
                if features := spec.get("features"):
                    first = listed_by.setdefault(repr(features), name) if width else name
                    rows += (
                        _feature_rows(features)
                        if first == name
                        else [(f"{'':9}with the features of {first}",)]
                    )
    if width and max(map(len, aligned([row for row in rows if len(row) > 1])), default=0) > width:
        return [row[:3] if row[0] else row for row in rows]
    return rows


def endpoint_rows(graph: MetaGraphSummary) -> list[Row]:
    """The guess for a graph without a signature, under its verdict."""
    outputs = graph.get("likely_outputs", [])
    running = sum(item.get("runs", False) for item in outputs)
    verdict = (
        "runs"
        if graph.get("runs")
        else f"{running} of {len(outputs)} outputs can run"
        if running
        else "cannot run"
    )
    rows: list[Row] = [(f"likely signature: {verdict}",)] if outputs else []
    rows += _obstacle_rows(graph.get("obstacles", []))
    for role, endpoints in (("in", graph.get("likely_inputs", [])), ("out", outputs)):
        for item in endpoints:
            features = graph.get("features", {}).get(item["tensor"])
            is_known = item["dtype"] or item["shape"] is not None
            described = describe_type(_element(item["dtype"], features), item["shape"]) if is_known else ""
            note = "cannot run" if running and item.get("runs") is False else item["op"]
            rows.append((f"  {role}", item["tensor"], described, note))
            rows += _feature_rows(features or {})
    return rows


def spec_text(spec: SpecSummary) -> str:
    return describe_type(_element(spec["dtype"], spec.get("features")), spec["shape"], spec["kind"])


def _element(dtype: str | None, features: Mapping[str, FeatureSummary] | None) -> str | None:
    if not features:
        return dtype
    return "tf.SequenceExample" if any(item["in_sequence"] for item in features.values()) else "tf.Example"


def _feature_rows(features: Mapping[str, FeatureSummary]) -> Iterator[Row]:
    for name, feature in features.items():
        need = "required" if feature["required"] else "optional"
        if default := feature["default"]:
            values = default[:1] if len(set(default)) == 1 else default
            need = f"default {listed([json.dumps(value, ensure_ascii=False) for value in values], 3)}"
        described = describe_type(feature["dtype"], feature["shape"]) + " per step" * feature["in_sequence"]
        yield "", f"  {name}", described, need


def _obstacle_rows(obstacles: list[str]) -> list[Row]:
    return [(f"  ! {line}",) for obstacle in obstacles for line in obstacle.split("\n  ")]
