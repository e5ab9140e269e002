"""A request to try, as a shell command."""

import json
import shlex
from base64 import b64encode
from contextlib import suppress
from urllib.parse import quote

from tfthaw.dtypes import Array
from tfthaw.errors import TfthawError
from tfthaw.graph.signatures import DEFAULT_SIGNATURE
from tfthaw.serve.endpoint import Endpoint
from tfthaw.serve.servable import Servable

MAX_WRITTEN_VALUES = 32


def example_command(servable: Servable, origin: str) -> str:
    url = f"{origin}/v1/models/{quote(servable.name, safe='')}"
    for name in sorted(servable.endpoints, key=lambda name: name != servable.default_signature):
        with suppress(TfthawError):
            return _predict_command(name, servable.endpoint(name), shlex.quote(f"{url}:predict"))
    return f"curl {shlex.quote(url)}"


def _predict_command(name: str, endpoint: Endpoint, url: str) -> str:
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
    """In JSON, or else as a Python expression, which is short if the rows are all the same."""
    if not array.ndim:
        return _element(array, as_json)
    if not as_json and len(array) > 1 and (array == array[:1]).all():
        return f"[{_nested(array[0, ...], as_json)}] * {len(array)}"
    return f"[{', '.join(_nested(array[row, ...], as_json) for row in range(len(array)))}]"


def _element(scalar: Array, as_json: bool) -> str:
    item = scalar.item()
    if isinstance(item, bytes):
        is_text = item.isascii() and item.decode().isprintable()
        return json.dumps(item.decode() if is_text else {"b64": b64encode(item).decode()})
    return json.dumps(item) if as_json and isinstance(item, bool) else str(scalar[()])
