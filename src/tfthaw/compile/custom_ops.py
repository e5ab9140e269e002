"""Ops that users supply."""

from tfthaw.graph.op_signatures import OpSignature
from tfthaw.ops import registry

_CUSTOM: dict[str, registry.Op] = {}


def find_op(name: str) -> registry.Op | None:
    return _CUSTOM.get(name) or registry.find(name)


def custom_signature(name: str) -> OpSignature | None:
    return None
