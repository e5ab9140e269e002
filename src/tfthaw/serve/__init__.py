"""A server for TensorFlow Serving's clients, model folders and config files."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tfthaw.errors import MissingExtraError

if TYPE_CHECKING:
    from tfthaw.formats.storage import PathLike
    from tfthaw.serve.asgi import App

__all__ = ["create_app"]

if not all(map(find_spec, ("granian", "grpc", "orjson", "simdjson"))):
    raise MissingExtraError("serve", "Serving")


def create_app(model: PathLike | None = None, *, allow_state: bool = False, **flags: Any) -> App:
    """Load the models, and return the REST API as an ASGI app. `flags` are those of `tfthaw serve`.

    Each process that makes an app has variables of its own. So signatures that change state are refused,
    unless `allow_state` says that there is only one.
    """
    from tfthaw.serve.asgi import App
    from tfthaw.serve.options import Options
    from tfthaw.serve.service import Service

    return App(Service(Options(model, allow_state=allow_state, **flags)))
