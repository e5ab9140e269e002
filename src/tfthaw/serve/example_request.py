"""A request to try, as a shell command."""

import json
import shlex
from base64 import b64encode
from typing import Any
from urllib.parse import quote

from tfthaw.dtypes import Array
from tfthaw.graph.signatures import DEFAULT_SIGNATURE
from tfthaw.serve.servable import Servable

MAX_WRITTEN_VALUES = 256


def example_command(servable: Servable, origin: str) -> str:
    url = f"{origin}/v1/models/{quote(servable.name, safe='')}"
    if not servable.endpoints:
        return f"curl {shlex.quote(url)}"
    name = servable.default_signature
    name = name if name in servable.endpoints else next(iter(servable.endpoints))
    endpoint, url = servable.endpoint(name), shlex.quote(f"{url}:predict")
    feeds = endpoint.sample_feeds()
    is_short = sum(array.size for array in feeds.values()) <= MAX_WRITTEN_VALUES
    values = {key: _nested(array, is_short) for key, array in feeds.items()}
    named = ", ".join(f"{json.dumps(key)}: {text}" for key, text in values.items())
    specs = (*endpoint.inputs.values(), *endpoint.outputs.values())
    if len(values) == len(endpoint.outputs) == 1 and all(
        spec.shape and spec.shape[0] is None for spec in specs
    ):
        fields = f'"instances": {next(iter(values.values()))}'
    else:
        fields = f'"inputs": {{{named}}}'
    if name != DEFAULT_SIGNATURE:
        fields = f'"signature_name": {json.dumps(name)}, {fields}'
    if is_short:
        return f"curl -d {shlex.quote(f'{{{fields}}}')} {url}"
    return f"python3 -c {shlex.quote(f'import json; print(json.dumps({{{fields}}}))')} | curl -d @- {url}"


def _nested(array: Array, as_json: bool) -> str:
    """An array whose elements are all the same, in JSON or else as a short Python expression."""
    element: Any = array.flat[0] if array.size else 0
    if isinstance(element, bytes):
        element = {"b64": b64encode(element).decode()} if element else ""
    else:
        element = False if array.dtype == bool else 0 if array.dtype.kind in "iu" else 0.0
    text = json.dumps(element) if as_json or element is not False else "False"
    for size in reversed(array.shape):
        text = f"[{', '.join([text] * size)}]" if as_json or size == 1 else f"[{text}] * {size}"
    return text
